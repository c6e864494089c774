"""A table of timers or of a layer that still has rows of other shards' keys."""

from collections.abc import Callable

from gazette.store.contract import Table
from gazette.store.head import Entries, write_all
from gazette.store.owners import Owners

KeyOfRow = Callable[[bytes, bytes], bytes | None]
"""Given a row's name and content. None if it is no one key's, and so stays in both halves."""

_PAGE = 256


class OwnedTable:
    """Shows none of them, and deletes them bit by bit."""

    def __init__(self, table: Table, key_of: KeyOfRow, owners: Owners) -> None:
        self._table = table
        self._key_of = key_of
        self._owners = owners

    def get(self, key: bytes) -> bytes | None:
        row = self._table.get(key)
        return None if row is None or (self._owners.hides and self._is_foreign(key, row)) else row

    def put(self, key: bytes, value: bytes) -> None:
        self._table.put(key, value)

    def delete(self, key: bytes) -> None:
        self._table.delete(key)

    def scan(self, start: bytes, end: bytes | None, limit: int | None = None) -> Entries:
        if not self._owners.hides:
            return self._table.scan(start, end, limit)
        found: Entries = []
        size = limit
        while True:
            page = self._table.scan(start, end, size)
            found += [entry for entry in page if not self._is_foreign(*entry)]
            if size is None or limit is None or len(page) < size or len(found) >= limit:
                return found[:limit]
            start, size = page[-1][0] + b"\0", max(size, min(2 * size, _PAGE))

    def sweep(self, cursor: bytes, rows: int) -> bytes | None:
        """As a keyed store's."""
        page = self._table.scan(cursor, None, rows)
        for name, row in page:
            if self._is_foreign(name, row):
                self._table.delete(name)
        return page[-1][0] + b"\0" if len(page) == rows else None

    def _write_all(self, keys: list[bytes], values: list[bytes | None]) -> bool:
        write_all(self._table, keys, values)
        return True

    def _is_foreign(self, name: bytes, row: bytes) -> bool:
        return (key := self._key_of(name, row)) is not None and not self._owners.holds(key)
