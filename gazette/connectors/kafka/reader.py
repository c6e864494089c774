"""Reads one shard's partitions of a Kafka topic, for one connection."""

import logging
import time
from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition
from confluent_kafka.admin import OffsetSpec  # type: ignore[attr-defined]

from gazette.connectors.kafka import places
from gazette.connectors.kafka.cluster import EARLIEST, LATEST, REQUEST_SECONDS, Cluster
from gazette.connectors.kafka.group import Group
from gazette.connectors.kafka.merging import Merge
from gazette.connectors.kafka.places import Cursor, Place
from gazette.errors import DataError, InvalidInput, Unavailable

_log = logging.getLogger(__name__)

_BATCH = 5000
_WAIT_SECONDS = 0.2
_LOOK_SECONDS = 1.0
_AHEAD_BYTES = 8 << 20  # How much of one partition may wait for the others.

CONSUMER_SETTINGS = {
    "isolation.level": "read_committed",
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "fetch.wait.max.ms": 100,
    "queued.max.messages.kbytes": 32 << 10,
    # By default librdkafka rests for a second whenever its queue is full.
    "fetch.queue.backoff.ms": 10,
}
# The end of a partition tells of offsets that hold only markers and aborted records.
_OWN_SETTINGS = {"auto.offset.reset": "error", "enable.partition.eof": True}


@dataclass(frozen=True)
class Plan:
    topic: str
    group: str
    start: str | datetime
    accept_loss: Mapping[int, int]
    shards: int


