"""sync_table into Iceberg and Delta."""

import datetime
import importlib
import itertools
import json
import re
from pathlib import Path

import duckdb
import msgspec
import pytest
from pyspark.sql import DataFrameWriterV2, SparkSession

import gazette
import gazette.spark
from gazette.spark.lake import batches
from gazette.spark.lake.feed import open_feed
from gazette.spark.lake.syncing import Layout, Sync
from tests.spark.jars.conftest import HAS_FORMATS
from tests.spark.journals import store
from tests.spark.read.test_reader import pending

pytestmark = pytest.mark.skipif(not HAS_FORMATS, reason="Iceberg has no runtime for this Spark")

both = pytest.mark.parametrize("using", ["iceberg", "delta"])
keyed_or_not = pytest.mark.parametrize("key", [[], ["id"]], ids=["added", "latest"])


class Table:
    def __init__(self, spark, topic, using="iceberg"):
        self.spark, self.topic, self.using = spark, topic, using
        self.name = (
            f"{'lake.db' if using == 'iceberg' else 'default'}.`{topic.name.replace('-', '_')}`"
        )
        self.messages = []
        topic.create()

    def publish(self, *messages):
        self.messages += messages
        self.topic.append("".join(f"{json.dumps(each)}\n" for each in messages).encode())

    def sync(self, topic=None, **options):
        options = {"broker": self.topic.broker, "using": self.using} | options
        return gazette.spark.sync_table(self.spark, topic or self.topic.name, self.name, **options)

    def run(self, key=()):
        """As a process of its own would, but without the query around it."""
        spark, broker = self.spark, self.topic.broker
        feed = open_feed(spark, self.topic.name, broker, None, "id long, n long", {})
        batches.ticks(spark, feed.options)
        layout = Layout(self.using, None, [], list(key), "n is null" if key else None)
        own = SparkSession(spark.sparkContext, spark._jsparkSession.cloneSession())
        Sync(spark, feed, self.name, layout, is_last=True).catch_up(own)

    def rows(self, *columns):
        self.spark.catalog.refreshTable(self.name)
        rows = self.spark.table(self.name).selectExpr(*columns or ("id", "n")).collect()
        return sorted(map(tuple, rows), key=str)

    def expected(self, key):
        rows = [(each["id"], each["n"]) for each in self.messages]
        if key:
            rows = [row for row in dict(rows).items() if row[1] is not None]
        return sorted(rows, key=str)

    def churn(self, turn):
        """Adds a key, changes one and deletes the one that came last time."""
        self.publish({"id": turn, "n": turn}, {"id": -1, "n": turn}, {"id": turn - 1, "n": None})


class Killed(BaseException):
    """Nothing handles it, as nothing would a SIGKILL."""


@pytest.fixture
def before_change(monkeypatch):
    """Sets an action to come, once, before the nth statement that changes a table."""
    armed = []

    def step():
        if armed and next(armed[0]) == 0:
            action = armed[1]
            armed.clear()
            action()

    def sql(spark, statement, *rest, real=SparkSession.sql, **options):
        if re.match("CREATE|ALTER|MERGE|CALL", statement):
            step()
        return real(spark, statement, *rest, **options)

    def append(writer, real=DataFrameWriterV2.append):
        step()
        real(writer)

    def arm(n, action):
        armed[:] = [itertools.count(-n), action]
        return armed

    monkeypatch.setattr(SparkSession, "sql", sql)
    monkeypatch.setattr(DataFrameWriterV2, "append", append)
    return arm


def kill():
    raise Killed


def by_duckdb(folder, statement, *values):
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    with duckdb.connect(config=offline | {"extension_directory": str(folder)}) as db:
        for name in ("avro", "iceberg"):
            package = Path(importlib.import_module(f"duckdb_extension_{name}").__file__).parent
            db.execute(f"load '{next(package.rglob(f'{name}.duckdb_extension'))}'")
        return sorted(db.execute(statement, values).fetchall(), key=str)


def files_read(frame):
    frame.collect()
    scan = frame._jdf.queryExecution().executedPlan().collectLeaves().head()
    metrics = scan.metrics()
    return metrics.apply("numFiles" if metrics.contains("numFiles") else "resultDataFiles").value()


