"""Tables held in memory, and recorded as a file of their changes."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import msgspec
from sortedcontainers import SortedDict

from gazette.errors import DataError
from gazette.recoverylog.recorder import Recorder
from gazette.store.checks import check_format
from gazette.store.head import Entries, entries_of
from gazette.store.rebasing import overdue_files
from gazette.store.undo import UndoLog

TABLES = "/tables.bin"
_FORMAT = b"1"
_LENGTH_BYTES = 8
# A small file is cheap to record again, so it need not keep megabytes of the log from pruning.
_SMALL_BYTES = 4096
_SMALL_AGE_PER_BYTE = 16

# The file is a line with its format, then one of these for each commit, each after its length.
_Changes = dict[str, dict[bytes, bytes | None]]


class MemoryTable:
    def __init__(self, undo: UndoLog) -> None:
        self.entries = SortedDict()
        self.changed: set[bytes] = set()
        self._undo = undo

    def get(self, key: bytes) -> bytes | None:
        value: bytes | None = self.entries.get(key)
        return value

    def put(self, key: bytes, value: bytes) -> None:
        self._change(key, value)

    def delete(self, key: bytes) -> None:
        if key in self.entries:
            self._change(key, None)

    def scan(self, start: bytes, end: bytes | None, limit: int | None = None) -> Entries:
        return entries_of(self.entries, start, end, limit)

    def set(self, key: bytes, value: bytes | None) -> None:
        if value is None:
            self.entries.pop(key, None)
        else:
            self.entries[key] = value

    def _change(self, key: bytes, value: bytes | None) -> None:
        if self._undo.active:
            self._undo.add(partial(self.set, key, self.get(key)))
        self.changed.add(key)
        self.set(key, value)


class MemoryTables:
    def __init__(self, undo: UndoLog, rebase_bytes: int) -> None:
        self.by_name: dict[str, MemoryTable] = defaultdict(partial(MemoryTable, undo))
        self._rebase_bytes = rebase_bytes
        self._rewrite_at = rebase_bytes

    def load(self, where: str, directory: Path) -> None:
        if not (path := directory / TABLES[1:]).exists():
            return
        found, _, content = path.read_bytes().partition(b"\n")
        check_format(f"{TABLES} of {where}", found, _FORMAT)
        try:
            for changes in _records(memoryview(content)):
                for name, entries in changes.items():
                    for key, value in entries.items():
                        self.by_name[name].set(key, value)
        except msgspec.DecodeError as error:
            raise DataError(f"{TABLES} of {where} is damaged: {error}") from error

    def commit(self, recorder: Recorder | None) -> None:
        changes = {
            name: {key: table.get(key) for key in table.changed}
            for name, table in self.by_name.items()
            if table.changed
        }
        for table in self.by_name.values():
            table.changed.clear()
        if recorder is None or not ((size := recorder.size(TABLES)) or changes):
            return
        if not size or size > self._rewrite_at or self._is_old(recorder, size):
            whole = _record({name: dict(table.entries) for name, table in self.by_name.items()})
            recorder.create(TABLES)
            recorder.write(TABLES, 0, _FORMAT + b"\n" + whole)
            self._rewrite_at = max(self._rebase_bytes, 3 * len(whole))
        elif changes:
            recorder.write(TABLES, size, _record(changes))

    def _is_old(self, recorder: Recorder, size: int) -> bool:
        if size <= _SMALL_BYTES and recorder.ages()[TABLES] > _SMALL_AGE_PER_BYTE * size:
            return True
        return bool(overdue_files(recorder, self._rebase_bytes))


def _record(changes: _Changes) -> bytes:
    encoded = msgspec.msgpack.encode(changes)
    return len(encoded).to_bytes(_LENGTH_BYTES) + encoded


def _records(content: memoryview) -> Iterator[_Changes]:
    while content:
        end = _LENGTH_BYTES + int.from_bytes(content[:_LENGTH_BYTES])
        yield msgspec.msgpack.decode(content[_LENGTH_BYTES:end], type=_Changes)
        content = content[end:]
