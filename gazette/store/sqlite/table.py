"""One of the framework's tables, as rows of a reserved SQLite table."""

from gazette.store.sqlite.guard import GuardedConnection

SCHEMA = (
    "CREATE TABLE IF NOT EXISTS _gazette (name TEXT, key BLOB, value BLOB NOT NULL, "
    "PRIMARY KEY (name, key)) WITHOUT ROWID"
)


class SQLiteTable:
    def __init__(self, connection: GuardedConnection, name: str) -> None:
        self._run = connection.run_own
        self._name = name

    def get(self, key: bytes) -> bytes | None:
        rows = self._run("SELECT value FROM _gazette WHERE name = ? AND key = ?", (self._name, key))
        return rows[0][0] if rows else None

    def put(self, key: bytes, value: bytes) -> None:
        self._run("INSERT OR REPLACE INTO _gazette VALUES (?, ?, ?)", (self._name, key, value))

    def delete(self, key: bytes) -> None:
        self._run("DELETE FROM _gazette WHERE name = ? AND key = ?", (self._name, key))

    def scan(
        self, start: bytes, end: bytes | None, limit: int | None = None
    ) -> list[tuple[bytes, bytes]]:
        below_end = "" if end is None else "AND key < :end"
        return self._run(
            f"SELECT key, value FROM _gazette WHERE name = :name AND key >= :start {below_end} "
            "ORDER BY key LIMIT :limit",
            {
                "name": self._name,
                "start": start,
                "end": end,
                "limit": -1 if limit is None else limit,
            },
        )
