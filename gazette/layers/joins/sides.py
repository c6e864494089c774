"""The messages of one side of an interval join, by key and time."""

from bisect import bisect_left, bisect_right
from typing import Any

import msgspec

from gazette.layers import cells
from gazette.layers.packing import MessagePacking
from gazette.layers.watermarks import NEVER
from gazette.message.values import pack, pack_value, unpack, unpack_value
from gazette.store.contract import Table

_RUN_MESSAGES = 256
_RUN_BYTES = 500
_BYTES_PER_STORED_BYTE = 3


class Run(msgspec.Struct, gc=False):
    """Messages of one key, in order of time."""

    times: list[int]
    messages: list[Any]
    serial: int = 0
    size: int = 0


class Side:
    """A commit writes what a key has gained as a run, in a row of `name`, the key and a serial.

    A run is deleted some time after its last message has expired. That does no harm while event
    time moves on, as nothing then asks for such messages. When time goes back, `cut` hides them.
    """

    def __init__(self, table: Table, name: bytes, packing: MessagePacking) -> None:
        self._table, self.name, self.packing = table, name, packing
        self._saved = table.get(b"p\0" + name) or pack((0, -NEVER, []))
        # A cut is a serial and a time: in earlier runs, earlier messages have expired.
        self._serial, self.newest, self._cuts = unpack(self._saved)
        self._fresh: dict[str, Run] = {}
        self._written: dict[str, list[Run]]
        self._older: dict[str, list[Run]]
        self._written_bytes = self._older_bytes = 0
        self._evict()

    def add(self, key: str, at: int, message: Any) -> None:
        if (run := self._fresh.get(key)) is None:
            self._fresh[key] = Run([at], [message])
        elif at >= run.times[-1]:
            run.times.append(at)
            run.messages.append(message)
        else:
            run.times.insert(place := bisect_right(run.times, at), at)
            run.messages.insert(place, message)
        if at > self.newest:
            self.newest = at

    def between(self, key: str, low: int, high: int) -> list[Any]:
        """Both ends are included."""
        found: list[Any] = []
        runs = self._written.get(key, ())
        for run in (*self._older_runs(key), *runs) if low <= self._older_through else runs:
            least = low
            for serial, oldest in self._cuts:
                if run.serial < serial and oldest > least:
                    least = oldest
            found += run.messages[bisect_left(run.times, least) : bisect_right(run.times, high)]
        if (new := self._fresh.get(key)) is not None:
            found += new.messages[bisect_left(new.times, low) : bisect_right(new.times, high)]
        return found

    def cut(self, oldest: int) -> None:
        """Hide the messages that it has now from before that time."""
        self._cuts = [*(cut for cut in self._cuts if cut[1] > oldest), [self._serial, oldest]]
        for key, run in list(self._fresh.items()):
            expired = bisect_left(run.times, oldest)
            del run.times[:expired], run.messages[:expired]
            if not run.times:
                del self._fresh[key]

    def write(self, oldest: int) -> list[tuple[int, bytes]]:
        """Nothing before `oldest` is wanted any more. Returns each new row's last time and name."""
        rows, freeze = [], self.packing.freeze
        for key, new in self._fresh.items():
            for start in range(bisect_left(new.times, oldest), len(new.times), _RUN_MESSAGES):
                stop = start + _RUN_MESSAGES
                run = Run(new.times[start:stop], new.messages[start:stop], self._serial)
                name = self.name + pack_value(key) + run.serial.to_bytes(8)
                row = pack((run.times, list(map(freeze, run.messages))))
                self._table.put(name, row)
                rows.append((run.times[-1], name))
                run.size = _size_of(row)
                self._written.setdefault(key, []).append(run)
                self._written_bytes += run.size
                self._serial += 1
        self._fresh.clear()
        self._cuts = [cut for cut in self._cuts if cut[1] > oldest]
        if (state := pack((self._serial, self.newest, self._cuts))) != self._saved:
            self._table.put(b"p\0" + self.name, state)
            self._saved = state
        if self._written_bytes > cells.CACHE_BYTES // 4:
            self._evict()
        elif oldest > self._older_through:
            self._older, self._older_bytes = {}, 0
        return rows

    def delete(self, name: bytes) -> None:
        self._table.delete(name)
        key, serial = unpack_value(name[1:-8]), int.from_bytes(name[-8:])
        for place, run in enumerate(runs := self._written.get(key, [])):
            if run.serial == serial:
                self._written_bytes -= runs.pop(place).size
                if not runs:
                    del self._written[key]
                break

    def _evict(self) -> None:
        # Every run since then is in memory. So once the older ones have expired, nothing is read.
        self._older_end, self._older_through = self._serial.to_bytes(8), self.newest
        self._written, self._older = {}, {}
        self._written_bytes = self._older_bytes = 0

    def _older_runs(self, key: str) -> list[Run]:
        if (runs := self._older.get(key)) is None:
            if self._older_bytes > cells.CACHE_BYTES // 4:
                self._older, self._older_bytes = {}, 0
            stem = self.name + pack_value(key)
            runs = self._older[key] = []
            self._older_bytes += _RUN_BYTES
            for name, row in self._table.scan(stem, stem + self._older_end):
                times, messages = unpack(row)
                runs.append(Run(times, messages, int.from_bytes(name[-8:])))
                self._older_bytes += _size_of(row)
        return runs


def _size_of(row: bytes) -> int:
    return _RUN_BYTES + _BYTES_PER_STORED_BYTE * len(row)
