"""Tumbling and hopping windows of built-in aggregates.

With panes, a message costs one step however many windows it is in, and no key needs a deadline. A
window's value is the merge of its panes. A pane takes no more once its first window is closing.
"""

from __future__ import annotations

import bisect
import heapq
import itertools
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from gazette.consumer.timers.layer import GoOn, Sources
from gazette.layers.spans import MICROS, Span, bounds_as
from gazette.layers.watermarks import NEVER, Track
from gazette.layers.windows.aggregating import Aggregating
from gazette.layers.windows.grids import Bounds
from gazette.layers.windows.pane import Entry, PagedPane, Pane, are_whole, entries_of
from gazette.layers.windows.window import Window, make_window
from gazette.message.values import pack, unpack, unpack_value

if TYPE_CHECKING:
    from gazette.consumer.transaction import Context, Transaction
    from gazette.layers.windows.settings import WindowSettings
    from gazette.store.contract import Table

_CLOSING = b"e"
# A transaction that brings a pane so many new keys writes them in pages, at a tenth of the cost.
_MANY_KEYS = 20_000
_MAX_PAGED = 16


class Panes(Aggregating):
    """The row `e` says how far a window has got that is partly closed."""

    def __init__(self, layer: WindowSettings[Any], table: Table, sources: Sources) -> None:
        super().__init__(layer, table, sources)
        assert layer._grid is not None
        self._grid, self._quantum = layer._grid, layer._grid.quantum
        self._panes: dict[int, Pane] = {}
        for name, row in table.scan(b"d", b"e"):
            serial, kind = int.from_bytes(name[1:]), PagedPane if unpack(row)[5:] else Pane
            self._panes[serial] = kind(
                table, self.budget, serial, unpack(row), stored=True, owners=self.owners
            )
        self._serials = itertools.count(max(self._panes, default=0) + 1)
        self._taking = {(p.first, p.last): p for p in self._panes.values() if p.open_until > -NEVER}
        self._recent: dict[int, Pane] = {}  # By `at // quantum`.
        self.has_spans = not (self.is_strict or self.has_updates or self.others)
        self._spans: dict[int, Span | None] = {}  # Likewise, and only for one batch.
        self._changed: set[Pane] = set()
        self._cached: set[Pane] = set()
        self._closing_row = table.get(_CLOSING)
        serials, self._cursor, self._idle = unpack(self._closing_row or pack(([], b"", False)))
        self._closing: list[Pane] = [self._panes[serial] for serial in serials]
        self._rest: Iterator[Entry] | None = None  # Of its keys.
        self._may_page = not (self.has_updates or self.combiner.grows or self.combiner.needs_time)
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
                self.undo.add((fresh, key, state))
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

    def enter(self, context: Context) -> None:
        super().enter(context)
        self._spans.clear()

    def begin_span(self, kind: type, time: Any, at: int) -> None:
        pane = self._recent.get(cell := at // self._quantum)
        if pane is None or pane.open_until <= self.track.mark:
            return
        if cell not in self._spans:
            first = cell * self._quantum
            bounds = bounds_as(kind, first, min(first + self._quantum - 1, self.track.limit))
            find = pane.find if pane.clean or pane.partial else None
            micros = MICROS.get(kind) if self.combiner.needs_time else None
            self._spans[cell] = bounds and Span(
                kind, *bounds, pane.fresh, find, self.combine, micros
            )
        if (span := self._spans[cell]) is not None and span.kind is kind:
            self.span, span.newest = span, time

    def current(self, key: Any) -> list[Window[Any]]:
        if self._changed:  # A handler asks, perhaps at each message, and pages are slow to search.
            self._may_page = False
        return self._windows(key, self._panes.values(), self.live_watermark(), NEVER)

    def soonest(self) -> int | None:
        while self._queue and self._queue[0][1] not in self._panes:
            heapq.heappop(self._queue)
        return -NEVER if self._closing else self._queue[0][0] if self._queue else None

    def step(self, txn: Transaction[Any], now: int, go_on: GoOn) -> bool:
        if self._closing:
            self._close_keys(txn, go_on)
        elif (end := self.soonest()) is not None and end <= self.horizon:
            self._begin_closing(end)
        else:
            return self.is_due(now)
        return True

    def flush(self, txn: Transaction[Any]) -> None:
        for pane in list(self._changed):
            if self._may_page and len(pane.fresh) >= _MANY_KEYS:
                self._page_out(pane)
        for pane in self._changed:
            if not (
                pane.saved or pane.fresh or pane.clean or pane.partial or pane in self._closing
            ):
                self._drop(pane)  # All that it took has been undone, or paged out.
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

    def _page_out(self, pane: Pane) -> None:
        """Move its new keys to a pane of their own. If they come again, they start afresh."""
        new = pane.fresh
        if pane.clean:
            new = {key: state for key, state in new.items() if key not in pane.clean}
        peers = [p for p in self._panes.values() if (p.first, p.last) == (pane.first, pane.last)]
        if len(new) >= _MANY_KEYS and len(peers) <= _MAX_PAGED and are_whole(list(new.values())):
            serial, row = next(self._serials), [*pane.row[:4], -NEVER]
            paged = self._panes[serial] = PagedPane(
                self.table, self.budget, serial, row, stored=False
            )
            paged.fill(new)
            pane.fresh = {key: pane.fresh[key] for key in pane.fresh.keys() & pane.clean.keys()}
            self._changed.add(paged)
            if pane in self._closing:
                bisect.insort(self._closing, paged)
                self._rest = None
            else:
                heapq.heappush(self._queue, (paged.end, serial))

    def _keys_past_cursor(self) -> Iterator[Entry]:
        for pane in self._closing:
            if pane.partial:
                self._write(pane)
        return entries_of([pane.pages(self._cursor) for pane in self._closing])

    def _close_keys(self, txn: Transaction[Any], go_on: GoOn) -> None:
        """In order of their packed form."""
        merge, result, idle = self.combiner.merge, self.combiner.result, self._idle
        start, end = self.bounds(self._closing[0].start, self._closing[0].end)
        rest = self._rest = self._rest or self._keys_past_cursor()
        done = {}
        for packed, states in rest:
            key = done[packed] = unpack_value(packed)
            state = states[0] if len(states) == 1 else merge(list(states))
            self.report_close(txn, make_window(key, start, end, result(state), idle))
            if not go_on():
                self._cursor = packed
                break
        else:
            self._rest = None
        for pane in self._closing:
            if pane.end == pane.last and (self._rest or pane.clean or pane.partial):
                for key in done.values() if self.combiner.grows else ():
                    if (state := pane.find(key)) is not None:
                        self.combiner.discard(state)
                pane.remove_all(done)
        if self._rest is None:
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
        pane.delete()
