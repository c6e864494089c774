"""Tumbling and hopping windows of built-in aggregates.

A *pane* holds, for each key, the state of the messages that count in one run of windows. So a
message costs one step however many windows it is in, and no key needs a deadline. A window's value
is the merge of its panes. A pane takes no more once its first window has begun to close.
"""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from gazette.consumer.timers.layer import GoOn, Sources
from gazette.layers.watermarks import NEVER, Track
from gazette.layers.windows.aggregating import Aggregating
from gazette.layers.windows.cells import Budget, Cells
from gazette.layers.windows.grids import Bounds
from gazette.layers.windows.window import Window
from gazette.message.values import pack, pack_value, unpack, unpack_value

if TYPE_CHECKING:
    from gazette.consumer.transaction import Transaction
    from gazette.layers.windows.settings import WindowSettings
    from gazette.store.contract import Table

_CLOSING = b"e"
_PAGE = 1024


class Pane(Cells):
    """Its keys are rows under `s` and its serial. The row of `d` and its serial describes it."""

    __slots__ = ("end", "first", "last", "open_until", "saved", "serial", "start")

    def __init__(
        self, table: Table, budget: Budget, serial: int, row: list[int], *, stored: bool
    ) -> None:
        super().__init__(table, b"s" + serial.to_bytes(8), budget, partial=stored)
        self.serial = serial
        # The ends of its first and last windows, and the bounds of the next one to close.
        self.first, self.last, self.start, self.end, self.open_until = row
        self.saved = row if stored else None

    @property
    def row(self) -> list[int]:
        return [self.first, self.last, self.start, self.end, self.open_until]

    @property
    def name(self) -> bytes:
        return b"d" + self.prefix[1:]

    def __lt__(self, other: Pane) -> bool:
        """The order of merging, on which sums of floats depend."""
        return (self.last, self.first, self.serial) < (other.last, other.first, other.serial)


