"""KafkaSource on a real Kafka."""

import logging
import re
import signal
from datetime import UTC, datetime, timedelta

import msgspec
import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, Producer, TopicPartition
from confluent_kafka.admin import NewPartitions

import gazette
from gazette.connectors import KafkaRecord, KafkaSource
from gazette.connectors.kafka import cluster, reader
from gazette.connectors.kafka.places import Place
from tests.connectors.kafka import registry as registries
from tests.connectors.kafka.helpers import (
    ON_ONE_WORKER,
    Order,
    new_name,
    numbers,
    order,
    orders,
    polled,
    said,
)
from tests.support.consumers import http_get
from tests.support.waiting import DEADLINE, wait_until

pytestmark = ON_ONE_WORKER


@pytest.fixture(autouse=True)
def hurried(monkeypatch):
    monkeypatch.setattr(reader, "_WAIT_SECONDS", 0.02)
    monkeypatch.setattr(reader, "_LOOK_SECONDS", 0.05)


def source(kafka, topic, name=None, into=orders, **options):
    options = {"brokers": kafka.address} | options
    return KafkaSource(name or new_name(), into=into, topic=topic, **options)


def group_offsets(kafka, group):
    asked = kafka.admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])
    return {each.partition: each.offset for each in asked[group].result().topic_partitions}


class Term:
    """Drives one shard's hooks by hand, so that Kafka can change between them."""

    def __init__(self, connector, cursor=None, shard_index=0):
        self.connector, self.cursor, self.messages = connector, cursor, []
        connector.shard_index = shard_index

    def __enter__(self):
        try:
            self.connector.open(self.cursor)
        except BaseException:
            self.connector.close()
            raise
        return self

    def __exit__(self, *_):
        self.connector.close()

    def poll(self):
        batch = self.connector.poll(self.cursor)
        self.cursor = batch.cursor
        self.messages += [msgspec.json.decode(each)["number"] for each in batch.messages]
        return self

    def take(self, count):
        wait_until(lambda: len(self.poll().messages) >= count, f"{count} records")
        return self.messages


def taken(connector, count, cursor=None):
    with Term(connector, cursor) as term:
        term.take(count)
    return term


@pytest.mark.parametrize("key", ["customer", None])
def test_each_record_comes_once_in_its_keys_order(kafka, gazette_harness, key):
    into, topic = gazette.Topic("spread", Order, partitions=3, key=key), kafka.create(3)
    sent = [order(n, f"customer-{n % 7}") for n in range(600)]
    harness = gazette_harness(source(kafka, topic, into=into, shards=2))
    kafka.send(topic, sent[:300])
    polled(harness, 300, into)
    harness.restart()
    kafka.send(topic, sent[300:])

    got = polled(harness, 600, into)
    for n in range(7):
        assert numbers(o for o in got if o.customer == f"customer-{n}") == list(range(n, 600, 7))


def test_a_backlog_comes_in_order_of_time_however_uneven_the_partitions(kafka, monkeypatch):
    monkeypatch.setattr(reader, "_BATCH", 100)
    monkeypatch.setattr(reader, "_AHEAD_BYTES", 30_000)  # The partitions must take turns to rest.
    topic, start = kafka.create(4), round(datetime.now(UTC).timestamp() - 60) * 1000
    partitions = [0, 0, 0, 0, 0, 0, 1, 1, 1, 2]
    sent = [order(n, partition=partitions[n % 10], timestamp=start + n) for n in range(2000)]
    kafka.send(topic, sent)

    first = taken(source(kafka, topic), 700)
    rest = taken(source(kafka, topic), 2000 - len(first.messages), first.cursor)

    assert first.messages + rest.messages == list(range(2000))


def test_an_open_transaction_holds_up_no_other_partition(kafka):
    topic, producer = kafka.create(2), Producer(kafka.settings(transactional_id=new_name()))
    producer.init_transactions(DEADLINE)
    producer.begin_transaction()
    producer.produce(topic, **order(1, partition=0))
    assert producer.flush(DEADLINE) == 0
    kafka.send(topic, [order(2, partition=1)])
    with Term(source(kafka, topic)) as term:
        assert term.take(1) == [2]
        producer.commit_transaction(DEADLINE)
        assert term.take(2) == [2, 1]


