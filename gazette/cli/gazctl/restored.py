"""Opens the files that a recovery log was played into, to show that they are a database.

The log chose these files, so nothing in them may choose how they are opened.
"""

import contextlib
import json
import sqlite3
from pathlib import Path

from gazette.cli.gazctl.terminal import counted, printable
from gazette.errors import DataError

_SQLITE_MAGIC = b"SQLite format 3\0"


def describe(directory: Path) -> str:
    """What opened, and how much it holds. Raises DataError for a database that is damaged."""
    files = sorted(path for path in directory.rglob("*") if path.is_file())
    if not files:
        return "The log holds no files yet."
    if (directory / "CURRENT").is_file() or any(p.name.startswith("MANIFEST-") for p in files):
        return _describe_rocksdb(directory)
    if databases := [path for path in files if _is_sqlite(path)]:
        return "\n".join(map(_describe_sqlite, databases))
    if (directory / "state.json").is_file():
        return _describe_json(directory / "state.json")
    return f"No store that gazctl knows wrote these files ({len(files)}); they were not opened."


def _describe_rocksdb(directory: Path) -> str:
    from rocksdict import AccessType, DBRecoveryMode, Options, Rdict

    from gazette.store.rocksdb.keys import RESERVED

    # Raw mode for every family: in any other, rocksdict would unpickle what it reads.
    options = Options(raw_mode=True)
    options.create_if_missing(False)
    options.set_max_open_files(256)
    # As the store does. The default would take damage in a WAL for its end.
    options.set_wal_recovery_mode(DBRecoveryMode.tolerate_corrupted_tail_records())
    keys = 0
    try:
        families = dict.fromkeys(Rdict.list_cf(str(directory), options), options)
        # A read-only database cannot be closed, only dropped.
        database = Rdict(str(directory), options, families, AccessType.read_only())
        for name in families:
            cursor = database.get_column_family(name).iter()
            cursor.seek_to_first()
            while cursor.valid():
                keys += not cursor.key().startswith(RESERVED)
                cursor.next()
            cursor.status()  # Raises if the end was a damaged block.
    except Exception as error:  # rocksdict raises nothing more specific.
        raise DataError(f"the RocksDB database in {directory} does not open: {error}") from None
    return f"RocksDB opens, and holds {counted(keys, 'key')}."


def _is_sqlite(path: Path) -> bool:
    with path.open("rb") as file:
        return path.suffix in (".db", ".sqlite") or file.read(len(_SQLITE_MAGIC)) == _SQLITE_MAGIC


def _describe_sqlite(path: Path) -> str:
    # Immutable leaves no lock files behind, but would overlook a write-ahead log.
    mode = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
    try:
        with contextlib.closing(
            sqlite3.connect(f"{path.resolve().as_uri()}?{mode}", uri=True)
        ) as db:
            db.execute("PRAGMA trusted_schema = OFF")
            (verdict,) = db.execute("PRAGMA integrity_check(1)").fetchone()
            tables = db.execute(
                "SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0"
                " AND name NOT GLOB 'sqlite_*' AND name NOT GLOB '_gazette*' ORDER BY name"
            ).fetchall()
            rows = [f"{printable(name)} ({counted(_rows(db, name), 'row')})" for (name,) in tables]
    except sqlite3.Error as error:
        verdict = str(error)
    if verdict != "ok":
        raise DataError(f"the SQLite database {path} is damaged: {printable(verdict)}")
    held = ", ".join(rows) or "no tables"
    return (
        f"SQLite opens {printable(path.name)}, which passes its integrity check and holds {held}."
    )


def _rows(db: sqlite3.Connection, table: str) -> int:
    quoted = table.replace('"', '""')
    return int(db.execute(f'SELECT count(*) FROM "{quoted}"').fetchone()[0])


def _describe_json(path: Path) -> str:
    try:
        _offsets, state, *_ = map(json.loads, path.read_bytes().splitlines())
    except (ValueError, RecursionError) as error:
        raise DataError(f"the JSON state in {path} is damaged: {error}") from None
    size = f", and holds {counted(len(state), 'key')}" if isinstance(state, dict) else ""
    return f"The JSON state opens{size}."