class Panes(Aggregating):
    """The row `e` says how far a window has got that is partly closed."""

    def __init__(self, layer: WindowSettings[Any], table: Table, sources: Sources) -> None:
        super().__init__(layer, table, sources)
        assert layer._grid is not None
        self._grid, self._quantum = layer._grid, layer._grid.quantum
        self._panes: dict[int, Pane] = {}
        for name, row in table.scan(b"d", b"e"):
            serial = int.from_bytes(name[1:])
            self._panes[serial] = Pane(table, self.budget, serial, unpack(row), stored=True)
        self._serials = itertools.count(max(self._panes, default=0) + 1)
        self._taking = {(p.first, p.last): p for p in self._panes.values() if p.open_until > -NEVER}
        self._recent: dict[int, Pane] = {}  # By `at // quantum`.
        self._changed: set[Pane] = set()
        self._cached: set[Pane] = set()
        self._closing_row = table.get(_CLOSING)
        serials, self._cursor, self._idle = unpack(self._closing_row or pack(([], b"", False)))
        self._closing: list[Pane] = [self._panes[serial] for serial in serials]
        self._page: list[tuple[bytes, Any]] = []  # The next keys to close, the first at the end.
        self._queue = sorted((p.end, p.serial) for p in {*self._panes.values()} - {*self._closing})

    def take(self, txn: Transaction[Any], track: Track, key: Any, at: int, message: Any) -> bool:
        if self.is_strict and at < track.mark:
            return False
        pane = self._recent.get(at // self._quantum)
        if pane is None or pane.open_until <= track.mark:
            pane = self._pane_for(at, track.mark)
            if pane is None:
                return False
        fresh = pane.fresh
        if (state := fresh.get(key)) is not None:
            fresh[key] = self.combine(state, message, at)
            if self.undo.active:
                self.undo.add(partial(fresh.__setitem__, key, state))
        else:
            state = pane.find(key) if pane.clean or pane.partial else None
            fresh[key] = self.combine(state, message, at)
            self._changed.add(pane)
            if self.undo.active:
                self.undo.add(partial(fresh.pop, key))
        if self.has_updates:
            panes = [pane] if self._grid.overlap == 1 else self._panes.values()
            for window in self._windows(key, panes, pane.first - 1, pane.last):
                self.report_update(txn, window)
        return True

    def current(self, key: Any) -> list[Window[Any]]:
        return self._windows(key, self._panes.values(), self.live_watermark(), NEVER)

    def soonest(self) -> int | None:
        while self._queue and self._queue[0][1] not in self._panes:
            heapq.heappop(self._queue)
        return -NEVER if self._closing else self._queue[0][0] if self._queue else None

    def step(self, txn: Transaction[Any], now: int, go_on: GoOn) -> bool:
        if self._page:
            self._close_key(txn, *self._page.pop())
        elif self._closing:
            self._page = self._next_keys()
            if not self._page:
                self._finish_closing()
        elif (end := self.soonest()) is not None and end <= self.horizon:
            self._begin_closing(end)
        else:
            return self.is_due(now)
        return True

    def flush(self, txn: Transaction[Any]) -> None:
        for pane in self._changed:
            if not (pane.saved or pane.fresh or pane.clean or pane in self._closing):
                self._drop(pane)  # All that it took has been undone.
                continue
            self._write(pane)
            if pane.row != pane.saved:
                pane.saved = pane.row
                self.table.put(pane.name, pack(pane.saved))
        self._changed.clear()
        if self._closing:
            self._closing_row = pack(([p.serial for p in self._closing], self._cursor, self._idle))
            self.table.put(_CLOSING, self._closing_row)
        elif self._closing_row is not None:
            self._closing_row = None
            self.table.delete(_CLOSING)
        self.trim()
        super().flush(txn)

    def trim(self) -> None:
        if self.budget.is_exceeded(sum(len(pane.clean) + 1 for pane in self._cached)):
            for pane in self._cached:
                pane.evict()
            self._cached.clear()
            self._page = []

    def _pane_for(self, at: int, mark: int) -> Pane | None:
        windows = self._grid.windows(at)
        if (last := windows[-1][1]) <= mark:
            return None
        start, end = next(bounds for bounds in windows if bounds[1] > mark)
        if (pane := self._taking.get((end, last))) is None:
            row, serial = [end, last, start, end, end], next(self._serials)
            pane = Pane(self.table, self.budget, serial, row, stored=False)
            self._panes[serial] = self._taking[end, last] = pane
            self._changed.add(pane)
            heapq.heappush(self._queue, (end, serial))
        if end == windows[0][1] and self._grid.is_uniform(cell := at // self._quantum):
            if len(self._recent) > self._grid.cells_to_cache:
                self._recent.clear()
            self._recent[cell] = pane
        return pane

    def _windows(self, key: Any, panes: Any, after: int, through: int) -> list[Window[Any]]:
        """The key's open windows whose ends lie in a range."""
        states: dict[Bounds, list[Any]] = {}
        for pane in sorted(p for p in panes if p.last > after and p.end <= through):
            if pane.partial:
                self._cached.add(pane)
            if (state := pane.find(key)) is not None:
                for bounds in self._still_open(pane):
                    if after < bounds[1] <= through:
                        states.setdefault(bounds, []).append(state)
        result = self.combiner.result
        return [self.window(key, *b, result(self.merged(states[b]))) for b in sorted(states)]

    def _still_open(self, pane: Pane) -> Iterator[Bounds]:
        start, end = pane.start, pane.end
        if pane not in self._closing:
            yield start, end
        while end < pane.last:
            start, end = self._grid.following(start, end)
            yield start, end

    def _begin_closing(self, end: int) -> None:
        while self._queue and self._queue[0][0] == end:
            if (pane := self._panes.get(heapq.heappop(self._queue)[1])) is not None:
                self._seal(pane)
                self._closing.append(pane)
                self._changed.add(pane)
        self._closing.sort()
        self._cursor, self._idle = b"", end > self.watermark

    def _next_keys(self) -> list[tuple[bytes, Any]]:
        """In order of their packed form, past the cursor. The panes then hold their states."""
        if not any(pane.partial for pane in self._closing):
            keys = set().union(*(held for p in self._closing for held in (p.fresh, p.clean)))
            found = {pack_value(key): key for key in keys}
            return [(k, found[k]) for k in sorted(found, reverse=True) if k > self._cursor]
        pages = []
        for pane in self._closing:
            self._write(pane)
            start, end = pane.prefix + self._cursor + b"\0", b"s" + (pane.serial + 1).to_bytes(8)
            pages.append(self.table.scan(start if self._cursor else pane.prefix, end, _PAGE))
        bound = min((page[-1][0][9:] for page in pages if len(page) == _PAGE), default=None)
        found = {}
        for pane, page in zip(self._closing, pages, strict=True):
            for name, row in page:
                if bound is None or name[9:] <= bound:
                    key = found[name[9:]] = unpack_value(name[9:])
                    if key not in pane.clean:
                        pane.load(key, row)
        return [(packed, found[packed]) for packed in sorted(found, reverse=True)]

    def _close_key(self, txn: Transaction[Any], packed: bytes, key: Any) -> None:
        self._cursor, states, spent = packed, [], []
        for pane in self._closing:
            if (state := pane.fresh.get(key)) is not None or (
                state := pane.clean.get(key)
            ) is not None:
                states.append(state)
                if pane.end == pane.last:
                    pane.remove(key, packed)
                    spent.append(state)
        combiner = self.combiner
        value = combiner.result(states[0] if len(states) == 1 else combiner.merge(states))
        if combiner.grows:
            for state in spent:
                combiner.discard(state)
        self.report_close(txn, self.window(key, pane.start, pane.end, value, self._idle))
        if not self._page and not any(pane.partial for pane in self._closing):
            self._finish_closing()

    def _finish_closing(self) -> None:
        for pane in self._closing:
            if pane.end == pane.last:
                self._changed.discard(pane)
                self._drop(pane)
            else:
                pane.start, pane.end = self._grid.following(pane.start, pane.end)
                self._changed.add(pane)
                heapq.heappush(self._queue, (pane.end, pane.serial))
        self._closing = []

    def _write(self, pane: Pane) -> None:
        pane.write(self.combiner.shelve if self.shelves else None)
        self._cached.add(pane)

    def _seal(self, pane: Pane) -> None:
        if pane.open_until > -NEVER:
            pane.open_until = -NEVER
            del self._taking[pane.first, pane.last]

    def _drop(self, pane: Pane) -> None:
        self._seal(pane)
        del self._panes[pane.serial]
        self._cached.discard(pane)
        pane.fresh, pane.clean = {}, {}  # Or `_recent` would keep their empty tables.
        if pane.saved is not None:
            self.table.delete(pane.name)
