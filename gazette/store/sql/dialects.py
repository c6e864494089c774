"""What differs between databases. Plain DB-API is enough; PostgreSQL gets stronger guards."""

import hashlib
import sys
from typing import Any

from gazette.errors import InvalidInput

_MARKERS = {"qmark": "?", "format": "%s", "pyformat": "%s"}


class Dialect:
    """Lists the statements for each step. `?` stands for a parameter."""

    blob = "BLOB"
    has_read_only_mode = False

    def __init__(self, driver: Any, fqn: str, idle_seconds: float) -> None:
        if driver.paramstyle not in _MARKERS:
            raise InvalidInput(
                f"SQLStore needs a driver whose parameters are ? or %s; {driver.__name__} "
                f"has the style {driver.paramstyle!r}"
            )
        self.marker = _MARKERS[driver.paramstyle]
        # Python's own driver begins a transaction only before INSERT, UPDATE and DELETE.
        self._begin = ["BEGIN IMMEDIATE"] if driver.__name__ == "sqlite3" else []
        self._fqn = fqn
        self._idle_seconds = idle_seconds

    def on_connect(self) -> list[str]:
        return []

    def lock_schema(self) -> list[str]:
        return []

    def begin(self) -> list[str]:
        return self._begin

    def guard(self) -> list[str]:
        """Marks the transaction in a way that does not outlive it."""
        return ["SAVEPOINT gazette_guard"]

    def unguard(self) -> list[str]:
        """Fails if the marked transaction has ended."""
        return ["RELEASE SAVEPOINT gazette_guard"]

    def begin_reading(self) -> list[str]:
        return self._begin


class PostgreSQL(Dialect):
    blob = "BYTEA"
    has_read_only_mode = True

    def on_connect(self) -> list[str]:
        key, milliseconds = _lock_key(self._fqn), max(1, int(self._idle_seconds * 1000))
        return [
            # So that whatever follows a user's ROLLBACK can write nothing.
            "SET default_transaction_read_only = on",
            f"SET idle_in_transaction_session_timeout = {milliseconds}",
            f"SET lock_timeout = {2 * milliseconds}",
            # Outputs are acknowledged after a commit, so a crash must not undo it.
            "SELECT set_config(name, CASE WHEN setting IN ('off', 'local') THEN 'on' "
            "ELSE setting END, false) FROM pg_settings WHERE name = 'synchronous_commit'",
            # A frozen primary may hold row locks. Each session of a shard holds this advisory
            # lock, by which its successor finds and ends it. Another role's must time out.
            "SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid) "
            f"WHERE locktype = 'advisory' AND objsubid = 1 AND classid = {key >> 32} "
            f"AND objid = {key & 0xFFFFFFFF} AND datname = current_database() "
            "AND usename = current_user",
            f"SELECT pg_advisory_lock_shared({key})",
        ]

    def lock_schema(self) -> list[str]:
        return [f"SELECT pg_advisory_xact_lock({_lock_key('gazette schema')})"]

    def begin(self) -> list[str]:
        return ["SET TRANSACTION READ WRITE"]

    def guard(self) -> list[str]:
        # A held cursor runs at COMMIT. This one fails, and the commit with it, unless it is closed.
        return [
            "DECLARE gazette_guard NO SCROLL CURSOR WITH HOLD FOR "
            "SELECT current_setting('only the store may commit')"
        ]

    def unguard(self) -> list[str]:
        return ["CLOSE gazette_guard"]

    def begin_reading(self) -> list[str]:
        return ["SET TRANSACTION READ ONLY"]  # A pooler may have swapped the session.


def driver_of(connection: object) -> Any:
    """The DB-API module that made a connection."""
    for kind in type(connection).__mro__:
        module = sys.modules.get(kind.__module__.partition(".")[0])
        if hasattr(module, "paramstyle"):
            return module
    raise InvalidInput(f"connect must return a DB-API connection, not {type(connection).__name__}")


def dialect_of(driver: Any, fqn: str, idle_seconds: float) -> Dialect:
    kind = PostgreSQL if driver.__name__.startswith("psycopg") else Dialect
    return kind(driver, fqn, idle_seconds)


def _lock_key(name: str) -> int:
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:8]) >> 1
