"""Sessions, count windows and sliding windows of built-in aggregates: each key has its own bounds.

A key's row under `w` is a list that opens with its deadline. Any other that it has is stale.
"""

from __future__ import annotations

from abc import abstractmethod
from bisect import bisect_left, bisect_right
from functools import partial
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from gazette.consumer.timers.layer import GoOn, Sources
from gazette.layers.cells import Cells
from gazette.layers.deadlines import Deadlines
from gazette.layers.watermarks import NEVER, Track
from gazette.layers.windows.aggregating import Aggregating
from gazette.layers.windows.window import Window
from gazette.message.values import pack_value, unpack_value

if TYPE_CHECKING:
    from gazette.consumer.transaction import Transaction
    from gazette.layers.windows.settings import WindowSettings
    from gazette.store.contract import Table

_END = itemgetter(1)
_WHOLE = slice(None)
_BLOCK = 64


class _Keyed(Aggregating):
    def __init__(self, layer: WindowSettings[Any], table: Table, sources: Sources) -> None:
        super().__init__(layer, table, sources)
        self.cells = Cells(table, b"w", self.budget, partial=bool(table.scan(b"w", b"x", 1)))
        self._deadlines = Deadlines(table, self.undo)

    @abstractmethod
    def on_deadline(self, txn: Transaction[Any], key: Any, packed: bytes, row: list[Any]) -> None:
        """Set the row's next deadline, or remove it."""

    def shelve(self, row: list[Any], packed: bytes) -> None:
        for window in row[1:]:
            self.combiner.shelve(window[2], packed)

    def touch(self, key: Any, row: list[Any]) -> None:
        if key not in (fresh := self.cells.fresh):
            fresh[key] = row
            if self.undo.active:
                self.undo.add(partial(fresh.pop, key))

    def replace(self, row: list[Any], where: slice, items: list[Any]) -> None:
        if self.undo.active:
            inserted = slice(where.start, where.start + len(items))
            self.undo.add((row, inserted, row[where]))
        row[where] = items

    def schedule(self, key: Any, row: list[Any], at: int) -> None:
        self.replace(row, slice(0, 1), [at])
        self._deadlines.add(pack_value(key), at)
        self.touch(key, row)

    def soonest(self) -> int | None:
        deadline = self._deadlines.soonest()
        return None if deadline is None or self.reach < deadline <= self.horizon else deadline

    def step(self, txn: Transaction[Any], now: int, go_on: GoOn) -> bool:
        reach, pop = self.reach, self._deadlines.pop
        while (deadline := pop(reach)) is not None:
            row = self.cells.find(key := unpack_value(deadline[1]))
            if row is not None and row[0] == deadline[0]:
                self.on_deadline(txn, key, deadline[1], row)
            if not go_on():
                return True
        return self.is_due(now)

    def flush(self, txn: Transaction[Any]) -> None:
        self.cells.write(self.shelve if self.shelves else None)
        self._deadlines.flush()
        self.trim()
        super().flush(txn)

    def trim(self) -> None:
        if self.budget.is_exceeded(len(self.cells.clean)):
            self.evict()

    def evict(self) -> None:
        self.cells.evict()

    def close(self, txn: Transaction[Any], key: Any, window: list[Any], *, idle: bool) -> None:
        start, end, state = window[:3]
        value = self.combiner.result(state)
        self.combiner.discard(state)
        self.report_close(txn, self.window(key, start, end, value, idle))

    def view(self, key: Any, window: list[Any]) -> Window[Any]:
        return self.window(key, window[0], window[1], self.combiner.result(window[2]))