@both
@keyed_or_not
def test_a_kill_before_any_step_leaves_whole_batches(spark, topic, before_change, using, key):
    table, shown = Table(spark, topic, using), []
    table.run(key)
    for turn in itertools.count():
        table.churn(turn + 1)
        still_armed = before_change(turn, kill)
        try:
            table.run(key)
        except Killed:
            rows = table.rows()
            assert rows in (shown, table.expected(key))
            shown = rows
        if still_armed:
            break

    assert turn >= (4 if using == "iceberg" else 1)
    assert table.rows() == table.expected(key)
    if using == "iceberg":
        assert spark.table(f"{table.name}.refs").count() == 2


@both
@keyed_or_not
def test_a_second_run_may_come_before_any_step(spark, topic, before_change, using, key):
    table, turns = Table(spark, topic, using), itertools.count(1)

    def rival():
        table.churn(next(turns))  # It deletes the key that the first run is about to add.
        table.run(key)

    # The first meets the creation of the table, and the second its first rows.
    for step in [0, 0, 1, 2, 3][: 2 if using == "delta" else 4 + len(key)]:
        table.churn(next(turns))
        still_armed = before_change(step, rival)
        table.run(key)
        assert not still_armed
        assert table.rows() == table.expected(key)


class Visit(msgspec.Struct):
    id: int
    at: datetime.datetime


class Place(msgspec.Struct):
    city: str


class LocatedVisit(Visit):
    place: Place | None = None


@both
def test_committed_rows_by_day_with_an_added_field(spark, topic, warehouse, tmp_path, using):
    table = Table(spark, topic, using)
    content, ack = pending(topic, {"id": 1, "at": "2024-05-01T23:59:59Z"})
    pending(topic, {"id": 0, "at": "2024-05-01T00:00:00Z"})
    table.publish(*({"id": day, "at": f"2024-05-0{day}T00:00:00Z"} for day in (2, 3)))
    table.sync(gazette.Topic(topic.name, Visit), time="at")
    topic.append(content + ack)
    table.publish({"id": 4, "at": "2024-05-04T00:00:00Z", "place": {"city": "Oslo"}})
    table.sync(gazette.Topic(topic.name, LocatedVisit), time="at")

    rows = table.rows("id", "place.city", "unix_seconds(at)")
    assert [row[:2] for row in rows] == [(1, None), (2, None), (3, None), (4, "Oslo")]
    assert files_read(spark.table(table.name)) == 4
    assert files_read(spark.table(table.name).where("at >= '2024-05-03T00:00:00Z'")) == 2
    if using == "iceberg":
        folder = warehouse / "db" / topic.name.replace("-", "_")
        select = 'select id, place.city, epoch("at")::long from iceberg_scan(?)'
        assert by_duckdb(tmp_path, select, str(folder)) == rows
        for file in folder.glob("data/at_day=2024-05-0[12]/*.parquet"):
            file.unlink()  # So DuckDB would fail if it opened them.
        later = f"{select} where \"at\" >= timestamptz '2024-05-03 00:00:00+00'"
        assert by_duckdb(tmp_path, later, str(folder)) == rows[2:]
        with pytest.raises(duckdb.IOException):
            by_duckdb(tmp_path, select, str(folder))


def test_a_table_is_synced_from_the_store_alone_in_bounded_batches(spark, root, topic):
    table = Table(spark, topic)
    store(root, topic.journal, [b'{"id":%d,"n":0}\n' % n for n in range(3)])

    table.sync(broker=None, path=root, maxBytesPerTrigger=20)

    assert table.rows() == [(0, 0), (1, 0), (2, 0)]
    assert spark.table(f"{table.name}.files").count() == 2


def test_the_callers_session_sees_each_sync_without_a_refresh(spark, topic):
    table = Table(spark, topic)
    for count in (1, 2):
        table.publish({"id": count, "n": count})
        table.sync()
        assert spark.table(table.name).count() == count


