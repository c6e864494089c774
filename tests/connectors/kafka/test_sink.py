"""KafkaSink on a real Kafka."""

import contextlib
import json
import random
import subprocess
import sys

import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

import gazette
from gazette.connectors import KafkaSink
from gazette.connectors.kafka import checkpoints
from gazette.connectors.kafka.cluster import Cluster
from gazette.connectors.kafka.writer import Writer
from tests.connectors.kafka.helpers import ON_ONE_WORKER, Order, new_name, orders, said
from tests.support.consumers import ROOT
from tests.support.dev import DevProcess
from tests.support.waiting import DEADLINE, wait_until

pytestmark = ON_ONE_WORKER

# Of 12, as BuiltInPartitioner.partitionForKey in kafka-clients 4.1.0 gives them.
JAVAS_PARTITIONS = {
    "": 9,
    "a": 4,
    "ab": 2,
    "abc": 3,
    "abcd": 8,
    "user-000017": 5,
    "7": 3,
    "-12": 7,
    "zoë": 0,
    "東京": 7,
    "a key that is a good deal longer than the rest": 2,
}


def sink(kafka, topic, name=None, source=orders, **options):
    options = {"brokers": kafka.address} | options
    return KafkaSink(name or new_name(), source=source, topic=topic, **options)


def numbers_in(kafka, topic, **options):
    return [json.loads(record.value())["number"] for record in kafka.read(topic, **options)]


@pytest.fixture
def writers(kafka):
    """Each call makes another writer for one shard. All of them stay connected."""
    cluster, shard, topic = Cluster(kafka.settings(), str), new_name(), kafka.create()
    with contextlib.ExitStack() as stack:
        stack.callback(cluster.close)

        def writer(shard=shard):
            made = Writer(cluster, topic, writer.checkpoints, shard, None)
            stack.callback(made.close)
            return made

        writer.topic, writer.checkpoints = topic, f"{topic}.checkpoints"
        yield writer


def write(writer, number):
    writer.write([(None, json.dumps({"number": number}).encode(), None)])


def test_each_message_once_where_java_would_put_it(kafka, gazette_harness):
    topic = kafka.create(12)
    secured = sink(kafka, topic, brokers=kafka.secured_address, config=kafka.secured)
    harness = gazette_harness(secured)
    harness.feed(orders, [Order(key, 0) for key in JAVAS_PARTITIONS])
    harness.restart()
    harness.feed(orders, [Order(key, 1) for key in JAVAS_PARTITIONS])

    records = kafka.read(topic)
    assert {r.key().decode(): r.partition() for r in records} == JAVAS_PARTITIONS
    for key in JAVAS_PARTITIONS:
        values = [json.loads(r.value()) for r in records if r.key() == key.encode()]
        assert values == [{"customer": key, "number": number} for number in (0, 1)]


def test_keys_values_headers_and_tombstones(kafka, gazette_harness):
    topic, values = kafka.create(), [b"\xff", "é", {"a": [1]}, None]
    options = {"value": lambda o: values[o.number], "headers": lambda o: {"by": o.customer}}
    harness = gazette_harness(sink(kafka, topic, key="number", **options))
    harness.feed(orders, [Order("ann", number) for number in range(4)])

    records = kafka.read(topic)
    assert [r.key() for r in records] == [b"0", b"1", b"2", b"3"]
    assert [r.value() for r in records] == [b"\xff", "é".encode(), b'{"a":[1]}', None]
    assert records[0].headers() == [("by", b"ann")]


def test_a_zombie_commits_nothing(kafka, writers):
    old, new = writers(), writers()
    assert old.take_over() is None
    write(old, 0)
    old.commit(b"after 0")
    write(old, 1)
    wait_until(lambda: numbers_in(kafka, writers.topic, isolation="read_uncommitted") == [0, 1])

    assert new.take_over() == b"after 0"
    write(new, 1)
    new.commit(b"after 1")
    with pytest.raises(gazette.Fenced):
        old.commit(b"the zombie's")
    assert numbers_in(kafka, writers.topic) == [0, 1]
    assert writers().take_over() == b"after 1"


def test_a_zombie_that_starts_late_repeats_nothing(kafka, writers):
    late, current = writers(), writers()
    current.take_over()
    write(current, 0)
    current.commit(b"after 0")
    write(current, 1)

    assert late.take_over() == b"after 0"
    write(late, 1)
    late.commit(b"after 1")
    with pytest.raises((gazette.Fenced, gazette.Unavailable)):
        current.commit(b"after 1 again")
    assert writers().take_over() == b"after 1"
    assert numbers_in(kafka, writers.topic) == [0, 1]


def test_a_record_that_the_broker_refuses_spoils_the_whole_transaction(kafka, writers):
    writer = writers()
    writer.take_over()
    write(writer, 0)
    writer.write([(None, b"x" * writer.largest, None)])  # Just what the topic allows.
    writer.commit(b"first")
    policy = ConfigEntry("cleanup.policy", "compact", incremental_operation=AlterConfigOpType.SET)
    resource = ConfigResource("topic", writers.topic, incremental_configs=[policy])
    kafka.admin.incremental_alter_configs([resource])[resource].result()
    last = b"first"

    with pytest.raises(gazette.Unavailable, match="failed to validate record"):
        for attempt in range(10_000):  # The broker applies the setting a moment later.
            write(writer, 1)
            writer.commit(checkpoint := b"%d" % attempt)
            last = checkpoint
    assert writers().take_over() == last


