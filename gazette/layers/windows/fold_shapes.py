"""Which windows a message is folded into, and when they close."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from gazette.consumer.timers.layer import GoOn, Sources
from gazette.consumer.timers.schedule import pack_time, unpack_time
from gazette.layers.sorter import Event
from gazette.layers.windows.folds import Folds, Open
from gazette.layers.windows.grids import Bounds

if TYPE_CHECKING:
    from gazette.consumer.transaction import Transaction
    from gazette.layers.windows.settings import WindowSettings
    from gazette.store.contract import Table


class FixedFolds(Folds):
    """A window's row is its key, start and end."""

    def __init__(self, layer: WindowSettings[Any], table: Table, sources: Sources) -> None:
        super().__init__(layer, table, sources)
        assert layer._grid is not None
        self._grid = layer._grid
        self._recent: dict[int, list[Bounds]] = {}

    def slot(self, start: int) -> int:
        return start

    def is_open_at(self, at: int, mark: int) -> bool:
        return self.layer._admits_open and self._bounds(at)[-1][1] > mark

    def retry_at(self, at: int, mark: int) -> int | None:
        return max(at, mark) if self._bounds(at)[-1][1] > mark else None

    def on_event(self, txn: Transaction[Any], event: Event) -> None:
        key, windows = event.key, []
        siblings = self.cached.get(key) or {}
        for start, end in self._recent.get(event.at // self._grid.quantum) or self._bounds(
            event.at
        ):
            if end > event.due:
                if (window := siblings.get(start)) is None:
                    row = key + pack_time(start) + pack_time(end)
                    window = self.find(key, row, start) or self.create(key, row, start, end, end)
                windows.append(window)
        self.fold_into(txn, event, windows)

    def on_deadline(self, txn: Transaction[Any], key: bytes, idle: bool) -> None:
        if (window := self.find(key[:-16], key, unpack_time(key[-16:-8]))) is not None:
            self.close(txn, window, idle)

    def _bounds(self, at: int) -> list[Bounds]:
        cell = at // self._grid.quantum
        if (bounds := self._recent.get(cell)) is None:
            bounds = self._grid.windows(at)
            if len(self._recent) > self._grid.cells_to_cache:
                self._recent.clear()
            if self._grid.is_uniform(cell):
                self._recent[cell] = bounds
        return bounds


class SessionFolds(Folds):
    """A session's row is its key. Its deadline is moved on only when it comes."""

    def __init__(self, layer: WindowSettings[Any], table: Table, sources: Sources) -> None:
        super().__init__(layer, table, sources)
        self._overtaken: list[Open] = []

    def slot(self, start: int) -> int:
        return 0

    def is_open_at(self, at: int, mark: int) -> bool:
        return self.layer._admits_open and at + self.layer._gap >= mark

    def retry_at(self, at: int, mark: int) -> int | None:
        return max(at, mark) if at + self.layer._gap >= mark else None

    def fit(self, window: Open, events: Sequence[Event]) -> None:
        for event in events:
            end = event.at + self.layer._gap
            if window.packed is None and event is events[0]:
                window.start, window.end = event.at, end
            window.start, window.end = min(window.start, event.at), max(window.end, end)

    def on_event(self, txn: Transaction[Any], event: Event) -> None:
        key, start, end = event.key, event.at, event.at + self.layer._gap
        siblings = self.cached.get(key)
        window = siblings[0] if siblings else self.find(key, key, 0)
        if window is None or (window.packed is None and not window.since):
            window = self.create(key, key, start, end, end + 1)  # Its very end still extends it.
        elif end < window.start:  # From a source that was idle while a later session began.
            window = Open(key, key, start, end, self._initial(), None, (start, end), False)
        if end > window.end:
            window.end = end
        if start < window.start:
            window.start = start
        self.fold_into(txn, event, (window,))
        if window is not self.cached[key][0]:
            self._overtaken.append(window)

    def step(self, txn: Transaction[Any], now: int, go_on: GoOn) -> bool:
        more = super().step(txn, now, go_on)
        while self._overtaken:  # Not in `on_event`, as a failure to close is no message's fault.
            self.close(txn, self._overtaken.pop(0), True)
        return more

    def on_deadline(self, txn: Transaction[Any], key: bytes, idle: bool) -> None:
        if (window := self.find(key, key, 0)) is None:
            return
        if window.end >= self.passed:
            self.deadlines.add(key, window.end + 1)
        else:
            self.close(txn, window, idle)
