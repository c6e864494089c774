"""Messages that wait for the watermark. Only those that outlast a transaction are stored."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import msgspec

from gazette.consumer.origin import Origin, Place
from gazette.consumer.timers.schedule import Entry, TimeQueue
from gazette.errors import DataError
from gazette.layers.packing import Packing
from gazette.layers.watermarks import NEVER, Track
from gazette.message.values import pack, unpack

if TYPE_CHECKING:
    from gazette.message.topic import Topic
    from gazette.store.contract import Table

_ROW_EVENTS = 32
_PAGE_EVENTS = 4096
_COUNT_BITS = 56
_ORDER = attrgetter("order")


class Lane(msgspec.Struct, gc=False):
    """A journal. Its offset and its name sort alike, and order messages of equal time."""

    offset: int
    name: bytes
    track: Track
    packing: Packing


class Event(msgspec.Struct, gc=False, eq=False):
    order: int
    """By `due`, then lane, then `count`."""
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


class Held:
    """A row under `h` has a run of events in order, and is named for the first.

    Runs may overlap. Reading a row deletes it, and its events are then as if they were new.
    """

    def __init__(
        self,
        layer: object,
        table: Table,
        tracks: Iterable[Track],
        rank: Callable[[Topic[Any]], bytes],
        packings: Mapping[Topic[Any], Packing],
        *,
        keeps_raw: bool,
    ) -> None:
        self._layer = layer
        self._keeps_raw = keeps_raw
        named = {rank(track.topic) + track.journal.encode() + b"\0": track for track in tracks}
        self.lanes = {
            track.journal: Lane(number << _COUNT_BITS, name, track, packings[track.topic])
            for number, (name, track) in enumerate(sorted(named.items()))
        }
        self.scale = len(named) << _COUNT_BITS
        """An event's order is `due * scale + lane.offset + count`."""
        self.events: list[Event] = []
        """In memory, in any order. Always the same list."""
        self.least = NEVER
        """None of those is due sooner."""
        self._stored = TimeQueue(table, b"h")

    def extend(self, events: list[Event]) -> None:
        self.events += events
        self.least = min([self.least, *(event.due for event in events)])

    def soonest(self) -> int:
        stored = self._stored.first(NEVER)
        return min(self.least if self.events else NEVER, NEVER if stored is None else stored.at)

    def release(self, horizon: int) -> list[Event]:
        """The first of those that are due before the horizon, in order."""
        stop, loaded, events = horizon * self.scale, 0, self.events
        while (entry := self._stored.first(horizon - 1)) is not None:
            run = self._read(entry)
            if loaded >= _PAGE_EVENTS:
                stop = run[0].order
                break
            self._stored.discard(entry.at, entry.key)
            self.extend(run)
            loaded += len(run)
        if self.least >= horizon:
            return []
        events.sort(key=_ORDER)
        cut = bisect_left(events, stop, key=_ORDER)
        released, events[:cut] = events[:cut], []
        self.least = events[0].due if events else NEVER
        return released

    def flush(self) -> None:
        self.events.sort(key=_ORDER)
        for start in range(0, len(self.events), _ROW_EVENTS):
            run = self.events[start : start + _ROW_EVENTS]
            self._stored.push(run[0].due, run[0].arrival, self.pack(run))
        self.events.clear()
        self.least = NEVER

    def pack(self, events: list[Event]) -> bytes:
        records = []
        for one in events:
            place, journal = one.place, one.lane.track.journal
            where = place and (*place[1:4], place.raw if self._keeps_raw else b"")
            records.append((one.key, one.message, one.due, one.at, journal, one.count, where))
        return pack(records)

    def unpack(self, row: bytes) -> list[Event]:
        return [self._event(*record) for record in unpack(row)]

    def _read(self, entry: Entry) -> list[Event]:
        if isinstance((records := unpack(entry.value))[0], bytes):  # The first layout: one event.
            journal, count = entry.key[1:-9].decode(), int.from_bytes(entry.key[-8:])
            records = [(*records, entry.at, entry.at, journal, count, None)]
        return [self._event(*record) for record in records]

    def _event(
        self, key: bytes, message: bytes, due: int, at: int, journal: str, count: int, where: Any
    ) -> Event:
        if (lane := self.lanes.get(journal)) is None:
            raise DataError(
                f"{self._layer!r} holds messages of {journal}, which is no longer its source; "
                "put the source back, or start afresh under a new name"
            )
        order, value = due * self.scale + lane.offset + count, lane.packing.unpack(message)
        place = where and Place(journal, *where)
        return Event(order, due, at, key, message, value, lane, count, place)
