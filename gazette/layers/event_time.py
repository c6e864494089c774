"""Puts a shard's messages in order of event time, whatever order they arrive in.

Each journal has a watermark: the newest time that it has shown, less the grace period. A message
behind its own journal's watermark is late. The others are held until every journal's watermark
has passed them, and leave by time, then journal, then arrival. So both lateness and order follow
from the journals' contents alone. Only an idle journal, which is not waited for, can change that
order, and it makes nothing late.
"""

from __future__ import annotations

import logging
import math
import struct
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, NamedTuple

from gazette.consumer.callbacks import check_plain
from gazette.consumer.timers.layer import Layer, Settings, Sources, TimedWork
from gazette.consumer.timers.microseconds import micros_in, micros_of
from gazette.consumer.timers.schedule import Entry, Schedule, TimeQueue
from gazette.consumer.transaction import Transaction, context_of
from gazette.errors import DataError, InvalidInput
from gazette.layers.packing import Packing, pack, unpack

if TYPE_CHECKING:
    from gazette.message.topic import Topic
    from gazette.store.contract import Table

_log = logging.getLogger(__name__)

Field = str | Callable[[Any], Any]

_NEVER = 1 << 62
_RECHECK = 10**6
# The years 1000 and 9000, which leaves room for any window's bounds in a datetime.
_EARLIEST, _LATEST = -30_610_224_000 * 10**6, 221_845_392_000 * 10**6
# Of a journal: its newest event time, its count of messages, and when the last one was added.
_PROGRESS = struct.Struct(">qQq")


class Event(NamedTuple):
    at: int
    key: bytes
    """Packed, so that no key is the start of another."""
    topic: Topic[Any]
    message: bytes
    arrival: bytes
    """Unique, and in order among events of one time."""


class EventTimeLayer(Layer):
    def __init__(
        self,
        name: str,
        *,
        time: Field,
        key: Field | None,
        grace: timedelta,
        idle: timedelta | None,
        sources: Sequence[Topic[Any]] | None,
    ) -> None:
        super().__init__(name)
        self._time_of = self._getter(time, "time")
        self._key_of = None if key is None else self._getter(key, "key")
        self._grace = micros_in(grace, f"the grace of {self!r}", zero=True)
        self._idle = None if idle is None else micros_in(idle, f"the idle of {self!r}")
        self._sources = sources
        self._time, self._key = time, key

    def add(self, txn: Transaction[Any], message: Any) -> bool:
        """Take a message of the source being consumed. False if it is late, and so left out."""
        context = context_of(txn)
        sorter = context.scheduler.of(self)
        assert isinstance(sorter, Sorter)
        if context.batch is None:
            raise InvalidInput(f"{self!r} takes messages only in consume and consume_batch")
        return sorter.add(context.batch.journal, message, context.clock())

    def _settings(self, sources: Sources) -> Settings:
        fields = {f"key in {t.name}": self._key_for(t) for t in sources.topics.values()}
        fields["time"] = self._time
        return {name: field for name, field in fields.items() if isinstance(field, str)}

    def _key_for(self, topic: Topic[Any]) -> object:
        if self._sources is not None and topic not in self._sources:
            return None
        return topic.key if self._key is None else self._key

    def _getter(self, field: Field, what: str) -> Callable[[Any], Any]:
        if callable(field):
            check_plain(field, f"the {what} of {self!r}")
            return field
        if not isinstance(field, str):
            raise InvalidInput(f"the {what} of {self!r} must be a field name or a function")
        return lambda item: item[field] if isinstance(item, dict) else getattr(item, field)


