"""A connection whose transaction only its store can end."""

import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NoReturn, Self

from gazette.errors import DataError, InvalidInput
from gazette.store.undo import UndoLog

RESERVED = "_gazette"

_NO_TRANSACTIONS = (
    "the store commits by itself, together with the input offsets; "
    "for a block that is undone on an error, use `with store.db.atomic():`"
)
_FIXED_PRAGMAS = {
    "journal_mode",
    "locking_mode",
    "query_only",
    "schema_version",
    "wal_autocheckpoint",
    "writable_schema",
}
_CHANGES = {
    sqlite3.SQLITE_INSERT,
    sqlite3.SQLITE_DELETE,
    sqlite3.SQLITE_CREATE_TABLE,
    sqlite3.SQLITE_CREATE_TEMP_TABLE,
    sqlite3.SQLITE_CREATE_VIEW,
    sqlite3.SQLITE_CREATE_TEMP_VIEW,
    sqlite3.SQLITE_CREATE_VTABLE,
    sqlite3.SQLITE_CREATE_INDEX,
    sqlite3.SQLITE_CREATE_TRIGGER,
    sqlite3.SQLITE_CREATE_TEMP_TRIGGER,
    sqlite3.SQLITE_DROP_TABLE,
    sqlite3.SQLITE_ALTER_TABLE,
}


class GuardedConnection(sqlite3.Connection):
    """`commit` does nothing, `with` is a savepoint, and an authorizer denies the other routes."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._trusted = False
        self._denial = ""
        self.undo = UndoLog()
        """Follows every kind of block, for what timers and layers keep in memory."""
        self._blocks: list[AbstractContextManager[None]] = []
        # A statement that is found in the cache skips the authorizer, so ours must be unique.
        self._mark = secrets.token_hex(8)
        super().set_authorizer(self._authorize)

    def execute(self, sql: str, parameters: Any = (), /) -> sqlite3.Cursor:
        try:
            return super().execute(sql, parameters)
        except sqlite3.DatabaseError as error:
            self.explain(error, sql)
            raise

    def executemany(self, sql: str, parameters: Any, /) -> sqlite3.Cursor:
        try:
            return super().executemany(sql, parameters)
        except sqlite3.DatabaseError as error:
            self.explain(error, sql)
            raise

    def executescript(self, script: str, /) -> sqlite3.Cursor:
        for statement in _statements(script):
            self.execute(statement).fetchall()
        return self.cursor()

    def commit(self) -> None:
        pass

    def rollback(self) -> NoReturn:
        raise InvalidInput(f"cannot roll back: {_NO_TRANSACTIONS}")

    def set_authorizer(self, *_: Any, **__: Any) -> NoReturn:
        raise InvalidInput("cannot set an authorizer: the store's own guards its transaction")

    def __enter__(self) -> Self:
        block = self.savepoint()
        block.__enter__()
        self._blocks.append(block)
        return self

    def __exit__(self, *failure: Any) -> Any:
        return self._blocks.pop().__exit__(*failure)

    # The rest is for the store.

    def run_own(self, sql: str, parameters: Any = ()) -> list[Any]:
        """Run a statement unchecked, and return plain rows whatever the user's factories are."""
        # Not Cursor(self): only cursor() sweeps the connection's references to dead cursors.
        cursor = super().cursor()
        cursor.row_factory = None
        self._trusted = True
        try:
            return cursor.execute(f"{sql} -- {self._mark}", parameters).fetchall()
        except sqlite3.DatabaseError as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF != sqlite3.SQLITE_CORRUPT:
                raise
            raise DataError(
                f"the shard's SQLite database is damaged ({error}); "
                "rename the application to start afresh"
            ) from error
        finally:
            self._trusted = False

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        name = f"block_{self._mark}"
        self.run_own(f"SAVEPOINT {name}")
        with self.undo:
            try:
                yield
            except BaseException:
                if self.in_transaction:  # Else all is undone already, and the commit will fail.
                    self.run_own(f"ROLLBACK TO {name}")
                    self.run_own(f"RELEASE {name}")
                raise
            self.run_own(f"RELEASE {name}")

    def begin_own(self) -> None:
        self.run_own("BEGIN IMMEDIATE")
        self.run_own(f"SAVEPOINT whole_{self._mark}")

    def check_whole(self, where: str) -> None:
        """Raise unless the open transaction is still the one that `begin_own` began."""
        try:
            self.run_own(f"RELEASE whole_{self._mark}")
        except sqlite3.OperationalError as error:
            raise InvalidInput(
                f"{where} cannot commit ({error}): a statement is unfinished, or an error that "
                "rolled the transaction back (OR ROLLBACK, a full disk) was caught and ignored"
            ) from error

    def explain(self, error: sqlite3.Error, sql: str) -> None:
        """Raise InvalidInput if it was the guard that caused the error."""
        code = getattr(error, "sqlite_errorcode", None)
        if code == sqlite3.SQLITE_AUTH:
            reason = self._denial
        elif code == sqlite3.SQLITE_READONLY:
            reason = "queries are read-only"
        elif "cannot VACUUM" in str(error):
            reason = "call store.vacuum(), which runs it after the commit"
        else:
            return
        raise InvalidInput(f"cannot run {sql.strip()[:80]!r}: {reason}") from error

    def _authorize(self, action: int, first: str | None, second: str | None, *_: object) -> int:
        if self._trusted or not (denial := _denial(action, first or "", second)):
            return sqlite3.SQLITE_OK
        self._denial = denial
        return sqlite3.SQLITE_DENY


def _denial(action: int, first: str, second: str | None) -> str:
    if action == sqlite3.SQLITE_TRANSACTION:
        return _NO_TRANSACTIONS
    if action == sqlite3.SQLITE_ATTACH:
        return "an attached database would not be in the recovery log"
    if action == sqlite3.SQLITE_PRAGMA:
        name = first.lower()
        if name == "foreign_keys" and second is not None:
            return "it has no effect in a transaction; pass foreign_keys=True to SQLiteStore"
        if name == "wal_checkpoint" or (name in _FIXED_PRAGMAS and second is not None):
            return f"the store manages PRAGMA {name}"
    elif action in _CHANGES or action == sqlite3.SQLITE_UPDATE:
        names = [first, second or ""] if action in _CHANGES else [first]
        if any(name.lower().startswith(RESERVED) for name in names):
            return f"names that start with {RESERVED!r} are reserved"
    return ""


def _statements(script: str) -> Iterator[str]:
    statement = ""
    for part in script.removeprefix("\ufeff").split(";"):
        statement += part + ";"
        if sqlite3.complete_statement(statement):
            yield statement
            statement = ""
    if statement:
        yield statement[:-1]
