"""The table as it was at one position in the log, which a temporary slot provides."""

import secrets
from collections.abc import Callable, Sequence
from typing import Any

from gazette.connectors.postgres.connection import Connection
from gazette.connectors.postgres.cursor import Key, Moment
from gazette.connectors.postgres.slots import parse_lsn
from gazette.connectors.postgres.tables import Definition
from gazette.connectors.postgres.values import Convert, cells_of

Row = tuple[Key, dict[str, Any]]

_MOST_ROWS = 2000
_MOST_BYTES = 1 << 20


class Snapshot:
    """It is of use once `is_taken`. `link` takes replication commands, and `db` will read rows."""

    moment: Moment
    table: Definition

    def __init__(self, link: Connection, db: Connection) -> None:
        self._link, self._db = link, db
        self._columns: list[tuple[str, Convert]] = []
        self._is_locking = self._is_copying = False
        self.is_taken = False

    def begin(self) -> None:
        self._link.send(
            f"CREATE_REPLICATION_SLOT gazette_snapshot_{secrets.token_hex(8)} "
            "TEMPORARY LOGICAL pgoutput EXPORT_SNAPSHOT"
        )

    def wait(self, seconds: float, name: str, describe: Callable[[Connection], Definition]) -> None:
        """For the transactions that were open at `begin`, and then for the table's lock."""
        db = self._db
        if not self._is_locking:
            if (slot := self._link.answer(seconds)) is None:
                return
            (now,) = db.run(
                "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; "
                f"SET TRANSACTION SNAPSHOT {db.literal(slot[2])}; "
                "SELECT (extract(epoch FROM now() - timestamptz '2000-01-01') * 1e6)::int8"
            )
            self._link.close()
            self.moment = Moment(parse_lsn(slot[1]), int(now))
            # Unlike LOCK TABLE, this needs no more than the right to read some column.
            db.send(f"SELECT FROM {name} LIMIT 0")
            self._is_locking = True
        if db.answer(seconds) is not None:
            self.table = describe(db)
            self._columns = [(name, db.converter(t)) for name, t in self.table.columns.items()]
            # The key's index gives the order, and the comparisons must be its own.
            operators = db.literal(self.table.operators)
            db.run(f"SET enable_sort = off; SELECT set_config('search_path', {operators}, true)")
            self.is_taken = True

    def select(self, after: Key | None, keys: Sequence[Key] | None) -> None:
        """The rows with these keys if there are any, or else those after a key.

        The server compares the keys, as only it knows their types and collations.
        """
        columns = ", ".join(map(self._db.identifier, self.table.columns))
        key = ", ".join(map(self._db.identifier, self.table.key))
        if keys:
            condition = f"({key}) IN ({', '.join(map(self._values, keys))})"
        else:
            condition = "true" if after is None else f"({key}) > {self._values(after)}"
        self._is_copying = False
        self._db.send(
            f"COPY (SELECT {columns} FROM {self.table.name} WHERE {condition} ORDER BY {key}) "
            "TO STDOUT"
        )

    def read(self, seconds: float) -> tuple[list[Row], bool]:
        """Some of the rows that were selected, and whether they are the last."""
        names = list(self.table.columns)
        key_at = [names.index(name) for name in self.table.key]
        rows: list[Row] = []
        size = 0
        if not self._is_copying:
            if self._db.answer(seconds) is None:
                return rows, False
            self._is_copying = True
        while len(rows) < _MOST_ROWS and size < _MOST_BYTES:
            if not (line := self._db.read(seconds)):
                return rows, line is not None
            size += len(line)
            cells = cells_of(line)
            row = {
                name: None if cell is None else convert(cell)
                for (name, convert), cell in zip(self._columns, cells, strict=True)
            }
            rows.append((tuple([cells[at] or "" for at in key_at]), row))
        return rows, False

    def close(self) -> None:
        self._link.close()
        self._db.close()

    def _values(self, key: Key) -> str:
        return f"({', '.join(map(self._db.literal, key))})"
