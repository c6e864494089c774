"""Brings a table of a catalog up to date: look at it, plan a batch, and commit it.

Each commit stores the stream's offset with its rows, and holds only if no other sync came between
the look and the commit. So nothing outside the table matters, and a run may end at any point.
"""

import uuid
from dataclasses import dataclass

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import DateType, StructField, StructType, TimestampNTZType, TimestampType

from gazette.errors import DataError, InvalidInput, InvariantError
from gazette.spark.columns.rows import METADATA
from gazette.spark.lake import batches, latest, record
from gazette.spark.lake.batches import ORDER, Offset, Planner
from gazette.spark.lake.columns import as_held, ddl, find, missing, parts_of, quoted
from gazette.spark.lake.delta import Delta
from gazette.spark.lake.feed import Feed
from gazette.spark.lake.iceberg import Iceberg
from gazette.spark.lake.target import Change, Standing, Target
from gazette.spark.read.options import STREAM_OPTIONS, parse_read_options

_FORMATS: dict[str, type[Target]] = {"iceberg": Iceberg, "delta": Delta}
_DAY = "_day"  # Delta partitions only by columns.
# How often in a row a batch may lose to commits that are no syncs, such as a compaction's.
_ATTEMPTS = 10


@dataclass(frozen=True)
class Layout:
    using: str
    time: str | None
    partition_by: list[str]
    key: list[str]
    deleted: str | None

    def __post_init__(self) -> None:
        if self.using not in _FORMATS:
            raise InvalidInput(f"using must be 'iceberg' or 'delta', not {self.using!r}")
        if self.deleted is not None and not (self.key and isinstance(self.deleted, str)):
            raise InvalidInput("deleted is a SQL condition, such as \"op = 'd'\", and needs a key")

    @property
    def names(self) -> list[str]:
        return [*filter(None, [self.time]), *self.partition_by, *self.key]


@dataclass(frozen=True)
class _Look:
    columns: StructType
    standing: Standing


@dataclass
class _Plan:
    """Kept while the table is made ready for it, as planning reads all of the batch."""

    start: Offset
    end: Offset
    columns: StructType | None


