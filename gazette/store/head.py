"""Keeps the first entries of a table in memory.

A table of timers is a queue: it is read from its start, where its deleted keys pile up. RocksDB
and PostgreSQL step over each of those until they compact. With this cache they do so once.
"""

from collections.abc import Callable
from functools import partial
from itertools import islice

from sortedcontainers import SortedDict

from gazette.store.contract import Table
from gazette.store.undo import UndoLog

Entries = list[tuple[bytes, bytes]]


def entries_of(ordered: SortedDict, start: bytes, end: bytes | None, limit: int | None) -> Entries:
    keys = ordered.irange(start, end, inclusive=(True, False))
    return [(key, ordered[key]) for key in islice(keys, limit)]


def reader_of(table: Table) -> Callable[[bytes], bytes | None]:
    """Its `get`, for one who reads all over the table and keeps a cache of their own."""
    return (table._table if isinstance(table, HeadCache) else table).get


def write_all(table: Table, keys: list[bytes], values: list[bytes | None]) -> None:
    """None deletes. A table's own `_write_all`, if it has one, is asked first and may decline."""
    if not (keys and getattr(table, "_write_all", lambda *_: False)(keys, values)):
        for key, value in zip(keys, values, strict=True):
            table.delete(key) if value is None else table.put(key, value)


class HeadCache:
    def __init__(self, table: Table, undo: UndoLog, capacity: int = 2048) -> None:
        self._table = table
        self._undo = undo
        self._capacity = capacity
        # Holds exactly the table's entries below the frontier. None is past every key.
        self._head = SortedDict()
        self._frontier: bytes | None = b""

    def get(self, key: bytes) -> bytes | None:
        if self._frontier is None or key < self._frontier:
            return self._head.get(key)  # type: ignore[no-any-return]
        return self._table.get(key)

    def put(self, key: bytes, value: bytes) -> None:
        if self._undo.active:
            self._undo.add(partial(self._retreat_to, key))
        self._table.put(key, value)
        if self._frontier is None or key < self._frontier:
            self._head[key] = value
            if len(self._head) > self._capacity:
                self._frontier, _ = self._head.popitem()

    def delete(self, key: bytes) -> None:
        if self._undo.active:
            self._undo.add(partial(self._retreat_to, key))
        self._table.delete(key)
        if key in self._head:
            del self._head[key]

    def scan(self, start: bytes, end: bytes | None, limit: int | None = None) -> Entries:
        found = entries_of(self._head, start, end, limit)
        frontier = self._frontier
        if frontier is None or len(found) == limit:
            return found
        if end is not None and end <= max(start, frontier):
            return found
        wanted = None if limit is None else limit - len(found)
        rest = self._table.scan(max(start, frontier), end, wanted)
        if start <= frontier:
            room = self._capacity - len(self._head)
            self._head.update(rest[:room])
            if len(rest) > room:
                self._frontier = rest[room][0]
            else:
                self._frontier = rest[-1][0] + b"\0" if len(rest) == wanted else end
        return found + rest

    def _write_all(self, keys: list[bytes], values: list[bytes | None]) -> bool:
        if self._undo.active or self._frontier is None or min(keys) < self._frontier:
            return False
        write_all(self._table, keys, values)
        return True

    def _retreat_to(self, key: bytes) -> None:
        if self._frontier is None or key < self._frontier:
            self._frontier = key
            for beyond in list(self._head.irange(key)):
                del self._head[beyond]
