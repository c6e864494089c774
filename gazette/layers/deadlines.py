"""Moments in event time at which a layer has something to do for a key."""

import heapq
from collections.abc import Collection

from gazette.consumer.timers.schedule import TimeQueue, pack_time
from gazette.layers.watermarks import NEVER
from gazette.message.values import pack, unpack
from gazette.store.contract import Table
from gazette.store.undo import UndoLog

Deadline = tuple[int, bytes]

_ROW_DEADLINES = 256
_NONE: Deadline = (NEVER + 1, b"")


class Deadlines:
    """A queue by time and then key. Only what outlasts its transaction is written.

    A row under `t` is named for a deadline, and lists some later ones. Reading it deletes it.
    A savepoint may undo `add`. Nothing else may be called inside one.
    """

    def __init__(self, table: Table, undo: UndoLog) -> None:
        self._table = table
        self._undo = undo
        self._stored = TimeQueue(table, b"t")
        self._has_index = bool(table.scan(b"k", b"l", 1))  # The first layout had one, by key.
        self._added: list[Deadline] = []
        self._heap: list[Deadline] = []
        self._first_row: Deadline | None = None  # None until it has been looked up.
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
        return None if first is _NONE else first[0]

    def pop(self, through: int) -> Deadline | None:
        """The first deadline and its key, if that is at or before `through`."""
        if (first := self._first())[0] > through:
            return None
        if first is not self._first_row:
            return heapq.heappop(self._heap)
        for later in self._listed_by(first):
            heapq.heappush(self._heap, later)
        self._stored.discard(*first)
        self._first_row = None
        if self._has_index:
            self._table.delete(b"k" + first[1])
        return first

    def discard_endless(self, keys: Collection[bytes]) -> None:
        """The deadlines of these keys that are at `NEVER`."""
        if keys:
            kept = [
                one for one in self._heap + self._added if one[0] != NEVER or one[1] not in keys
            ]
            self._heap, self._added, self._first_row = [], kept, None
            for key in keys:
                self._stored.discard(NEVER, key)

    def flush(self) -> None:
        deadlines = sorted(self._heap + self._added)
        while deadlines and deadlines[-1][0] == NEVER:  # Each needs a row of its own to discard.
            self._push(deadlines.pop(), [])
        for start in range(0, len(deadlines), _ROW_DEADLINES):
            first, *later = deadlines[start : start + _ROW_DEADLINES]
            self._push(first, later + self._listed_by(first))
        self._heap.clear()
        self._added.clear()

    def _push(self, first: Deadline, later: list[Deadline]) -> None:
        self._stored.push(*first, pack(later) if later else b"")
        if self._first_row is not None:
            self._first_row = min(self._first_row, first)

    def _listed_by(self, first: Deadline) -> list[Deadline]:
        row = self._table.get(b"t" + pack_time(first[0]) + first[1])
        return list(map(tuple, unpack(row))) if row else []

    def _first(self) -> Deadline:
        heap = self._heap
        if self._added:
            for one in self._added:
                heapq.heappush(heap, one)
            self._added.clear()
        if (first := self._first_row) is None:
            entry = self._stored.first(NEVER)
            first = self._first_row = _NONE if entry is None else (entry.at, entry.key)
        if heap and heap[0] < first:
            first = heap[0]
        self.floor = first[0]
        return first
