"""The writes of the open transaction. RocksDB sees none of them before the commit."""

from bisect import bisect_left, insort
from itertools import islice
from typing import Any

from rocksdict import WriteBatch

from gazette.store.rocksdb.keys import Key, Range, encode_key, name_of
from gazette.store.rocksdb.values import Cell, encode

_SORT_AFRESH_AT = 32


class Changes:
    def __init__(self) -> None:
        self.cells: dict[Key, Cell] = {}
        """Always the same dict, from which only this class removes. None is a deletion."""
        # The first so many keys of `cells`, in order. Only scans pay for keeping it.
        self._ordered: list[bytes] = []

    def within(self, bounds: Range) -> list[tuple[bytes, Cell]]:
        """A copy of the changes in a range, in ascending order."""
        self._order_new_keys()
        low, high = bounds
        first = bisect_left(self._ordered, low)
        last = None if high is None else bisect_left(self._ordered, high)
        return [(key, self.cells[name_of(key)]) for key in self._ordered[first:last]]

    def add_to(self, batch: WriteBatch) -> None:
        """Into the batch's default family."""
        put = batch.put
        try:
            # RocksDB inserts keys in order twice as fast, sorting included. Any order is correct.
            names: list[Any] = sorted(self.cells)
            keys = list(map(str.encode, names))
        except TypeError:  # Some are bytes.
            names = list(self.cells)
            keys = list(map(encode_key, names))
        # Gathered in loops of their own, where the processor's cache misses overlap.
        cells = list(map(self.cells.__getitem__, names))
        for key, cell in zip(keys, cells, strict=True):
            if cell is None:
                batch.delete(key)
            else:
                put(key, cell if type(cell) is bytes else encode(cell))

    def forget_newest(self) -> None:
        name, _ = self.cells.popitem()
        if len(self._ordered) > len(self.cells):
            del self._ordered[bisect_left(self._ordered, encode_key(name))]

    def clear(self) -> None:
        self.cells.clear()
        self._ordered.clear()

    def _order_new_keys(self) -> None:
        count = len(self.cells) - len(self._ordered)
        new_keys = map(encode_key, islice(reversed(self.cells), count))
        if count < _SORT_AFRESH_AT:
            for key in new_keys:
                insort(self._ordered, key)
        else:
            self._ordered.extend(new_keys)
            self._ordered.sort()
