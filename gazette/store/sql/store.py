"""A shard's state in a remote database."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any

from gazette.errors import Fenced, GazetteError, InvalidInput, Unavailable
from gazette.protocol import consumer_pb2 as cpb
from gazette.store.checks import check_kind, decode_checkpoint
from gazette.store.contract import Store, StoreShard, Table
from gazette.store.head import HeadCache
from gazette.store.migrations import migrate
from gazette.store.owners import range_of
from gazette.store.sql.dividing import check_range, divide
from gazette.store.sql.schema import SQLTable, create_missing_tables, raise_fence
from gazette.store.sql.session import Session, SQLResult
from gazette.store.undo import UndoLog

# An empty file in the recovery log. Without it, another kind of store would take the shard for a
# new one, and consume and publish everything again.
MARKER = "/remote-state"

_PADDING = r"(?:\s|;|--[^\n]*|/\*.*?\*/)*+"
_WRITES = re.compile(
    _PADDING + r"(?:CREATE\s+(?P<temporary>TEMP(?:ORARY)?)|"
    r"INSERT|UPDATE|DELETE|REPLACE|MERGE|TRUNCATE|CREATE|ALTER|DROP)\b",
    re.IGNORECASE | re.DOTALL,
)
_ENDS_TRANSACTION = re.compile(
    _PADDING + r"(?:BEGIN|START\s+TRANSACTION|COMMIT|END|ABORT|ROLLBACK(?!(?:\s+\w+)?\s+TO\b))\b",
    re.IGNORECASE | re.DOTALL,
)


class SQLStore(Store):
    """Runs each transaction in a transaction of a remote database, with a fenced checkpoint.

        store = SQLStore(shard, lambda: psycopg.connect(url), migrations=[...])
        store.execute("INSERT INTO visits VALUES (%s, %s)", [user, page])

    `connect` returns a new DB-API connection. Each of `migrations` is SQL or a function of the
    store, and runs once for the whole application. PostgreSQL ends a transaction that has been
    silent for `idle_seconds`.
    """

    external = True

    def __init__(
        self,
        shard: StoreShard,
        connect: Callable[[], Any],
        *,
        migrations: Sequence[str | Callable[["SQLStore"], object]] = (),
        idle_seconds: float = 60.0,
    ) -> None:
        self._where = f"the SQL store of shard {shard.id!r}"
        if not callable(connect):
            raise InvalidInput(f"{self._where} needs a function that makes a connection")
        if not idle_seconds > 0:
            raise InvalidInput(f"idle_seconds must be positive, not {idle_seconds!r}")
        check_kind(self._where, shard, MARKER)
        self._recorder = shard.recorder
        self._fqn = shard.fqn
        self._connect = partial(Session, self._where, connect, shard.fqn, idle_seconds)
        self._undo = UndoLog()
        self._tables: dict[str, Table] = {}
        self._writing = self._reading = self._has_temporary_table = False
        self._fence: int | None = None
        self._session = session = self._connect()
        try:
            session.run_all(session.dialect.on_connect())
            session.commit()
            create_missing_tables(session)
            if not (own := range_of(shard)).is_whole:
                divide(session, shard.fqn, own)
            self._fence, self._restored = raise_fence(session, shard.fqn)
            self.begin()
            check_range(session, self._where, shard.fqn, own)
            # Held until `restore`, so that the shards of an application set up one by one.
            session.run_all(session.dialect.lock_schema())
            application = shard.fqn.removesuffix(shard.id)
            versions = SQLTable(self._rows, application, "")
            migrate(self._where, versions, migrations, self.execute, self)
        except BaseException:
            self.close()
            raise

    def execute(self, sql: Any, parameters: Any = None) -> SQLResult:
        """Run a statement in the open transaction. Placeholders are the driver's."""
        with self._statement(sql):
            return self._session.execute(sql, parameters)

    def executemany(self, sql: Any, parameters: Iterable[Any]) -> SQLResult:
        with self._statement(sql):
            return self._session.execute(sql, parameters, many=True)

    def restore(self) -> cpb.Checkpoint:
        checkpoint = decode_checkpoint(self._where, self._restored)
        self.commit(checkpoint)  # Only set-up so far, which no input has caused.
        if self._recorder is not None and self._recorder.size(MARKER) is None:
            self._recorder.create(MARKER)
        return checkpoint

    def begin(self) -> None:
        if not self._writing:
            with self._telling_if_fenced():
                self._session.run_all(self._session.dialect.begin() + self._session.dialect.guard())
            self._writing = True

    def commit(self, checkpoint: cpb.Checkpoint) -> None:
        session = self._session
        self.begin()
        with self._telling_if_fenced():
            self._check_whole()
            updated = session.run_own(
                "UPDATE gazette_checkpoints SET checkpoint = ? WHERE shard_fqn = ? AND fence = ?",
                checkpoint.SerializeToString(),
                self._fqn,
                self._fence,
            )
            if updated.rowcount != 1:
                raise self._fail(self._fenced())
            session.commit()
        self._writing = False

    def table(self, name: str) -> Table:
        if name not in self._tables:
            self._tables[name] = HeadCache(SQLTable(self._rows, self._fqn, name), self._undo)
        return self._tables[name]

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        with self._undo.savepoint():
            self.execute("SAVEPOINT gazette_block")
            try:
                yield
                # Fails if the block caught a database error, which has spoilt it.
                self.execute("RELEASE SAVEPOINT gazette_block")
            except BaseException:
                self.execute("ROLLBACK TO SAVEPOINT gazette_block")
                self.execute("RELEASE SAVEPOINT gazette_block")
                raise

    @property
    def _can_split(self) -> bool:
        return True

    def maintain(self) -> bool:
        # An idle shard must start over too, if a query has found the connection lost.
        if self._session.failure is not None:
            raise self._session.failure
        return False

    @contextmanager
    def reading(self) -> Iterator[None]:
        session = self._session
        if self._writing:
            raise InvalidInput(f"{self._where} answers queries only between transactions")
        with self._telling_if_fenced():
            # Guarded, as a query could lift its read-only mode.
            session.run_all(session.dialect.begin_reading() + session.dialect.guard())
        self._reading = True
        try:
            yield
        finally:
            self._reading = self._has_temporary_table = False
            with self._telling_if_fenced():
                session.rollback()

    def close(self) -> None:
        self._session.close()

    def _rows(self, sql: str, *parameters: object) -> list[tuple[Any, ...]]:
        with self._statement(sql):
            return self._session.rows(sql, *parameters)

    @contextmanager
    def _statement(self, sql: object) -> Iterator[None]:
        if isinstance(sql, str) and _ENDS_TRANSACTION.match(sql):
            raise InvalidInput(
                f"cannot run {sql.strip()[:80]!r}: the store commits by itself, together with the "
                "input offsets; for a block that is undone on an error, use store.savepoint()"
            )
        if not (self._writing or self._session.dialect.has_read_only_mode):
            self._refuse_write(str(sql))
        if self._writing or self._reading:
            with self._telling_if_fenced():
                yield
        else:  # Between transactions, none may stay open.
            with self.reading(), self._telling_if_fenced():
                yield

    def _refuse_write(self, sql: str) -> None:
        """It would be rolled back unnoticed. That is harmless only in a query's temporary table."""
        if write := _WRITES.match(sql):
            self._has_temporary_table |= self._reading and bool(write["temporary"])
            if not self._has_temporary_table:
                raise InvalidInput(
                    f"{self._where} cannot run {sql.strip()[:80]!r} here: queries are read-only"
                )

    def _check_whole(self) -> None:
        try:
            self._session.run_all(self._session.dialect.unguard())
        except GazetteError:
            raise
        except Exception as error:
            raise self._fail(
                InvalidInput(
                    f"{self._where} cannot commit ({error}): a statement ended the transaction, or "
                    "an error was caught and ignored; catch errors outside store.savepoint()"
                )
            ) from error

    @contextmanager
    def _telling_if_fenced(self) -> Iterator[None]:
        """A successor ends our session, which looks like an outage until we read the fence."""
        known = self._session.failure
        try:
            yield
        except Unavailable as error:
            if known is None and self._fence is not None and self._is_deposed():
                raise self._fail(self._fenced()) from error
            raise

    def _is_deposed(self) -> bool:
        with suppress(Unavailable), closing(self._connect()) as session:
            # Not just any other fence: a standby that lags shows an older one.
            sql = "SELECT fence FROM gazette_checkpoints WHERE shard_fqn = ? AND fence > ?"
            return bool(session.rows(sql, self._fqn, self._fence))
        return False

    def _fenced(self) -> Fenced:
        return Fenced(f"{self._where} has a newer primary; this one commits nothing more")

    def _fail(self, failure: GazetteError) -> GazetteError:
        self._session.failure = failure
        self._session.close()
        return failure
