"""A shard's state in RocksDB."""

import logging
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial

from rocksdict import Options, Rdict, WriteBatch

from gazette.errors import DataError, InvalidInput
from gazette.protocol import consumer_pb2 as cpb
from gazette.store.checks import check_format, check_kind, decode_checkpoint
from gazette.store.contract import Store, StoreShard, Table
from gazette.store.descriptors import allow_many_files
from gazette.store.head import HeadCache
from gazette.store.owners import Keyed, Owners, range_of
from gazette.store.rocksdb.capture import Capture
from gazette.store.rocksdb.cut import CURRENT
from gazette.store.rocksdb.family import Family
from gazette.store.rocksdb.keys import RESERVED, Key, encode_key
from gazette.store.rocksdb.sweeping import keys_from, sample_keys
from gazette.store.rocksdb.table import RocksTable
from gazette.store.rocksdb.tuning import Tuning, rocksdb_options
from gazette.store.rocksdb.values import cell_of_stored
from gazette.store.undo import UndoLog, Watch

logger = logging.getLogger(__name__)

CHECKPOINT_KEY = RESERVED + b"/checkpoint"
FORMAT_KEY = RESERVED + b"/format"
FORMAT = b"1"

_DEFAULT = "default"
_Chosen = Mapping[str, object]