def test_a_large_checkpoint_is_found_behind_those_of_busier_shards(kafka, writers):
    large, first = random.randbytes(2_500_000), writers()
    first.take_over()
    first.commit(large)
    others = [{"key": f"other-000/{n % 3}", "value": b"x"} for n in range(254)]
    kafka.send(writers.checkpoints, others)  # The first window then ends among the parts.

    second = writers()
    assert second.take_over() == large
    second.commit(b"small")
    assert writers().take_over() == b"small"


def test_another_shards_open_transaction_does_not_hide_the_checkpoint(kafka, writers, monkeypatch):
    ours, other = writers(), writers(new_name())
    other.take_over()
    ours.take_over()
    ours.commit(b"stale")
    monkeypatch.setattr(other, "_end", other._flush)
    other.commit(b"never committed")
    ours.commit(b"latest")

    with monkeypatch.context() as patch, pytest.raises(gazette.Unavailable, match="holds a trans"):
        patch.setattr(checkpoints, "REQUEST_SECONDS", 0.5)
        writers().take_over()
    assert writers(other._shard_id).take_over() is None
    assert writers().take_over() == b"latest"


def test_the_checkpoint_outlives_retention_and_compaction(kafka, gazette_harness):
    topic = kafka.create()
    kept = kafka.create(cleanup_policy="compact", retention_ms=1, segment_ms=1)
    harness = gazette_harness(sink(kafka, topic, checkpoint_topic=kept))
    for number in range(3):
        harness.feed(orders, Order("ann", number))

    def is_compacted():
        kafka.send(kept, [{"key": "other", "value": b""}])
        return sum(record.key().endswith(b"/0") for record in kafka.read(kept)) == 1

    wait_until(is_compacted, "compaction", 3 * DEADLINE)
    harness.restart()
    harness.feed(orders, Order("ann", 3))
    assert numbers_in(kafka, topic) == [0, 1, 2, 3]

    with pytest.raises(gazette.InvalidInput, match="retention would remove"):
        gazette_harness(sink(kafka, topic, checkpoint_topic=kafka.create())).poll()


def test_a_checkpoint_that_is_lost_or_anothers_is_refused(kafka, gazette_harness):
    topic, name = kafka.create(), new_name()
    harness = gazette_harness(sink(kafka, topic, name))
    harness.feed(orders, Order("ann", 0))

    with pytest.raises(gazette.DataError, match="before a reset, or from another Gazette cluster"):
        gazette_harness(sink(kafka, topic, name)).poll()
    with pytest.raises(gazette.DataError, match="has been writing to another Kafka topic"):
        harness.restart(sink(kafka, kafka.create(), name))
    kafka.delete(f"gazette.{name}.checkpoints")
    with pytest.raises(gazette.DataError, match="would send everything again"):
        harness.restart(sink(kafka, topic, name))
    assert numbers_in(kafka, topic) == [0]


def test_commits_that_kafka_has_lost_are_sent_again_only_if_accepted(kafka, gazette_harness):
    topic, name = kafka.create(), new_name()
    connector, kept = sink(kafka, topic, name), f"gazette.{name}.checkpoints"
    harness = gazette_harness(connector)
    harness.feed(orders, Order("ann", 0))
    earlier = kafka.read(kept)[-1]
    harness.feed(orders, Order("ann", 1))
    kafka.send(kept, [{"key": earlier.key(), "value": earlier.value()}])

    with pytest.raises(gazette.DataError, match=r"has lost commits.* accept_loss=\{0: 1\}"):
        harness.restart()
    connector._accept_loss = {0: 1}
    harness.restart()
    assert numbers_in(kafka, topic) == [0, 1, 1]


def test_what_kafka_would_refuse_is_named(kafka, gazette_harness):
    topic = kafka.create(max_message_bytes=5000, cleanup_policy="compact")
    large = [Order("a" * 2000, number) for number in range(20)]
    messages = [*large, Order("b" * 2500, 20), Order("no key", 21), Order("ann", 22)]
    options = {"key": lambda o: None if o.number == 21 else o.customer}

    with pytest.raises(gazette.InvalidInput, match=r"at offset \d+ makes a record of 5,027 bytes"):
        gazette_harness(sink(kafka, topic, **options)).feed(orders, messages[20])
    harness = gazette_harness(sink(kafka, topic, dead_letters=True, **options))
    harness.feed(orders, messages)
    assert numbers_in(kafka, topic) == [*range(20), 22]
    too_large, keyless = (letter.error for letter in harness.dead_letters())
    assert "max.message.bytes" in too_large and "is compacted" in keyless


def test_a_missing_topic_is_waited_for(kafka, gazette_cluster):
    topic = new_name()
    client = gazette_cluster.run(sink(kafka, topic))
    said(gazette_cluster, "notes", f"has no topic '{topic}'")
    client.publish(orders, Order("ann", 0))
    kafka.create(name=topic)
    wait_until(lambda: numbers_in(kafka, topic) == [0])


@pytest.mark.long
def test_the_example_through_a_kill(kafka, tmp_path, monkeypatch):
    monkeypatch.setenv("KAFKA", kafka.address)
    names = [f"examples.kafka_totals.app:{name}" for name in ("orders_in", "Totals", "totals_out")]

    def anns_totals():
        command = [sys.executable, "-m", "examples.kafka_totals"]
        lines = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
        return [t["cents"] for t in map(json.loads, lines) if t["customer"] == "ann"]

    with DevProcess(tmp_path, names, cwd=ROOT) as dev:
        assert anns_totals() == [500, 750]
        dev.kill()
        dev.start()
        assert anns_totals() == [1250, 1500]
