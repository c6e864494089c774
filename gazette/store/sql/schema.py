"""The store's own tables in the remote database."""

from collections.abc import Callable

from gazette.errors import GazetteError
from gazette.store.head import Entries
from gazette.store.sql.session import Session

_COLUMNS = {
    "gazette_checkpoints": "shard_fqn TEXT PRIMARY KEY, fence INTEGER NOT NULL, checkpoint {blob}",
    "gazette_tables": (
        "owner TEXT NOT NULL, name TEXT NOT NULL, entry {blob} NOT NULL, content {blob} NOT NULL, "
        "PRIMARY KEY (owner, name, entry)"
    ),
}
_OF_TABLE = "gazette_tables WHERE owner = ? AND name = ?"


def create_missing_tables(session: Session) -> None:
    """Only those that are missing, as the role may have no right to create any."""
    for table, columns in _COLUMNS.items():
        try:
            session.run_own(f"SELECT 1 FROM {table} WHERE 1 = 0")
        except GazetteError:
            raise
        except Exception:
            session.rollback()
            session.run_all(session.dialect.begin() + session.dialect.lock_schema())
            columns = columns.format(blob=session.dialect.blob)
            session.run_own(f"CREATE TABLE IF NOT EXISTS {table} ({columns})")
        session.commit()


def raise_fence(session: Session, fqn: str) -> tuple[int, bytes | None]:
    """Depose every earlier primary. Returns our fence, and the last checkpoint."""
    # Of two that start a shard at once, the second must find the first one's row.
    raised = "UPDATE gazette_checkpoints SET fence = fence + 1 WHERE shard_fqn = ?"
    session.run_all(session.dialect.begin())
    if not session.run_own(raised, fqn).rowcount:
        session.run_own(
            "INSERT INTO gazette_checkpoints (shard_fqn, fence, checkpoint) VALUES (?, 0, ?) "
            "ON CONFLICT DO NOTHING",
            fqn,
            b"",
        )
        session.run_own(raised, fqn)
    [(fence, checkpoint)] = session.rows(
        "SELECT fence, checkpoint FROM gazette_checkpoints WHERE shard_fqn = ?", fqn
    )
    session.commit()
    return fence, checkpoint


def forget_shards(session: Session, prefix: str) -> int:
    """Delete our rows for the shards whose names begin so, and count them. It does not commit."""
    session.run_all(session.dialect.begin())
    return sum(
        session.run_own(
            f"DELETE FROM {table} WHERE substr({column}, 1, {len(prefix):d}) = ?", prefix
        ).rowcount
        for table, column in (("gazette_checkpoints", "shard_fqn"), ("gazette_tables", "owner"))
    )


class SQLTable:
    def __init__(self, rows: Callable[..., list[tuple[bytes, ...]]], owner: str, name: str) -> None:
        self._rows = rows
        self._id = owner, name

    def get(self, key: bytes) -> bytes | None:
        found = self._rows(f"SELECT content FROM {_OF_TABLE} AND entry = ?", *self._id, key)
        return found[0][0] if found else None

    def put(self, key: bytes, value: bytes) -> None:
        self._rows(
            "INSERT INTO gazette_tables VALUES (?, ?, ?, ?) "
            "ON CONFLICT (owner, name, entry) DO UPDATE SET content = excluded.content",
            *self._id,
            key,
            value,
        )

    def delete(self, key: bytes) -> None:
        self._rows(f"DELETE FROM {_OF_TABLE} AND entry = ?", *self._id, key)

    def scan(self, start: bytes, end: bytes | None, limit: int | None = None) -> Entries:
        sql = f"SELECT entry, content FROM {_OF_TABLE} AND entry >= ?"
        sql += " ORDER BY entry" if end is None else " AND entry < ? ORDER BY entry"
        sql += "" if limit is None else f" LIMIT {limit:d}"
        bounds = (start,) if end is None else (start, end)
        return [(key, value) for key, value in self._rows(sql, *self._id, *bounds)]