class Sessions(_Keyed):
    """After its deadline, a row has a [start, end, state] for each session, in order of end."""

    def take(self, txn: Transaction[Any], track: Track, key: Any, at: int, message: Any) -> bool:
        row, end = self.cells.fresh.get(key), at + self.layer._gap
        if row is not None and track.mark <= at and (session := row[-1])[0] <= at <= session[1]:
            if self.undo.active:
                self.undo.add((session, _WHOLE, session[:]))
            # The latest session is the usual one, and no earlier one reaches a time inside it.
            combine = self.combine
            session[2] = combine(session[2], message, at)
            if end > session[1]:
                session[1] = end
        elif (session := self._join(key, at, message, track.mark)) is None:
            return False
        if self.has_updates:
            self.report_update(txn, self.view(key, session))
        return True

    def _join(self, key: Any, at: int, message: Any, mark: int) -> list[Any] | None:
        """One session in place of all the open ones that the message touches. None if late."""
        if self.is_strict and at < mark:
            return None
        row, start, end = self.cells.find(key), at, at + self.layer._gap
        if row is None:
            if end < mark:
                return None
            session = [start, end, self.combine(None, message, at)]
            self.touch(key, [end + 1, session])
            self._deadlines.add(pack_value(key), end + 1)
            return session
        first = stop = bisect_left(row, max(at, mark), 1, key=_END)
        while stop < len(row) and row[stop][0] <= end:
            stop += 1
        state = None
        if touched := row[first:stop]:
            start, end = min(start, *(one[0] for one in touched)), max(end, touched[-1][1])
            state = self.merged([one[2] for one in touched])
        elif end < mark:
            return None
        session = [start, end, self.combine(state, message, at)]
        self.replace(row, slice(first, stop), [session])
        self.touch(key, row)
        if end + 1 < row[0]:  # A message at the very end still extends it.
            self.schedule(key, row, end + 1)
        return session

    def on_deadline(self, txn: Transaction[Any], key: Any, packed: bytes, row: list[Any]) -> None:
        closed = row.pop(1) if row[1][1] < row[0] else None
        if len(row) > 1:
            row[0], self.cells.fresh[key] = row[1][1] + 1, row
            self._deadlines.add(packed, row[0])
        else:
            self.cells.remove(key, packed)
        if closed is not None:
            self.close(txn, key, closed, idle=closed[1] >= self.watermark)

    def current(self, key: Any) -> list[Window[Any]]:
        row, watermark = self.cells.find(key) or [], self.live_watermark()
        return [self.view(key, session) for session in row[1:] if session[1] >= watermark]


class Counted(_Keyed):
    """A row has [start, end, state, count]. Only idleness reaches its deadline."""

    def take(self, txn: Transaction[Any], track: Track, key: Any, at: int, message: Any) -> bool:
        row = self.cells.find(key) or [None]
        start, end, state, count = row[1] if len(row) > 1 else (at, at, None, 0)
        window = [min(start, at), max(end, at), self.combine(state, message, at), count + 1]
        is_full = count + 1 >= self.layer._count
        self.replace(row, slice(1, 2), [] if is_full else [window])
        self.touch(key, row)
        if row[0] is None:
            self.schedule(key, row, NEVER)
        if self.has_updates:
            self.report_update(txn, self.view(key, window))
        if is_full:
            self.close(txn, key, window, idle=False)
        return True

    def flush(self, txn: Transaction[Any]) -> None:
        emptied = {pack_value(key): key for key, row in self.cells.fresh.items() if len(row) == 1}
        for packed, key in emptied.items():
            self.cells.remove(key, packed)
        self._deadlines.discard_endless(emptied)
        super().flush(txn)

    def on_deadline(self, txn: Transaction[Any], key: Any, packed: bytes, row: list[Any]) -> None:
        self.cells.remove(key, packed)
        for window in row[1:]:
            self.close(txn, key, window, idle=True)

    def current(self, key: Any) -> list[Window[Any]]:
        return [self.view(key, window) for window in (self.cells.find(key) or [])[1:]]


