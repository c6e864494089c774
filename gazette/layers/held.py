"""Messages that wait for the watermark. They are stored at a commit, or once they are many."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Mapping
from itertools import repeat
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import msgspec

from gazette.consumer.origin import Origin, Place, Where
from gazette.consumer.timers.schedule import Entry, TimeQueue
from gazette.errors import DataError
from gazette.layers import cells
from gazette.layers.cells import pack_values
from gazette.layers.packing import MessagePacking
from gazette.layers.watermarks import NEVER, Track
from gazette.message.values import key_text, pack, pack_value, text_bytes, unpack, unpack_value

if TYPE_CHECKING:
    from gazette.message.topic import Topic
    from gazette.store.contract import Table
    from gazette.store.owners import Owners

_ROW_EVENTS = 256
_PAGE_EVENTS = 4096
_MOST_IN_MEMORY = 50_000
_BYTES_PER_STORED_BYTE = 6
_DUE = attrgetter("due")
_ORDER = attrgetter("due", "lane.name", "count")
_STORED = attrgetter("due", "at", "key", "message", "count", "origin")

Record = tuple[bytes, bytes, int, int, str, int, Any]
"""An event as it is stored by itself."""


class Lane(msgspec.Struct, eq=False):
    """A journal. Its name orders messages of equal time."""

    name: bytes
    track: Track
    packing: MessagePacking
    events: list[Event] = []
    """Those in memory. The first `ordered` are in order, and the rest have arrived since."""
    ordered: int = 0

    def sort(self) -> None:
        events = self.events
        if self.ordered < len(events):
            new = sorted(events[self.ordered :], key=_DUE)
            start = bisect_right(events, new[0].due, 0, self.ordered, key=_DUE)
            overtaking = events[start : self.ordered]
            events[start:] = sorted(overtaking + new, key=_DUE) if overtaking else new
            self.ordered = len(events)

    def put_back(self, older: list[Event]) -> None:
        self.sort()
        stop = bisect_right(self.events, max(map(_DUE, older)), key=_DUE)
        self.events[:stop] = sorted(older + self.events[:stop], key=attrgetter("due", "count"))
        self.ordered = len(self.events)


class Event(msgspec.Struct, gc=False, eq=False):
    due: int
    """Its time, or the watermark that it arrived behind."""
    at: int
    key: Any
    message: Any
    """As its packing keeps it."""
    spare: Any
    """None, or a copy that may be given away once."""
    lane: Lane
    count: int
    origin: Origin | Where | None
    consumed: object = None
    """With an Origin, which of its messages this came from."""

    @property
    def arrival(self) -> bytes:
        """Unique, and in order among events of one time."""
        return self.lane.name + self.count.to_bytes(8)

    @property
    def place(self) -> Place | None:
        if isinstance(origin := self.origin, Origin):
            return origin.place_of(self.consumed)
        return origin and Place(self.lane.track.journal, *origin)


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
        packings: Mapping[Topic[Any], MessagePacking],
        *,
        keeps_raw: bool,
        keys_as_text: bool,
        owners: Owners | None,
    ) -> None:
        self._owners = owners
        self._layer = layer
        self._keeps_raw = keeps_raw
        self._keys_as_text = keys_as_text
        named = {rank(track.topic) + track.journal.encode() + b"\0": track for track in tracks}
        self.lanes = {
            track.journal: Lane(name, track, packings[track.topic])
            for name, track in sorted(named.items())
        }
        self._stored = TimeQueue(table, b"h")
        self._last_written: dict[tuple[int, bytes], list[Event]] = {}  # Spares reading them back.

    def put_back(self, events: list[Event]) -> None:
        for lane in {event.lane for event in events}:
            lane.put_back([event for event in events if event.lane is lane])

    def soonest(self) -> int:
        stored = self._stored.first(NEVER)
        soonest = NEVER if stored is None else stored.at
        for lane in self.lanes.values():
            if lane.events:
                lane.sort()
                soonest = min(soonest, lane.events[0].due)
        return soonest

    def release(self, horizon: int) -> list[Event]:
        """The first of those that are due before the horizon, in order."""
        stop: tuple[Any, ...] = (horizon,)
        loaded: list[Event] = []
        while (entry := self._stored.first(horizon - 1)) is not None:
            if len(loaded) >= _PAGE_EVENTS:
                stop = entry.at, entry.key[:-8], int.from_bytes(entry.key[-8:])
                break
            self._stored.discard(entry.at, entry.key)
            loaded += self._read(entry)
        self.put_back(loaded)
        released: list[Event] = []
        for lane in self.lanes.values():
            lane.sort()
            if cut := bisect_left(lane.events, stop, key=_ORDER):
                released += lane.events[:cut]
                del lane.events[:cut]
                lane.ordered -= cut
        if len(self.lanes) > 1:
            released.sort(key=_DUE)
        return released

    @property
    def is_crowded(self) -> bool:
        """In memory an event keeps its whole batch, and takes four times the room of its row."""
        return sum(len(lane.events) for lane in self.lanes.values()) > _MOST_IN_MEMORY

    def flush(self) -> None:
        self._last_written = {}
        self.write(room=cells.CACHE_BYTES // 2)

    def write(self, room: int = 0) -> None:
        """Move the events to rows, outside savepoints. The first `room` bytes stay cached too."""
        for lane in self.lanes.values():
            lane.sort()
            for start in range(0, len(lane.events), _ROW_EVENTS):
                run = lane.events[start : start + _ROW_EVENTS]
                name, row = (run[0].due, run[0].arrival), self._row_of(lane, run)
                self._stored.push(*name, row)
                if (room := room - _BYTES_PER_STORED_BYTE * len(row)) > 0:
                    self._last_written[name] = run
            lane.events.clear()
            lane.ordered = 0

    def record_of(self, event: Event) -> Record:
        place, lane = event.place, event.lane
        where = place and (place[1:] if self._keeps_raw else (*place[1:4], b""))
        key, message = pack_value(event.key), lane.packing.freeze(event.message)
        return key, message, event.due, event.at, lane.track.journal, event.count, where

    def event_of(self, record: Record) -> Event:
        packed_key, message, due, at, journal, count, where = record
        lane, key = self._lane_of(journal), unpack_value(packed_key)
        if self._keys_as_text:
            key = key_text(key)
        kept, spare = lane.packing.revive(message)
        return Event(due, at, key, kept, spare, lane, count, where)

    def _lane_of(self, journal: str) -> Lane:
        if (lane := self.lanes.get(journal)) is None:
            raise DataError(
                f"{self._layer!r} holds messages of {journal}, which is no longer its source; "
                "put the source back, or start afresh under a new name"
            )
        return lane

    def _row_of(self, lane: Lane, run: list[Event]) -> bytes:
        """The journal, and then a list for each field. The events let go of their batches."""
        for event in run:
            if isinstance(origin := event.origin, Origin):
                event.origin, event.consumed = origin.locate(event.consumed, self._keeps_raw), None
        dues, ats, keys, messages, counts, wheres = zip(*map(_STORED, run), strict=True)
        frozen = lane.packing.freeze_all(list(messages))
        return pack((lane.track.journal, dues, ats, pack_values(keys), frozen, counts, wheres))

    def _read(self, entry: Entry) -> list[Event]:
        if (events := self._last_written.pop(entry[:2], None)) is not None:
            return events
        events, owners = self._unpack(entry), self._owners
        # After a split, a row may have events of both halves.
        return [e for e in events if owners.holds(text_bytes(e.key))] if owners else events

    def _unpack(self, entry: Entry) -> list[Event]:
        if isinstance((records := unpack(entry.value))[0], str):
            journal, dues, ats, keys, frozen, counts, wheres = records
            lane, keys = self._lane_of(journal), map(unpack_value, keys)
            kept, spares = lane.packing.revive_all(frozen)
            return list(map(Event, dues, ats, keys, kept, spares, repeat(lane), counts, wheres))
        if isinstance(records[0], bytes):  # The first layout has one event, and the second several.
            journal, count = entry.key[1:-9].decode(), int.from_bytes(entry.key[-8:])
            records = [(*records, entry.at, entry.at, journal, count, None)]
        return list(map(self.event_of, records))
