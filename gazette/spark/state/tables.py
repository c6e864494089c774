"""A table of a SQLite store as rows. SQLite types each value, so the columns follow from those."""

import contextlib
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from gazette.errors import Conflict, InvalidInput
from gazette.spark.state.copies import SQLiteCopy
from gazette.store.contract import Store
from gazette.store.sqlite.guard import RESERVED

_ROWS = 4096
_KINDS = {"blob": pa.binary(), "text": pa.string(), "real": pa.float64(), "integer": pa.int64()}
"""Each can hold the ones after it."""
_EXACT_AS_REAL = 2**53


@dataclass(frozen=True)
class Survey:
    """A row for each table, and for each kind of value in the columns of the one that is wanted."""

    table: str | None
    """None stands for the only one."""

    def columns(self) -> pa.Schema:
        return pa.schema(dict.fromkeys(["table", "column", "kind"], pa.string()))

    def batches(self, store: Store, _: object) -> Iterator[pa.RecordBatch]:
        if not isinstance(store, SQLiteCopy):
            found = [{"kind": type(store).__name__}]
        else:
            with contextlib.closing(sqlite3.connect(store.path)) as db:
                found = [{"kind": "SQLiteStore"}, *self._of_tables(db)]
        yield pa.RecordBatch.from_pylist(found, schema=self.columns())

    def _of_tables(self, db: sqlite3.Connection) -> Iterator[dict[str, str]]:
        for table in (tables := _tables_in(db)):
            yield {"table": table}
            if table == self.table or (self.table is None and len(tables) == 1):
                for column, kinds in _kinds_in(db, table).items():
                    yield from ({"table": table, "column": column, "kind": kind} for kind in kinds)

    def conclude(self, title: str, rows: Iterable[Any]) -> "Rows":
        """From what all the shards found."""
        tables: dict[str, dict[str, set[str]]] = {}
        for row in filter(lambda row: row["table"] is not None, rows):
            columns = tables.setdefault(row["table"], defaultdict(set))
            if row["column"] is not None:
                columns[row["column"]].add(row["kind"])
        table = self.table or (min(tables) if len(tables) == 1 else None)
        if table is None or table not in tables:
            asked = f"no table {table!r}" if table else "no single table; give table="
            raise InvalidInput(
                f"{title} has {asked}; it has: {', '.join(sorted(tables)) or 'none'}"
            )
        return Rows(table, {name: _widest(kinds) for name, kinds in tables[table].items()})


@dataclass(frozen=True)
class Rows:
    table: str
    kinds: dict[str, str]

    def columns(self) -> pa.Schema:
        return pa.schema({name: _KINDS[kind] for name, kind in self.kinds.items()})

    def batches(self, store: Store, _: object) -> Iterator[pa.RecordBatch]:
        assert isinstance(store, SQLiteCopy)
        with contextlib.closing(sqlite3.connect(store.path)) as db:
            if self.table not in _tables_in(db):  # It is made on its first insert.
                return
            held = _kinds_in(db, self.table)
            for name, kinds in held.items():
                if (
                    name not in self.kinds
                    or _widest({*kinds, self.kinds[name]}) != self.kinds[name]
                ):
                    raise Conflict(
                        f"column {name} of {self.table} is new, or has a new kind of value; call "
                        "read_state again"
                    )
            names = ", ".join(_quoted(name) if name in held else "NULL" for name in self.kinds)
            cursor = db.execute(f"SELECT {names} FROM {_quoted(self.table)}")
            while page := cursor.fetchmany(_ROWS):
                arrays = map(_as_kind, zip(*page, strict=True), self.kinds.values())
                yield pa.record_batch(list(arrays), schema=self.columns())


def _tables_in(db: sqlite3.Connection) -> list[str]:
    names = db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
    return [name for (name,) in names if name != RESERVED and not name.startswith("sqlite_")]


def _kinds_in(db: sqlite3.Connection, table: str) -> dict[str, set[str]]:
    """A column that has only nulls goes by its declared type, if it has one."""
    listed = db.execute("SELECT name, type FROM pragma_table_xinfo(?) WHERE hidden <> 1", [table])
    declared = dict(listed.fetchall())
    kinds = ", ".join(
        f"group_concat(DISTINCT CASE WHEN typeof({name}) = 'integer' AND {name} NOT BETWEEN "
        f"-{_EXACT_AS_REAL} AND {_EXACT_AS_REAL} THEN 'large' ELSE typeof({name}) END)"
        for name in map(_quoted, declared)
    )
    found = db.execute(f"SELECT {kinds} FROM {_quoted(table)}").fetchone()
    return {
        name: set((text or "null").split(",")) - {"null"} or {_affinity(declared[name])}
        for name, text in zip(declared, found, strict=True)
    }


def _affinity(declared: str) -> str:
    words = {"INT": "integer", "CHAR": "text", "CLOB": "text", "TEXT": "text", "BLOB": "blob"}
    words |= dict.fromkeys(["REAL", "FLOA", "DOUB"], "real")
    return next((kind for word, kind in words.items() if word in declared.upper()), "null")


def _widest(kinds: set[str]) -> str:
    if "large" in kinds:  # A double would round it.
        kinds = kinds | {"text" if "real" in kinds else "integer"}
    return next((kind for kind in _KINDS if kind in kinds), "text")


def _as_kind(values: tuple[Any, ...], kind: str) -> pa.Array:
    if kind in ("text", "blob"):
        values = tuple(repr(each) if isinstance(each, int | float) else each for each in values)
    return pa.array(values, _KINDS[kind])


def _quoted(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""'))