class Reader:
    def __init__(self, cluster: Cluster, plan: Plan, shard_index: int) -> None:
        self._cluster = cluster
        self._plan = plan
        self._topic = plan.topic
        self._shard_index = shard_index
        self.group = Group(cluster, plan.group, plan.topic)
        settings = CONSUMER_SETTINGS | _OWN_SETTINGS | {"group.id": plan.group}
        self._consumer = cluster.client(Consumer, settings)
        self._places: dict[int, Place] = {}
        self._rereading: dict[int, Place] = {}  # Partitions that have yet to come back to there.
        self._merge = Merge()
        self._resting: dict[int, Place] = {}  # Partitions that are too far ahead to be fetched.
        self._added: dict[int, dict[int, int]] = {}  # With the offsets that each one waits for.
        self._asked: Future[Any] | None = None
        self._looked_at = time.monotonic()
        self._ends: dict[int, int] = {}
        self.has_backlog = False
        """Whether the last `read` was cut short by its size."""

    def open(self, cursor: Cursor | None) -> None:
        found = self._cluster.describe(self._topic)
        self._topic_id = str(found.topic_id)
        self._count = len(found.partitions)
        if cursor is None:
            self._assign({number: Place(at) for number, at in self._starts().items()})
        else:
            places.check_same_topic(cursor, self._topic, self._topic_id)
            self._assign(cursor.places)

    def close(self) -> None:
        self._consumer.close()

    @property
    def cursor(self) -> Cursor:
        """Past all that `read` has returned."""
        return Cursor(places.FORMAT, self._topic, self._topic_id, dict(self._places))

    @property
    def remark(self) -> str:
        behind = sum(max(end - self._places[n].offset, 0) for n, end in self._ends.items())
        remarks = [f"{behind:,} offsets behind Kafka"] if behind else []
        if self._merge.awaited:
            remarks.append(f"the others wait for partition {self._merge.awaited[0]}")
        if self._added:
            remarks.append(f"new partition {min(self._added)} waits for the older ones")
        return "; ".join(filter(None, [*remarks, self.group.complaint]))

    def read(self) -> list[Message]:
        """The next records, for which it waits a moment. After an error, use a new Reader."""
        self.group.mirror()
        self._look_around()
        records, ends = self._merged() if len(self._places) > 1 else self._fetch()
        self._advance(records, ends)
        self.has_backlog = len(records) >= _BATCH
        return records

    def _fetch(self) -> tuple[list[Message], dict[int, int]]:
        with self._cluster.trying_to(f"read topic {self._topic!r}"):
            # With a timeout, `consume` would wait for a whole batch.
            records = self._consumer.consume(_BATCH, 0)
            if not records and (first := self._consumer.poll(_WAIT_SECONDS)) is not None:
                records = [first, *self._consumer.consume(_BATCH, 0)]
            ends: dict[int, int] = {}
            if any(map(Message.error, records)):
                ends = dict(self._end_in(record) for record in records if record.error())
                records = [record for record in records if not record.error()]
        if self._rereading:
            records = [record for record in records if self._is_new(record)]
            for number, end in ends.items():
                if number in self._rereading and end >= self._rereading[number].offset:
                    del self._rereading[number]
        return records, ends

    def _merged(self) -> tuple[list[Message], dict[int, int]]:
        merge, deadline = self._merge, time.monotonic() + _LOOK_SECONDS
        while not merge.is_ready:
            records, ends = self._fetch()
            merge.add(records, ends, round(time.time() * 1000))
            # While the consumer has more in its queue, the news of an end may be out of date.
            finished = merge.at_end if len(records) + len(ends) < _BATCH // 2 else ()
            merge.release([n for n in self._places if self._is_behind(n, n in finished)])
            self._pace()
            if not (records or ends) or time.monotonic() > deadline:
                break
        return merge.take(_BATCH)

    def _is_behind(self, number: int, is_finished: bool) -> bool:
        if number in self._resting:
            return True
        reached = self._merge.reached.get(number, self._places[number].offset)
        return not is_finished and reached < self._end_of(number)

    def _end_of(self, number: int) -> int:
        """As far as is known without asking."""
        partition = TopicPartition(self._topic, number)
        _, end = self._consumer.get_watermark_offsets(partition, cached=True)
        self._ends[number] = max(end, self._ends[number])
        return self._ends[number]

    def _pace(self) -> None:
        """It assigns anew rather than pause, so that a partition's end is announced again."""
        with self._cluster.trying_to(f"read topic {self._topic!r}"):
            for number in self._places:
                size = self._merge.size(number)
                if number not in self._resting and size > _AHEAD_BYTES:
                    self._resting[number] = _place_after(self._merge.last(number))
                    self._consumer.incremental_unassign([TopicPartition(self._topic, number)])
                elif number in self._resting and size < _AHEAD_BYTES // 2:
                    place = self._rereading[number] = self._resting.pop(number)
                    self._ends |= self._offsets([number], LATEST)
                    self._merge.at_end.discard(number)
                    start = TopicPartition(self._topic, number, place.last)
                    self._consumer.incremental_assign([start])

    def _own(self) -> range:
        return range(self._shard_index, self._count, self._plan.shards)

    def _offsets(self, partitions: Iterable[int], which: OffsetSpec) -> dict[int, int]:
        return self._cluster.offsets(self._topic, partitions, which)

    def _starts(self) -> dict[int, int]:
        start, own = self._plan.start, self._own()
        if start == "earliest":
            return self._offsets(own, EARLIEST)
        if start == "group":
            if not (held := self.group.read(range(self._count))):
                raise InvalidInput(
                    f'start is "group", but group {self._plan.group!r} has no offsets in Kafka '
                    f"topic {self._topic!r}; name the group that has, or give another start"
                )
            earliest = self._offsets(own, EARLIEST)
            return {number: held.get(number, at) for number, at in earliest.items()}
        # Before the search by time, so that a record which comes between the two is not passed.
        ends = self._cluster.offsets(self._topic, own, LATEST, committed=True)
        if isinstance(start, str):
            return ends
        if start > datetime.now(UTC):
            raise Unavailable(f"its start, {start.isoformat()}, has not come yet")
        found = self._offsets(own, OffsetSpec.for_timestamp(round(start.timestamp() * 1000)))
        return {number: ends[number] if at < 0 else at for number, at in found.items()}

    def _assign(self, wanted: Mapping[int, Place]) -> None:
        earliest = self._offsets(wanted, EARLIEST)
        ends = self._offsets(wanted, LATEST)
        starts = []
        for number, place in wanted.items():
            if self._plan.accept_loss.get(number) == place.offset:
                _log.warning("partition %d of %r goes on past any loss", number, self._topic)
                place = Place(min(max(place.offset, earliest[number]), ends[number]))
            if place.offset < earliest[number]:
                raise places.removed(self._topic, number, place, earliest[number])
            if place.offset > ends[number]:
                raise places.truncated(self._topic, number, place, f"now ends at {ends[number]}")
            self._places[number], self._ends[number] = place, ends[number]
            # A log that was cut short may have grown again. Its last record tells.
            if rereads := place.last >= earliest[number]:
                self._rereading[number] = place
            starts.append(
                TopicPartition(self._topic, number, place.last if rereads else place.offset)
            )
        with self._cluster.trying_to(f"read topic {self._topic!r}"):
            self._consumer.list_topics(self._topic, REQUEST_SECONDS)  # It must know new partitions.
            self._consumer.incremental_assign(starts)

    def _end_in(self, event: Any) -> tuple[int, int]:
        error, number = event.error(), event.partition()
        if error.code() == KafkaError._PARTITION_EOF:
            return number, event.offset()
        if error.code() == KafkaError._LOG_TRUNCATION:
            raise places.truncated(self._topic, number, self._places[number], error.str())
        # If the offset is out of range, the next connection finds out why.
        raise KafkaException(error)

    def _is_new(self, record: Any) -> bool:
        number, offset = record.partition(), record.offset()
        if (place := self._rereading.get(number)) is None:
            return True
        if offset >= place.offset:
            del self._rereading[number]
            return True
        if offset != place.last or _mark_of(record) != place.mark:
            raise places.truncated(self._topic, number, place, f"{offset} is now another record")
        return False

    def _advance(self, records: list[Any], ends: Mapping[int, int]) -> None:
        tail = records[-1:] if len(self._places) == 1 else records
        lasts: dict[Any, Any] = dict(zip(map(Message.partition, tail), tail, strict=True))
        for number, last in lasts.items():
            if last.offset() < self._places[number].offset:
                raise DataError(f"Kafka went back to offset {last.offset()} of partition {number}")
            self._places[number] = _place_after(last)
        for number, end in ends.items():
            if end >= (place := self._places[number]).offset:
                self._places[number] = Place(end, place.last, place.mark)

    def _look_around(self) -> None:
        """A consumer tells neither that Kafka is away, nor that its topic has changed."""
        if self._asked is None:
            if time.monotonic() - self._looked_at >= _LOOK_SECONDS:
                self._asked = self._cluster.ask_about(self._topic)
        elif self._asked.done():
            found = self._cluster.describe(self._topic, self._asked)
            self._asked, self._looked_at = None, time.monotonic()
            places.check_same_topic(self.cursor, self._topic, str(found.topic_id))
            self._count = max(self._count, len(found.partitions))
            self._follow_added()
            for number in self._places:
                self._end_of(number)

    def _follow_added(self) -> None:
        """A key that has moved to a new partition may still have records unread in an older one."""
        if new := [n for n in self._own() if n not in self._places and n not in self._added]:
            ends = self._offsets(range(max(new)), LATEST)
            self._added |= {number: {n: ends[n] for n in range(number)} for number in new}
        if not self._added:
            return
        reached = {number: place.offset for number, place in self._places.items()}
        if others := [number for number in range(self._count) if number not in self._own()]:
            reached |= self.group.read(others)
        for number, awaited in list(self._added.items()):
            if all(reached.get(older, 0) >= end for older, end in awaited.items()):
                self._assign({number: Place(0)})
                del self._added[number]


def _place_after(record: Any) -> Place:
    return Place(record.offset() + 1, record.offset(), _mark_of(record))


def _mark_of(record: Any) -> int:
    return places.mark_of(record.value(), record.timestamp()[1])
