"""One of the framework's tables, under a reserved prefix of the default family."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

from rocksdict import Rdict, ReadOptions, WriteBatch
from sortedcontainers import SortedDict

from gazette.store.head import Entries, entries_of
from gazette.store.rocksdb.keys import RESERVED
from gazette.store.undo import UndoLog


class RocksTable:
    def __init__(self, db: Rdict, name: str, undo: UndoLog) -> None:
        self._db = db
        self._undo = undo
        # Between "/checkpoint" and "/format", which stop a user's scan short of the deleted keys.
        stem = RESERVED + b"/data/" + name.encode()
        self._prefix, self._past = stem + b"\0", stem + b"\1"
        self._changes: dict[bytes, bytes | None] = {}  # None is a deletion.
        # What has been put, but for the keys changed since the last scan. Only scans pay.
        self._ordered = SortedDict()
        self._unordered: dict[bytes, bytes | None] = {}
        # Newer than the changes. They come just before a commit, so are seldom read or merged.
        self._bulk: tuple[list[bytes], list[bytes | None]] | None = None

    def get(self, key: bytes) -> bytes | None:
        if self._bulk:
            self._merge_bulk()
        return self._changes[key] if key in self._changes else self._db.get(self._prefix + key)

    def put(self, key: bytes, value: bytes | None) -> None:
        if self._bulk:
            self._merge_bulk()
        if self._undo.active:
            self._undo.add(partial(self._revert, key, key in self._changes, self._changes.get(key)))
        self._changes[key] = self._unordered[key] = value

    def delete(self, key: bytes) -> None:
        self.put(key, None)

    def scan(self, start: bytes, end: bytes | None, limit: int | None = None) -> Entries:
        self._merge_bulk()
        if unordered := self._unordered:
            for key in filter(self._ordered.__contains__, unordered):
                del self._ordered[key]
            self._ordered.update({key: row for key, row in unordered.items() if row is not None})
            unordered.clear()
        written = entries_of(self._ordered, start, end, limit)
        if len(written) == limit and written:
            end = written[-1][0]
        return sorted([*written, *islice(self._unchanged(start, end), limit)])[:limit]

    def move_changes_to(self, batch: WriteBatch) -> None:
        changes, prefix, put = self._changes, self._prefix, batch.put
        keys = sorted(changes)  # RocksDB inserts keys in order faster.
        # Gathered in loops of their own, where the processor's cache misses overlap.
        values = list(map(changes.__getitem__, keys))
        if self._bulk:
            keys += self._bulk[0]
            values += self._bulk[1]
            self._bulk = None
        for key, value in zip([prefix + key for key in keys], values, strict=True):
            if value is None:
                batch.delete(key)
            else:
                put(key, value)
        changes.clear()
        self._ordered.clear()
        self._unordered.clear()

    def _write_all(self, keys: list[bytes], values: list[bytes | None]) -> bool:
        if not self._undo.active:
            self._merge_bulk()
            self._bulk = keys, values
        return not self._undo.active

    def _merge_bulk(self) -> None:
        keys, values = self._bulk or ((), ())
        self._bulk = None
        self._changes.update(newer := dict(zip(keys, values, strict=True)))
        self._unordered.update(newer)

    def _unchanged(self, start: bytes, end: bytes | None) -> Iterator[tuple[bytes, bytes]]:
        options = ReadOptions()
        options.set_iterate_upper_bound(self._past if end is None else self._prefix + end)
        cursor = self._db.iter(options)
        cursor.seek(self._prefix + start)
        while cursor.valid():
            key = cursor.key()[len(self._prefix) :]
            if key not in self._changes:
                yield key, cursor.value()
            cursor.next()
        cursor.status()  # Raises if the end was a read error.

    def _revert(self, key: bytes, was_changed: bool, value: bytes | None) -> None:
        if was_changed:
            self._changes[key] = value
        else:
            del self._changes[key]
        self._unordered[key] = value
