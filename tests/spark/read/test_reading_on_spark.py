"""Reads and streams inside real Spark."""

import asyncio
import contextlib
import json
import subprocess
import sys
from types import SimpleNamespace

import pytest
from pyspark.errors import StreamingQueryException
from pyspark.sql import functions as F

import gazette
from gazette.journal.client import JournalClient
from gazette.message.catalog import ensure_journals, resolve_topic
from gazette.message.publisher import Publisher
from gazette.message.uuids import ACK
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.labels import CSV, FIXED_PROTOBUF, JSON_LINES, label_set
from gazette.spark import schema_of
from gazette.spark.versions import HAS_READ_LIMITS
from tests.spark.journals import store
from tests.spark.read.test_ranges import TANGLED, daily, day, row
from tests.spark.test_formats import ORDER, Order, Pair, declare
from tests.support.brokers import BrokerCluster, BrokerProcess
from tests.support.consumers import running
from tests.support.dev import in_process_dev
from tests.support.waiting import eventually


def test_tasks_share_a_journal_and_report_offsets_and_bad_rows(spark, topic, root):
    offsets = store(root, topic.journal, TANGLED, [(0, 3), (2, 5), (4, 7)], codec=pb.SNAPPY)
    topic.create()
    topic.append(b'{"n":"x"}\n', offset=offsets[-1])

    frame = spark.read.format("gazette").load(
        **topic.options, fileRoot=str(root), tasks=3, includeMetadata=True, mode="PERMISSIVE"
    )
    rows = frame.select("*", F.spark_partition_id().alias("task")).collect()

    *good, bad = sorted(rows, key=lambda each: each._offset)
    assert [each.n for each in good] == [1, 2, 10, 20, 11]
    assert len({each.task for each in good}) > 1
    assert (bad._journal, bad._offset, bad._corrupt_record) == (
        topic.journal,
        offsets[-1],
        '{"n":"x"}',
    )


def test_one_read_takes_json_csv_and_protobuf_by_their_labels(spark, topic):
    sent = {JSON_LINES: Pair("json", 1), CSV: Pair("csv", 2), FIXED_PROTOBUF: pb.Label(name="pb")}
    with gazette.Client(topic.broker) as client:
        for index, (content_type, message) in enumerate(sent.items()):
            name = f"{topic.name}/{index}"
            client.publish(gazette.Topic(name, type(message), content_type=content_type), message)

    frame = (
        spark.read.format("gazette")
        .schema("name string")
        .load(
            broker=topic.broker,
            selector=f"prefix={topic.name}/",
            messageType=f"{pb.__name__}:Label",
        )
    )

    assert [each.name for each in frame.collect()] == ["json", "csv", "pb"]


def test_a_schema_from_a_type_and_a_time_range(spark, topic):
    typed = declare(topic, Order, JSON_LINES, [ORDER])
    topic.append(b"".join(daily(3)))

    frame = spark.read.format("gazette").schema(schema_of(typed))
    [found] = frame.load(**topic.options, startingTime=str(day(3))).collect()

    assert (found.price, found.day, found.counts) == (ORDER.price, ORDER.day, ORDER.counts)


def test_a_stream_repeats_a_failed_batch_keeps_open_transactions_and_finds_new_journals(
    spark, topic, tmp_path
):
    batches, failing = {}, {1}

    def keep(frame, batch):
        batches.setdefault(batch, []).append(sorted(each.n for each in frame.collect()))
        if batch in failing:
            raise RuntimeError("the sink is down")

    def catch_up(**options):
        stream = spark.readStream.format("gazette").schema("n long")
        stream = stream.load(broker=topic.broker, selector=f"topic={topic.name}", **options)
        writer = stream.writeStream.foreachBatch(keep).option("checkpointLocation", str(tmp_path))
        writer.trigger(availableNow=True).start().awaitTermination()

    topic.create()
    with pytest.raises(StreamingQueryException, match="the sink is down"):
        if not HAS_READ_LIMITS:  # The same two batches, by two runs.
            topic.append(row(1, 1) + row(2, 2))
            catch_up()
            topic.append(row(1, 1) + row(1, 3, ACK))
            catch_up()
        else:
            topic.append(row(1, 1) + row(2, 2) + row(1, 1) + row(1, 3, ACK))
            catch_up(maxBytesPerTrigger=100)

    failing.clear()
    topic.append(row(2, 4) + row(2, 5, ACK))
    late, labels = f"{topic.name}-late", label_set({"topic": topic.name})
    topic.call(lambda client: ensure_journals(client, [late], labels=labels))
    topic.append(b'{"n":6}\n', late)
    catch_up()
    if not HAS_READ_LIMITS:  # That run ended with the batch that had failed.
        catch_up()

    assert batches == {0: [[]], 1: [[1], [1]], 2: [[2, 4, 6]]}


@pytest.mark.long
def test_a_stream_from_the_latest_offsets_begins_with_a_batch_of_no_tasks(spark, topic, tmp_path):
    topic.create()
    topic.append(b'{"n":1}\n')
    stream = spark.readStream.format("gazette").schema("n long")
    writer = stream.load(**topic.options, startingOffsets="latest").writeStream.format("gazette")
    writer = writer.options(**topic.options, checkpointLocation=str(tmp_path))

    query = writer.trigger(availableNow=True).start()
    query.awaitTermination()

    assert [progress.numInputRows for progress in query.recentProgress] == [0]
    assert topic.raw() == b'{"n":1}\n'


