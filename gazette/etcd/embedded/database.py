"""Every recent version of every key, in SQLite. Blocking; for one thread."""

import contextlib
import secrets
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gazette.errors import DataError, InvalidInput
from gazette.etcd.stubs import mvcc

FORMAT_VERSION = 1
_LIVE = 2**62

# A row is visible from mod_revision until just before `ended`. A deletion is a row with
# version 0 that is never visible, and is there for watches.
_SCHEMA = f"""
CREATE TABLE state (cluster_id, member_id, revision, compacted);
CREATE TABLE versions (key BLOB, value BLOB, create_revision INT, mod_revision INT,
                       version INT, lease INT, ended INT);
CREATE INDEX by_key ON versions (key, ended);
CREATE INDEX by_revision ON versions (mod_revision);
PRAGMA user_version = {FORMAT_VERSION};
"""
_FIELDS = ("key", "value", "create_revision", "mod_revision", "version", "lease")
_SELECT = f"SELECT {', '.join(_FIELDS)} FROM versions"


class Database:
    def __init__(self, path: Path, history: int) -> None:
        self._history = history
        self._wrote = False
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._db = sqlite3.connect(path, isolation_level=None, timeout=0)
        except (OSError, sqlite3.Error) as error:
            raise InvalidInput(f"cannot open {path} as etcd's data file: {error}") from None
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self._db.close)
            try:
                state = self._prepare(path)
            except sqlite3.Error as error:
                if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                    raise InvalidInput(f"{path} is in use by another server; stop that") from None
                raise DataError(f"cannot read etcd's data in {path}: {error}") from None
            on_failure.pop_all()
        self.cluster_id, self.member_id, self.revision, self.compacted = state

    def _prepare(self, path: Path) -> tuple[int, int, int, int]:
        self._db.execute("PRAGMA locking_mode = EXCLUSIVE")
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        empty = not self._db.execute("SELECT 1 FROM sqlite_master").fetchall()
        if not empty and version != FORMAT_VERSION:
            raise DataError(
                f"{path} has format version {version}, and this release reads {FORMAT_VERSION};"
                " use the release that wrote it, or another directory"
            )
        self._db.execute("PRAGMA journal_mode = WAL")
        self._db.execute("PRAGMA synchronous = FULL")
        if empty:
            state = f"INSERT INTO state VALUES ({random_id()}, {random_id()}, 1, 0);"
            self._db.executescript(f"BEGIN; {_SCHEMA} {state} COMMIT;")
        return tuple(self._db.execute("SELECT * FROM state").fetchone())

    def close(self) -> None:
        self._db.close()

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """All writes inside share one new revision, and are on disk at the end, or none is."""
        revision, compacted = self.revision, self.compacted
        self._db.execute("BEGIN")
        try:
            yield
            # Trimming in steps of a quarter spares most commits the scan.
            if self.revision - self.compacted > self._history * 1.25:
                self.compact(self.revision - self._history)
            if (self.revision, self.compacted) != (revision, compacted):
                self._db.execute(
                    "UPDATE state SET revision = ?, compacted = ?", (self.revision, self.compacted)
                )
            self._db.commit()
        except BaseException:
            self.revision, self.compacted = revision, compacted
            self._db.rollback()
            raise
        finally:
            self._wrote = False

    def read(self, key: bytes, end: bytes = b"", revision: int = 0, limit: int = -1) -> list[Any]:
        where, values = self._visible(key, end, revision)
        return self._select(f"{where} ORDER BY key LIMIT ?", *values, limit)

    def count(self, key: bytes, end: bytes, revision: int) -> int:
        where, values = self._visible(key, end, revision)
        query = f"SELECT count(*) FROM versions WHERE {where}"
        return int(self._db.execute(query, values).fetchone()[0])

    def leased(self) -> list[Any]:
        return self._select("lease != 0 AND ended = ? ORDER BY key", _LIVE)

    def changes(self, key: bytes, end: bytes, first: int, last: int) -> list[Any]:
        """The writes of revisions `first` to `last`, in order."""
        found = self._select(
            "mod_revision BETWEEN ? AND ? ORDER BY mod_revision, rowid", first, last
        )
        return [kv for kv in found if in_range(kv.key, key, end)]

    def put(self, key: bytes, value: bytes, lease: int, previous: Any | None) -> None:
        revision = self._supersede(key)
        created = previous.create_revision if previous else revision
        version = previous.version + 1 if previous else 1
        self._insert(key, value, created, revision, version, lease, _LIVE)

    def delete(self, key: bytes) -> None:
        revision = self._supersede(key)
        self._insert(key, b"", 0, revision, 0, 0, revision)

    def compact(self, revision: int) -> None:
        self._db.execute(
            "DELETE FROM versions WHERE ended <= :at AND mod_revision < :at", {"at": revision}
        )
        self.compacted = revision

    def _supersede(self, key: bytes) -> int:
        if not self._wrote:
            self._wrote = True
            self.revision += 1
        self._db.execute(
            "UPDATE versions SET ended = ? WHERE key = ? AND ended = ?", (self.revision, key, _LIVE)
        )
        return self.revision

    def _insert(self, *row: bytes | int) -> None:
        self._db.execute("INSERT INTO versions VALUES (?, ?, ?, ?, ?, ?, ?)", row)

    def _select(self, where: str, *values: bytes | int) -> list[Any]:
        rows = self._db.execute(f"{_SELECT} WHERE {where}", values)
        return [mvcc.KeyValue(**dict(zip(_FIELDS, row, strict=True))) for row in rows]

    def _visible(self, key: bytes, end: bytes, revision: int) -> tuple[str, list[bytes | int]]:
        at = revision if revision > 0 else self.revision
        when = "+mod_revision <= ? AND ended > ?"  # The plus keeps SQLite on the index by key.
        if not end:
            return f"key = ? AND {when}", [key, at, at]
        if end == b"\0":
            return f"key >= ? AND {when}", [key, at, at]
        return f"key >= ? AND key < ? AND {when}", [key, end, at, at]


def in_range(candidate: bytes, key: bytes, end: bytes) -> bool:
    """etcd's ranges: no end means the one key, and a zero byte means no upper bound."""
    return key <= candidate and (end == b"\0" or candidate < end) if end else candidate == key


def random_id() -> int:
    return 1 + secrets.randbits(62)
