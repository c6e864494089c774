"""One of the framework's tables, under a reserved prefix of the default family."""

from collections.abc import Iterator
from functools import partial
from heapq import merge
from itertools import islice

from rocksdict import Rdict, ReadOptions, WriteBatch
from sortedcontainers import SortedDict

from gazette.store.head import Entries
from gazette.store.rocksdb.keys import RESERVED
from gazette.store.undo import UndoLog


class RocksTable:
    def __init__(self, db: Rdict, name: str, undo: UndoLog) -> None:
        self._db = db
        self._undo = undo
        # Between "/checkpoint" and "/format", which stop a user's scan short of the deleted keys.
        stem = RESERVED + b"/data/" + name.encode()
        self._prefix, self._past = stem + b"\0", stem + b"\1"
        self._puts = SortedDict()
        self._deletes: set[bytes] = set()

    def get(self, key: bytes) -> bytes | None:
        if key in self._deletes:
            return None
        value: bytes | None = self._puts.get(key)
        return self._db.get(self._prefix + key) if value is None else value

    def put(self, key: bytes, value: bytes) -> None:
        self._change(key, value, deleted=False)

    def delete(self, key: bytes) -> None:
        self._change(key, None, deleted=True)

    def scan(self, start: bytes, end: bytes | None, limit: int | None = None) -> Entries:
        keys = self._puts.irange(start, end, inclusive=(True, False))
        written = ((key, self._puts[key]) for key in keys)
        return list(islice(merge(written, self._unchanged(start, end)), limit))

    def move_changes_to(self, batch: WriteBatch) -> None:
        for key in self._deletes:
            batch.delete(self._prefix + key)
        for key, value in dict.items(self._puts):
            batch.put(self._prefix + key, value)
        self._deletes.clear()
        self._puts.clear()

    def _unchanged(self, start: bytes, end: bytes | None) -> Iterator[tuple[bytes, bytes]]:
        options = ReadOptions()
        options.set_iterate_upper_bound(self._past if end is None else self._prefix + end)
        cursor = self._db.iter(options)
        cursor.seek(self._prefix + start)
        while cursor.valid():
            key = cursor.key()[len(self._prefix) :]
            if key not in self._deletes and key not in self._puts:
                yield key, cursor.value()
            cursor.next()
        cursor.status()  # Raises if the end was a read error.

    def _change(self, key: bytes, value: bytes | None, *, deleted: bool) -> None:
        if self._undo.active:
            self._undo.add(partial(self._set, key, self._puts.get(key), key in self._deletes))
        self._set(key, value, deleted)

    def _set(self, key: bytes, value: bytes | None, deleted: bool) -> None:
        if value is None:
            self._puts.pop(key, None)
        else:
            self._puts[key] = value
        if deleted:
            self._deletes.add(key)
        else:
            self._deletes.discard(key)