class Sync:
    def __init__(
        self, spark: SparkSession, feed: Feed, table: str, layout: Layout, *, is_last: bool
    ) -> None:
        """With `is_last`, a journal whose head is in doubt fails the run, as no other follows."""
        options = parse_read_options(feed.options, STREAM_OPTIONS)
        if feed.schema is None and options.starting_offsets == "latest":
            raise InvalidInput("startingOffsets=latest leaves nothing to infer from; give a schema")
        self._feed, self._table, self._layout, self._is_last = feed, table, layout, is_last
        self._name = quoted(*parts_of(table))
        self._planner = Planner(feed.options)
        self._settings = {
            "topic": options.location.topic or options.location.selector,
            "key": layout.key,
            "time": layout.time,
            "deleted": layout.deleted,
        }
        self._caller, self._place = spark, _current_place(spark)
        self._plan: _Plan | None = None

    def catch_up(self, spark: SparkSession) -> None:
        if _current_place(spark) != self._place:  # A query's session starts in the default one.
            spark.sql(f"USE {self._place}")
        self._planner.aim(is_last=self._is_last)
        self._plan = None
        target, lost, has_moved = self._open(spark), 0, False
        seen = self._look(spark, target)
        while True:
            failure = None
            try:
                if not self._step(spark, target, seen, renews=not has_moved):
                    break
            except (InvalidInput, DataError):
                raise
            except Exception as error:
                failure = error
            target = target or self._open(spark)
            before, seen = seen, self._look(spark, target)
            if before and seen and before.standing.anchor != seen.standing.anchor:
                lost, has_moved = 0, True
            elif seen == before or (lost := lost + 1) > _ATTEMPTS:
                raise failure or InvariantError(f"table {self._table} did not take a commit")
        if target is not None:
            # Each session caches its Iceberg tables, for as long as it keeps reading them.
            self._caller.catalog.refreshTable(target.name)

    def _open(self, spark: SparkSession) -> Target | None:
        if not spark.catalog.tableExists(self._name):
            return None
        table = spark.catalog.getTable(self._name)
        name = [table.catalog or "spark_catalog", *(table.namespace or ()), table.name]
        facts = spark.sql(f"DESCRIBE TABLE EXTENDED {quoted(*name)}").collect()
        provider = {row[0]: row[1] for row in facts}.get("Provider", "a view").lower()
        if provider not in _FORMATS:
            raise InvalidInput(
                f"table {self._table} is {provider}, which cannot commit rows and an offset at "
                "once; use an Iceberg or a Delta table, or sync_parquet"
            )
        return _FORMATS[provider](spark, name)

    def _look(self, spark: SparkSession, target: Target | None) -> _Look | None:
        if target is None:
            return None
        standing = target.look()
        return _Look(spark.table(target.name).schema, standing)

    def _step(
        self, spark: SparkSession, target: Target | None, seen: _Look | None, *, renews: bool
    ) -> bool:
        """Make one change to the table, and say whether there was one to make."""
        start = self._planner.initialOffset()
        if target and seen and seen.standing.record:
            start = record.unpack(seen.standing.record, self._settings, target.title)
        elif target and not spark.table(target.name).isEmpty():
            if seen and target.look() != seen.standing:
                return True
            raise DataError(
                f"{target.title} has rows, but no commit of sync_table's is left in its history "
                "to say which messages they are; sync into a new or an empty table"
            )
        plan = self._plan
        if plan is None or plan.start != start:
            plan = self._plan = _Plan(start, self._planner.end_after(start), self._feed.schema)
        end = plan.end
        if end == start and not (renews and seen and seen.standing.is_buried):
            return False
        wanted = plan.columns = plan.columns or self._inferred(start, end)
        if target is None or seen is None:
            return self._create(spark, wanted)
        columns = as_held(wanted, seen.columns, target.title)
        if added := list(missing(wanted, seen.columns)):
            listed = ", ".join(f"{quoted(*path)} {ddl(kind)}" for path, kind in added)
            spark.sql(f"ALTER TABLE {target.name} ADD COLUMNS ({listed})")
            return True
        self._check_names(seen.columns)
        ordered = bool(self._layout.key)
        rows = batches.rows_between(spark, self._feed.options, columns, start, end, ordered=ordered)
        self._commit(spark, target, seen, self._fitted(rows, seen.columns), end)
        return True

    def _inferred(self, start: Offset, end: Offset) -> StructType:
        """JSON has no type for a time, so the column that is to be one is known by its name."""
        columns = self._planner.columns_of(start, end)
        time = find(columns, self._layout.time or "")
        if time and time.dataType.typeName() == "string":
            time.dataType = TimestampType()
        return columns

    def _create(self, spark: SparkSession, wanted: StructType) -> bool:
        layout = self._layout
        if set(wanted.names) <= set(METADATA.names) and self._feed.schema is None:
            return False  # No message has shown its fields yet.
        self._check_names(wanted)
        columns = [f"{quoted(field.name)} {ddl(field.dataType)}" for field in wanted]
        parts, properties = list(map(quoted, layout.partition_by)), ""
        if layout.using == "iceberg":
            # Each batch is several commits, and each commit a file.
            properties = "TBLPROPERTIES ('write.metadata.delete-after-commit.enabled' = 'true')"
            parts[:0] = [f"days({quoted(layout.time)})"] if layout.time else []
        elif layout.time:
            columns.append(f"{_DAY} date")
            parts.insert(0, _DAY)
        partitioning = f"PARTITIONED BY ({', '.join(parts)})" if parts else ""
        spark.sql(
            f"CREATE TABLE IF NOT EXISTS {self._name} ({', '.join(columns)}) "
            f"USING {layout.using} {partitioning} {properties}"
        )
        return True

    def _check_names(self, columns: StructType) -> None:
        for name in self._layout.names:
            if not find(columns, name):
                raise InvalidInput(
                    f"table {self._table} has no column {name!r}; its columns are "
                    f"{', '.join(columns.names)}"
                )
        time = find(columns, self._layout.time) if self._layout.time else None
        if time and not isinstance(time.dataType, TimestampType | TimestampNTZType | DateType):
            raise InvalidInput(
                f"time={time.name!r} must be a timestamp or a date, not {time.dataType.typeName()}"
            )

    def _fitted(self, rows: DataFrame, columns: StructType) -> DataFrame:
        """With the table's columns, null where the batch has none, then those of a MERGE."""
        layout = self._layout
        extra = [rows.schema[ORDER]] if layout.key else []
        fields = (StructField(f.name, f.dataType) for f in as_held(columns, columns, self._table))
        rows = rows.to(StructType([*fields, *extra]))
        if layout.time and _DAY in columns.names:
            rows = rows.withColumn(_DAY, _day_of(rows, layout.time))
        if not layout.key:
            return rows
        try:
            gone = F.expr(layout.deleted or "false")
            rows = rows.withColumn(latest.GONE, F.coalesce(gone, F.lit(False)))
            rows.schema  # noqa: B018 (Spark Connect analyses only now.)
        except AnalysisException as error:
            raise InvalidInput(f"deleted={layout.deleted!r}: {error}") from None
        return rows

    def _commit(
        self, spark: SparkSession, target: Target, seen: _Look, rows: DataFrame, end: Offset
    ) -> None:
        layout, view = self._layout, f"gazette_{uuid.uuid4().hex}"

        def merge(table: str) -> str:
            return latest.merge(table, view, seen.columns.names, layout.key, bool(layout.deleted))

        # A MERGE reads its source more than once.
        (rows.persist() if layout.key else rows).createTempView(view)
        try:
            change = Change(view, merge if layout.key else None)
            target.commit(change, record.pack(self._settings, end), seen.standing)
        except Exception as error:
            if f"] {latest.SCATTERED}" not in str(error):
                raise
            raise DataError(
                f"a key of {target.title} is in two journals, so a deletion has no order with its "
                f"other messages; key the topic by {', '.join(layout.key)}, or leave out deleted"
            ) from None
        finally:
            spark.catalog.dropTempView(view)


def _current_place(spark: SparkSession) -> str:
    catalog, namespace = quoted(spark.catalog.currentCatalog()), spark.catalog.currentDatabase()
    return f"{catalog}.{namespace}" if namespace else catalog


def _day_of(rows: DataFrame, time: str) -> Column:
    """In UTC, as Iceberg's days are, whatever the session's zone."""
    column = F.col(quoted(time))
    if rows.select(column).schema[0].dataType != TimestampType():
        return column.cast("date")
    return F.date_from_unix_date(F.floor(F.unix_seconds(column) / 86400).cast("int"))
