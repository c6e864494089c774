"""Puts a shard's messages in order of event time, whatever order they arrive in.

A message is held until every journal's watermark has passed it. They leave by time, then journal,
then arrival. Most leave within their own transaction, and so never reach the store.
"""

from __future__ import annotations

from abc import abstractmethod
from bisect import bisect_left
from collections.abc import Callable
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import msgspec

from gazette.consumer.origin import Origin, Place
from gazette.consumer.timers.layer import Sources
from gazette.consumer.timers.schedule import Entry, TimeQueue
from gazette.consumer.transaction import Context, Transaction
from gazette.errors import DataError
from gazette.layers.deadlines import Deadlines
from gazette.layers.event_time import EventTimeLayer, EventTimeWork
from gazette.layers.packing import Packing
from gazette.layers.values import pack, pack_value, unpack
from gazette.layers.watermarks import NEVER, Track

if TYPE_CHECKING:
    from gazette.message.topic import Topic
    from gazette.store.contract import Table

_PAGE = 256
_ORDER = attrgetter("order")


class Lane(msgspec.Struct, gc=False):
    """A journal. Its number and its name sort alike, and order messages of equal time."""

    number: int
    name: bytes
    track: Track
    packing: Packing


class Event(msgspec.Struct, gc=False, eq=False):
    order: int
    due: int
    """Its time, or the watermark that it arrived behind."""
    at: int
    key: bytes
    """Packed, so that no key is the start of another."""
    message: bytes
    value: Any
    """The message, decoded. Nothing else refers to this copy."""
    lane: Lane
    count: int
    origin: Origin | Place | None
    consumed: object = None
    """With an Origin, which of its messages this came from."""

    @property
    def topic(self) -> Topic[Any]:
        return self.lane.track.topic

    @property
    def arrival(self) -> bytes:
        """Unique, and in order among events of one time."""
        return self.lane.name + self.count.to_bytes(8)

    @property
    def place(self) -> Place | None:
        origin = self.origin
        return origin.place_of(self.consumed) if isinstance(origin, Origin) else origin


