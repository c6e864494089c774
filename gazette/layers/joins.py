"""Keyed joins of two sources on event time."""

from __future__ import annotations

import logging
from collections.abc import Callable
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from gazette.consumer.callbacks import check_plain, check_ran
from gazette.consumer.timers.layer import Settings, Sources
from gazette.consumer.timers.microseconds import micros_in
from gazette.consumer.timers.schedule import pack_time, unpack_time
from gazette.errors import InvalidInput
from gazette.layers.event_time import EventTimeLayer, Field, OnLate
from gazette.layers.sorter import Event, Sorter

if TYPE_CHECKING:
    from gazette.consumer.transaction import Transaction
    from gazette.message.topic import Topic
    from gazette.store.contract import Table

_log = logging.getLogger(__name__)

L = TypeVar("L")
R = TypeVar("R")

_PAGE = 256


class Join(EventTimeLayer, Generic[L, R]):
    """Calls `on_match(txn, left, right)` for messages of two sources that have the same key.

    With `within`, for every pair at most that far apart in event time. Without, once for each
    left message, with the latest right one at or before its time, or None if there is none.
    """

    def __init__(
        self,
        name: str,
        left: Topic[L],
        right: Topic[R],
        *,
        time: Field,
        on_match: Callable[[Transaction[Any], L, Any], None],
        idle: timedelta | None,
        within: timedelta | None = None,
        grace: timedelta = timedelta(),
        max_ahead: timedelta | None = None,
        on_late: OnLate | None = None,
    ) -> None:
        super().__init__(
            name,
            time=time,
            key=None,
            grace=grace,
            idle=idle,
            sources=(left, right),
            max_ahead=max_ahead,
            on_late=on_late,
        )
        if left is right or left.key is None or right.key is None:
            raise InvalidInput(f"{self!r} needs two different topics, each with a key")
        self._left, self._right = left, right
        check_plain(on_match, f"the on_match of {self!r}")
        self._on_match: Callable[[Transaction[Any], L, Any], object] = on_match
        self._within = None
        if within is not None:
            self._within = micros_in(within, f"the interval of {self!r}", zero=True)
        kind = "latest" if within is None else "interval"
        self._layout, self._older_layouts = f"{kind} join 2", (f"{kind} join 1",)

    def _settings(self, sources: Sources) -> Settings:
        sides = {"left": self._left.name, "right": self._right.name, "within": self._within or 0}
        return super()._settings(sources) | {"sides": sides}

    def _conflict(self, before: Settings, now: Settings) -> str | None:
        old = (now | before)["sides"]
        if self._left.name == old["right"] or self._right.name == old["left"]:
            return "its left and right have changed places"
        # A shorter interval finds all that it needs. For a longer one, rows go too soon.
        if (self._within or 0) > old["within"]:
            was, wanted = (timedelta(microseconds=s["within"]) for s in (old, now["sides"]))
            return f"its within was {was} and is now {wanted}"
        return super()._conflict(before | {"sides": now["sides"]}, now)

    def _open(self, table: Table, sources: Sources) -> Sorter:
        for topic in (self._left, self._right):
            if topic not in sources.topics.values():
                raise InvalidInput(f"{self!r} joins {topic!r}, which this shard does not read")
        return (_LatestJoin if self._within is None else _IntervalJoin)(self, table, sources)


class _Joining(Sorter):
    # Silence is no reason to forget what a later message may still match.
    ends_when_idle = False

    def __init__(self, join: Join[Any, Any], table: Table, sources: Sources) -> None:
        super().__init__(join, table, sources)
        self.join = join
        self._reached = -(1 << 63)
        self._overtaken = 0

    def check_order(self, event: Event, known: int) -> None:
        """Only an event from a source that was idle can be older than one already handled."""
        self._reached = max(self._reached, known, event.at)
        if event.at < self._reached:
            self._overtaken += 1
            if self._overtaken.bit_count() == 1:
                _log.warning(
                    "%r had moved %gs past a message of %s while that source was idle, so matches "
                    "may be missing or out of date (%d since it started); make its idle longer",
                    *(self.join, (self._reached - event.at) / 1e6, event.topic.name),
                    self._overtaken,
                )

    def rank(self, topic: Topic[Any]) -> bytes:
        return b"\0" if topic is self.join._right else b"\1"

    def on_deadline(self, txn: Transaction[Any], key: bytes, idle: bool) -> None:
        self.table.delete(key)

    def match(self, txn: Transaction[Any], left: bytes, right: bytes | None) -> None:
        join = self.join
        found = None if right is None else self.packings[join._right].unpack(right)
        result = join._on_match(txn, self.packings[join._left].unpack(left), found)
        if result is not None:
            check_ran(result, f"the on_match of {join!r}")


class _LatestJoin(_Joining):
    """A row under `r` holds the time and the message of each key's latest right side."""

    def on_event(self, txn: Transaction[Any], event: Event) -> None:
        latest = self.table.get(b"r" + event.key)
        latest_at = event.at if latest is None else unpack_time(latest[:8])
        self.check_order(event, latest_at)
        overtaken = latest_at > event.at
        if event.topic is self.join._left:
            self.match(txn, event.message, None if latest is None or overtaken else latest[8:])
        elif not overtaken:
            self.table.put(b"r" + event.key, pack_time(event.at) + event.message)


class _IntervalJoin(_Joining):
    """Rows under `l` and `r` hold each side's messages by key and time, while they may match."""

    def on_event(self, txn: Transaction[Any], event: Event) -> None:
        within = self.join._within
        assert within is not None
        self.check_order(event, event.at)
        is_left = event.topic is self.join._left
        own, other = (b"l", b"r") if is_left else (b"r", b"l")
        start = other + event.key + pack_time(event.at - within)
        end = other + event.key + pack_time(event.at + within + 1)
        while True:
            page = self.table.scan(start, end, _PAGE)
            for _, found in page:
                self.match(txn, *((event.message, found) if is_left else (found, event.message)))
            if len(page) < _PAGE:
                break
            start = page[-1][0] + b"\0"
        row = own + event.key + pack_time(event.at) + event.arrival
        self.table.put(row, event.message)
        self.deadlines.add(row, event.at + within + 1)
