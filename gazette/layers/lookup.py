"""A topic as a table that every shard reads: the latest message for each key."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Callable, Iterator
from functools import reduce
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

from gazette.consumer.callbacks import check_plain
from gazette.consumer.lookups import Replicated
from gazette.consumer.origin import Place
from gazette.consumer.timers.scheduler import scheduler_of
from gazette.consumer.txn.lookup_feed import Copy
from gazette.errors import DataError, InvalidInput
from gazette.layers.rows import Rows, name_for
from gazette.message.framing.base import Invalid
from gazette.message.keys import AnyKey
from gazette.message.topic import Topic, getter_of
from gazette.protocol.validation import strip_meta
from gazette.store.encoding import UNFIT
from gazette.store.rocksdb.keys import Key

if TYPE_CHECKING:
    from gazette.consumer.timers.layer import Settings, Sources
    from gazette.consumer.transaction import Transaction
    from gazette.message.frames import Frames
    from gazette.message.partitions import Partitions
    from gazette.store.contract import Store, Table

M = TypeVar("M")
D = TypeVar("D")

# A row is this, and then the message's frame, which a deletion lacks.
_HEAD = struct.Struct(">QI")  # The greatest clock that the key has had, and the journal's CRC-32.
_JOURNAL = slice(8, 12)
# Keeps a table open that has no keys left, as its offsets still depend on its settings.
_MARK = b"taken"
_WIPED_AT_ONCE = 1024


class Lookup(Replicated, Generic[M]):
    """An attribute of an application's class. Read it through a transaction, or a query's store.

    `key` is by default the topic's. `deleted` is a field or a function that is true of a message
    which removes its key.
    """

    _layout = "lookup 1"

    def __init__(
        self,
        name: str,
        topic: Topic[M],
        *,
        key: str | tuple[str, ...] | Callable[[M], AnyKey] | None = None,
        deleted: str | Callable[[M], object] | None = None,
    ) -> None:
        super().__init__(name)
        if not isinstance(topic, Topic):
            raise InvalidInput(f"{self!r} needs a gazette.Topic, not {topic!r}")
        self._topic = topic
        self._key = topic.key if key is None else key
        if self._key is None:
            raise InvalidInput(f"topic {topic.name} has no key, so give {self!r} a key=")
        self._deleted = deleted
        for what, function in (("key", key), ("deleted", deleted)):
            check_plain(function, f"the {what} of {self!r}")
        self._key_of = getter_of(self._key, topic.shape, f"{self!r}: key")
        self._is_deleted: Callable[[Any], object] | None = None
        if deleted is not None:
            self._is_deleted = getter_of(deleted, topic.shape, f"{self!r}: deleted")
            if isinstance(deleted, str) and topic.shape.classes == (dict,):
                self._is_deleted = lambda message: message.get(deleted)

    @overload
    def get(self, store: Transaction[Any] | Store, /, key: AnyKey) -> M | None: ...
    @overload
    def get(self, store: Transaction[Any] | Store, /, key: AnyKey, default: D) -> M | D: ...
    def get(self, store: Any, /, key: AnyKey, default: Any = None) -> Any:
        """A copy of the latest message that has this key, unless that has deleted it."""
        copy = scheduler_of(store).of(self)
        assert isinstance(copy, _Copy)
        if not (frame := copy.frame_of(name_for(key))):
            return default
        try:
            return self._topic.framing.decode_one(frame)
        except UNFIT as error:
            raise DataError(
                f"{self!r} holds a message for the key {key!r} that is no longer a valid "
                f"{self._topic.shape.name}: {error}; give new fields a default"
            ) from None

    def _open(self, table: Table, sources: Sources) -> _Copy:
        return _Copy(self, table, sources)

    def _settings(self, sources: Sources) -> Settings:
        def named(setting: object) -> object:
            return "a function" if callable(setting) else repr(setting)

        return {"topic": self._topic.name, "key": named(self._key), "deleted": named(self._deleted)}

    def _conflict(self, before: Settings, now: Settings) -> str | None:
        # A function may stand in for a field that was renamed, but not for having no deletions.
        comparable = {
            name: value
            for name, value in now.items()
            if "a function" not in (value, before.get(name)) or "None" in (value, before.get(name))
        }
        return super()._conflict(before, comparable)


def _later(old: bytes, new: bytes) -> bytes:
    """Within a journal the later message wins, and between journals the greater clock.

    A row keeps its journal's greatest clock, so the order in which journals are read changes
    nothing. A message without a UUID has no clock, and wins by arriving.
    """
    ours, theirs = _HEAD.unpack_from(old), _HEAD.unpack_from(new)
    if ours[1] == theirs[1] or not theirs[0]:
        return _HEAD.pack(max(ours[0], theirs[0]), theirs[1]) + new[_HEAD.size :]
    return new if theirs > ours else old


class _Copy(Copy):
    def __init__(self, lookup: Lookup[Any], table: Table, sources: Sources) -> None:
        self._lookup = lookup
        self._table = table
        self._letters = sources.letters
        self._rows = Rows(repr(lookup), table)
        # The open transaction's rows, with one for each journal. Another thread may be reading.
        self._newer: dict[Key, tuple[bytes, ...]] = {}
        self._failed: list[tuple[Place, Exception]] = []
        self._keeps_deletions = True
        self._is_marked = table.get(_MARK) is not None
        self._has_taken = False
        self._wiped = b"k"

    def frame_of(self, name: Key) -> bytes:
        return (self._row_of(name, self._newer.get(name, ())) or b"")[_HEAD.size :]

    def take(self, partitions: Partitions[Any], frames: Frames) -> None:
        # Among several journals, an older message for a deleted key may be read later.
        self._keeps_deletions = bool(partitions.topic.selector or partitions.journals[1:])
        self._has_taken = True
        newer = self._newer
        for name, row in self._updates(frames):
            if (rows := newer.get(name)) is None:
                newer[name] = (row,)
            else:
                same = [old for old in rows if old[_JOURNAL] == row[_JOURNAL]]
                newer[name] = (
                    *(old for old in rows if old not in same),
                    reduce(_later, [*same, row]),
                )

    def wipe(self, begin: Callable[[], object]) -> bool:
        if page := self._table.scan(self._wiped, b"l", _WIPED_AT_ONCE):
            begin()
            self._wiped = page[-1][0]
        for key, _ in page:
            self._table.delete(key)
        return bool(page)

    def flush(self, txn: Transaction[Any]) -> None:
        for name, rows in self._newer.items():
            row = self._row_of(name, rows) or b""
            is_kept = len(row) > _HEAD.size or self._keeps_deletions
            self._rows.changed[name] = row if is_kept else None
        self._rows.write()
        self._newer.clear()
        if self._has_taken and not self._is_marked:
            self._table.put(_MARK, b"")
            self._is_marked = True
        failed, self._failed = self._failed, []
        for place, error in failed:
            assert self._letters is not None
            self._letters.park(txn, self._lookup.name, place, b"", error)

    def retry(self, txn: Transaction[Any], parked: bytes, attempt: int) -> None:
        raise DataError(
            f"{self._lookup!r} takes no message out of its order; publish it again, and discard "
            "this letter"
        )

    def _row_of(self, name: Key, newer: tuple[bytes, ...]) -> bytes | None:
        row = self._rows.stored(name)
        for new in newer:
            row = new if row is None else _later(row, new)
        return row

    def _updates(self, frames: Frames) -> Iterator[tuple[Key, bytes]]:
        key_of, is_deleted = self._lookup._key_of, self._lookup._is_deleted
        journal = zlib.crc32(strip_meta(frames.journal).encode())
        for decoded in self._lookup._topic.framing.decode(frames):
            if isinstance(decoded, Invalid):
                place = Place(decoded.journal, decoded.begin, decoded.end, 1, decoded.raw)
                self._fail(place, decoded.error)
                continue
            run = decoded.frames
            data, bounds, clocks = run.data, run.bounds.tolist(), run.clocks.tolist()
            for index, message in enumerate(decoded.messages):
                frame = data[bounds[index] : bounds[index + 1]]
                try:
                    name = name_for(_as_key(key_of(message)))
                    kept = b"" if is_deleted is not None and is_deleted(message) else frame
                except Exception as error:
                    begin, end = int(run.begins[index]), int(run.ends[index])
                    self._fail(Place(run.journal, begin, end, 1, frame), error)
                else:
                    yield name, _HEAD.pack(clocks[index], journal) + kept

    def _fail(self, place: Place, error: Exception) -> None:
        if self._letters is None:
            raise DataError(
                f"{self._lookup!r} cannot take the message of {strip_meta(place.journal)} at "
                f"offset {place.begin}: {error!r}; mend its type or functions, or set "
                "dead_letters = True to go past it"
            ) from error
        self._failed.append((place, error))


def _as_key(key: Any) -> Any:
    """JSON has turned a tuple in a dict into a list."""
    return tuple(map(_as_key, key)) if isinstance(key, list | tuple) else key
