"""Values of one declared type by key, in any store."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

from gazette.consumer.callbacks import check_plain
from gazette.consumer.timers.layer import Layer, Settings, Sources, Untimed
from gazette.consumer.timers.scheduler import scheduler_of
from gazette.consumer.transaction import Transaction
from gazette.errors import DataError, InvalidInput
from gazette.layers.fields import fields_of, lost_field, unknown_field
from gazette.layers.flat import exactness_check, never
from gazette.layers.rows import MISSING, Rows, name_for
from gazette.message.keys import AnyKey, key_bytes, typed_key
from gazette.store.encoding import UNFIT, are_alike, decode_untyped, decoder_of, encode
from gazette.store.rocksdb.keys import Key, name_of, visible_ranges

if TYPE_CHECKING:
    from gazette.store.contract import Store, Table
    from gazette.store.undo import Watch

T = TypeVar("T")
D = TypeVar("D")

# Opens a row that has had migrations, and is followed by their number. No msgpack starts so.
_MIGRATED = b"\xc1"
_MOST_MIGRATIONS = 255
_type_of = type


class State(Layer, Generic[T]):
    """An attribute of an application. Read it through a transaction, or in a query the store.

    Each of `migrations` takes a value as dicts and lists, and returns the next version's. A value
    goes through those that it has not had when it is read. Only ever add to the end of the list.
    """

    _layout = "state 1"

    @overload
    def __init__(
        self, name: str, type: type[T], *, migrations: Sequence[Callable[[Any], object]] = ()
    ) -> None: ...
    @overload
    def __init__(
        self: State[Any],
        name: str,
        type: Any,
        *,
        migrations: Sequence[Callable[[Any], object]] = (),
    ) -> None: ...
    def __init__(
        self, name: str, type: Any, *, migrations: Sequence[Callable[[Any], object]] = ()
    ) -> None:
        super().__init__(name)
        if not isinstance(migrations, Sequence) or not all(map(callable, migrations)):
            raise InvalidInput(f"the migrations of {self!r} must be a list of functions")
        if len(migrations) > _MOST_MIGRATIONS:
            raise InvalidInput(f"{self!r} may have {_MOST_MIGRATIONS} migrations at most")
        for migration in migrations:
            check_plain(migration, f"a migration of {self!r}")
        self._migrations = tuple(migrations)
        self._type = type
        self._type_name = type.__name__ if isinstance(type, _type_of) else repr(type)
        try:
            self._decode = decoder_of(type).decode
            self._fields = fields_of(type)
            self._is_exact = exactness_check(type)
        except (TypeError, NameError) as error:
            raise InvalidInput(f"{self!r} cannot hold {self._type_name}: {error}") from None

    def __reduce__(self) -> tuple[Any, ...]:
        # A backfill ships its application to Spark's executors, and a decoder cannot travel.
        return partial(State, migrations=self._migrations), (self.name, self._type)

    @overload
    def get(self, store: Transaction[Any] | Store, /, key: AnyKey) -> T | None: ...
    @overload
    def get(self, store: Transaction[Any] | Store, /, key: AnyKey, default: D) -> T | D: ...
    def get(self, store: Any, /, key: AnyKey, default: Any = None) -> Any:
        """A copy of the key's value. A change to it is stored only by `set`."""
        # Written out, here and in `set`, as a call costs a fifth of the whole.
        try:
            context = store._context
            values = self._values(store) if context.ended else context.scheduler.works[self]
        except (AttributeError, KeyError):
            values = self._values(store)
        name = key if type(key) is str else name_for(key)
        if values.spares and (spare := values.spares.pop(name, None)) is not None:
            return spare
        if cell := values.latest.get(name) or values.find(name):
            decode = self._decode  # Or Python looks for a method first.
            try:
                return decode(cell)
            except UNFIT as error:
                raise self._unreadable(name, error) from None
        return default

    def set(self, txn: Transaction[Any], key: AnyKey, value: T) -> None:
        """Store the value as it is now. Refuses one that would not be read back the same."""
        try:
            context: Any = txn._context
            values = self._values(txn) if context.ended else context.scheduler.works[self]
        except (AttributeError, KeyError):
            values = self._writable(txn)
        name = key if type(key) is str and key.isascii() else name_for(key)
        try:
            cell, is_exact = encode(value), self._is_exact
            if is_exact is never or not is_exact(value):
                copy = self._decode(cell)
                if copy != value and not are_alike(copy, value):
                    raise ValueError(f"it would come back as {reprlib.repr(copy)}")
        except UNFIT as error:
            raise InvalidInput(
                f"{self!r} cannot keep {reprlib.repr(value)} as {self._type_name} for the key "
                f"{key!r}: {error}; its declared type must fit each of its parts"
            ) from None
        # Only a type whose values are all decoded has spares, so none is ever left stale.
        if values.undo.active or values.is_watched:
            values.put(name, cell, copy if is_exact is never else None)
            return
        if is_exact is never and name in values.changed:  # It pays only for a busy key.
            values.spares[name] = copy
        values.changed[name] = values.latest[name] = cell

    def delete(self, txn: Transaction[Any], key: AnyKey) -> None:
        """Does nothing if the key has no value."""
        self._writable(txn).put(name_for(key), None, None)

    def items(
        self,
        store: Transaction[Any] | Store,
        /,
        prefix: AnyKey | None = None,
        *,
        key_type: Any = None,
    ) -> Iterator[tuple[Any, T]]:
        """This shard's keys and values as they are now, in the order of the keys' text."""
        visible_ranges(prefix, None, None)  # Refuses a number.
        spell: Any = name_of if key_type is None else partial(typed_key, kind=key_type)
        found = self._values(store).scan(b"" if prefix is None else key_bytes(prefix))
        return ((name := spell(key), self._read(name, cell)) for key, cell in found)

    def _open(self, table: Table, sources: Sources) -> _Values:
        return _Values(self, table, sources)

    def _key_of_row(self, name: bytes, row: bytes) -> bytes | None:
        return name[1:] if name[:1] == b"k" else None

    def _settings(self, sources: Sources) -> Settings:
        return {"fields": self._fields, "migrations": len(self._migrations)}

    def _conflict(self, before: Settings, now: Settings) -> str | None:
        done = before.get("migrations", 0)
        if done > now["migrations"]:
            return f"it has had {done} migrations, and this code lists only {now['migrations']}"
        if done == now["migrations"] and (
            lost := lost_field(before.get("fields", {}), self._fields)
        ):
            return (
                f"{self._type_name} no longer has the field {lost!r}, whose values would be lost "
                "without a new function in migrations= that renames or removes it"
            )
        return None

    def _values(self, store: Transaction[Any] | Store) -> _Values:
        values = scheduler_of(store).of(self)
        assert isinstance(values, _Values)
        return values

    def _writable(self, txn: object) -> _Values:
        if not isinstance(txn, Transaction):
            raise InvalidInput(f"{self!r} is written through a transaction; queries are read-only")
        return self._values(txn)

    def _read(self, name: object, cell: bytes) -> Any:
        try:
            return self._decode(cell)
        except UNFIT as error:
            raise self._unreadable(name, error) from None

    def _unreadable(self, name: object, error: Exception) -> DataError:
        return DataError(
            f"{self!r} holds a value for the key {name!r} that is no {self._type_name}: {error}; "
            "give new fields a default, or convert it with a function in migrations="
        )

    def _migrate(self, name: Key, row: bytes) -> bytes:
        done, cell = (row[1], row[2:]) if row.startswith(_MIGRATED) else (0, row)
        if done == len(self._migrations):
            return cell
        for number, migration in enumerate(self._migrations[done:], done + 1):
            try:
                old = decode_untyped(cell)
                if (new := migration(old)) is None and old is not None:
                    raise TypeError("it returned None, and must return the new value")
                cell = encode(new)
            except Exception as error:
                raise DataError(
                    f"migration {number} of {self!r} failed for the key {name!r}: {error!r}"
                ) from error
        if lost := unknown_field(decode_untyped(cell), self._fields):
            raise DataError(
                f"the migrations of {self!r} leave the field {lost!r} in the value of the key "
                f"{name!r}, and {self._type_name} has none such; have one rename or remove it"
            )
        return cell


