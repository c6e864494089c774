"""A Parquet table of a topic's committed messages."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from gazette.spark.lake.feed import Stores, names_of, open_feed

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession
    from pyspark.sql.streaming.query import StreamingQuery
    from pyspark.sql.types import DataType, StructType

    from gazette.message.topic import Topic


def sync_parquet(
    spark: SparkSession,
    topic: Topic[Any] | str,
    path: str | os.PathLike[str],
    *,
    broker: str | None = None,
    store: Stores | None = None,
    schema: StructType | str | None = None,
    every: str | None = None,
    partition_by: Sequence[str] = ("published_on",),
    **options: Any,
) -> StreamingQuery:
    """Add to the Parquet table at `path` each committed message that it lacks.

    This returns once the table has caught up. With `every`, such as "5 minutes", it returns a query
    that keeps it so. The table also has _journal, _offset, _published_at and its UTC day,
    published_on, unless the messages have a field of that name. With `store` in place of `broker`,
    it reads the topic's fragments there. The other options are those of a read.
    """
    feed, path = open_feed(spark, topic, broker, store, schema, options), os.fspath(path)
    stream = spark.readStream.format("gazette").options(**feed.options)
    rows = with_day((stream if feed.schema is None else stream.schema(feed.schema)).load())
    folders = names_of(partition_by)
    if feed.schema is None and "messagetype" not in feed.options:
        _check_types(spark, path, rows.drop(*folders).schema)
        if every is not None:
            warnings.warn(
                f"the columns of {path} were inferred from the messages so far, and this query "
                "will leave out any field that appears later; give a schema or a typed topic",
                stacklevel=2,
            )
    writer = (
        rows.writeStream.format("parquet")
        .partitionBy(*folders)
        # Inside the table, so that neither is moved or deleted without the other.
        .option("checkpointLocation", f"{path.rstrip('/')}/_checkpoint")
    )
    if every is not None:
        return writer.trigger(processingTime=every).start(path)
    while True:
        query = writer.trigger(availableNow=True).start(path)
        query.awaitTermination()
        if not _ended_with_a_rerun(query):
            return query


def _ended_with_a_rerun(query: StreamingQuery) -> bool:
    """Spark 4.0 and 4.1 run one batch, which may be the one that an earlier call left undone."""
    from gazette.spark.versions import HAS_READ_LIMITS

    steps = {step for progress in query.recentProgress for step in progress.durationMs}
    return not HAS_READ_LIMITS and "addBatch" in steps and "walCommit" not in steps


def with_day(rows: DataFrame) -> DataFrame:
    from pyspark.sql import functions as F

    if "published_on" in map(str.lower, rows.columns):  # withColumn would overwrite it.
        return rows
    days = F.floor(F.unix_seconds("_published_at") / 86400).cast("int")
    return rows.withColumn("published_on", F.date_from_unix_date(days))


def _check_types(spark: SparkSession, path: str, inferred: StructType) -> None:
    """Spark would write the files, and fail only when it came to read them with the old ones."""
    from pyspark.errors import AnalysisException

    from gazette.errors import InvalidInput

    try:
        stored = spark.read.option("mergeSchema", True).parquet(path).schema
    except AnalysisException as error:
        if error.getCondition() in ("PATH_NOT_FOUND", "UNABLE_TO_INFER_SCHEMA"):
            return
        raise
    before = dict(_types_within(stored))
    for name, kind in _types_within(inferred):
        if (old := before.get(name, kind)) != kind:
            raise InvalidInput(
                f"column {'.'.join(name)} is {old} in {path}, but the messages now make it {kind}, "
                "and Spark could not read both together; give a schema, with a new path if the "
                f"values do not fit {old}"
            )


def _types_within(kind: DataType, *name: str) -> Iterator[tuple[tuple[str, ...], str]]:
    from pyspark.sql.types import ArrayType, StructType

    yield name, kind.typeName()
    if isinstance(kind, ArrayType):
        yield from _types_within(kind.elementType, *name, "element")
    elif isinstance(kind, StructType):
        for field in kind:
            yield from _types_within(field.dataType, *name, field.name)
