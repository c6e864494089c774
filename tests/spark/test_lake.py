"""Fragments as a Hive-partitioned table, and the committed-only copy in Parquet."""

import datetime
from pathlib import Path
from urllib.parse import urlsplit

import duckdb
import duckdb_extension_httpfs
import pytest
from pyspark.errors import StreamingQueryException

import gazette
import gazette.spark
from gazette.journal.client import JournalClient
from gazette.protocol import broker_pb2 as pb
from gazette.spark.lake.parquet import with_day
from gazette.spark.versions import HAS_READ_LIMITS
from tests.message.helpers import FRAMING
from tests.spark.read.test_ranges import row
from tests.spark.read.test_reader import pending
from tests.spark.test_formats import Pair
from tests.support.dev import in_process_dev

TEMPLATE = (
    'date={{ .Spool.FirstAppendTime.Format "2006-01-02" }}'
    '/hour={{ .Spool.FirstAppendTime.Format "15" }}'
)
# What such a reader sees: the retry of 1, an ACK as a row of nulls, and 3, which never commits.
UNCOMMITTED = [1, 1, 3, None]


def this_hour():
    now = datetime.datetime.now(datetime.UTC)
    return now.date(), now.hour


async def fill_lake(tmp_path, store):
    """Returns the hours in which it did. A broker that stops persists all that it holds."""
    spec = pb.JournalSpec(replication=1)
    spec.fragment.length, spec.fragment.compression_codec = 1 << 20, pb.GZIP
    spec.fragment.refresh_interval.seconds = 60
    spec.fragment.path_postfix_template = TEMPLATE
    spec.fragment.stores.append(store)
    began = this_hour()
    async with in_process_dev(tmp_path) as dev, JournalClient(dev.broker_endpoint) as client:
        for name in ("clicks/part-000", "clicks/part-001"):
            spec.name = name
            await client.apply([pb.ApplyRequest.Change(upsert=spec)])
        await client.append("clicks/part-000", row(1, 1))
        await client.append("clicks/part-000", row(1, 1) + FRAMING.ack(2, 1))
        await client.append("clicks/part-001", row(1, 3))
    return {began, this_hour()}


def query_with_duckdb(folder, pattern, *setup):
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    with duckdb.connect(config=offline | {"extension_directory": str(folder)}) as db:
        for statement in setup:
            db.execute(statement)
        table = "read_json(?, hive_partitioning = true, union_by_name = true)"
        return db.execute(
            f"select n, date, hour::int from {table} order by n", [pattern]
        ).fetchall()


async def test_plain_spark_and_duckdb_read_the_folder(spark, tmp_path):
    hours = await fill_lake(tmp_path, "file:///")
    folder = tmp_path / "dev" / "fragments" / "clicks"

    table = spark.read.option("ignoreInvalidPartitionPaths", True).json(str(folder))
    table = table.select("n", "date", "hour")
    by_spark = sorted(map(tuple, table.collect()), key=lambda each: each[0] or 9)

    assert [n for n, _, _ in by_spark] == UNCOMMITTED
    assert {(date, hour) for _, date, hour in by_spark} <= hours
    assert sorted(query_with_duckdb(tmp_path, f"{folder}/*/*/*/*.gz"), key=str) == sorted(
        by_spark, key=str
    )


async def test_duckdb_reads_the_bucket(s3_server, tmp_path):
    store = s3_server.store_url()
    hours = await fill_lake(tmp_path, store)
    [httpfs] = Path(duckdb_extension_httpfs.__file__).parent.rglob("httpfs.duckdb_extension")
    keys = s3_server.environment
    secret = (
        f"create secret (type s3, endpoint '{urlsplit(s3_server.endpoint).netloc}', "
        f"key_id '{keys['AWS_ACCESS_KEY_ID']}', secret '{keys['AWS_SECRET_ACCESS_KEY']}', "
        "region 'us-east-1', url_style 'path', use_ssl false)"
    )

    pattern = f"{store.partition('?')[0]}clicks/*/*/*/*.gz"
    rows = query_with_duckdb(tmp_path, pattern, f"load '{httpfs}'", secret)

    assert [n for n, _, _ in rows] == UNCOMMITTED
    assert {(date, hour) for _, date, hour in rows} <= hours


@pytest.mark.long
def test_one_call_brings_a_parquet_table_up_to_date(spark, topic, tmp_path):
    typed, began = gazette.Topic(topic.name, Pair), this_hour()[0]

    def sync(**options):
        path = tmp_path / "table"
        return gazette.spark.sync_parquet(spark, typed, path, broker=topic.broker, **options)

    def table():
        return spark.read.parquet(str(tmp_path / "table")).collect()

    content, ack = pending(topic, {"name": "open", "n": 1})
    pending(topic, {"name": "abandoned", "n": 2})
    topic.append(b'{"name":"plain","n":3}\n')
    sync()
    assert [(each.name, each.published_on) for each in table()] == [("plain", None)]

    query = sync(every="100 milliseconds")
    try:
        query.processAllAvailable()
        topic.append(content + ack)
        # The first may return on a look at the journal that began before the append.
        query.processAllAvailable()
        query.processAllAvailable()
    finally:
        query.stop()
    first, second = sorted(table(), key=lambda each: each._offset)
    assert (first.name, second.name) == ("open", "plain")
    assert first.published_on in {began, this_hour()[0]}


@pytest.mark.long
def test_the_manuals_read_of_a_parquet_table_has_an_added_field(spark, topic, tmp_path):
    path = str(tmp_path / "table")
    topic.create()
    for content, schema in ((b'{"n":1}\n', "n long"), (b'{"n":2,"to":"x"}\n', "n long, to string")):
        topic.append(content)
        gazette.spark.sync_parquet(spark, topic.name, path, broker=topic.broker, schema=schema)

    table = spark.read.option("mergeSchema", True).parquet(path)
    assert sorted((each.n, each.to) for each in table.collect()) == [(1, None), (2, "x")]


@pytest.mark.skipif(HAS_READ_LIMITS, reason="this Spark goes on by itself; see make sparks")
def test_a_call_catches_up_after_one_that_left_a_batch_undone(spark, topic, tmp_path):
    path = str(tmp_path / "table")

    def sync(schema):
        gazette.spark.sync_parquet(spark, topic.name, path, broker=topic.broker, schema=schema)

    topic.create()
    topic.append(b'{"n":"a"}\n')
    with pytest.raises(StreamingQueryException, match="offset 0"):
        sync("n long")
    topic.append(b'{"n":"b"}\n')
    sync("n string")

    assert sorted(each.n for each in spark.read.parquet(path).collect()) == ["a", "b"]


@pytest.mark.long
def test_an_inferred_schema_cannot_spoil_the_table_in_silence(spark, topic, tmp_path):
    path = str(tmp_path / "table")

    def sync(**options):
        return gazette.spark.sync_parquet(spark, topic.name, path, broker=topic.broker, **options)

    topic.create()
    topic.append(b'{"a":{"n":1}}\n')
    with pytest.warns(UserWarning, match="leave out any field that appears later"):
        query = sync(every="100 milliseconds")
    query.processAllAvailable()
    query.stop()
    topic.append(b'{"a":{"added":"x","n":1.5}}\n')

    with pytest.raises(gazette.InvalidInput, match=r"column a\.n is long in .* make it double"):
        sync()
    assert [each.a.n for each in spark.read.parquet(path).collect()] == [1]


def test_a_field_named_like_the_day_column_keeps_its_value(spark):
    rows = spark.sql("select 'spring' as Published_On, now() as _published_at")

    assert with_day(rows).first()[0] == "spring"
