"""A shard's state in SQLite."""

import logging
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import cast

import numpy as np
from sqlite_utils import Database

from gazette.errors import DataError
from gazette.message.scalars import plain_scalar
from gazette.protocol import consumer_pb2 as cpb
from gazette.store.checks import check_kind, decode_checkpoint
from gazette.store.contract import Store, StoreShard, Table
from gazette.store.descriptors import allow_many_files
from gazette.store.migrations import migrate
from gazette.store.sizes import Sizes
from gazette.store.sqlite.capture import DATABASE, Capture
from gazette.store.sqlite.guard import RESERVED, GuardedConnection
from gazette.store.sqlite.table import SCHEMA, SQLiteTable

logger = logging.getLogger(__name__)

_BUSY_SECONDS = 30.0
# Frames that a checkpoint had to leave, at which it is worth a warning. 16 MiB by default.
_STUCK_FRAMES = 4096


class SQLiteStore(Store):
    """A SQLite database that commits with its shard's checkpoint and survives fail-over.

        store = SQLiteStore(shard, migrations=["CREATE TABLE visits (user TEXT, page TEXT)"])
        store.db["visits"].insert({"user": "ann", "page": "/"})

    Each of `migrations` is SQL or a function of the database, and runs once in a shard's life.
    Only ever add to the end of the list.
    """

    def __init__(
        self,
        shard: StoreShard,
        *,
        migrations: Sequence[str | Callable[[Database], object]] = (),
        foreign_keys: bool = False,
        sizes: Sizes | None = None,
    ) -> None:
        self._where = f"the SQLite store of shard {shard.id!r}"
        self._sizes = sizes or Sizes()
        self._capture: Capture | None = None
        self._vacuum_wanted = False
        self._warn_at_frames = _STUCK_FRAMES
        self._connections = ExitStack()
        check_kind(self._where, shard, DATABASE)
        allow_many_files()
        _adapt_numpy()
        try:
            self._open(shard, foreign_keys)
            self._undo = self._writer.undo
            self.db: Database = _Database(self._writer)
            """A `sqlite_utils.Database`, always inside the store's transaction."""
            migrate(self._where, self._own, migrations, self._writer.executescript, self.db)
        except BaseException:
            self.close()
            raise

    def vacuum(self) -> None:
        """Run VACUUM once the open transaction has committed. It records the whole database."""
        self._vacuum_wanted = True

    def restore(self) -> cpb.Checkpoint:
        checkpoint = decode_checkpoint(self._where, self._own.get(b"checkpoint"))
        self._commit()  # Only set-up so far, which no input has caused.
        return checkpoint

    def commit(self, checkpoint: cpb.Checkpoint) -> None:
        if self._writer.in_transaction:  # If not, the check that follows explains.
            self._own.put(b"checkpoint", checkpoint.SerializeToString())
        self._commit()

    def table(self, name: str) -> Table:
        return SQLiteTable(self._writer, f"/{name}")

    def savepoint(self) -> AbstractContextManager[None]:
        return self._writer.savepoint()

    def _table_names(self) -> list[str]:
        rows = self._writer.run_own("SELECT name FROM sqlite_master WHERE type = 'table'")
        return [name for (name,) in rows if name != RESERVED and not name.startswith("sqlite_")]

    def _shrink(self) -> None:
        self.vacuum()

    def maintain(self) -> bool:
        return self._capture is not None and self._capture.advance()

    @contextmanager
    def reading(self) -> Iterator[None]:
        # Not left to the authorizer, which never sees a cached statement.
        self._writer.run_own("PRAGMA query_only = on")
        try:
            yield
        except sqlite3.DatabaseError as error:
            self._writer.explain(error, "a statement")
            raise
        finally:
            self._writer.run_own("PRAGMA query_only = off")

    def close(self) -> None:
        self._connections.close()
        if self._capture is not None:
            self._capture.close()
            self._capture = None

    def _open(self, shard: StoreShard, foreign_keys: bool) -> None:
        self._path = shard.directory / DATABASE[1:]
        shard.directory.mkdir(parents=True, exist_ok=True)
        self._writer, self._reader = self._connect(), self._connect()
        self._own = SQLiteTable(self._writer, "")
        try:
            for connection in (self._writer, self._reader):
                # Local files are never used again after a failure.
                connection.run_own("PRAGMA synchronous = off")
            self._writer.run_own("PRAGMA journal_mode = wal")
            if shard.recorder is not None:  # Only frames that have been recorded may go.
                self._writer.run_own("PRAGMA wal_autocheckpoint = 0")
            self._writer.run_own(f"PRAGMA journal_size_limit = {2 * self._sizes.wal_bytes}")
            self._writer.run_own(f"PRAGMA foreign_keys = {bool(foreign_keys)}")
            self._writer.begin_own()
            self._writer.run_own(SCHEMA)
        except sqlite3.DatabaseError as error:
            raise DataError(f"{self._where} cannot open {self._path}: {error}") from error
        if shard.recorder is not None:
            sizes = self._sizes
            self._capture = Capture(
                shard.directory, shard.recorder, sizes.slice_bytes, sizes.rebase_bytes
            )

    def _connect(self) -> GuardedConnection:
        # With a level set, a write after a lost transaction needs a BEGIN, which is denied.
        connection = sqlite3.connect(
            self._path,
            timeout=_BUSY_SECONDS,
            isolation_level="IMMEDIATE",
            check_same_thread=False,
            factory=GuardedConnection,
        )
        self._connections.callback(connection.close)
        return connection

    def _commit(self) -> None:
        self._writer.check_whole(self._where)
        self._run_and_record("COMMIT")
        if self._vacuum_wanted:
            self._vacuum_wanted = False
            try:
                self._run_and_record("VACUUM")
            except sqlite3.OperationalError as error:
                # An open cursor, or no room. Nothing has changed.
                logger.warning("%s could not VACUUM: %s", self._where, error)
        if self._capture is not None and self._capture.wal_bytes >= self._sizes.wal_bytes:
            self._empty_wal()
        self._writer.begin_own()

    def _empty_wal(self) -> None:
        [(_, frames, moved)] = self._reader.run_own("PRAGMA wal_checkpoint(PASSIVE)")
        if frames - moved >= self._warn_at_frames:
            self._warn_at_frames = 2 * (frames - moved)
            logger.warning(
                "%s cannot empty its write-ahead log, which has grown to %d pages, while a read "
                "is open; read each cursor to its end or close it, and keep none across commits",
                self._where,
                frames,
            )

    def _run_and_record(self, statement: str) -> None:
        if self._capture is None:
            self._writer.run_own(statement)
            return
        # A read that began earlier keeps anyone from truncating frames that are not recorded yet.
        self._reader.run_own("BEGIN")
        try:
            self._reader.run_own("PRAGMA schema_version")
            self._writer.run_own(statement)
            self._capture.record_commit()
        finally:
            self._reader.run_own("ROLLBACK")


def _adapt_numpy() -> None:
    """sqlite3 would bind these as blobs of their memory. Its adapters are the whole process's."""
    for code in np.typecodes["AllInteger"] + "ef?":
        if (kind := np.dtype(code).type, sqlite3.PrepareProtocol) not in sqlite3.adapters:
            sqlite3.register_adapter(kind, plain_scalar)


class _Database(Database):
    @contextmanager
    def atomic(self) -> Iterator[Database]:
        with cast(GuardedConnection, self.conn).undo, super().atomic():
            yield self

    def table_names(self, fts4: bool = False, fts5: bool = False) -> list[str]:
        return [name for name in super().table_names(fts4, fts5) if name != RESERVED]
