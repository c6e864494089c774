"""Runs an operator's SQL on a shard's database, where it can change nothing and cannot run long."""

import contextlib
import sqlite3
import time
from typing import Any

from gazette.errors import InvalidInput
from gazette.store.sqlite.store import SQLiteStore

MAX_SECONDS = 5.0
MAX_RESULT_BYTES = 16 << 20
# With the columns, this bounds a single row, and a single call of a function.
_MAX_VALUE_BYTES = 1 << 20
_MAX_COLUMNS = 500
_STEPS_BETWEEN_CHECKS = 100
# Some others set limits for the whole process. Full-text search asks for the last two.
_PRAGMAS = frozenset(
    [
        "foreign_key_list",
        "index_info",
        "index_list",
        "index_xinfo",
        "table_info",
        "table_list",
        "table_xinfo",
        "freelist_count",
        "page_count",
        "user_version",
        "data_version",
        "page_size",
    ]
)


def select(store: SQLiteStore, sql: str, max_rows: int) -> tuple[list[str], list[Any]]:
    """The columns and rows, as of the last commit."""
    deadline = time.monotonic() + MAX_SECONDS
    uri = f"{store._path.absolute().as_uri()}?mode=ro"
    with contextlib.closing(sqlite3.connect(uri, uri=True, isolation_level=None)) as connection:
        connection.text_factory = lambda raw: raw.decode(errors="replace")
        connection.execute("PRAGMA query_only = on")  # Temporary tables too.
        connection.execute("SELECT count(*) FROM sqlite_master")  # Loads it, before the limits.
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _MAX_VALUE_BYTES)
        connection.setlimit(sqlite3.SQLITE_LIMIT_COLUMN, _MAX_COLUMNS)
        connection.set_authorizer(_authorize)
        connection.set_progress_handler(lambda: time.monotonic() > deadline, _STEPS_BETWEEN_CHECKS)
        try:
            cursor = connection.execute(sql)
            return [column[0] for column in cursor.description or ()], _rows(cursor, max_rows)
        except (sqlite3.Error, ValueError) as error:
            cause = {
                sqlite3.SQLITE_INTERRUPT: f"it was stopped after {MAX_SECONDS:g}s",
                sqlite3.SQLITE_READONLY: "the statement must be read-only",
                sqlite3.SQLITE_AUTH: "the statement must be read-only, and stay in this database",
                sqlite3.SQLITE_TOOBIG: f"a value has more than {_MAX_VALUE_BYTES:,} bytes",
            }.get(getattr(error, "sqlite_errorcode", 0), error)
            raise InvalidInput(f"cannot run {sql.strip()[:80]!r}: {cause}") from None


def _rows(cursor: sqlite3.Cursor, max_rows: int) -> list[Any]:
    rows, size = [], 0
    for row in cursor:
        rows.append(row)
        size += sum(8 + (len(cell) if isinstance(cell, str | bytes) else 0) for cell in row)
        if len(rows) > max_rows:
            raise InvalidInput(
                f"the result has over {max_rows:,} rows; add a LIMIT, or raise --limit"
            )
        if size > MAX_RESULT_BYTES:
            raise InvalidInput(f"the result has over {MAX_RESULT_BYTES:,} bytes; select less")
    return rows


def _authorize(action: int, first: str | None, *_: object) -> int:
    is_other_pragma = action == sqlite3.SQLITE_PRAGMA and (first or "").lower() not in _PRAGMAS
    # VACUUM INTO attaches its file too.
    is_denied = is_other_pragma or action == sqlite3.SQLITE_ATTACH
    return sqlite3.SQLITE_DENY if is_denied else sqlite3.SQLITE_OK