@pytest.mark.skipif(HAS_READ_LIMITS, reason="this Spark has read limits; see make sparks")
def test_a_spark_without_read_limits_refuses_one_by_name(spark, topic, tmp_path):
    topic.create()
    stream = spark.readStream.format("gazette").schema("n long")
    writer = stream.load(**topic.options, maxBytesPerTrigger=100).writeStream.format("noop")

    with pytest.raises(StreamingQueryException, match=r"'maxBytesPerTrigger' needs Spark 4\.2"):
        writer.start(checkpointLocation=str(tmp_path)).awaitTermination()


@pytest.mark.skipif(HAS_READ_LIMITS, reason="this Spark has read limits; see make sparks")
def test_a_spark_that_gives_no_offset_still_resumes_at_its_checkpoint(spark, topic, tmp_path):
    found = []
    topic.create()
    for content in (b'{"n":9}\n', row(1, 1), row(1, 2, ACK)):
        topic.append(content)
        stream = spark.readStream.format("gazette").schema("n long")
        writer = stream.load(**topic.options, startingOffsets="latest").writeStream
        writer = writer.foreachBatch(lambda rows, _: found.extend(rows.collect()))
        writer.trigger(availableNow=True).start(checkpointLocation=str(tmp_path)).awaitTermination()

    assert [each.n for each in found] == [1]


def test_a_streams_bad_option_is_named(spark, topic, tmp_path):
    stream = spark.readStream.format("gazette").schema("n long")
    writer = stream.load(**topic.options, endingTime="2024-01-01").writeStream.format("noop")

    with pytest.raises(StreamingQueryException, match="unknown option 'endingtime'"):
        writer.start(checkpointLocation=str(tmp_path)).awaitTermination()


@pytest.mark.long
async def test_no_reader_sees_an_abort_while_the_primary_broker_is_killed(spark, tmp_path):
    numbers = gazette.Topic("numbers", dict, replication=2, stores=["file:///"])
    [journal] = numbers.journal_names()
    async with (
        in_process_dev(tmp_path) as etcd_host,
        BrokerCluster(etcd_host.etcd_endpoint, tmp_path, default_replication=1) as cluster,
    ):
        doomed = BrokerProcess(etcd_host.etcd_endpoint, tmp_path, prefix=cluster.prefix)
        with contextlib.ExitStack() as stack:
            await asyncio.to_thread(stack.enter_context, doomed)
            # Alone at first, it becomes the primary, and it is the only one in its zone.
            async with JournalClient(doomed.endpoint) as client:
                partitions = await resolve_topic(client, numbers)
                await eventually(lambda: primary_is(client, journal, doomed.id))
            broker = (await cluster.start("other")).endpoint
            await cluster.start("other")

            async with JournalClient(broker, patience=60) as client:
                publisher, committed, last_ack = Publisher(transactional=True), [], b""
                for turn in range(30):
                    rows = [{"n": turn * 1000 + n} for n in range(1000)]
                    publisher.add_all(partitions, rows[:500])
                    await client.append(journal, publisher.take()[journal])
                    publisher.add_all(partitions, rows[500:])
                    appending = asyncio.create_task(
                        client.append(journal, publisher.take()[journal])
                    )
                    if turn == 14:
                        assert await primary_is(client, journal, doomed.id)
                        doomed.kill()
                    await appending
                    if turn % 3 != 2:  # To repeat the last ACK is to abort.
                        last_ack = publisher.ack_intents()[journal]
                        committed += rows
                    await client.append(journal, last_ack)
                end = gazette.Position({journal: await client.head(journal)})

        async with gazette.AsyncClient(broker) as client:
            assert [message async for message in client.read(numbers)] == committed
        frame = spark.read.format("gazette").schema("n long")
        frame = frame.load(broker=broker, topic="numbers", tasks=2, fileRoot=str(tmp_path))
        assert [each.asDict() for each in await asyncio.to_thread(frame.collect)] == committed

        streamed = []
        stream = spark.readStream.format("gazette").schema("n long")
        stream = stream.load(broker=broker, topic="numbers")
        writer = stream.writeStream.foreachBatch(lambda rows, _: streamed.extend(rows.collect()))
        writer = writer.option("checkpointLocation", str(tmp_path / "checkpoint"))
        await asyncio.to_thread(
            lambda: writer.trigger(availableNow=True).start().awaitTermination()
        )
        assert [each.asDict() for each in streamed] == committed

        command = [sys.executable, "-m", "gazette.cli.gazctl", "journals", "read", "--committed"]
        command += ["-l", "topic=numbers", f"--broker.address={broker}"]
        lines = (await asyncio.to_thread(subprocess.check_output, command)).splitlines()
        assert [{"n": json.loads(line)["n"]} for line in lines] == committed

        class Collector(gazette.Application):
            name, sources = "collector", (numbers,)

            def consume(self, txn, message):
                txn.store.state.setdefault("seen", []).append(message)

            @gazette.query
            def seen(self, store) -> list[dict]:
                return store.state["seen"]

        async with running(
            Collector, SimpleNamespace(broker=broker, etcd=etcd_host.etcd_endpoint)
        ) as client:
            assert await client.query(Collector.seen, after=end) == [committed]


async def primary_is(client, journal, broker_id):
    route = (await client.get(journal)).route
    return route.primary >= 0 and route.members[route.primary].suffix == broker_id
