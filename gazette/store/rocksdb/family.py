"""One column family as a mapping that reads its own uncommitted writes."""

from collections.abc import Callable, Iterable, Iterator, MutableMapping
from functools import partial
from typing import Any, TypeVar, overload
from weakref import WeakSet

from rocksdict import Rdict, WriteBatch

from gazette.errors import InvalidInput
from gazette.message.keys import AnyKey, typed_key
from gazette.store.owners import Owners
from gazette.store.rocksdb.cache import Cache, share_of
from gazette.store.rocksdb.changes import Changes
from gazette.store.rocksdb.keys import RESERVED, Key, encode_key, name_of, visible_ranges
from gazette.store.rocksdb.scanning import Scan
from gazette.store.rocksdb.tuning import SHARED_WRITE_BUFFER_BYTES
from gazette.store.rocksdb.values import (
    PLAIN_DEFAULTS,
    Cell,
    cell_of_stored,
    cell_of_value,
    raw_of,
    value_like,
    value_of,
)
from gazette.store.undo import UndoLog

T = TypeVar("T")
D = TypeVar("D")

_MISSING: Any = object()
_RESERVED_TEXT = RESERVED.decode()
_type_of = type
_MOST_ABSENT = 1024


class Family(MutableMapping[Any, Any]):
    """An ordered mapping to msgpack values, from the keys that a topic may have.

    A key is the same key as its text in UTF-8, and keys are ordered by those bytes. Keys that
    start with `_gazette` are reserved: writing one is an error, and reads never find one.

    A value is encoded on assignment and decoded on each read. So a tuple comes back as a list
    and a Struct as a dict, unless `type` or the default says otherwise, and a change to an object
    that was read is stored only by assigning it again.
    """

    def __init__(self, db: Rdict, cache_bytes: int, undo: UndoLog) -> None:
        self._db = db
        self._undo = undo
        self._changes = Changes()
        self._cache = Cache(cache_bytes)
        self._scans: WeakSet[Scan] = WeakSet()
        self._write_refusal = ""
        # Shortcuts for the two calls that run once a message. A change hides the cached cell, and
        # keys in either are known to be valid. `_rewritable` is the changes, or empty to check all.
        # Inside a savepoint, `_undoable` takes its place.
        self._changed: dict[Any, Cell] = self._changes.cells
        self._rewritable = self._changed
        self._undoable: dict[Any, Cell] = {}
        self._cached: dict[Any, Cell] = self._cache.cells
        # Lately looked for, and not committed. Most are written next, and cached by that commit.
        self._absent: set[Key] = set()
        # In a split shard. Keys that are changed or cached are known to be its own.
        self._owners: Owners | None = None
        self._swept: list[bytes] = []

    @overload
    def get(self, key: AnyKey, default: None = None, type: None = None) -> Any: ...
    @overload
    def get(self, key: AnyKey, default: D, type: None = None) -> Any | D: ...
    @overload
    def get(self, key: AnyKey, default: None = None, *, type: type[T]) -> T | None: ...
    @overload
    def get(self, key: AnyKey, default: D, type: type[T]) -> T | D: ...
    @overload
    def get(self, key: AnyKey, default: Any = None, type: Any = None) -> Any: ...
    # `type` is not keyword-only because that makes every call markedly slower.
    def get(self, key: AnyKey, default: Any = None, type: Any = None) -> Any:
        """The value of a key, decoded as `type` if that is given, or else `default`."""
        cell = self._changed.get(key, _MISSING)
        if cell is _MISSING and (cell := self._cached.get(key, _MISSING)) is _MISSING:
            cell = self._load(key)
        if _type_of(cell) is int and type is None:
            return cell
        if cell is None:
            return default
        if type is None and default is not None and _type_of(default) not in PLAIN_DEFAULTS:
            return value_like(key, cell, default)
        return value_of(key, cell, type)

    def __setitem__(self, key: AnyKey, value: Any) -> None:
        # Larger integers take the long way, which checks that msgpack can hold them.
        if type(value) is not int or not -0x3FFFFFFF <= value <= 0x3FFFFFFF:
            value = cell_of_value(key, value)
        try:
            if key in self._rewritable:
                self._changed[key] = value
                return
            if key in (changed := self._undoable):
                self._undo.steps.append((changed, key, changed[key]))
                changed[key] = value
                return
            # A new key has mostly just been looked for, which has checked all but its prefix.
            is_checked = type(key) is str and key in self._absent and _RESERVED_TEXT not in key
            if is_checked and not (self._undo.active or self._write_refusal):
                self._changed[key] = value
                return
        except TypeError:  # It cannot be hashed, which the long way explains.
            pass
        self._change(key, value)

    def __getitem__(self, key: AnyKey) -> Any:
        if (value := self.get(key, _MISSING)) is _MISSING:
            raise KeyError(key)
        return value

    def __contains__(self, key: object) -> bool:
        if type(key) is not str and not isinstance(key, str | bytes):
            try:
                key = encode_key(key)  # type: ignore[arg-type]
            except InvalidInput:
                return False
        return self._load(key) is not None

    def __delitem__(self, key: AnyKey) -> None:
        if key not in self:
            raise KeyError(key)
        self.discard(key)

    def discard(self, key: AnyKey) -> None:
        """Delete a key if it exists, without the read that `del` needs."""
        self._change(key, None)

    def get_many(
        self, keys: Iterable[AnyKey], default: Any = None, *, type: Any = None
    ) -> list[Any]:
        """As `get` for each key, but with one call to RocksDB for all that are not cached."""
        if isinstance(keys, str | bytes):
            raise InvalidInput(f"get_many takes a list of keys, not the single key {keys!r}")
        keys = list(keys)
        changed, cached = self._changed, self._cached
        cells = [changed[key] if key in changed else cached.get(key, _MISSING) for key in keys]
        wanted: dict[int, bytes] = {}
        for index in [index for index, cell in enumerate(cells) if cell is _MISSING]:
            key = keys[index]
            if (encoded := encode_key(key)).startswith(RESERVED) or (
                self._owners is not None and not self._owners.may_read(encoded)
            ):
                cells[index] = None
            elif _type_of(key) is not str and (
                (name := name_of(encoded)) in changed or name in cached
            ):
                cells[index] = self._load(name)
            else:
                wanted[index] = encoded
        found: Any = self._db.get([*wanted.values()])
        loaded = {}
        for index, stored in zip(wanted, found, strict=True):
            if stored is not None:
                stored = loaded[name_of(wanted[index])] = cell_of_stored(stored)
            cells[index] = stored
        self._cache.update(loaded)
        if type is None and _type_of(default) not in PLAIN_DEFAULTS:
            pairs = zip(keys, cells, strict=True)
            return [default if c is None else value_like(key, c, default) for key, c in pairs]
        return [
            default if cell is None else value_of(key, cell, type)
            for key, cell in zip(keys, cells, strict=True)
        ]

    def get_raw(self, key: AnyKey) -> bytes | None:
        """The bytes stored under a key, undecoded."""
        cell = self._load(key)
        return None if cell is None else raw_of(cell)

    def set_raw(self, key: AnyKey, data: bytes | bytearray | memoryview) -> None:
        """Store bytes as they are. Read them with `get_raw` or `scan(raw=True)`."""
        if not isinstance(data, bytes | bytearray | memoryview):
            raise InvalidInput(f"set_raw needs bytes for {key!r}, not {type(data).__name__}")
        self._change(key, bytes(data))

    def scan(
        self,
        prefix: AnyKey | None = None,
        *,
        start: AnyKey | None = None,
        end: AnyKey | None = None,
        reverse: bool = False,
        type: Any = None,
        raw: bool = False,
        key_type: Any = None,
    ) -> Iterator[tuple[Any, Any]]:
        """Yield (key, value) for the keys that have `prefix` and lie in start <= key < end.

        Keys come back as `key_type`. Without one they are bytes if any bound is (`prefix=b""` will
        do), and otherwise str, except for those that are not UTF-8. The scan shows the store as
        of this call, so it is safe to write while iterating.
        """
        if raw and type is not None:
            raise InvalidInput("scan takes either raw=True or a type, not both")
        ranges = visible_ranges(prefix, start, end)
        as_bytes = any(isinstance(bound, bytes) for bound in (prefix, start, end))
        spell: Callable[[bytes], Any] = bytes if as_bytes else name_of
        if key_type is not None:
            spell = partial(typed_key, kind=key_type)
        scan = Scan(self._db, self._changes, ranges, reverse)
        self._scans.add(scan)
        found: Iterable[tuple[bytes, Any]] = scan
        if (owners := self._owners) is not None and owners.hides:
            found = (entry for entry in scan if owners.holds(entry[0]))
        if raw:
            return ((spell(key), raw_of(cell)) for key, cell in found)
        return ((name := spell(key), value_of(name, cell, type)) for key, cell in found)

    def __iter__(self) -> Iterator[Any]:
        return (key for key, _ in self.scan(raw=True))

    def __len__(self) -> int:
        """Reads every key."""
        return sum(1 for _ in self)

    def __bool__(self) -> bool:
        return next(iter(self), None) is not None

    def clear(self) -> None:
        for key in self:
            self.discard(key)

    def _load(self, key: AnyKey) -> Cell:
        name: Key
        if type(key) is str and key.isascii():
            name, encoded = key, key.encode()
        else:
            name = name_of(encoded := encode_key(key))
        if name in self._changed:
            return self._changed[name]
        if name in self._cached:
            return self._cached[name]
        absent = self._absent
        if name in absent:
            return None
        if (owners := self._owners) is not None and (
            encoded.startswith(RESERVED) or not owners.may_read(encoded)
        ):
            return None
        if (stored := self._db.get(encoded)) is None or encoded.startswith(RESERVED):
            if len(absent) >= _MOST_ABSENT:
                absent.clear()
            absent.add(name)
            return None
        self._cache.add(name, cell := cell_of_stored(stored))
        return cell

    def _change(self, key: AnyKey, cell: Cell) -> None:
        if self._write_refusal:
            raise InvalidInput(f"cannot write store key {key!r}: {self._write_refusal}")
        if type(key) is not str or not key.isascii() or key.startswith(_RESERVED_TEXT):
            key = _name_for_write(key)
        if self._owners is not None and key not in self._cached and key not in self._absent:
            self._owners.check(encode_key(key))
        if self._undo.active:
            self._undo.add(partial(self._revert, key, self._changed.get(key, _MISSING)))
        self._changed[key] = cell

    def _revert(self, name: Key, before: Any) -> None:
        if before is _MISSING:
            self._changes.forget_newest()
        else:
            self._changed[name] = before

    # The rest is for the store that owns this family.

    def _restrict(self, refusal: str) -> None:
        self._write_refusal = refusal
        changed = {} if refusal else self._changed
        self._rewritable, self._undoable = ({}, changed) if self._undo.active else (changed, {})

    def _move_changes_to(self, batch: WriteBatch) -> None:
        for key in self._swept:
            batch.delete(key)
        self._swept.clear()
        self._changes.add_to(batch)
        self._cache.update(self._changed)
        self._absent.clear()
        self._changes.clear()

    def _keep_to_shares(self, write_buffer_bytes: int) -> None:
        self._cache.trim()
        # RocksDB's own shared limit flushes whichever database writes, so idle ones keep theirs.
        share = share_of(SHARED_WRITE_BUFFER_BYTES)
        if share < write_buffer_bytes <= SHARED_WRITE_BUFFER_BYTES:
            read = self._db.property_int_value
            buffered = read("rocksdb.cur-size-active-mem-table") or 0
            # Asking during another flush would wait for that one.
            if buffered > share and not read("rocksdb.num-immutable-mem-table"):
                self._db.flush(wait=False)

    def _release(self) -> None:
        self._restrict("the store is closed")
        self._changes.clear()
        self._cache.close()
        for scan in self._scans:
            scan.close()


def _name_for_write(key: AnyKey) -> Key:
    encoded = encode_key(key)
    if encoded.startswith(RESERVED):
        raise InvalidInput(f"store key {key!r} starts with '_gazette', which is reserved")
    return name_of(encoded)
