"""Recently used cells, within a budget of bytes."""

from itertools import islice

from gazette.store.rocksdb.keys import Key
from gazette.store.rocksdb.values import Cell

# A dict slot, and the headers of a key and a value.
_ENTRY_OVERHEAD = 130


class Cache:
    """A hit costs nothing beyond the look-up, so the oldest entries go first, used or not."""

    def __init__(self, max_bytes: int) -> None:
        self.cells: dict[Key, Cell] = {}
        """Always the same dict. Callers may put a number in place of any cell."""
        self._max_bytes = max_bytes
        self._bytes = 0  # May overestimate, until the next eviction counts again.

    def put(self, name: Key, cell: Cell) -> None:
        if name in self.cells:
            self._bytes -= _weight(name, self.cells[name])
        self.cells[name] = cell
        self._bytes += _weight(name, cell)
        while self._bytes > self._max_bytes:
            self._keep_newer_half()

    def _keep_newer_half(self) -> None:
        kept = dict(islice(self.cells.items(), (len(self.cells) + 1) // 2, None))
        self.cells.clear()
        self.cells.update(kept)
        self._bytes = sum(map(_weight, kept, kept.values()))


def _weight(name: Key, cell: Cell) -> int:
    return _ENTRY_OVERHEAD + len(name) + (len(cell) if type(cell) is bytes else 0)