def test_only_committed_records_come_and_the_group_shows_no_lag(kafka, gazette_harness):
    topic, name = kafka.create(), new_name()
    producer = Producer(kafka.settings(transactional_id=name))
    producer.init_transactions(DEADLINE)
    producer.list_topics(topic, DEADLINE)
    for number, end in enumerate([producer.abort_transaction, producer.commit_transaction] * 2):
        producer.begin_transaction()
        producer.produce(topic, **order(number))
        producer.flush(DEADLINE)
        end(DEADLINE)
    harness = gazette_harness(source(kafka, topic, name))

    assert numbers(polled(harness, 2)) == [1, 3]
    wait_until(lambda: harness.poll() or group_offsets(kafka, f"gazette.{name}") == {0: 8})


def test_where_it_starts(kafka):
    topic, noon = kafka.create(retention_ms=-1), datetime(2024, 5, 1, 12, tzinfo=UTC)
    times = [round((noon + timedelta(minutes=n)).timestamp() * 1000) for n in range(4)]
    kafka.send(topic, [order(n, timestamp=at) for n, at in enumerate(times)])
    old = ConsumerGroupTopicPartitions(group := new_name(), [TopicPartition(topic, 0, 1)])
    wait_until(lambda: not kafka.admin.alter_consumer_group_offsets([old])[group].exception())

    def start(where, **options):
        with Term(source(kafka, topic, start_from=where, **options)) as term:
            return term.poll().cursor.places[0].offset

    assert start("earliest") == 0
    assert start("group", group=group) == 1
    assert start(noon + timedelta(seconds=90)) == 2
    assert start("latest") == start(noon + timedelta(days=1)) == 4
    with pytest.raises(gazette.InvalidInput, match="group 'misspelt' has no offsets"):
        start("group", group="misspelt")
    with pytest.raises(gazette.Unavailable, match="has not come yet"):
        start(datetime.now(UTC) + timedelta(days=1))


def test_the_latest_is_fixed_at_the_first_start(kafka, gazette_harness):
    kafka.send(topic := kafka.create(), [order(0)])
    harness = gazette_harness(source(kafka, topic, start_from="latest"))
    harness.poll()
    kafka.send(topic, [order(1)])
    harness.restart()
    assert numbers(polled(harness, 1)) == [1]


def test_a_new_partition_waits_for_what_older_ones_hold(kafka):
    topic, name = kafka.create(), new_name()
    first, second = (Term(source(kafka, topic, name, shards=2), None, n) for n in range(2))
    with first, second:
        kafka.send(topic, [order(0, partition=0)])
        kafka.admin.create_partitions([NewPartitions(topic, 2)])[topic].result()
        kafka.await_partitions(topic, 2)
        kafka.send(topic, [order(1, partition=1)])
        assert first.take(1) == [0]
        wait_until(lambda: "new partition 1 waits" in second.poll().connector.remark)
        assert second.messages == []

        first.connector.committed(first.cursor)
        wait_until(lambda: first.poll() and second.poll().messages)
        assert (first.messages, second.messages) == ([0], [1])


def test_convert_sees_the_whole_record(kafka, gazette_harness):
    topic, seen = kafka.create(retention_ms=-1), []
    first = {"key": b"\xff", "value": b"\0\1", "headers": [("a", b"1"), ("a", None)]}
    rest = [{"key": b"k", "value": None}, {"value": b""}]
    kafka.send(topic, [each | {"timestamp": 1500} for each in (first, *rest)])

    def convert(record):
        seen.append(record)
        return None if record.value is None else Order("ann", len(record.value))

    harness = gazette_harness(source(kafka, topic, format="raw", convert=convert))
    assert numbers(polled(harness, 2)) == [2, 0]
    at = datetime(1970, 1, 1, 0, 0, 1, 500_000, tzinfo=UTC)
    assert seen == [
        KafkaRecord(b"\xff", b"\0\1", [("a", b"1"), ("a", None)], at, 0, 0),
        KafkaRecord(b"k", None, [], at, 0, 1),
        KafkaRecord(None, b"", [], at, 0, 2),
    ]


