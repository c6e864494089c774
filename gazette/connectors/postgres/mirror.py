"""The rows as they were last published, in the shard's store, where they commit with the cursor.

They fill in what the server leaves out: unchanged large values, and the rows of a delete or a
truncate. A scan of the table publishes only what differs from them, so it can never repeat a row.
Each has the generation in which it was last known to exist, and a sweep deletes the older ones.
"""

from collections import deque
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec.structs import replace

from gazette.connectors.batch import Batch
from gazette.connectors.postgres.cursor import Cursor, Key, Moment, Place, Sweep
from gazette.connectors.postgres.follower import MOST_BYTES, Change
from gazette.connectors.postgres.messages import Messages
from gazette.message.keys import key_bytes, typed_key
from gazette.store.contract import Table

_ROW, _DOUBT = b"r", b"d"
_STAMP = 4
_PAGE = 16
_SWEPT_ROWS = 4096
_BATCH_BYTES = 1 << 20

_encode = msgspec.json.Encoder().encode
_fields_of = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class Mirror:
    """For one batch."""

    def __init__(self, table: Table, cursor: Cursor, messages: Messages) -> None:
        self.cursor = cursor
        self._table = table
        self._messages = messages
        self._stamp = cursor.generation.to_bytes(_STAMP)
        self._published: list[object] = []
        self._names: list[bytes] = []
        self._size = 0

    def batch(self) -> Batch:
        return Batch(self._published, self.cursor, where=self._where)

    def apply(self, changes: deque[Change], end: Place) -> None:
        """Takes as many as fit in a batch, for a short change may complete to a very long row."""
        assert self.cursor.place is not None
        position, began = self.cursor.place.position, 0
        while True:
            self._apply(change := changes.popleft())
            if changes and changes[0].moment != change.moment:
                began = self._size
            if not changes or began > _BATCH_BYTES or self._size - began > MOST_BYTES:
                break
        place = Place(position, change.moment.lsn, change.moment.time, change.number)
        self.cursor = replace(self.cursor, place=place if changes else end)

    def compare(self, rows: Iterable[tuple[Key, dict[str, Any]]], moment: Moment) -> None:
        for key, values in rows:
            name, row = _ROW + key_bytes(key), _encode(values)
            if (old := self._table.get(name)) and _are_alike(old[_STAMP:], row):
                self._table.put(name, self._stamp + row)
            else:
                self._put(name, old, row, "snapshot", moment)

    def sweep(self, sweep: Sweep) -> None:
        start, rows, size = _ROW + sweep.start, 0, 0
        while page := self._table.scan(start, b"s", _PAGE):
            for name, stored in page:
                if not stored.startswith(self._stamp):
                    self._delete(name, stored, sweep.moment)
                start, rows, size = name + b"\0", rows + 1, size + len(stored)
                if rows >= _SWEPT_ROWS or size >= _BATCH_BYTES:
                    self.cursor = replace(self.cursor, sweep=replace(sweep, start=start[1:]))
                    return
        self.cursor = replace(self.cursor, sweep=None)

    def next_doubts(self, settled: Iterable[Key]) -> list[Key]:
        """Some of the keys that a scan may have passed without publishing their present rows."""
        for key in settled:
            self._table.delete(_DOUBT + key_bytes(key))
        keys: list[Key] = []
        while not keys and (page := self._table.scan(_DOUBT, b"e", _PAGE)):
            for name, stamp in page:
                if stamp == self._stamp:
                    keys.append(typed_key(name[1:], Key))
                else:  # The scan has since started from the top.
                    self._table.delete(name)
        return keys

    def _apply(self, change: Change) -> None:
        if change.new_key is not None:
            self._write(change, change.new_key)
        elif change.old_key is None:
            generation = self.cursor.generation + 1
            self.cursor = replace(self.cursor, generation=generation, sweep=Sweep(change.moment))
        elif old := self._table.get(name := _ROW + key_bytes(change.old_key)):
            self._delete(name, old, change.moment)
        elif self.cursor.scan is None:
            self._doubt(change.old_key)

    def _write(self, change: Change, key: Key) -> None:
        name = old_name = _ROW + key_bytes(key)
        old = None
        if change.old_key is not None:
            old_name = _ROW + key_bytes(change.old_key)
            if (old := self._table.get(old_name)) is None:
                # A scan has yet to come to the row, but will not if it has moved to an earlier key.
                if name != old_name or self.cursor.scan is None:
                    self._doubt(key)
                return
        row: dict[str, Any] | None = change.row
        if change.unchanged:
            known = _fields_of(old[_STAMP:]) if old else {}
            is_known = all(column in known for column in change.unchanged)
            row = change.row | {c: known[c] for c in change.unchanged} if is_known else None
            if not (is_known and old and old.startswith(self._stamp)):
                self._doubt(key)
        if old and name != old_name:
            self._delete(old_name, old, change.moment)
            old = None
        if row is not None:
            self._put(name, old or self._table.get(name), _encode(row), "insert", change.moment)

    def _put(self, name: bytes, old: bytes | None, row: bytes, op: str, moment: Moment) -> None:
        """`op` is for a row that is new."""
        if old and self._messages.has_moved(self.cursor.key, old[_STAMP:], row):
            self._publish(name, old[_STAMP:], "delete", moment)
            op = "insert"
        elif old:
            op = "update"
        self._table.put(name, self._stamp + row)
        self._publish(name, row, op, moment)

    def _delete(self, name: bytes, stored: bytes, moment: Moment) -> None:
        self._table.delete(name)
        self._publish(name, stored[_STAMP:], "delete", moment)

    def _doubt(self, key: Key) -> None:
        if self.cursor.scan is None:
            self.cursor = replace(self.cursor, layout="")
        else:
            self._table.put(_DOUBT + key_bytes(key), self._stamp)

    def _publish(self, name: bytes, row: bytes, op: str, moment: Moment) -> None:
        self._published.append(self._messages.of(row, op, moment))
        self._names.append(name)
        self._size += len(row)

    def _where(self, index: int) -> str:
        pairs = zip(self.cursor.key, typed_key(self._names[index][1:], Key), strict=False)
        return "the row with " + " and ".join(f"{name} = {value!r}" for name, value in pairs)


def _are_alike(old: bytes, new: bytes) -> bool:
    """A column that was added with no value makes no difference."""
    return old == new or _without_nulls(old) == _without_nulls(new)


def _without_nulls(row: bytes) -> dict[str, bytes]:
    return {name: text for name, raw in _fields_of(row).items() if (text := bytes(raw)) != b"null"}