class Sliding(_Keyed):
    """A row has how many messages it has forgotten, and the times and states of the others.

    A message may come `size` behind the watermark, and its window reaches back as far again.
    """

    ends_when_idle = False

    def __init__(self, layer: WindowSettings[Any], table: Table, sources: Sources) -> None:
        super().__init__(layer, table, sources)
        self._size = layer._size
        self.shelves = False
        # For each busy key, the merged states of aligned runs of messages, by width and position.
        self._blocks: dict[Any, dict[tuple[int, int], Any]] = {}

    def take(self, txn: Transaction[Any], track: Track, key: Any, at: int, message: Any) -> bool:
        if at + (0 if self.is_strict else self._size) < track.mark:
            return False
        state = self.combine(None, message, at)
        row = self.cells.find(key) or [None, 0, [], []]
        _, forgotten, times, states = row
        place = bisect_right(times, at)
        if place < len(times) and times[-1] > track.limit:
            self._forget_after(key, row, self.latest_credible(txn))
        self.replace(times, slice(place, place), [at])
        self.replace(states, slice(place, place), [state])
        self.touch(key, row)
        if self.undo.active:
            self.undo.add(partial(self._blocks.pop, key, None))
        if place + 1 < len(times) and (blocks := self._blocks.get(key)):
            for width in (_BLOCK, _BLOCK**2):
                for n in range((forgotten + place) // width, (forgotten + len(times)) // width + 1):
                    blocks.pop((width, n), None)
        if row[0] is None:
            self.schedule(key, row, at + 2 * self._size + 1)
        if self.has_updates:
            # A message out of order also joins the windows of those that overtook it.
            for end in dict.fromkeys(times[place : bisect_right(times, at + self._size)]):
                self.report_update(txn, self._ending_at(key, row, end))
        return True

    def on_deadline(self, txn: Transaction[Any], key: Any, packed: bytes, row: list[Any]) -> None:
        deadline, forgotten, times, states = row
        old = bisect_left(times, deadline - 2 * self._size)
        self._blocks.pop(key, None)
        if old == len(times):
            self.cells.remove(key, packed)
        else:
            row[1:] = forgotten + old, times[old:], states[old:]
            self.schedule(key, row, times[-1] + 2 * self._size + 1)

    def current(self, key: Any) -> list[Window[Any]]:
        row = self.cells.find(key)
        if row is None or row[2][-1] + self._size < self.live_watermark():
            return []
        return [self._ending_at(key, row, row[2][-1])]

    def evict(self) -> None:
        super().evict()
        self._blocks.clear()

    def _forget_after(self, key: Any, row: list[Any], limit: int) -> None:
        """Or the key's newest message, and its deadline, would stay in the future."""
        if (stop := bisect_right(row[2], limit)) < len(row[2]):
            for column in row[2:]:
                self.replace(column, slice(stop, None), [])
            self.replace(row, slice(0, 1), [None])
            self._blocks.pop(key, None)

    def _ending_at(self, key: Any, row: list[Any], end: int) -> Window[Any]:
        _, forgotten, times, _ = row
        low, high = bisect_left(times, end - self._size), bisect_right(times, end)
        state = self._merge_run(key, row, forgotten + low, forgotten + high, _BLOCK**2)
        return self.view(key, [end - self._size, end, state])

    def _merge_run(self, key: Any, row: list[Any], low: int, high: int, width: int) -> Any:
        if width == 1 or high - low < _BLOCK:
            return self.merged(row[3][low - row[1] : high - row[1]])
        merge = partial(self._merge_run, key, row, width=width // _BLOCK)
        first, stop = -(-low // width), high // width
        if first >= stop:
            return merge(low, high)
        blocks = self._blocks.setdefault(key, {})
        parts = [merge(low, first * width)] if low < first * width else []
        for n in range(first, stop):
            if (width, n) not in blocks:
                blocks[width, n] = merge(n * width, (n + 1) * width)
            parts.append(blocks[width, n])
        if stop * width < high:
            parts.append(merge(stop * width, high))
        return self.merged(parts)