def test_bad_records_are_named(kafka, gazette_harness):
    topic = kafka.create()
    pretty = b' {\r\n "customer": "ann",\n "number": 0, "other": [] }\n'
    bad = [b"{", b"", b'{"customer": 1}', b"\xff", {"key": "ann", "value": None}]
    kafka.send(topic, [pretty, *bad, order(6)])

    with pytest.raises(gazette.DataError, match=f"offset 1 of partition 0 of Kafka topic '{topic}"):
        polled(gazette_harness(source(kafka, topic)), 2)

    harness = gazette_harness(source(kafka, topic, dead_letters=True))
    assert numbers(polled(harness, 2)) == [0, 6]
    errors = [letter.error for letter in harness.dead_letters()]
    assert all(f"offset {n} of" in error for n, error in zip(range(1, 6), errors, strict=True))
    assert "a tombstone for key b'ann'" in errors[-1]


def test_a_redrive_converts_the_record_again(kafka, gazette_harness):
    kafka.send(topic := kafka.create(), [{"key": "ann", "value": b"7"}])
    names = {}
    convert = lambda record: Order(names[record.key], record.value)  # noqa: E731
    harness = gazette_harness(source(kafka, topic, convert=convert, dead_letters=True))
    wait_until(lambda: harness.poll() or harness.dead_letters())

    names[b"ann"] = "Ann"
    harness.redrive()
    assert (harness.read(orders), harness.dead_letters()) == ([Order("Ann", 7)], [])


