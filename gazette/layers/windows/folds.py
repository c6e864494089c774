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

from gazette.consumer.timers.layer import Sources
from gazette.errors import InvalidInput
from gazette.layers.sorter import Event, Sorter
from gazette.layers.windows.cells import Budget
from gazette.layers.windows.engine import Engine
from gazette.layers.windows.grids import Bounds
from gazette.layers.windows.window import Window
from gazette.message.values import pack, pack_value, unpack, unpack_value

if TYPE_CHECKING:
    from gazette.consumer.transaction import Transaction
    from gazette.layers.windows.settings import WindowSettings
    from gazette.store.contract import Table

Failures = list[tuple[Event, Exception]]

_FEWEST_BETWEEN_PACKINGS = 256


class Open(msgspec.Struct, eq=False):
    """Stored under `w` and its `row`, as its key, start, end and packed value."""

    row: bytes
    key: bytes
    start: int
    end: int
    value: Any
    packed: bytes | None
    """None if it held no message."""
    packed_bounds: Bounds
    is_stored: bool
    since: list[Event] = []


class Folds(Sorter, Engine):
    stride = 64
    has_effects = False

    def __init__(self, layer: WindowSettings[Any], table: Table, sources: Sources) -> None:
        super().__init__(layer, table, sources)
        assert layer._fold is not None
        self._fold, self._packing, self._initial = layer._fold, layer._packing, layer._initial
        self._class = type(layer._initial())
        self._budget = Budget()
        self._changed: dict[Open, None] = {}
        self.cached: dict[bytes, dict[int, Open]] = {}
        """By key, and then by `slot`."""
        self.partial = bool(table.scan(b"w", b"x", 1))
        """Whether there may be rows that are not cached."""
        if layer._on_update is not None:
            self.stride = 1

    @abstractmethod
    def slot(self, start: int) -> int: ...

    def fit(self, window: Open, events: Sequence[Event]) -> None:
        """Widen the bounds to hold these too."""

    def fold_into(self, txn: Transaction[Any], event: Event, windows: Sequence[Open]) -> None:
        message, event.value = event.value, None
        if self.layer._on_update is not None:
            self._fold_and_update(txn, event, windows)
            return
        for window in windows:
            if message is None:  # Each fold gets a copy of its own.
                message = event.lane.packing.unpack(event.message)
            if not (since := window.since):
                self._changed[window] = None
            since.append(event)
            try:
                value = self._fold(window.value, message)
                if type(value) is not self._class:
                    value = self._packing.snapshot(value)[1]
                window.value, message = value, None
            except Exception:
                if event in self._rebuild(txn, window):
                    return
                message = None
            # Packing costs as much as the value is long, so a long one is packed seldom.
            if (
                len(since) > _FEWEST_BETWEEN_PACKINGS
                and len(since) * 8 > len(window.packed or b"")
                and event in self._settle(txn, window)
            ):
                return

    def close(self, txn: Transaction[Any], window: Open, idle: bool) -> None:
        self._settle(txn, window)
        self._changed.pop(window, None)
        siblings = self.cached.get(window.key, {})
        if siblings.get(slot := self.slot(window.start)) is window:
            del siblings[slot]
            if not siblings:
                del self.cached[window.key]
        if window.is_stored:
            self.table.delete(b"w" + window.row)
        if window.packed is not None:
            key = unpack_value(window.key)
            self.report_close(txn, self.window(key, window.start, window.end, window.value, idle))

    def find(self, key: bytes, row: bytes, start: int) -> Open | None:
        siblings = self.cached.get(key)
        if (window := siblings and siblings.get(self.slot(start))) or not self.partial:
            return window or None
        if (stored := self.table.get(b"w" + row)) is None:
            return None
        self._budget.note(stored)
        _, start, end, packed = unpack(stored)
        window = Open(row, key, start, end, self._value_of(packed), packed, (start, end), True)
        self.cached.setdefault(key, {})[self.slot(start)] = window
        return window

    def create(self, key: bytes, row: bytes, start: int, end: int, deadline: int) -> Open:
        window = Open(row, key, start, end, self._initial(), None, (start, end), False)
        self.cached.setdefault(key, {})[self.slot(start)] = window
        self.deadlines.add(row, deadline)
        return window

    def current(self, key: Any) -> list[Window[Any]]:
        packed_key = pack_value(key)
        rows = self.table.scan(b"w" + packed_key, b"w" + packed_key + b"\xff")
        found = {row[1:]: unpack(stored)[1:] for row, stored in rows}
        for one in self.cached.get(packed_key, {}).values():
            found[one.row] = [one.start, one.end, self._refold(one.packed, one.since, [])]
        return [
            self.window(key, start, end, self._value_of(packed))
            for start, end, packed in map(found.__getitem__, sorted(found))
            if packed is not None
        ]

    def flush(self, txn: Transaction[Any]) -> None:
        # All are checked before any is written, as a bad message leaves all of its windows.
        for window in list(self._changed):
            self._settle(txn, window)
        for window in self._changed:
            if window.packed is not None:
                stored = pack((window.key, window.start, window.end, window.packed))
                self._budget.note(stored)
                self.table.put(b"w" + window.row, stored)
                window.is_stored = True
        self._changed.clear()
        self.trim()
        super().flush(txn)

    def trim(self) -> None:
        overlap = self.layer._grid.overlap if self.layer._grid else 1
        if self._budget.is_exceeded(2 * overlap * len(self.cached)):
            self.cached, self.partial = {}, True

    def _fold_and_update(
        self, txn: Transaction[Any], event: Event, windows: Sequence[Open]
    ) -> None:
        """Here every value is packed after each message, so the old bytes can undo it."""
        before = [(window.packed, window.packed_bounds) for window in windows]

        def fold_and_update() -> None:
            for window in windows:
                self._changed[window] = None
                value = self._fold(window.value, event.lane.packing.unpack(event.message))
                window.packed, window.value = self._packing.snapshot(value)
                window.packed_bounds = window.start, window.end
            for one in windows:
                value = self._value_of(one.packed)
                key = unpack_value(one.key)
                self.report_update(txn, self.window(key, one.start, one.end, value))

        if self.letters is None:
            fold_and_update()
        elif (error := self.letters.attempt(fold_and_update)) is not None:
            for window, (packed, bounds) in zip(windows, before, strict=True):
                window.value, window.packed = self._value_of(packed), packed
                window.start, window.end = window.packed_bounds = bounds
            raise error

    def _settle(self, txn: Transaction[Any], window: Open) -> list[Event]:
        """Pack the value. Returns the messages that turned out to be at fault."""
        if window.since:
            try:
                window.packed, window.value = self._packing.snapshot(window.value)
            except InvalidInput:
                return self._rebuild(txn, window)
            window.packed_bounds = window.start, window.end
            window.since.clear()
        return []

    def _rebuild(self, txn: Transaction[Any], window: Open) -> list[Event]:
        failures: Failures = []
        packed = self._refold(window.packed, window.since, failures)
        failed = [event for event, _ in failures]
        window.start, window.end = window.packed_bounds
        self.fit(window, [event for event in window.since if event not in failed])
        window.packed, window.value = packed, self._value_of(packed)
        window.packed_bounds = window.start, window.end
        window.since.clear()
        for event, error in failures:
            self.fail(txn, event, error)
        for other in self.cached.get(window.key, {}).values():
            if len(kept := [one for one in other.since if one not in failed]) < len(other.since):
                other.since[:] = kept
                failed += self._rebuild(txn, other)
        return failed

    def _refold(
        self, packed: bytes | None, events: list[Event], failures: Failures
    ) -> bytes | None:
        if not events:
            return packed
        value = self._value_of(packed)
        try:
            for event in events:
                value = self._fold(value, event.lane.packing.unpack(event.message))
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