class Sorter(EventTimeWork):
    """Owns the table's keys that start with `h`, `p`, `k` and `t`."""

    stride = 1
    """How many events one step may handle."""
    has_effects = True
    """Whether `on_event` may write or publish, so that a failure in it needs a savepoint."""
    pack_key: Callable[[Any], bytes] = staticmethod(pack_value)

    def __init__(self, layer: EventTimeLayer, table: Table, sources: Sources) -> None:
        super().__init__(layer, table, sources)
        self.packings = {
            topic: Packing(topic.type, f"a message of {topic.name} in {layer!r}", as_json=True)
            for topic in {track.topic for track in self.tracks.values()}
        }
        self.deadlines = Deadlines(table, self.undo)
        """One passes before any event of its own time or later."""
        self.passed = -NEVER
        """The time of the deadline that is being handled."""
        self.letters = sources.letters
        self._lanes: dict[str, Lane] = {}
        self._lane: Lane
        self._origin: Origin
        self._stored = TimeQueue(table, b"h")
        self._held: list[Event] = []
        self._least = NEVER  # None of those is due sooner.
        self._ready: list[Event] = []  # Released and not yet handled, the first at the end.

    @abstractmethod
    def on_event(self, txn: Transaction[Any], event: Event) -> None: ...

    @abstractmethod
    def on_deadline(self, txn: Transaction[Any], key: bytes, idle: bool) -> None: ...

    def rank(self, topic: Topic[Any]) -> bytes:
        """One byte that orders messages of equal time."""
        return b"\0"

    def is_open_at(self, at: int, mark: int) -> bool:
        """Whether a message of this time, which is behind the watermark, still counts."""
        return False

    def retry_at(self, at: int, mark: int) -> int | None:
        """When a message is due that failed and has been redriven. None if it is too late."""
        return at

    def enter(self, context: Context) -> None:
        super().enter(context)
        self._lane, self._origin = self._lane_of(self.track.journal), context.origin

    def take(self, txn: Transaction[Any], track: Track, key: Any, at: int, message: Any) -> bool:
        if (due := at) < track.mark:
            if not self.is_open_at(at, track.mark):
                return False
            due = track.mark
        lane = self._lane
        packed, copy = lane.packing.snapshot(message)
        consumed = txn._context.consumed(message)
        order, count = due * len(self._lanes) + lane.number, track.count
        self._held.append(
            Event(
                order,
                due,
                at,
                self.pack_key(key),
                packed,
                copy,
                lane,
                count,
                self._origin,
                consumed,
            )
        )
        track.count = count + 1
        if due < self._least:
            self._least = due
        if self.undo.active:
            self.undo.add(self._held.pop)
        return True

    def retry(self, txn: Transaction[Any], parked: bytes, attempt: int) -> None:
        event = self._event(Entry(*unpack(parked)))
        assert isinstance(event.origin, Place)
        event.origin, track = event.origin._replace(attempt=attempt), event.lane.track
        if (due := self.retry_at(event.at, track.mark)) is None:
            self.left_out.count("late", track, event.at)
            self.fail(txn, event, DataError(self.left_out.describe("late", track, event.at)))
            return
        event.due, event.order = due, due * len(self._lanes) + event.lane.number
        event.count, track.count = track.count, track.count + 1
        self._held.append(event)
        self._least = min(self._least, due)
        self.wake()

    def fail(self, txn: Transaction[Any], event: Event, error: Exception) -> None:
        """The event has had no effect. Make it a dead letter, or else fail the shard."""
        place = event.place
        where = "" if place is None else f" at offset {place.begin}"
        error.add_note(
            f"while {self.layer!r} handled a message of {event.lane.track.journal}{where}"
        )
        if self.letters is None or place is None:
            raise error
        parked = pack((event.due, event.arrival, self._row_of(event)))
        self.letters.park(txn, self.layer.name, place, parked, error)

    def soonest(self) -> int | None:
        if self._ready:
            return -NEVER
        stored = self._stored.first(NEVER)
        due = min(self._least if self._held else NEVER, NEVER if stored is None else stored.at)
        deadline = self.deadlines.soonest()
        if deadline is None or self.reach < deadline <= self.horizon:
            return None if due == NEVER else due + 1
        return min(due + 1, deadline)

    def step(self, txn: Transaction[Any], now: int) -> bool:
        ready, deadlines = self._ready, self.deadlines
        if not ready:
            self._release()
        through = ready[-1].due if ready else self.reach
        if deadlines.floor <= through and (deadline := deadlines.pop(through)):
            self.passed = deadline[0]
            try:
                self.on_deadline(txn, deadline[1], deadline[0] > self.watermark)
            except Exception as error:
                error.add_note(f"while {self.layer!r} handled what had become due")
                raise
            return True
        if not ready:
            return self.is_due(now)
        letters = self.letters if self.has_effects else None
        for _ in range(self.stride):
            event = ready.pop()
            if letters is None:
                try:
                    self.on_event(txn, event)
                except Exception as error:
                    self.fail(txn, event, error)
            elif (failure := letters.attempt(self.on_event, txn, event)) is not None:
                self.fail(txn, event, failure)
            if not ready or deadlines.floor <= ready[-1].due:
                break
        return True

    def flush(self, txn: Transaction[Any]) -> None:
        for event in sorted(self._ready + self._held, key=_ORDER):
            self._stored.push(event.due, event.arrival, self._row_of(event))
        self._ready.clear()
        self._held.clear()
        self._least = NEVER
        self.deadlines.flush()
        super().flush(txn)

    def _release(self) -> None:
        # A message may still come whose time is exactly the watermark.
        stop = self.horizon * len(self.tracks)
        found: list[Event] = []
        while (entry := self._stored.first(self.horizon - 1)) is not None:
            event = self._event(entry)
            if len(found) == _PAGE:
                stop = event.order
                break
            self._stored.discard(entry.at, entry.key)
            found.append(event)
        if self._least < self.horizon:
            held = self._held
            held.sort(key=_ORDER)
            cut = bisect_left(held, stop, key=_ORDER)
            found += held[:cut]
            del held[:cut]
            self._least = held[0].due if held else NEVER
            found.sort(key=_ORDER)  # It is stable, and what is stored arrived earlier.
        self._ready += reversed(found)

    def _lane_of(self, journal: str) -> Lane:
        if not self._lanes:
            tracks = self.tracks.values()
            named = {self.rank(one.topic) + one.journal.encode() + b"\0": one for one in tracks}
            for number, (name, track) in enumerate(sorted(named.items())):
                self._lanes[track.journal] = Lane(number, name, track, self.packings[track.topic])
        if journal not in self._lanes:
            raise DataError(
                f"{self.layer!r} holds messages of {journal}, which is no longer its source; "
                "put the source back, or start afresh under a new name"
            )
        return self._lanes[journal]

    def _row_of(self, event: Event) -> bytes:
        place = event.place
        if place is not None and self.letters is None:
            place = place._replace(raw=b"")
        return pack((event.key, event.message, event.at, place and place[1:]))

    def _event(self, held: Entry) -> Event:
        lane = self._lane_of(held.key[1:-9].decode())
        key, message, *rest = unpack(held.value)
        at, where = rest or (held.at, None)  # The first layout had neither.
        place = where and Place(lane.track.journal, *where)
        order, count = held.at * len(self._lanes) + lane.number, int.from_bytes(held.key[-8:])
        value = lane.packing.unpack(message)
        return Event(order, held.at, at, key, message, value, lane, count, place)
