"""Which windows a message is folded into, and when they close."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from gazette.consumer.timers.layer import GoOn, Sources
from gazette.consumer.timers.schedule import pack_time, unpack_time
from gazette.layers.sorter import Event
from gazette.layers.windows.folds import Folds, Open
from gazette.layers.windows.grids import Bounds
from gazette.message.values import pack_value, unpack_value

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

    def fold_all(self, txn: Transaction[Any], events: list[Event], go_on: GoOn) -> int:
        low = high = 0  # No window begins or ends between these.
        slots: list[tuple[dict[Any, Open], int, int, bytes]] = []
        for done, event in enumerate(events):
            if not (low <= event.at and event.due < high):
                if not self.pass_deadlines(txn, event.due, go_on):
                    return done
                slots = [
                    (
                        self.cached.setdefault(start, {}),
                        start,
                        end,
                        pack_time(start) + pack_time(end),
                    )
                    for start, end in self._bounds(event.at)
                    if end > event.due
                ]
                cell, quantum = event.at // self._grid.quantum, self._grid.quantum
                low = cell * quantum
                high = low + quantum if cell in self._recent else low
            key = event.key
            if self.has_updates:
                self.fold_and_update(txn, event, [self._open(key, *slot[1:]) for slot in slots])
                continue
            for windows, start, end, times in slots:
                if not self.fold_into(
                    txn, event, windows.get(key) or self._open(key, start, end, times)
                ):
                    break
        return len(events)

    def on_deadline(self, txn: Transaction[Any], key: bytes, idle: bool) -> None:
        if window := self.find(unpack_value(key[:-16]), key, unpack_time(key[-16:-8])):
            self.close(txn, window, idle)

    def _open(self, key: Any, start: int, end: int, times: bytes) -> Open:
        row = pack_value(key) + times
        return self.find(key, row, start) or self.create(key, row, start, end, end)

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

    def fold_all(self, txn: Transaction[Any], events: list[Event], go_on: GoOn) -> int:
        for done, event in enumerate(events):
            if event.due >= self.deadlines.floor and not self.pass_deadlines(txn, event.due, go_on):
                return done
            key, start, end = event.key, event.at, event.at + self.layer._gap
            window = self.cached.get(0, {}).get(key) or self.find(key, pack_value(key), 0)
            is_overtaken = False
            if window is None or (window.packed is None and not window.since):
                window = self.create(key, pack_value(key), start, end, end + 1)
            elif end < window.start > self.latest_credible(txn):  # It would overtake them all.
                self.close(txn, window, True)
                window = self.create(key, pack_value(key), start, end, end + 1)
            elif end < window.start:  # From a source that was idle while a later session began.
                window = Open(
                    window.row, key, start, end, self._initial(), None, (start, end), False
                )
                is_overtaken = True
            if end > window.end:
                window.end = end
            if start < window.start:
                window.start = start
            if self.has_updates:
                self.fold_and_update(txn, event, [window])
            else:
                self.fold_into(txn, event, window)
            if is_overtaken:
                self.close(txn, window, True)
        return len(events)

    def on_deadline(self, txn: Transaction[Any], key: bytes, idle: bool) -> None:
        if (window := self.find(unpack_value(key), key, 0)) is None:
            return
        if window.end >= self.passed:  # Its very end still extends it.
            self.deadlines.add(key, window.end + 1)
        else:
            self.close(txn, window, idle)
