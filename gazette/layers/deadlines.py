"""Moments in event time at which a layer has something to do for a key."""

import heapq
from collections.abc import Collection

from gazette.consumer.timers.schedule import TimeQueue
from gazette.layers.watermarks import NEVER
from gazette.store.contract import Table
from gazette.store.undo import UndoLog


class Deadlines:
    """A queue by time and then key, under `t`. Only what outlasts its transaction is written.

    A savepoint may undo `add`. Nothing else may be called inside one.
    """

    def __init__(self, table: Table, undo: UndoLog) -> None:
        self._table = table
        self._undo = undo
        self._stored = TimeQueue(table, b"t")
        self._has_index = bool(table.scan(b"k", b"l", 1))  # The first layout had one, by key.
        self._added: list[tuple[int, bytes]] = []
        self._heap: list[tuple[int, bytes]] = []
        self.floor = -NEVER
        """No deadline is earlier."""

    def add(self, key: bytes, at: int) -> None:
        """Does not replace a deadline that the key has already."""
        self._added.append((at, key))
        if at < self.floor:
            self.floor = at
        if self._undo.active:
            self._undo.add(self._added.pop)

    def soonest(self) -> int | None:
        first = self._first()
        return None if first is None else first[0]

    def pop(self, through: int) -> tuple[int, bytes] | None:
        """The first deadline and its key, if that is at or before `through`."""
        heap, stored = self._heap, self._stored.soonest
        if (
            heap
            and not self._added
            and heap[0][0] <= through
            and (stored is None or stored > through)
        ):
            return heapq.heappop(heap)
        first = self._first()
        if first is None or first[0] > through:
            return None
        if self._heap and first is self._heap[0]:
            return heapq.heappop(self._heap)
        self._stored.discard(*first)
        if self._has_index:
            self._table.delete(b"k" + first[1])
        return first

    def discard(self, keys: Collection[bytes], at: int) -> None:
        if keys:
            kept = [one for one in self._heap + self._added if one[0] != at or one[1] not in keys]
            self._heap, self._added = [], kept
            for key in keys:
                self._stored.discard(at, key)

    def flush(self) -> None:
        for at, key in sorted(self._heap + self._added):
            self._stored.push(at, key)
        self._heap.clear()
        self._added.clear()

    def _first(self) -> tuple[int, bytes] | None:
        while self._added:
            heapq.heappush(self._heap, self._added.pop())
        first = self._heap[0] if self._heap else None
        if self._stored.soonest is not None:
            stored = self._stored.first(NEVER if first is None else first[0])
            if stored is not None and (first is None or stored[:2] < first):
                first = stored.at, stored.key
        self.floor = NEVER + 1 if first is None else first[0]
        return first
