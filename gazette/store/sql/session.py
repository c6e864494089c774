"""One connection, and what its failures mean."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from typing import Any

from gazette.errors import GazetteError, InvalidInput, Unavailable
from gazette.store.sql.dialects import dialect_of, driver_of

# SQLSTATEs: a lost connection, a deadlock or conflict, no resources, a shutdown, a lock time-out.
_PASSING = ("08", "40", "53", "57P", "55P03")
_READ_ONLY = "25006"
_NOT_SUPPORTED = "0A000"


class SQLResult:
    """All the rows of a statement, to be read as from a DB-API cursor."""

    def __init__(self, cursor: Any) -> None:
        self.description: Any = cursor.description
        self._rows: Iterator[Any] = iter(cursor.fetchall() if self.description else ())
        self.rowcount: int = cursor.rowcount

    def fetchone(self) -> Any:
        return next(self._rows, None)

    def fetchall(self) -> list[Any]:
        return list(self._rows)

    def __iter__(self) -> Iterator[Any]:
        return self._rows


class Session:
    def __init__(
        self, where: str, connect: Callable[[], Any], fqn: str, idle_seconds: float
    ) -> None:
        self._where = where
        self.failure: GazetteError | None = None
        """Raised again by every later call, so that swallowing it cannot lead to a commit."""
        try:
            self._connection = connect()
        except Exception as error:
            # By name, as only a connection tells which driver this is.
            names = {kind.__name__ for kind in type(error).__mro__}
            if names & {"OperationalError", "InterfaceError", "OSError"}:
                raise Unavailable(f"{where} cannot connect: {error}") from error
            raise
        self._driver = driver_of(self._connection)
        try:
            self.dialect = dialect_of(self._driver, fqn, idle_seconds)
            if getattr(self._connection, "autocommit", False) is True:
                raise InvalidInput(f"{where} needs a connection without autocommit")
        except BaseException:
            self.close()
            raise

    def execute(self, sql: Any, parameters: Any = None, *, many: bool = False) -> SQLResult:
        def run() -> SQLResult:
            with closing(self._connection.cursor()) as cursor:
                method = cursor.executemany if many else cursor.execute
                method(sql) if parameters is None else method(sql, parameters)
                return SQLResult(cursor)

        result: SQLResult = self._attempt(run, is_begin=sql in self.dialect.begin())
        return result

    def run_own(self, sql: str, *parameters: object) -> SQLResult:
        return self.execute(sql.replace("?", self.dialect.marker), parameters or None)

    def rows(self, sql: str, *parameters: object) -> list[tuple[Any, ...]]:
        """Tuples with plain bytes, whatever the connection's row factory."""
        return [
            tuple(
                bytes(cell) if isinstance(cell, memoryview) else cell
                for cell in (row.values() if isinstance(row, Mapping) else row)
            )
            for row in self.run_own(sql, *parameters)
        ]

    def run_all(self, statements: list[str]) -> None:
        for statement in statements:
            self.execute(statement)

    def commit(self) -> None:
        self._attempt(self._connection.commit)

    def rollback(self) -> None:
        self._attempt(self._connection.rollback)

    def close(self) -> None:
        with suppress(self._driver.Error):
            self._connection.close()

    def _attempt(self, call: Callable[[], Any], *, is_begin: bool = False) -> Any:
        if self.failure is not None:
            raise self.failure
        try:
            return call()
        except self._driver.Error as error:
            if self._driver.__name__ == "sqlite3" and "in that same thread" in str(error):
                self.failure = InvalidInput(
                    f"{self._where} is used from two threads, as it is with async handlers; "
                    "pass check_same_thread=False to sqlite3.connect"
                )
                raise self.failure from error
            state = getattr(error, "sqlstate", None) or getattr(error, "pgcode", None) or ""
            # How a standby refuses to write. During a fail-over, the address may still lead to one.
            is_demoted = is_begin and state == _NOT_SUPPORTED
            if is_demoted or state.startswith(_PASSING) or self._is_lost():
                self.failure = Unavailable(f"{self._where} lost its transaction: {error}")
                self.close()
                raise self.failure from error
            if state == _READ_ONLY:
                raise InvalidInput(
                    f"{self._where} cannot write here ({error}): queries are read-only, and so is "
                    "whatever follows a ROLLBACK"
                ) from error
            raise

    def _is_lost(self) -> bool:
        try:
            with closing(self._connection.cursor()) as cursor:
                cursor.execute("SELECT 1")
        except self._driver.Error as error:
            # Other errors only say that the transaction has failed.
            return isinstance(error, self._driver.OperationalError | self._driver.InterfaceError)
        return False