def test_a_running_query_keeps_the_last_to_commit_and_finds_fields(
    spark, topic, warehouse, tmp_path
):
    table = Table(spark, topic)
    _, ack = pending(topic, {"id": 1, "a `b`": {"x": 1}})
    table.publish({"id": 2, "op": "c", "late": None}, {"id": 3, "op": "c"})
    query = table.sync(every="100 milliseconds", key="id", deleted="op = 'd'")
    try:
        query.processAllAvailable()
        deletions = b'{"id":1,"op":"d"}\n{"id":2,"op":"d"}\n'
        topic.append(deletions + ack + b'{"id":3,"late":7}\n')
        query.processAllAvailable()
        query.processAllAvailable()
        table.publish({"id": 4, "a `b`": {"y": [2]}})
        query.processAllAvailable()
        query.processAllAvailable()
    finally:
        query.stop()

    rows = table.rows("id", "`a ``b```.x", "`a ``b```.y", "late", "op")
    assert rows == [(1, 1, None, None, None), (3, None, None, 7, None), (4, None, [2], None, None)]
    folder = warehouse / "db" / topic.name.replace("-", "_")
    select = 'select id, "a `b`".x, "a `b`".y, late, op from iceberg_scan(?)'
    assert by_duckdb(tmp_path, select, str(folder)) == rows


def test_iceberg_goes_on_after_a_rollback_a_deletion_and_expiry(spark, topic, before_change):
    table = Table(spark, topic)
    table.churn(1)
    table.run()
    first = spark.sql(f"select snapshot_id from {table.name}.refs where name = 'main'").first()[0]
    table.churn(2)
    table.run()
    spark.sql(f"call lake.system.rollback_to_snapshot('{table.name}', {first})")
    table.run()
    assert table.rows() == table.expected([])

    for erased in (1, -1):
        spark.sql(f"delete from {table.name} where id = {erased}")
        table.messages = [each for each in table.messages if each["id"] != erased]
    spark.sql(f"call lake.system.expire_snapshots('{table.name}', timestamp '2999-01-01', 1)")
    assert spark.table(f"{table.name}.snapshots").count() == 2
    table.churn(5)
    # Between the staging of the batch and its publication.
    still_armed = before_change(2, lambda: spark.sql(f"delete from {table.name} where id = 2"))
    table.run()
    assert not still_armed
    table.messages = [each for each in table.messages if each["id"] != 2]
    assert table.rows() == table.expected([])


def test_delta_goes_on_after_a_restore_and_keeps_its_record_on_top(spark, topic):
    table = Table(spark, topic, "delta")
    for turn in (1, 2):
        table.churn(turn)
        table.run()
    spark.sql(f"restore table {table.name} to version as of 1")
    table.run()
    spark.sql(f"alter table {table.name} set tblproperties (note = 'x')")
    table.run()

    assert table.rows() == table.expected([])
    assert spark.sql(f"describe history {table.name}").first().userMetadata.startswith("gazette")


def test_a_key_in_two_journals_has_a_latest_row_but_cannot_be_deleted(spark, topic):
    with gazette.Client(topic.broker) as client:
        unkeyed = gazette.Topic(topic.name, dict, partitions=2, key=lambda each: each["n"])
        for n in range(8):
            client.publish(unkeyed, {"id": 1, "n": n})

    def sync(name, **options):
        gazette.spark.sync_table(spark, topic.name, name, broker=topic.broker, key="id", **options)

    sync("lake.db.scattered")
    assert [each.n for each in spark.table("lake.db.scattered").collect()] == [7]
    with pytest.raises(gazette.DataError, match="is in two journals"):
        sync("lake.db.scattered_deletions", deleted="n < 0")
    assert spark.table("lake.db.scattered_deletions.refs").isEmpty()
    with pytest.raises(gazette.InvalidInput, match="synced with deleted=None, not 'n < 0'"):
        sync("lake.db.scattered", deleted="n < 0")


def test_what_could_not_be_exact_is_refused(spark, topic):
    table = Table(spark, topic)
    table.publish({"id": 1, "n": 1})
    with pytest.raises(gazette.InvalidInput, match="has no column 'at'; its columns are id, n"):
        table.sync(time="at")
    spark.sql("use lake")
    try:
        gazette.spark.sync_table(spark, topic.name, table.name[5:], broker=topic.broker)
    finally:
        spark.sql("use spark_catalog.default")
    with pytest.raises(gazette.InvalidInput, match=r"synced with key=\[\], not \['id'\]"):
        table.run(["id"])
    table.publish({"id": 2, "n": 1.5})
    with pytest.raises(gazette.InvalidInput, match=r"column n is long in .* make it double"):
        table.sync()
    assert table.rows() == [(1, 1)]

    spark.sql("create table lake.db.filled using iceberg as select 1L id")
    spark.sql("create table plain (id long) using parquet")
    for table.name, cause in (("lake.db.filled", "has rows, but no"), ("plain", "is parquet")):
        with pytest.raises(gazette.GazetteError, match=cause):
            table.run()
