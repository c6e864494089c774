"""Puts a shard's messages in order of event time, whatever order they arrive in.

A message is held until every journal's watermark has passed it. They leave by time, then journal,
then arrival.
"""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING, Any

from gazette.consumer.origin import Origin
from gazette.consumer.timers.layer import GoOn, Sources
from gazette.consumer.transaction import Context, Transaction
from gazette.errors import DataError
from gazette.layers.deadlines import Deadlines
from gazette.layers.event_time import EventTimeLayer
from gazette.layers.event_work import EventTimeWork
from gazette.layers.held import Event, Held, Lane
from gazette.layers.packing import MessagePacking
from gazette.layers.watermarks import NEVER, Track
from gazette.message.values import key_text, pack, unpack

if TYPE_CHECKING:
    from gazette.message.topic import Topic
    from gazette.store.contract import Table

__all__ = ["Event", "Sorter"]

_STRIDE = 128


class Sorter(EventTimeWork):
    """Owns the table's keys that start with `h`, `p`, `k` and `t`."""

    keys_as_text = False

    def __init__(self, layer: EventTimeLayer, table: Table, sources: Sources) -> None:
        super().__init__(layer, table, sources)
        self.packings = {
            topic: MessagePacking(topic, f"a message of {topic.name} in {layer!r}")
            for topic in {track.topic for track in self.tracks.values()}
        }
        self.deadlines = Deadlines(table, self.undo)
        """One passes before any event of its own time or later."""
        self.passed = -NEVER
        """The time of the deadline that is being handled."""
        self.letters = sources.letters
        self.held = Held(
            *(layer, table, self.tracks.values(), self.rank, self.packings),
            keeps_raw=self.letters is not None,
            keys_as_text=self.keys_as_text,
            owners=self.owners,
        )
        self._lane: Lane
        self._origin: Origin
        self._ready: list[Event] = []  # Released and not yet handled.

    @abstractmethod
    def handle(self, txn: Transaction[Any], events: list[Event], go_on: GoOn) -> int:
        """Handle some or all, each after `pass_deadlines` for its time. Returns how many."""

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
        self._lane, self._origin = self.held.lanes[self.track.journal], context.origin

    def take(self, txn: Transaction[Any], track: Track, key: Any, at: int, message: Any) -> bool:
        if (due := at) < track.mark:
            if not self.is_open_at(at, track.mark):
                return False
            due = track.mark
        if self.keys_as_text and type(key) is not str:
            key = key_text(key)
        lane, count, consumed = self._lane, track.count, txn._context.consumed(message)
        kept, spare = lane.packing.keep(message)
        lane.events.append(Event(due, at, key, kept, spare, lane, count, self._origin, consumed))
        track.count = count + 1
        if self.undo.active:
            self.undo.add(lane.events.pop)
        return True

    def retry(self, txn: Transaction[Any], parked: bytes, attempt: int) -> None:
        event, _ = self.unpark(parked, attempt)
        track = event.lane.track
        if (due := self.retry_at(event.at, track.mark)) is None:
            self.left_out.count("late", track, event.at)
            raise DataError(self.left_out.describe("late", track, event.at))
        event.due, event.count, track.count = due, track.count, track.count + 1
        event.lane.events.append(event)
        self.wake()

    def fail(self, txn: Transaction[Any], event: Event, error: Exception, note: Any = None) -> None:
        """The event has had no effect. Make it a dead letter, or else fail the shard."""
        place = event.place
        where = "" if place is None else f" at offset {place.begin}"
        error.add_note(
            f"while {self.layer!r} handled a message of {event.lane.track.journal}{where}"
        )
        if self.letters is None or place is None:
            raise error
        parked = pack([self.held.record_of(event), note])
        self.letters.park(txn, self.layer.name, place, parked, error)

    def unpark(self, parked: bytes, attempt: int) -> tuple[Event, Any]:
        """The event and the note that `fail` was given."""
        record, *notes = unpack(parked)
        event = self.held.event_of(record)
        place = event.place
        assert place is not None
        event.origin = place.begin, place.end, attempt, place.raw
        return event, notes[0] if notes else None

    def soonest(self) -> int | None:
        if self._ready or self.held.is_crowded:
            return -NEVER
        due, deadline = self.held.soonest(), self.deadlines.soonest()
        if deadline is None or self.reach < deadline <= self.horizon:
            return None if due == NEVER else due + 1
        return min(due + 1, deadline)

    def step(self, txn: Transaction[Any], now: int, go_on: GoOn) -> bool:
        # A message may still come whose time is exactly the watermark.
        self._ready = self._ready or self.held.release(self.horizon)
        if not self._ready:
            if self.held.is_crowded:
                self.held.write()
            # After a split, a page may yield nothing yet. No deadline may overtake the next one.
            if self.held.soonest() < self.horizon:
                return True
            return not self.pass_deadlines(txn, self.reach, go_on) or self.is_due(now)
        del self._ready[: self.handle(txn, self._ready[:_STRIDE], go_on)]
        return True

    def pass_deadlines(self, txn: Transaction[Any], through: int, go_on: GoOn) -> bool:
        """False if it has been cut short."""
        deadlines = self.deadlines
        while deadlines.floor <= through and (deadline := deadlines.pop(through)):
            self.passed, key = deadline
            try:
                self.on_deadline(txn, key, self.passed > self.watermark)
            except Exception as error:
                error.add_note(f"while {self.layer!r} handled what had become due")
                raise
            if not go_on():
                return False
        return True

    def flush(self, txn: Transaction[Any]) -> None:
        self.held.put_back(self._ready)
        self._ready = []
        self.held.flush()
        self.deadlines.flush()
        super().flush(txn)
