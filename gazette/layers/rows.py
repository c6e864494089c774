"""Bytes by key in a layer's table, with the open transaction's changes and a cache in front."""

import logging
from collections.abc import Callable, Iterator
from heapq import merge
from operator import itemgetter
from typing import Any

from gazette.message.keys import key_bytes
from gazette.store.contract import Table
from gazette.store.head import reader_of, write_all
from gazette.store.jsonfile.tables import MemoryTable
from gazette.store.owners import Owners
from gazette.store.rocksdb.cache import Cache
from gazette.store.rocksdb.keys import Key, name_of

_log = logging.getLogger(__name__)

MISSING: Any = object()

_CACHE_BYTES = 32 << 20
_PAGE = 512
_MOST_ABSENT = 1024
_MANY_IN_MEMORY = 100_000


def name_for(key: object) -> Key:
    """The one form that a key has in memory."""
    if type(key) is str and key.isascii():
        return key
    return str(key) if type(key) is int else name_of(key_bytes(key))


class Rows:
    """Owns the table's keys that start with `k`. Only `write` writes to the table.

    `to_cell` gives a stored row the form that it has in memory, and `tag` opens each that is
    written.
    """

    def __init__(
        self,
        title: str,
        table: Table,
        tag: bytes = b"",
        to_cell: Callable[[Key, bytes], bytes] = lambda name, row: row,
    ) -> None:
        self._title = title
        self._table = table
        self._get = reader_of(table)
        self._tag = tag
        self._to_cell = to_cell
        self._cache = Cache(_CACHE_BYTES)
        self._may_warn = isinstance(table, MemoryTable)
        self.cached: dict[Key, Any] = self._cache.cells
        self._absent: set[Key] = set()  # Most are written next, and cached then.
        self.changed: dict[Key, bytes | None] = {}
        """None is a deletion."""
        self.owners: Owners | None = None
        """In a split shard. Keys that are cached are known to be its own."""

    def stored(self, name: Key) -> bytes | None:
        """As of the last `write`."""
        cell: bytes | None = self.cached.get(name, MISSING)
        if cell is not MISSING:
            return cell
        if name in (absent := self._absent):
            return None
        key = name.encode() if type(name) is str and name.isascii() else key_bytes(name)
        if self.owners is not None and not self.owners.may_read(key):
            return None
        if (row := self._get(b"k" + key)) is None:
            if len(absent) >= _MOST_ABSENT:
                absent.clear()
            absent.add(name)
            return None
        self._cache.add(name, cell := self._to_cell(name, row))
        return cell

    def scan(self, prefix: bytes, start: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        """Keys and cells in order, as they are at this call."""
        changed = ((key_bytes(name), cell) for name, cell in self.changed.items())
        newer = {key: cell for key, cell in changed if key.startswith(prefix) and key >= start}
        older = (
            (key, self._to_cell(name_of(key), row))
            for key, row in self._pages(b"k" + prefix, b"k" + start)
            if key not in newer
        )
        put = sorted((key, cell) for key, cell in newer.items() if cell is not None)
        return merge(put, older, key=itemgetter(0))

    def write(self, *, are_cached: bool = False) -> None:
        """`are_cached` if each change has been put in `cached` too."""
        table, tag, changed = self._table, self._tag, self.changed
        if self.owners is not None:
            for name in changed:
                if name not in self.cached and name not in self._absent:
                    self.owners.check(key_bytes(name))
        try:
            names = sorted(changed)  # RocksDB inserts keys in order faster. Any order is correct.
        except TypeError:  # Some are bytes.
            names = list(changed)
        keys = [b"k" + (name.encode() if isinstance(name, str) else name) for name in names]
        cells = list(map(changed.__getitem__, names))
        write_all(table, keys, [cell and tag + cell for cell in cells] if tag else cells)
        self._absent.clear()
        if are_cached:
            self._cache.charge(len(keys), sum(map(len, keys)) + sum(map(len, filter(None, cells))))
        else:
            self._cache.update(changed)
        self._cache.trim()
        self.changed.clear()
        if self._may_warn and len(getattr(table, "entries", ())) > _MANY_IN_MEMORY:
            self._may_warn = False
            _log.warning(
                "%s has over %d keys, which a JSONFileStore keeps in memory; under a new name, "
                "have open_store return a RocksDBStore",
                *(self._title, _MANY_IN_MEMORY),
            )

    def _pages(self, prefix: bytes, start: bytes) -> Iterator[tuple[bytes, bytes]]:
        stem = prefix.rstrip(b"\xff")
        start, end = max(prefix, start), stem[:-1] + bytes([stem[-1] + 1])
        while page := self._table.scan(start, end, _PAGE):
            yield from ((key[1:], row) for key, row in page)
            if len(page) < _PAGE:
                return
            start = page[-1][0] + b"\0"