def test_avro(kafka, gazette_cluster):
    class Paid(Order):
        at: datetime | None = None

    paid, topic = gazette.Topic("paid", Paid), kafka.create()
    fields = [{"name": "customer", "type": "string"}, {"name": "number", "type": "int"}]
    time = {"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}}
    at = datetime(2024, 5, 1, tzinfo=UTC)
    with registries.serving() as registry:
        for number, each in ((1, fields), (2, [time, *fields])):
            registry.schemas[number] = {"type": "record", "name": "Paid", "fields": each}
        old = registry.encode(1, {"customer": "zoë", "number": 0})
        new = registry.encode(2, {"customer": "ann", "number": 1, "at": at})
        kafka.send(topic, [old, b"\0\0\0\0\x09unknown", b'{"json": true}', old[:-2], new])
        registry.is_down = True
        url = registry.url.replace("//", f"//{registries.USER_INFO}@")
        avro = source(kafka, topic, into=paid, format="avro", registry=url, dead_letters=True)
        client = gazette_cluster.run(avro)

        note = said(gazette_cluster, "notes", "cannot read the schema registry")
        assert "no leader" in note and "registry-secret" not in note
        registry.is_down = False
        wait_until(lambda: len(list(client.read(paid))) == 2)
        assert list(client.read(paid)) == [Paid("zoë", 0), Paid("ann", 1, at)]
        metrics = f"{gazette_cluster.consumer}/debug/metrics"
        waiting = re.compile(rf'dead_letters\S*{avro.name}-000"}} 3\.0')
        wait_until(lambda: waiting.search(http_get(metrics)[1]), "three dead letters")


def test_offsets_that_were_removed_fail_until_the_loss_is_accepted(kafka):
    kafka.send(topic := kafka.create(), [order(0), order(1)])
    cursor = taken(source(kafka, topic), 2).cursor

    def remove_before(offset):
        for done in kafka.admin.delete_records([TopicPartition(topic, 0, offset)]).values():
            done.result()

    kafka.send(topic, map(order, range(2, 6)))
    remove_before(2)
    assert taken(source(kafka, topic), 4, cursor).messages == [2, 3, 4, 5]

    remove_before(4)
    for stale in (None, {0: 1}, {1: 2}):
        with pytest.raises(gazette.DataError, match=r"offsets 2 to 3 .* accept_loss=\{0: 2\}"):
            taken(source(kafka, topic, accept_loss=stale), 1, cursor)
    assert taken(source(kafka, topic, accept_loss={0: 2}), 2, cursor).messages == [4, 5]


def test_a_topic_that_was_created_again_is_refused(kafka, gazette_cluster):
    kafka.send(topic := kafka.create(), [order(0)])
    cursor = taken(source(kafka, topic), 1).cursor
    client = gazette_cluster.run(source(kafka, topic))
    wait_until(lambda: list(client.read(orders)))

    kafka.delete(topic)
    said(gazette_cluster, "notes", f"has no topic '{topic}'")
    kafka.create(name=topic)
    kafka.send(topic, map(order, range(3)))
    said(gazette_cluster, "errors", "has been deleted and created again")
    assert numbers(client.read(orders)) == [0]
    with pytest.raises(gazette.DataError, match="and is now given"):
        taken(source(kafka, kafka.create()), 1, cursor)


def test_a_log_that_was_truncated_is_refused_even_if_it_has_grown_again(kafka):
    """One broker holds no unclean election, so a longer twin of the topic gives the cursor."""
    twin, topic = kafka.create(), kafka.create()
    kafka.send(twin, map(order, range(3)))
    kafka.send(topic, [order(0)])
    places = taken(source(kafka, twin), 3).cursor.places
    cursor = msgspec.structs.replace(taken(source(kafka, topic), 1).cursor, places=places)
    assert places[0] == Place(3, 2, places[0].mark)

    with pytest.raises(gazette.DataError, match=r"truncated.* now ends at 1"):
        taken(source(kafka, topic), 1, cursor)
    kafka.send(topic, map(order, range(11, 14)))
    with pytest.raises(gazette.DataError, match=r"truncated.* 2 is now another record"):
        taken(source(kafka, topic), 1, cursor)
    assert taken(source(kafka, topic, accept_loss={0: 3}), 1, cursor).messages == [13]


def test_a_kafka_that_stops_answering_is_waited_for(kafka, gazette_cluster, monkeypatch):
    kafka.send(topic := kafka.create(), [order(0)])
    client = gazette_cluster.run(source(kafka, topic))
    wait_until(lambda: list(client.read(orders)))

    with monkeypatch.context() as patch:
        patch.setattr(cluster, "REQUEST_SECONDS", 0.3)
        kafka.process.send_signal(signal.SIGSTOP)
        try:
            said(gazette_cluster, "notes", f"in Kafka at {kafka.address}")
        finally:
            kafka.process.send_signal(signal.SIGCONT)
    kafka.send(topic, [order(1)])
    wait_until(lambda: numbers(client.read(orders)) == [0, 1])


def test_sasl_over_tls(kafka, gazette_harness):
    kafka.send(topic := kafka.create(), [order(0)])
    secured = source(kafka, topic, brokers=[kafka.secured_address], config=kafka.secured)
    assert numbers(polled(gazette_harness(secured), 1)) == [0]


def test_a_wrong_password_is_explained_and_never_shown(kafka, gazette_cluster, caplog):
    caplog.set_level(logging.DEBUG, "gazette")
    config = kafka.secured | {"sasl.password": "not-the-one", "debug": "security,conf"}
    secured = source(kafka, "any", brokers=kafka.secured_address, config=config)
    gazette_cluster.run(secured)

    note = said(gazette_cluster, "notes", "Invalid username or password")
    status = http_get(f"{gazette_cluster.consumer}/debug/status/overview")[1]
    assert "SASL" in caplog.text
    assert "not-the-one" not in note + status + caplog.text + repr(secured)


def test_a_setting_that_librdkafka_refuses(kafka):
    with pytest.raises(gazette.InvalidInput, match=r'No such configuration property: "sasl\.user"'):
        taken(source(kafka, "any", config={"sasl.user": "ann"}), 1)
