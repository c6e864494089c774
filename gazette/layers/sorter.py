"""Puts a shard's messages in order of event time, whatever order they arrive in.

A message is held until every journal's watermark has passed it. They leave by time, then journal,
then arrival.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from gazette.consumer.origin import Origin, Place
from gazette.consumer.timers.layer import GoOn, Sources
from gazette.consumer.transaction import Context, Transaction
from gazette.errors import DataError
from gazette.layers.deadlines import Deadlines
from gazette.layers.event_time import EventTimeLayer, EventTimeWork
from gazette.layers.held import Event, Held, Lane
from gazette.layers.packing import Packing
from gazette.layers.watermarks import NEVER, Track
from gazette.message.values import pack_value

if TYPE_CHECKING:
    from gazette.message.topic import Topic
    from gazette.store.contract import Table

__all__ = ["Event", "Sorter"]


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
        self._lane: Lane
        self._origin: Origin
        self._ready: list[Event] = []  # Released and not yet handled, the first at the end.

    @cached_property
    def _held(self) -> Held:
        tracks, keeps_raw = self.tracks.values(), self.letters is not None
        return Held(self.layer, self.table, tracks, self.rank, self.packings, keeps_raw=keeps_raw)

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
        self._lane, self._origin = self._held.lanes[self.track.journal], context.origin

    def take(self, txn: Transaction[Any], track: Track, key: Any, at: int, message: Any) -> bool:
        if (due := at) < track.mark:
            if not self.is_open_at(at, track.mark):
                return False
            due = track.mark
        lane, held, count = self._lane, self._held, track.count
        packed, copy = lane.packing.snapshot(message)
        order, consumed = due * held.scale + lane.offset + count, txn._context.consumed(message)
        key = self.pack_key(key)
        held.events.append(
            Event(order, due, at, key, packed, copy, lane, count, self._origin, consumed)
        )
        track.count = count + 1
        if due < held.least:
            held.least = due
        if self.undo.active:
            self.undo.add(held.events.pop)
        return True

    def retry(self, txn: Transaction[Any], parked: bytes, attempt: int) -> None:
        [event] = self._held.unpack(parked)
        assert isinstance(event.origin, Place)
        event.origin, track = event.origin._replace(attempt=attempt), event.lane.track
        if (due := self.retry_at(event.at, track.mark)) is None:
            self.left_out.count("late", track, event.at)
            self.fail(txn, event, DataError(self.left_out.describe("late", track, event.at)))
            return
        event.due, event.count, track.count = due, track.count, track.count + 1
        event.order = due * self._held.scale + event.lane.offset + event.count
        self._held.extend([event])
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
        self.letters.park(txn, self.layer.name, place, self._held.pack([event]), error)

    def soonest(self) -> int | None:
        if self._ready:
            return -NEVER
        due, deadline = self._held.soonest(), self.deadlines.soonest()
        if deadline is None or self.reach < deadline <= self.horizon:
            return None if due == NEVER else due + 1
        return min(due + 1, deadline)

    def step(self, txn: Transaction[Any], now: int, go_on: GoOn) -> bool:
        ready, deadlines = self._ready, self.deadlines
        if not ready:
            # A message may still come whose time is exactly the watermark.
            ready += reversed(self._held.release(self.horizon))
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
        self._held.extend(self._ready)
        self._ready.clear()
        self._held.flush()
        self.deadlines.flush()
        super().flush(txn)