class Sorter(TimedWork):
    """Owns the table's keys that start with `h`, `p`, `k` and `t`."""

    ends_when_idle = True
    """Whether every deadline passes once all sources are idle."""

    def __init__(self, layer: EventTimeLayer, table: Table, sources: Sources) -> None:
        self._layer = layer
        self._listening_since = sources.listening_since
        self._has_backlog = sources.has_backlog
        self.table = table
        self._topics: Mapping[str, Topic[Any]] = {
            journal: topic
            for journal, topic in sources.topics.items()
            if layer._sources is None or topic in layer._sources
        }
        self.packings = {
            topic: Packing(topic.type, f"a message of {topic.name} in {layer!r}", as_json=True)
            for topic in self._topics.values()
        }
        self._held = TimeQueue(table, b"h")
        self.deadlines = Schedule(table)
        """In event time. One passes before any event of its own time or later."""
        self._wake_at: int | None = -_NEVER
        self._watermark = self._horizon = -_NEVER  # Of all journals, and of those not idle.
        self._late = 0
        self._floors = dict.fromkeys(self._topics, -2 * _NEVER)

    @abstractmethod
    def on_event(self, txn: Transaction[Any], event: Event) -> None: ...

    @abstractmethod
    def on_deadline(self, txn: Transaction[Any], key: bytes, idle: bool) -> None: ...

    def rank(self, topic: Topic[Any]) -> bytes:
        """One byte that orders messages of equal time."""
        return b"\0"

    def resume(self, before: Settings) -> Settings:
        """A longer grace must not take a watermark back, or closed windows would open again."""
        floors: dict[str, int] = dict(before.get("floors", {}))
        grace = self._layer._grace
        for journal in self._topics:
            newest, count, _ = self._progress(journal.encode())
            if count and before.get("grace", grace) < grace:
                floors[journal] = max(newest - before["grace"], floors.get(journal, -_NEVER))
        self._floors |= floors
        return {"grace": grace, "floors": floors}

    def add(self, journal: str, message: Any, now: int) -> bool:
        layer = self._layer
        if (topic := self._topics.get(journal)) is None:
            raise InvalidInput(f"{layer!r} does not list the topic of {journal} as a source")
        at = _event_time(layer._time_of(message), layer)
        value = pack((self._key(topic, message), self.packings[topic].pack(message)))
        name = journal.encode()
        newest, count, _ = self._progress(name)
        self.table.put(b"p" + name, _PROGRESS.pack(max(newest, at), count + 1, now))
        if at < newest - layer._grace or at < self._floors[journal]:
            self._note_late(journal, newest - at)
            return False
        self._held.push(at, self.rank(topic) + name + b"\0" + count.to_bytes(8), value)
        self._wake_at = -_NEVER
        return True

    @property
    def wake_at(self) -> int | None:
        return self._wake_at

    def is_due(self, now: int) -> bool:
        if self._wake_at is None or now < self._wake_at:
            return False
        next_idle = self._survey(now)
        if self._next() != (None, None):
            self._wake_at = -_NEVER
            return True
        waiting = self._held.soonest is not None or self.deadlines.queue.soonest is not None
        self._wake_at = next_idle if waiting else None
        return False

    def step(self, txn: Transaction[Any], now: int) -> bool:
        deadline, held = self._next()
        try:
            if deadline is not None:
                self.deadlines.cancel(deadline.key)
                self.on_deadline(txn, deadline.key, deadline.at > self._watermark)
            elif held is not None:
                self._held.discard(held.at, held.key)
                self.on_event(txn, self._event(held))
            else:
                return self.is_due(now)
        except Exception as error:
            error.add_note(f"while {self._layer!r} handled what had become due")
            raise
        return True

    def _next(self) -> tuple[Entry | None, Entry | None]:
        # A message may still come whose time is exactly the watermark.
        held = self._held.first(self._horizon - 1)
        if held is not None:
            through = held.at
        elif self._horizon == _NEVER and not self.ends_when_idle:
            through = self._watermark
        else:
            through = self._horizon
        return self.deadlines.queue.first(through), held

    def _survey(self, now: int) -> int | None:
        """Find how far event time has come, and return when the next journal goes idle."""
        idle = self._layer._idle
        self._watermark = self._horizon = _NEVER
        idle_times = []
        for journal in self._topics:
            newest, _, heard = self._progress(journal.encode())
            watermark = max(newest - self._layer._grace, self._floors[journal])
            self._watermark = min(self._watermark, watermark)
            if idle is not None and self._listening_since is not None:
                if (idle_at := max(heard, self._listening_since) + idle) <= now:
                    if not self._has_backlog(journal):
                        continue
                    idle_at = now + min(idle, _RECHECK)
                idle_times.append(idle_at)
            self._horizon = min(self._horizon, watermark)
        return min(idle_times, default=None)

    def _progress(self, name: bytes) -> tuple[int, int, int]:
        # From the table each time, so that a savepoint undoes it with the rest.
        packed = self.table.get(b"p" + name)
        return (-_NEVER, 0, 0) if packed is None else _PROGRESS.unpack(packed)

    def _key(self, topic: Topic[Any], message: Any) -> bytes:
        key_of = self._layer._key_of or topic.key_of
        if key_of is None:
            raise InvalidInput(f"topic {topic.name} has no key, so give {self._layer!r} a key=")
        if not isinstance(key := key_of(message), str | bytes | int) or isinstance(key, bool):
            raise InvalidInput(f"a key of {self._layer!r} must be str, bytes or int, not {key!r}")
        return pack(key)

    def _event(self, held: Entry) -> Event:
        journal = held.key[1:-9].decode()
        if journal not in self._topics:
            raise DataError(
                f"{self._layer!r} holds messages of {journal}, which is no longer its source; "
                "put the source back, or start afresh under a new name"
            )
        key, message = unpack(held.value)
        return Event(held.at, key, self._topics[journal], message, held.key)

    def _note_late(self, journal: str, behind: int) -> None:
        self._late += 1
        if self._late.bit_count() == 1:
            _log.warning(
                "%r leaves out a message that is %gs behind the newest of %s (%d since it started)",
                *(self._layer, behind / 1e6, journal, self._late),
            )


def _event_time(value: object, layer: Layer) -> int:
    moment = value
    if isinstance(value, str):
        try:
            moment = datetime.fromisoformat(value)
        except ValueError:
            moment = None
    at = None
    if isinstance(moment, datetime) and moment.utcoffset() is not None:
        at = micros_of(moment, "an event time")
    elif type(moment) is int or (type(moment) is float and math.isfinite(moment * 1e6)):
        at = round(moment * 10**6)
    if at is None or not _EARLIEST <= at <= _LATEST:
        raise InvalidInput(
            f"an event time of {layer!r} must be a datetime with a time zone, its ISO text or "
            f"Unix seconds, between the years 1000 and 9000, not {value!r}"
        )
    return at
