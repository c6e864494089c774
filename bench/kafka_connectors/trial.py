"""One run's topics in Kafka. The input is held in an open transaction until a system is ready."""

import secrets
import time
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
from confluent_kafka import Consumer, IsolationLevel, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from bench import harness
from bench.keyed_count.gazette_app import Total
from bench.keyed_count.workload import Event
from gazette.connectors.kafka.cluster import LATEST
from gazette.connectors.kafka.reader import CONSUMER_SETTINGS

_PATIENCE_SECONDS = 600


class Trial:
    """The first event is committed at once, so that a system can show that it is running."""

    def __init__(self, kafka: str, events: Sequence[Event]) -> None:
        self.kafka, self.events = kafka, events
        self.topic = f"events-{secrets.token_hex(4)}"
        self.totals = f"{self.topic}-totals"
        self._settings: dict[str, Any] = {"bootstrap.servers": kafka, "enable.metrics.push": False}
        self.admin = AdminClient(self._settings)
        wanted = [NewTopic(name, 1, 1) for name in (self.topic, self.totals)]
        for created in self.admin.create_topics(wanted).values():
            created.result()
        holding = {"transactional.id": self.topic, "transaction.timeout.ms": 600_000}
        self._producer = Producer(self._settings | holding | {"queue.buffering.max.messages": 0})
        self._producer.init_transactions(60)
        self.size = 0
        """Of all the values, in bytes."""
        self._write(events[:1])
        self._producer.commit_transaction(60)
        self._write(events[1:])

    def release(self) -> float:
        """Returns the time from which the run counts."""
        began = time.time()
        self._producer.commit_transaction(60)
        return began

    def rate(self, began: float, ended: float) -> float:
        return (len(self.events) - 1) / (ended - began)

    def end_of_totals(self, level: IsolationLevel = IsolationLevel.READ_COMMITTED) -> int:
        asked = {TopicPartition(self.totals, 0): LATEST}
        [answer] = self.admin.list_offsets(asked, isolation_level=level).values()
        return int(answer.result().offset)

    def read_totals(self) -> tuple[list[Total], int]:
        """The committed ones, and the offset after the last."""
        settings = {"group.id": "check", "enable.partition.eof": True}
        consumer = Consumer(self._settings | CONSUMER_SETTINGS | settings)
        consumer.assign([TopicPartition(self.totals, 0, 0)])
        totals, end, decode = [], 0, msgspec.json.Decoder(Total).decode
        while (record := consumer.poll(60)) is not None and not record.error():
            totals.append(decode(record.value() or b""))
            end = (record.offset() or 0) + 1
        consumer.close()
        return totals, end

    def _write(self, events: Sequence[Event]) -> None:
        self._producer.begin_transaction()
        produce, encode = self._producer.produce, msgspec.json.encode
        for event in events:
            produce(self.topic, value := encode(event), event.key)
            self.size += len(value)
        self._producer.flush(600)


class Samples:
    """When an offset was first seen at each value. Which value counts is known only afterwards."""

    def __init__(self, offset: Callable[[], int]) -> None:
        self._offset = offset
        self._seen: dict[int, float] = {}

    def take_until(self, is_over: Callable[[int], bool], pause: float = 0.02) -> int:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline:
            self._seen.setdefault(offset := self._offset(), time.time())
            if is_over(offset):
                return offset
            time.sleep(pause)
        raise harness.WrongResult("the run did not end")

    def reached(self, offset: int) -> float:
        return min(at for seen, at in self._seen.items() if seen >= offset)
