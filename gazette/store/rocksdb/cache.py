"""Recently used cells as they were last committed, within a budget of bytes."""

from collections.abc import Iterable, Mapping
from itertools import islice
from weakref import WeakSet

from gazette.store.rocksdb.keys import Key
from gazette.store.rocksdb.values import Cell

# A dict slot, and the headers of a key and a value.
_ENTRY_OVERHEAD = 130

PROCESS_BYTES = 128 << 20
"""The caches of one process share this equally."""

_open: "WeakSet[Cache]" = WeakSet()


def share_of(process_bytes: int) -> int:
    """What is due to each family that is open in this process."""
    return process_bytes // max(1, len(_open))


class Cache:
    """A hit costs nothing beyond the look-up, so the oldest entries go first, used or not."""

    def __init__(self, max_bytes: int) -> None:
        self.cells: dict[Key, Cell] = {}
        """Always the same dict."""
        self._wanted_bytes = self._max_bytes = max_bytes
        self._bytes = 0
        self._has_had_bytes = False  # Until then no cell has a weight, and none need be looked at.
        self._is_overcounted = False  # Whether `_bytes` includes cells that have been replaced.
        self.has_dropped = False
        """Until then it has all that it was given."""
        _open.add(self)
        self.trim()

    def add(self, name: Key, cell: Cell) -> None:
        """Only for a name that is not cached."""
        self.cells[name] = cell
        self._bytes += _ENTRY_OVERHEAD + len(name)
        if type(cell) is bytes:
            self._bytes += len(cell)
            self._has_had_bytes = True
        if self._bytes > self._max_bytes:
            self._shrink()

    def update(self, newer: Mapping[Key, Cell]) -> None:
        cells, count = self.cells, len(self.cells)
        cells.update(newer)
        added = len(cells) - count
        self._bytes += _ENTRY_OVERHEAD * added + sum(map(len, islice(reversed(cells), added)))
        if weight := _weigh_cells(newer.values()):
            self._bytes += weight
            self._has_had_bytes = True
        self._is_overcounted |= self._has_had_bytes and added < len(newer)
        self._shrink()

    def charge(self, entries: int, size: int) -> None:
        """In place of `update`, for entries that have been put in `cells` directly."""
        self._bytes += _ENTRY_OVERHEAD * entries + size
        self._has_had_bytes = self._is_overcounted = True
        self._shrink()

    def trim(self) -> None:
        """Adjust to the number of caches that are open now."""
        # Whoever asks for more than the whole process's share means it.
        if self._wanted_bytes <= PROCESS_BYTES:
            self._max_bytes = min(self._wanted_bytes, share_of(PROCESS_BYTES))
        self._shrink()

    def close(self) -> None:
        self.cells.clear()
        self._bytes = 0
        _open.discard(self)

    def _shrink(self) -> None:
        """Drop the older half, as often as it takes to fit."""
        most = self._max_bytes
        if self._bytes > most and self._is_overcounted:
            self._weigh()
            most -= most // 8  # Or a cache that is nearly full would be weighed at each commit.
        while self._bytes > most:
            kept = dict(islice(self.cells.items(), (len(self.cells) + 1) // 2, None))
            self.cells.clear()
            self.cells.update(kept)
            self.has_dropped = True
            self._weigh()

    def _weigh(self) -> None:
        self._bytes = _ENTRY_OVERHEAD * len(self.cells) + sum(map(len, self.cells))
        self._bytes += _weigh_cells(self.cells.values()) if self._has_had_bytes else 0
        self._is_overcounted = False


def _weigh_cells(cells: Iterable[Cell]) -> int:
    return sum([len(cell) for cell in cells if type(cell) is bytes])
