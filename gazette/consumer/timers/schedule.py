"""Entries in order of time, kept in a store's table. Memory holds only the front."""

from collections import deque
from typing import NamedTuple

from gazette.store.contract import Table

_BIAS = 1 << 63
_READ_AHEAD = 64


def pack_time(micros: int) -> bytes:
    """Eight bytes that sort as the times do, also before 1970."""
    return (micros + _BIAS).to_bytes(8)


def unpack_time(packed: bytes) -> int:
    return int.from_bytes(packed) - _BIAS


class Entry(NamedTuple):
    at: int
    key: bytes
    value: bytes


class TimeQueue:
    """Owns the table's keys that start with the one byte `prefix`.

    A savepoint may undo `push` and `discard`: memory only ever promises that nothing comes
    sooner. `first` tightens that promise, so it must not be called inside a savepoint.
    """

    def __init__(self, table: Table, prefix: bytes) -> None:
        self._table = table
        self._prefix = prefix
        self._end = bytes([prefix[0] + 1])
        self._floor = prefix  # No row sorts before this, so scans skip what was deleted.
        self._ahead: deque[tuple[bytes, bytes]] = deque()  # The first rows; some may be gone.
        self.soonest: int | None = -_BIAS
        """No entry is earlier. None if there is no entry."""
        self.first(-_BIAS)

    def push(self, at: int, key: bytes, value: bytes = b"") -> None:
        row = self._prefix + pack_time(at) + key
        self._table.put(row, value)
        if self.soonest is None or row < self._floor:
            self.soonest, self._floor = at, row
        if self._ahead and row <= self._ahead[-1][0]:
            self._ahead.clear()

    def discard(self, at: int, key: bytes) -> None:
        self._table.delete(self._prefix + pack_time(at) + key)

    def first(self, through: int) -> Entry | None:
        """The earliest entry, if it is at or before `through`. It stays in the queue."""
        while self.soonest is not None and self.soonest <= through:
            if not self._ahead:
                self._ahead.extend(self._table.scan(self._floor, self._end, _READ_AHEAD))
            if not self._ahead:
                self.soonest = None
                break
            self._floor, value = self._ahead[0]
            self.soonest = unpack_time(self._floor[1:9])
            if self._table.get(self._floor) is None:
                self._ahead.popleft()
            elif self.soonest <= through:
                return Entry(self.soonest, self._floor[9:], value)
        return None
