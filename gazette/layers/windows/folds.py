"""Windows whose value is the application's `fold` of their messages, in order of event time.

A value stays an object between commits, and a fold may change it in place. So a window also keeps
its value as last packed, and the messages since. If a fold fails, or gives what cannot be stored,
folding those again finds the message at fault and leaves no trace of it.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from gazette.consumer.timers.layer import GoOn, Sources
from gazette.errors import InvalidInput
from gazette.layers.cells import Budget
from gazette.layers.sorter import Event, Sorter
from gazette.layers.windows.engine import Engine
from gazette.layers.windows.grids import Bounds
from gazette.layers.windows.window import Window
from gazette.message.values import pack, pack_value, unpack

if TYPE_CHECKING:
    from gazette.consumer.transaction import Transaction
    from gazette.layers.windows.settings import WindowSettings
    from gazette.store.contract import Table

Failures = list[tuple[Event, Exception]]

_FEWEST_BETWEEN_PACKINGS = 16_384


class Open(msgspec.Struct, gc=False, eq=False):
    """Stored under `w` and its `row`, as its packed key, start, end and packed value."""

    row: bytes
    key: Any
    start: int
    end: int
    value: Any
    packed: bytes | None
    """None if it held no message."""
    packed_bounds: Bounds
    is_stored: bool
    since: list[Event] = []


class Folds(Sorter, Engine):
    def __init__(self, layer: WindowSettings[Any], table: Table, sources: Sources) -> None:
        super().__init__(layer, table, sources)
        assert layer._fold is not None
        self._fold, self._packing, self._initial = layer._fold, layer._packing, layer._initial
        self._class = type(layer._initial())
        self._budget = Budget()
        self._changed: dict[Open, None] = {}
        self._unpacked: dict[Open, None] = {}  # Those that have messages `since`.
        self._until_packing = _FEWEST_BETWEEN_PACKINGS
        self.cached: dict[int, dict[Any, Open]] = {}
        """By `slot`, and then by key."""
        self.partial = bool(table.scan(b"w", b"x", 1))
        """Whether there may be rows that are not cached."""
        self.has_updates = layer._on_update is not None

    @abstractmethod
    def slot(self, start: int) -> int: ...

    def fit(self, window: Open, events: Sequence[Event]) -> None:
        """Widen the bounds to hold these too."""

    @abstractmethod
    def fold_all(self, txn: Transaction[Any], events: list[Event], go_on: GoOn) -> int:
        """As `handle`."""

    def handle(self, txn: Transaction[Any], events: list[Event], go_on: GoOn) -> int:
        done = self.fold_all(txn, events[:1] if self.has_updates else events, go_on)
        self._until_packing -= done
        if self._until_packing <= 0:  # Or a transaction would keep all of its messages.
            self._pack_all(txn)
            if self._is_crowded():  # Or all of its windows.
                self._write()
                self.deadlines.flush()
        return done

    def fold_into(self, txn: Transaction[Any], event: Event, window: Open) -> bool:
        """False if the message is at fault. It has then left all of its windows."""
        if (message := event.spare) is None:
            kept, packing = event.message, event.lane.packing
            message = (packing.unpack if type(kept) is bytes else packing.copy)(kept)
        else:
            event.spare = None
        if not (since := window.since):
            self._unpacked[window] = None
        since.append(event)
        fold = self._fold
        try:
            value = fold(window.value, message)
            window.value = value if type(value) is self._class else self._packing.snapshot(value)[1]
        except Exception:
            return event not in self._rebuild(txn, window)
        return True

    def fold_and_update(self, txn: Transaction[Any], event: Event, windows: list[Open]) -> None:
        """Here every value is packed after each message, so the old bytes can undo it."""
        before = [(window.packed, window.packed_bounds) for window in windows]

        def attempt() -> None:
            for window in windows:
                self._changed[window] = None
                value = self._fold(window.value, event.lane.packing.thaw(event.message))
                window.packed, window.value = self._packing.snapshot(value)
                window.packed_bounds = window.start, window.end
            for one in windows:
                value = self._value_of(one.packed)
                self.report_update(txn, self.window(one.key, one.start, one.end, value))

        if self.letters is None:
            try:
                attempt()
            except Exception as error:
                self.fail(txn, event, error)
        elif (failure := self.letters.attempt(attempt)) is not None:
            for window, (packed, bounds) in zip(windows, before, strict=True):
                window.value, window.packed = self._value_of(packed), packed
                window.start, window.end = window.packed_bounds = bounds
            self.fail(txn, event, failure)

    def close(self, txn: Transaction[Any], window: Open, idle: bool) -> None:
        if window.since:
            try:
                window.packed, window.value = self._packing.snapshot(window.value)
            except InvalidInput:
                self._rebuild(txn, window)
        self._unpacked.pop(window, None)
        self._changed.pop(window, None)
        neighbours = self.cached.get(slot := self.slot(window.start), {})
        if neighbours.get(window.key) is window:
            del neighbours[window.key]
            if not neighbours:
                del self.cached[slot]
        if window.is_stored:
            self.table.delete(b"w" + window.row)
        if window.packed is not None:
            self.report_close(
                txn, self.window(window.key, window.start, window.end, window.value, idle)
            )

    def find(self, key: Any, row: bytes, slot: int) -> Open | None:
        if slot in self.cached and (window := self.cached[slot].get(key)) is not None:
            return window
        if not self.partial or (stored := self.table.get(b"w" + row)) is None:
            return None
        self._budget.note(len(stored))
        _, start, end, packed = unpack(stored)
        window = Open(row, key, start, end, self._value_of(packed), packed, (start, end), True)
        self.cached.setdefault(slot, {})[key] = window
        return window

    def create(self, key: Any, row: bytes, start: int, end: int, deadline: int) -> Open:
        window = Open(row, key, start, end, self._initial(), None, (start, end), False)
        self.cached.setdefault(self.slot(start), {})[key] = window
        self.deadlines.add(row, deadline)
        return window

    def current(self, key: Any) -> list[Window[Any]]:
        stem = b"w" + pack_value(key)
        rows = self.table.scan(stem, stem + b"\xff") if self.partial else []
        found = {row[1:]: unpack(stored)[1:] for row, stored in rows}
        for one in self._cached_of(key):
            try:
                packed = self._packing.pack(one.value) if one.since else one.packed
            except InvalidInput:
                packed = self._refold(one.packed, one.since, [])
            found[one.row] = [one.start, one.end, packed]
        return [
            self.window(key, start, end, self._value_of(packed))
            for start, end, packed in map(found.__getitem__, sorted(found))
            if packed is not None
        ]

    def flush(self, txn: Transaction[Any]) -> None:
        self._pack_all(txn)
        self._write()
        super().flush(txn)

    def _write(self) -> None:
        """Once all are packed."""
        for window in self._changed:
            if window.packed is not None:
                stored = pack((pack_value(window.key), window.start, window.end, window.packed))
                self._budget.note(len(stored))
                self.table.put(b"w" + window.row, stored)
                window.is_stored = True
        self._changed.clear()
        self.trim()

    def trim(self) -> None:
        if self._changed or self._unpacked:  # A handler has given `current` its store.
            return
        self.cached = {slot: windows for slot, windows in self.cached.items() if windows}
        if self._is_crowded():
            self.cached, self.partial = {}, True

    def _is_crowded(self) -> bool:
        return self._budget.is_exceeded(2 * sum(map(len, self.cached.values())))

    def _cached_of(self, key: Any) -> list[Open]:
        return [windows[key] for windows in self.cached.values() if key in windows]

    def _pack_all(self, txn: Transaction[Any]) -> None:
        # All are checked before any forgets its messages, as a bad one leaves all of its windows.
        snapshots, size = {}, 0
        for window in self._unpacked:
            try:
                snapshots[window] = self._packing.snapshot(window.value)
            except InvalidInput:
                self._rebuild(txn, window)
        for window, (packed, value) in snapshots.items():
            if window.since:
                window.packed, window.value = packed, value
                window.packed_bounds = window.start, window.end
                window.since.clear()
                size += len(packed)
        self._changed |= self._unpacked
        self._unpacked.clear()
        # Packing costs as much as the values are long, so long ones are packed seldom.
        self._until_packing = max(_FEWEST_BETWEEN_PACKINGS, size // 32)

    def _rebuild(self, txn: Transaction[Any], window: Open) -> list[Event]:
        """Returns the messages that turned out to be at fault."""
        failures: Failures = []
        packed = self._refold(window.packed, window.since, failures)
        failed = dict.fromkeys(event for event, _ in failures)
        window.start, window.end = window.packed_bounds
        self.fit(window, [event for event in window.since if event not in failed])
        window.packed, window.value = packed, self._value_of(packed)
        window.packed_bounds = window.start, window.end
        window.since.clear()
        for event, error in failures:
            self.fail(txn, event, error)
        for other in self._cached_of(window.key):
            if len(kept := [one for one in other.since if one not in failed]) < len(other.since):
                other.since[:] = kept
                failed |= dict.fromkeys(self._rebuild(txn, other))
        return list(failed)

    def _refold(
        self, packed: bytes | None, events: list[Event], failures: Failures
    ) -> bytes | None:
        if not events:
            return packed
        value = self._value_of(packed)
        try:
            for event in events:
                value = self._fold(value, event.lane.packing.thaw(event.message))
                if type(value) is not self._class:
                    value = self._packing.snapshot(value)[1]
            return self._packing.pack(value)
        except Exception as error:
            if len(events) == 1:
                failures.append((events[0], error))
                return packed
        half = len(events) // 2
        return self._refold(self._refold(packed, events[:half], failures), events[half:], failures)

    def _value_of(self, packed: bytes | None) -> Any:
        return self._initial() if packed is None else self._packing.unpack(packed)
