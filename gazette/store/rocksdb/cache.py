"""Recently used cells, within a budget of bytes."""

from itertools import islice
from weakref import WeakSet

from gazette.store.rocksdb.keys import Key
from gazette.store.rocksdb.values import Cell

# A dict slot, and the headers of a key and a value.
_ENTRY_OVERHEAD = 130

PROCESS_BYTES = 128 << 20
"""The caches of one process share this equally."""

_open: "WeakSet[Cache]" = WeakSet()


class Cache:
    """A hit costs nothing beyond the look-up, so the oldest entries go first, used or not."""

    def __init__(self, max_bytes: int) -> None:
        self.cells: dict[Key, Cell] = {}
        """Always the same dict. Callers may put a number in place of any cell."""
        self._wanted_bytes = self._max_bytes = max_bytes
        self._bytes = 0  # May overestimate, until the next eviction counts again.
        _open.add(self)
        self.trim()

    def put(self, name: Key, cell: Cell) -> None:
        if name in self.cells:
            self._bytes -= _weight(name, self.cells[name])
        self.cells[name] = cell
        self._bytes += _weight(name, cell)
        while self._bytes > self._max_bytes:
            self._keep_newer_half()

    def trim(self) -> None:
        """Adjust to the number of caches that are open now."""
        # Whoever asks for more than the whole process's share means it.
        if self._wanted_bytes <= PROCESS_BYTES:
            self._max_bytes = min(self._wanted_bytes, PROCESS_BYTES // max(1, len(_open)))
        while self._bytes > self._max_bytes:
            self._keep_newer_half()

    def close(self) -> None:
        self.cells.clear()
        _open.discard(self)

    def _keep_newer_half(self) -> None:
        kept = dict(islice(self.cells.items(), (len(self.cells) + 1) // 2, None))
        self.cells.clear()
        self.cells.update(kept)
        self._bytes = sum(map(_weight, kept, kept.values()))


def _weight(name: Key, cell: Cell) -> int:
    return _ENTRY_OVERHEAD + len(name) + (len(cell) if type(cell) is bytes else 0)
