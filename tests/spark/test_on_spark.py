"""The data source inside real Spark."""

import asyncio
import datetime
import decimal
import json
import sys

import pytest
from pyspark import TaskContext
from pyspark.errors import PySparkException
from pyspark.sql import functions as F

import gazette
from gazette.journal.client import JournalClient
from tests.support.waiting import wait_until


class Click(gazette.Message):
    user: str
    n: int


def write(frame, topic, **options):
    frame.write.format("gazette").mode("append").save(**topic.options, **options)


def clicks(spark, count, tasks):
    user = F.concat(F.lit("usér-"), F.col("id") % 50)
    return spark.range(count, numPartitions=tasks).select(
        user.alias("user"), F.col("id").alias("n")
    )


def test_workers_use_the_drivers_python(spark):
    assert spark.sparkContext.pythonExec == sys.executable


def test_a_client_reads_what_spark_wrote_and_maps_its_keys_alike(spark, topic):
    write(clicks(spark, 30_000, tasks=2), topic, key="user", partitions=3)

    typed = gazette.Topic(topic.name, Click, partitions=3, key="user")
    with gazette.Client(topic.broker) as client:
        read = sorted(client.read(typed), key=lambda click: click.n)
        assert read == [Click(f"usér-{n % 50}", n) for n in range(30_000)]
        client.publish(typed, [Click(f"usér-{n}", -1) for n in range(50)])

    for journal in topic.create(3).journals:
        rows = [row for row in map(json.loads, topic.raw(journal).splitlines()) if "user" in row]
        by_spark = {row["user"] for row in rows if row["n"] >= 0}
        assert by_spark
        assert by_spark == {row["user"] for row in rows if row["n"] < 0}


def test_spark_infers_a_schema_and_reads_what_a_client_published(spark, topic):
    sent = [Click(f"user-{n}", n) for n in range(100)]
    with gazette.Client(topic.broker) as client:
        client.publish(gazette.Topic(topic.name, Click, partitions=2, key="user"), sent)

    frame = spark.read.format("gazette").load(broker=topic.broker, selector=f"topic={topic.name}")

    assert frame.schema.simpleString() == "struct<user:string,n:bigint>"
    assert frame.where("n < 10").count() == 10
    assert sorted((Click(*row) for row in frame.collect()), key=lambda click: click.n) == sent


def test_values_of_each_json_type_survive_the_round_trip(spark, topic):
    frame = spark.sql("""
        select 'a"b\\n😀' `a b.c`, true flag, 7y tiny, 1.5d real, 12.50 price, x'00ff' raw,
            date'2024-02-29' day, timestamp'2024-02-29 01:02:03.000004Z' moment,
            array(1, null) list, map('k', 2) pairs, named_struct('x', 1) nested,
            cast(null as string) nothing
    """)
    write(frame, topic)

    (row,) = spark.read.format("gazette").schema(frame.schema).load(**topic.options).collect()

    assert row == frame.first()
    assert (row.price, row.day) == (decimal.Decimal("12.50"), datetime.date(2024, 2, 29))


def test_a_task_that_fails_after_appending_and_is_retried_counts_once(spark, topic):
    broker, journal = topic.broker, topic.journal

    @F.udf("string", useArrow=False)
    def padding(number):
        async def head():
            async with JournalClient(broker) as client:
                return await client.head(journal)

        if number == 59_999 and TaskContext.get().attemptNumber() == 0:
            wait_until(lambda: asyncio.run(head()), "the first attempt's append")
            raise RuntimeError("the first attempt fails")
        return "x" * 100

    write(spark.range(60_000, numPartitions=1).withColumn("padding", padding("id")), topic)

    assert topic.raw().count(b'"id":0,') == 2
    read = spark.read.format("gazette").schema("id long").load(**topic.options)
    assert tuple(read.agg(F.count("id"), F.count_distinct("id")).first()) == (60_000, 60_000)


def test_a_failed_job_commits_none_of_its_tasks(spark, topic):
    # The first two tasks hold both cores, so one has finished before the last begins.
    rows = clicks(spark, 30, tasks=3).withColumn("user", F.when(F.col("n") < 29, F.col("user")))

    with pytest.raises(PySparkException, match="the key 'user' is null in a row"):
        write(rows, topic, key="user")

    assert b'"user"' in topic.raw()
    assert topic.read(rows.schema) == []


def test_a_bad_row_fails_the_job_with_its_journal_and_offset(spark, topic):
    topic.create()
    topic.append(b'{"n":1}\n{"n":"two"}\n')

    with pytest.raises(PySparkException, match=f"journal {topic.journal}, offset 8: Expected `int"):
        spark.read.format("gazette").schema("n long").load(**topic.options).collect()