class RocksDBStore(Family, Store, Keyed):
    """An ordered mapping that commits with its shard's checkpoint and survives fail-over.

        store["ann"] = store.get("ann", 0) + 1
        for key, visit in store.scan(prefix="visit/", type=Visit): ...

    Keys are str or bytes. Values behave as if encoded with msgpack on assignment and decoded on
    every read. Reads and scans see the open transaction's writes.

    `options` are RocksDB's, named as rocksdict's setters without `set_`. `families` names further
    column families, or maps each name to options of its own.
    """

    # The store is its default family, not a wrapper of it: that saves a call on each access.

    def __init__(
        self,
        shard: StoreShard,
        *,
        families: Iterable[str] | Mapping[str, _Chosen] = (),
        options: _Chosen | None = None,
        tuning: Tuning | None = None,
    ) -> None:
        tuning = tuning or Tuning()
        self._where = f"the RocksDB store of shard {shard.id!r}"
        self._capture: Capture | None = None
        self._tables: dict[str, tuple[HeadCache, RocksTable]] = {}
        self._families: dict[str, Family] = {}
        self._write_buffer_bytes = tuning.wal_bytes
        self._closed = self._must_flush = False
        check_kind(self._where, shard, CURRENT)
        allow_many_files()
        wanted = _options_by_family(families, options or {})
        db, found = self._open(shard, tuning, wanted)
        super().__init__(db, tuning.cache_bytes, UndoLog())
        try:
            for name in wanted.keys() - {_DEFAULT}:
                view = db.get_column_family(name)
                self._families[name] = Family(view, tuning.cache_bytes, self._undo)
            self._check_format()
            if (owners := getattr(shard, "_owners", None)) is not None:
                self._keep_to(owners)  # Here, as `open_store` may go on to read it.
            if shard.recorder is not None:
                self._capture = Capture(shard.directory, shard.recorder, tuning)
                # Replay drops the writes to a family that the recorded MANIFEST does not have.
                if not wanted.keys() <= found:
                    with shard.recorder.atomic():  # So a log holds a whole database, or no file.
                        self._capture.record_fresh_cut()
        except BaseException:
            self.close()
            raise

    @property
    def family_names(self) -> list[str]:
        """Of the column families beside the default one."""
        return sorted(self._families)

    def family(self, name: str) -> Family:
        """A column family: a mapping like this one, with keys of its own, in the same commit."""
        if name == _DEFAULT:
            return self
        if name not in self._families:
            raise InvalidInput(
                f"{self._where} has no family {name!r}; list it in RocksDBStore(families=[...])"
            )
        return self._families[name]

    def restore(self) -> cpb.Checkpoint:
        return decode_checkpoint(self._where, self._db.get(CHECKPOINT_KEY))

    def commit(self, checkpoint: cpb.Checkpoint) -> None:
        batch = WriteBatch(raw_mode=True)
        self._move_changes_to(batch)
        for _, table in self._tables.values():
            table.move_changes_to(batch)
        batch.put(CHECKPOINT_KEY, checkpoint.SerializeToString())
        batch.put(FORMAT_KEY, FORMAT)
        try:
            for name, family in self._families.items():
                batch.set_default_column_family(self._db.get_column_family_handle(name))
                family._move_changes_to(batch)
            self._db.write(batch)
        finally:
            del batch  # Its handle, kept by a traceback, would keep the database locked.
        if self._capture is not None:
            self._capture.record_commit()
        if self._must_flush:
            self._must_flush = False
            for family in (self, *self._families.values()):
                family._db.flush(wait=False)

    def table(self, name: str) -> Table:
        if name not in self._tables:
            table = RocksTable(self._db, name, self._undo)
            self._tables[name] = HeadCache(table, self._undo), table
        return self._tables[name][0]

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        try:
            with self._undo.savepoint():
                self._restrict_all(self._write_refusal)
                yield
        finally:
            self._restrict_all(self._write_refusal)

    def _whole_undo_log(self) -> UndoLog | None:
        # A subclass may have more to undo.
        is_own = getattr(self.savepoint, "__func__", None) is RocksDBStore.savepoint
        return self._undo if is_own else None

    def _watch_rows(self, watch: Watch) -> bool:
        if self._whole_undo_log() is None:
            return False
        for family in (self, *self._families.values()):
            rows = watch(partial(_revert, family))
            rows.update(family._changed)
            family._changed = family._changes.cells = rows
        self._restrict_all(self._write_refusal)
        return True

    def _is_blank(self) -> bool:
        # A deletion counts as a use, or each commit would scan over more tombstones.
        return not any(family._changed or family for family in (self, *self._families.values()))

    def _keep_to(self, owners: Owners) -> None:
        for family in (self, *self._families.values()):
            if family._owners is None:  # What has been read or written so far was not checked.
                for key in family._changed:
                    owners.check(encode_key(key))
                family._cached.clear()
                family._absent.clear()
                family._owners = owners

    def _sweep(self, cursor: bytes, rows: int) -> bytes | None:
        """The cursor is a family's name, a zero byte and a key."""
        assert self._owners is not None
        at, _, start = cursor.partition(b"\0")
        families = {b"": self} | {name.encode(): each for name, each in self._families.items()}
        if (family := families.get(at)) is not None:
            keys, holds = keys_from(family._db, start, rows), self._owners.holds
            family._swept += [key for key in keys if not holds(key)]
            if len(keys) == rows:
                return at + b"\0" + keys[-1] + b"\0"
        return min((name + b"\0" for name in families if name > at), default=None)

    def _sample_keys(self) -> Iterable[bytes]:
        return [key for each in (self, *self._families.values()) for key in sample_keys(each._db)]

    def _changed_keys(self) -> Collection[str | bytes]:
        families = (self, *self._families.values())
        return [key for each in families for key, cell in each._changed.items() if cell is not None]

    def _shrink(self) -> None:
        self._must_flush = True  # RocksDB then compacts by itself, in the background.

    def maintain(self) -> bool:
        for family in (self, *self._families.values()):
            family._keep_to_shares(self._write_buffer_bytes)
        return self._capture is not None and self._capture.advance()

    @contextmanager
    def reading(self) -> Iterator[None]:
        before = self._write_refusal
        self._restrict_all("queries are read-only")
        try:
            yield
        finally:
            self._restrict_all(before)

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        if self._capture is not None:
            self._capture.close()
            self._capture = None
        for family in (*self._families.values(), self):
            family._release()
            try:
                family._db.close()
            except Exception as error:  # Its last flush failed. The log has all that was committed.
                logger.warning("%s did not close cleanly: %s", self._where, error)

    def _restrict_all(self, refusal: str) -> None:
        self._restrict(refusal)
        for family in self._families.values():
            family._restrict(refusal)

    def _open(
        self, shard: StoreShard, tuning: Tuning, wanted: dict[str, _Chosen]
    ) -> tuple[Rdict, set[str]]:
        """The database, and the families that it had already."""
        recorder, path = shard.recorder, str(shard.directory)
        is_new = (
            not (shard.directory / CURRENT[1:]).exists()
            if recorder is None
            else not recorder.files()
        )

        def options_of(name: str) -> Options:
            chosen = wanted.get(name, wanted[_DEFAULT])
            captured, is_split = recorder is not None, not range_of(shard).is_whole
            return rocksdb_options(
                tuning, chosen, captured=captured, create=is_new, is_split=is_split
            )

        try:
            found = set() if is_new else set(Rdict.list_cf(path, Options(raw_mode=True)))
            # A family that is not named here would take its options from files in the image.
            by_family = {name: options_of(name) for name in sorted(found | wanted.keys())}
            return Rdict(path, by_family[_DEFAULT], by_family), found
        except InvalidInput:
            raise
        except Exception as error:  # rocksdict raises nothing more specific.
            raise DataError(f"{self._where} cannot open {path}: {error}") from error

    def _check_format(self) -> None:
        found = self._db.get(FORMAT_KEY)
        if found is None and self:
            raise DataError(
                f"{self._where} has keys but no format version, so another program wrote it; "
                "rename the application to start afresh"
            )
        if found is not None:
            check_format(self._where, found, FORMAT)


def _revert(family: Family, name: Key) -> None:
    """Changes are forgotten only newest first, so this writes the committed value over it."""
    family._changed[name] = cell_of_stored(family._db.get(encode_key(name)))


def _options_by_family(
    families: Iterable[str] | Mapping[str, _Chosen], common: _Chosen
) -> dict[str, _Chosen]:
    if isinstance(families, str):
        raise InvalidInput(f"families takes a list of names, not the single name {families!r}")
    own = families if isinstance(families, Mapping) else {name: {} for name in families}
    for name in own:
        if not isinstance(name, str) or not name or "\0" in name or name.startswith("_gazette"):
            raise InvalidInput(f"{name!r} cannot name a family: use a str not starting '_gazette'")
    return {_DEFAULT: common} | {name: {**common, **chosen} for name, chosen in own.items()}