class _Values(Rows, Untimed):
    def __init__(self, state: State[Any], table: Table, sources: Sources) -> None:
        if count := len(state._migrations):
            super().__init__(repr(state), table, _MIGRATED + bytes([count]), state._migrate)
        else:
            super().__init__(repr(state), table)
        self._read = state._read
        self.undo, self.owners = sources.undo, sources.owners
        self.spares: dict[Key, Any] = {}
        """Of changed keys, copies that `set` has checked. Each saves the next `get` a decode."""
        self.latest = self.cached if self.owners is None else {}
        """Takes each change as well as `changed`, and has only current cells. It is the cache, so a
        commit need not look up each key again. But a split shard takes cached keys for its own."""
        self.is_watched = False
        self._began_empty = self.owners is None and not table.scan(b"k", b"l", 1)

    def find(self, name: Key) -> bytes | None:
        """Of a key for which `latest` has no cell."""
        if self._began_empty and not self._cache.has_dropped and name.isascii():
            return None
        cell = self.changed.get(name, MISSING)
        return self.stored(name) if cell is MISSING else cell

    def put(self, name: Key, cell: bytes | None, copy: object) -> None:
        before = self.changed.get(name, MISSING)
        if self.undo.active:
            self.undo.add(partial(self._revert, name, before, self.latest.get(name, MISSING)))
        self.changed[name] = cell
        if not self.is_watched:
            self.latest[name] = cell
            if copy is None:
                self.spares.pop(name, None)
            elif before is not MISSING:
                self.spares[name] = copy

    def _revert(self, name: Key, changed: Any = MISSING, latest: Any = MISSING) -> None:
        self.spares.pop(name, None)
        for cells, before in ((self.changed, changed), (self.latest, latest)):
            if before is MISSING:
                cells.pop(name, None)
            else:
                cells[name] = before

    def watch_rows(self, watch: Watch) -> None:
        # Every read and write must then go through `changed`, or it would not be seen.
        self.changed, self.latest = watch(self._revert), {}
        self.is_watched, self._began_empty = True, False

    def flush(self, txn: Transaction[Any]) -> None:
        self.write(are_cached=self.latest is self.cached)
        self.spares.clear()
        if self.latest is not self.cached:
            self.latest.clear()

    def changed_keys(self) -> Iterable[Key]:
        return [name for name, cell in self.changed.items() if cell is not None]

    def entries(self, prefix: bytes, start: bytes) -> Iterator[tuple[bytes, bytes]]:
        return self.scan(prefix, start)

    def contents(self) -> dict[Key, Any]:
        return {name_of(key): self._read(key, cell) for key, cell in self.scan(b"")}
