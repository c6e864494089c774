"""Kafka to a count by key, and back to Kafka."""

import os
import secrets

import msgspec

import gazette
from gazette.connectors import KafkaSink, KafkaSource
from gazette.connectors.kafka import writer
from gazette.connectors.kafka.cluster import Cluster
from gazette.connectors.kafka.group import Group
from gazette.connectors.kafka.places import Place
from gazette.store import RocksDBStore
from tests.connectors.chaos.pausing import pause_if_asked
from tests.connectors.chaos.scenario import BUG

_KAFKA, _BUG = os.environ["CHAOS_KAFKA"], os.environ[BUG]


class Event(gazette.Message):
    key: str
    number: int


class Counted(Event):
    count: int


events = gazette.Topic("events", Event, partitions=2, key="key")
counts = gazette.Topic("counts", Counted, partitions=2, key="key")


class Count(gazette.Application):
    name = "count"
    sources = (events,)
    outputs = (counts,)

    def open_store(self, shard):
        return RocksDBStore(shard)

    def consume(self, txn, event):
        count = txn.store[event.key] = txn.store.get(event.key, 0) + 1
        txn.publish(counts, Counted(event.key, event.number, count))


class Pausing(KafkaSink):
    def commit(self, checkpoint):
        pause_if_asked()
        super().commit(checkpoint)


class CursorApart(KafkaSource):
    """Resumes from the consumer group, whose offsets are written after our commit."""

    def open(self, cursor):
        if cursor is not None:
            group = Group(Cluster(self._settings, str), self._plan.group, cursor.topic)
            places = {number: Place(at) for number, at in group.read(cursor.places).items()}
            cursor = msgspec.structs.replace(cursor, places=cursor.places | places)
        super().open(cursor)


if _BUG == "sink-unfenced":
    writer.transactional_id = lambda _: secrets.token_hex()

_Source = CursorApart if _BUG == "cursor-apart" else KafkaSource
source = _Source("source", into=events, brokers=_KAFKA, topic="in", shards=2)
sink = Pausing("sink", source=counts, brokers=_KAFKA, topic="out")
