"""The statements that tell a SQL engine of a topic's files, as far as engines agree.

A table holds the files' lines or cells as text, and a view gives them names and types. Engines'
own JSON tables differ too much in the names that they take, and in what they do with a misfit.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Literal

import pyarrow as pa

INDENT = ",\n  "
SIMPLE_TYPES: list[pa.DataType] = [
    pa.string(),
    pa.int64(),
    pa.float64(),
    pa.bool_(),
    pa.date32(),
    pa.decimal128(38, 18),
    pa.timestamp("us", "UTC"),
    pa.timestamp("us"),
    pa.binary(),
]


@dataclass(frozen=True)
class Column:
    name: str
    type: pa.DataType
    default: str | None = None
    is_json: bool = False
    """It may hold a list or an object, which raw files give as JSON text."""


@dataclass(frozen=True)
class Files:
    folder: str
    format: Literal["json", "csv", "parquet"]
    columns: list[Column]
    """In raw files, the UUID comes first."""
    extension: str = ""
    partition_by: tuple[str, ...] = ()


class Engine(ABC):
    types: ClassVar[str]
    """Its names for SIMPLE_TYPES, between semicolons."""
    schemes: ClassVar[dict[str, str]] = {}
    """Those that it spells otherwise than a journal's spec does."""
    extensions: ClassVar[tuple[str, ...]] = (".gz", ".zst", ".raw")
    formats: ClassVar[tuple[str, ...]] = ("json", "csv", "parquet")
    reads_whole_folder: ClassVar[bool] = False
    notes: ClassVar[tuple[str, ...]] = ()

    def statements(self, files: Files, name: str, schema: str) -> list[str]:
        def qualified(suffix: str) -> str:
            return ".".join(self.name(part) for part in (schema, name + suffix) if part)

        table = qualified("_files")
        if files.format == "parquet":
            made, query = self.parquet_table(table, files), self._exact_rows(table, files)
        else:
            made, query = self.raw_table(table, files), self._messages(table, files)
        return [*made, f"CREATE VIEW {qualified('')} AS\n{query}"]

    def _messages(self, table: str, files: Files) -> str:
        # Readers also take the UUID's field in either case, and Go's writers spell it UUID.
        field, count = files.columns[0].name, len(files.columns)
        spellings = (
            sorted({field.lower(), field.upper()} - {field}) if files.format == "json" else []
        )
        read = [*files.columns, *(Column(name, pa.string()) for name in spellings)]
        uuids = ", ".join(f"c{number}" for number in (0, *range(count, len(read))))
        own = [f"coalesce({uuids})" if spellings else "c0", *(f"c{n}" for n in range(1, count))]
        values = (
            f"{self._value(cell, column)} AS {self.name(column.name)}"
            for cell, column in zip(own, files.columns, strict=True)
        )
        uuid = f"lower(coalesce({uuids}, ''))"
        is_ack = (
            f"{uuid} LIKE '________-____-1___-__02-____________'\n"
            f"  AND substr({uuid}, 20, 1) IN ('8', '9', 'a', 'b')\n"
            f"  AND substr({uuid}, 21, 1) IN ('0', '4', '8', 'c')"
        )
        if files.format == "csv":
            every = ", ".join(f"c{number}" for number in range(len(files.columns)))
            cells, no_filler = table, f"\n  AND {uuid} <> 'uuid' AND coalesce({every}) IS NOT NULL"
        else:
            cells, no_filler = f"(\n  {self.json_cells(table, read)}\n) cells", ""
        return f"SELECT\n  {INDENT.join(values)}\nFROM {cells}\nWHERE NOT ({is_ack}){no_filler}"

    def _exact_rows(self, table: str, files: Files) -> str:
        """A batch that Spark wrote again leaves files that only Spark knows to pass over."""
        # Those that users filter on come first, so that the filter still skips files.
        place = dict.fromkeys([*files.partition_by, "_published_at", "_journal", "_offset"])
        names = INDENT.join(self.name(column.name) for column in files.columns)
        copy = f"row_number() OVER (PARTITION BY {', '.join(map(self.name, place))}"
        copy += f" ORDER BY {self.name('_offset')}) AS {self.name('_copy')}"
        rows = f"(\n  SELECT t.*, {copy}\n  FROM {table} t\n) copies"
        return f"SELECT\n  {names}\nFROM {rows}\nWHERE {self.name('_copy')} = 1"

    def _value(self, cell: str, column: Column) -> str:
        if column.default is not None:
            cell = f"coalesce({cell}, {self.text(column.default)})"
        if column.is_json or column.type in (pa.string(), pa.binary()):
            return cell
        if column.type == pa.timestamp("us", "UTC"):
            # The engine would give a time without an offset the zone of whoever asks.
            offset = f"substr({cell}, length({cell}) - 5, 1) IN ('+', '-')"
            cell = f"CASE WHEN {cell} LIKE '%Z' OR {offset} THEN {cell} ELSE {cell} || 'Z' END"
        return self.cast(cell, column.type)

    def cast(self, cell: str, kind: pa.DataType) -> str:
        return f"CAST({cell} AS {self.type(kind)})"

    def type(self, kind: pa.DataType) -> str:
        if pa.types.is_list(kind):
            return f"ARRAY<{self.type(kind.value_type)}>"
        if pa.types.is_map(kind):
            return f"MAP<{self.type(kind.key_type)}, {self.type(kind.item_type)}>"
        if pa.types.is_struct(kind):
            return f"STRUCT<{', '.join(f'{self.name(f.name)}: {self.type(f.type)}' for f in kind)}>"
        return self.types.split(";")[SIMPLE_TYPES.index(kind)]

    def declared(self, columns: list[Column]) -> str:
        listed = INDENT.join(f"{self.name(each.name)} {self.type(each.type)}" for each in columns)
        return f"(\n  {listed}\n)"

    def name(self, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def text(self, text: str) -> str:
        return "'" + text.replace("'", "''") + "'"

    @abstractmethod
    def raw_table(self, table: str, files: Files) -> list[str]:
        """For CSV, its columns are c0, c1 and so on."""

    @abstractmethod
    def json_cells(self, table: str, columns: list[Column]) -> str:
        """A query for the fields of each line as text, named c0, c1 and so on."""

    @abstractmethod
    def parquet_table(self, table: str, files: Files) -> list[str]: ...
