"""A shard's state in RocksDB."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from google.protobuf.message import DecodeError
from rocksdict import Rdict, WriteBatch

from gazette.errors import DataError
from gazette.protocol import consumer_pb2 as cpb
from gazette.store.contract import Shard, Store, Table
from gazette.store.head import HeadCache
from gazette.store.rocksdb.capture import Capture
from gazette.store.rocksdb.cut import CURRENT
from gazette.store.rocksdb.family import Family
from gazette.store.rocksdb.keys import RESERVED
from gazette.store.rocksdb.table import RocksTable
from gazette.store.rocksdb.tuning import Tuning, rocksdb_options
from gazette.store.undo import UndoLog

logger = logging.getLogger(__name__)

CHECKPOINT_KEY = RESERVED + b"/checkpoint"
FORMAT_KEY = RESERVED + b"/format"
FORMAT = b"1"


class RocksDBStore(Family, Store):
    """An ordered mapping that commits with its shard's checkpoint and survives fail-over.

        store["ann"] = store.get("ann", 0) + 1
        for key, visit in store.scan(prefix="visit/", type=Visit): ...

    Keys are str or bytes. Values behave as if encoded with msgpack on assignment and decoded on
    every read. Reads and scans see the open transaction's writes.
    """

    # The store is its default family, not a wrapper of it: that saves a call on each access.

    def __init__(self, shard: Shard, *, tuning: Tuning | None = None) -> None:
        tuning = tuning or Tuning()
        self._where = f"the RocksDB store of shard {shard.id!r}"
        self._capture: Capture | None = None
        self._closed = False
        recorder = shard.recorder
        is_new = recorder is None or not recorder.files()
        super().__init__(self._open(shard, tuning, is_new), tuning.cache_bytes, UndoLog())
        self._tables: dict[str, tuple[HeadCache, RocksTable]] = {}
        try:
            self._check_format()
            if recorder is not None:
                self._capture = Capture(shard.directory, recorder, tuning.slice_bytes)
                if is_new:
                    with recorder.atomic():  # So a log holds a whole database, or no file.
                        self._capture.record_fresh_cut()
        except BaseException:
            self.close()
            raise

    def restore(self) -> cpb.Checkpoint:
        try:
            return cpb.Checkpoint.FromString(self._db.get(CHECKPOINT_KEY) or b"")
        except DecodeError as error:
            raise DataError(f"{self._where} holds a damaged checkpoint: {error}") from error

    def commit(self, checkpoint: cpb.Checkpoint) -> None:
        batch = WriteBatch(raw_mode=True)
        self._move_changes_to(batch)
        for _, table in self._tables.values():
            table.move_changes_to(batch)
        batch.put(CHECKPOINT_KEY, checkpoint.SerializeToString())
        batch.put(FORMAT_KEY, FORMAT)
        self._db.write(batch)
        if self._capture is not None:
            self._capture.record_commit()

    def maintain(self) -> bool:
        return self._capture is not None and self._capture.advance()

    def table(self, name: str) -> Table:
        if name not in self._tables:
            table = RocksTable(self._db, name, self._undo)
            self._tables[name] = HeadCache(table, self._undo), table
        return self._tables[name][0]

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        self._restrict(self._write_refusal, shortcut=False)
        try:
            with self._undo.savepoint():
                yield
        finally:
            self._restrict(
                self._write_refusal, shortcut=not (self._undo.active or self._write_refusal)
            )

    @contextmanager
    def reading(self) -> Iterator[None]:
        before = self._write_refusal
        self._restrict("queries are read-only", shortcut=False)
        try:
            yield
        finally:
            self._restrict(before, shortcut=not (self._undo.active or before))

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        self._release()
        if self._capture is not None:
            self._capture.close()
            self._capture = None
        try:
            self._db.close()
        except Exception as error:  # Its last flush failed. The log has all that was committed.
            logger.warning("%s did not close cleanly: %s", self._where, error)

    def _open(self, shard: Shard, tuning: Tuning, is_new: bool) -> Rdict:
        recorder = shard.recorder
        if recorder is not None and not is_new and recorder.size(CURRENT) is None:
            raise DataError(
                f"{self._where} cannot open: recovery log {recorder.log!r} holds the files of "
                f"another kind of store, such as {min(recorder.files())!r}; go back to that "
                "store, or rename the application to start afresh"
            )
        options = rocksdb_options(tuning, captured=recorder is not None, create=is_new)
        try:
            # A family that is not named here would take its options from files in the image.
            return Rdict(str(shard.directory), options, {"default": options})
        except Exception as error:  # rocksdict raises nothing more specific.
            raise DataError(f"{self._where} cannot open {shard.directory}: {error}") from error

    def _check_format(self) -> None:
        found = self._db.get(FORMAT_KEY)
        if found is None and self:
            raise DataError(
                f"{self._where} has keys but no format version, so another program wrote it; "
                "rename the application to start afresh"
            )
        if found is not None and found != FORMAT:
            raise DataError(
                f"{self._where} has format {found.decode(errors='replace')!r}, and this release "
                f"reads only {FORMAT.decode()!r}; upgrade Gazette"
            )
