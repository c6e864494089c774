"""What each SQL engine does in its own way."""

from typing import ClassVar

import pyarrow as pa

from gazette.cli.gazctl.topic.ddl.engine import INDENT, SIMPLE_TYPES, Column, Engine, Files
from gazette.errors import InvalidInput

_INSTANT = pa.timestamp("us", "UTC")


def _cells(files: Files) -> list[Column]:
    names = [f"c{n}" for n in range(len(files.columns))] if files.format == "csv" else ["line"]
    return [Column(name, pa.string()) for name in names]


def _select(cells: list[str]) -> str:
    return "SELECT\n    " + ",\n    ".join(f"{cell} AS c{n}" for n, cell in enumerate(cells))


def _stored_and_folders(files: Files) -> tuple[list[Column], list[Column]]:
    by_name = {column.name: column for column in files.columns}
    stored = [column for column in files.columns if column.name not in files.partition_by]
    return stored, [by_name[name] for name in files.partition_by]


def _escaped(text: str, quote: str) -> str:
    return quote + text.replace("\\", "\\\\").replace(quote, "\\" + quote) + quote


class DuckDb(Engine):
    types = "VARCHAR;BIGINT;DOUBLE;BOOLEAN;DATE;DECIMAL(38, 18);TIMESTAMPTZ;TIMESTAMP;BLOB"

    def raw_table(self, table: str, files: Files) -> list[str]:
        paths = self.text(f"{files.folder}part-*/**/[0-9a-f]*-*-*.*")
        if files.format == "json":
            rows = f"SELECT json AS line FROM read_ndjson_objects({paths})"
        else:
            columns = ", ".join(f"{cell.name}: 'VARCHAR'" for cell in _cells(files))
            rows = (
                f"SELECT * FROM read_csv({paths}, columns = {{{columns}}},\n"
                "  auto_detect = false, header = false, quote = '\"', escape = '\"',\n"
                "  null_padding = true, allow_quoted_nulls = false, parallel = false)"
            )
        return [f"CREATE VIEW {table} AS\n{rows}"]

    def json_cells(self, table: str, columns: list[Column]) -> str:
        pointers = ("/" + each.name.replace("~", "~0").replace("/", "~1") for each in columns)
        return f"{_select([f'line ->> {self.text(each)}' for each in pointers])}\n  FROM {table}"

    def parquet_table(self, table: str, files: Files) -> list[str]:
        paths = self.text(f"{files.folder}**/part-*.parquet")
        options = "hive_partitioning = true, union_by_name = true"
        if folders := _stored_and_folders(files)[1]:
            types = (f"{self.text(each.name)}: '{self.type(each.type)}'" for each in folders)
            options += f", hive_types = {{{', '.join(types)}}}"
        # Spark writes times in a form that DuckDB takes for local ones.
        times = (self.name(each.name) for each in files.columns if each.type == _INSTANT)
        zoned = INDENT.join(f"make_timestamptz(epoch_us({name})) AS {name}" for name in times)
        rows = f"SELECT * REPLACE (\n  {zoned}\n)\nFROM read_parquet({paths},\n  {options})"
        return [f"CREATE VIEW {table} AS\n{rows}"]


class Hive(Engine):
    types = "STRING;BIGINT;DOUBLE;BOOLEAN;DATE;DECIMAL(38, 18);TIMESTAMP;TIMESTAMP;BINARY"
    schemes: ClassVar = {"s3": "s3a"}
    formats: ClassVar[tuple[str, ...]] = ("json", "parquet")  # Its CSV ends a row at any newline.
    reads_whole_folder = True
    notes: ClassVar[tuple[str, ...]] = (
        "Sessions need mapreduce.input.fileinputformat.input.dir.recursive=true for raw files.",
        "For Parquet, repeat MSCK REPAIR TABLE as folders are added.",
    )

    def name(self, name: str) -> str:
        if "${" in name:  # Which is substituted even within quotes.
            raise InvalidInput(f"this engine has no way to write the name {name!r}")
        return "`" + name.replace("`", "``") + "`"

    def text(self, text: str) -> str:
        return _escaped(text, "'").replace("${", "\\044{").replace(";", "\\073")

    def cast(self, cell: str, kind: pa.DataType) -> str:
        if pa.types.is_timestamp(kind):  # Its cast drops an offset, or gives null.
            return cell
        if kind == pa.bool_():  # Before Hive 3, any text is true.
            return f"{cell} = 'true'"
        return super().cast(cell, kind)

    def raw_table(self, table: str, files: Files) -> list[str]:
        made = f"CREATE EXTERNAL TABLE {table} {self.declared(_cells(files))}"
        return [f"{made}\nSTORED AS TEXTFILE\nLOCATION {self.text(files.folder)}"]

    def json_cells(self, table: str, columns: list[Column]) -> str:
        keys = ", ".join(self.text(column.name) for column in columns)
        cells = ", ".join(f"c{number}" for number in range(len(columns)))
        fields = f"LATERAL VIEW json_tuple(line, {keys}) j AS {cells}"
        return f"SELECT {cells} FROM {table}\n  {fields}\n  WHERE line LIKE '%{{%'"

    def parquet_table(self, table: str, files: Files) -> list[str]:
        for name in (each.name for each in files.columns if {*each.name} & {*".:"}):
            raise InvalidInput(f"a table of this engine cannot have a column named {name!r}")
        stored, folders = _stored_and_folders(files)
        made = f"CREATE EXTERNAL TABLE {table} {self.declared(stored)}\n"
        made += f"PARTITIONED BY {self.declared(folders)}\n" if folders else ""
        made += f"STORED AS PARQUET\nLOCATION {self.text(files.folder)}"
        return [made, f"MSCK REPAIR TABLE {table}"] if folders else [made]


class Spark(Hive):
    types = "STRING;BIGINT;DOUBLE;BOOLEAN;DATE;DECIMAL(38, 18);TIMESTAMP;TIMESTAMP_NTZ;BINARY"
    formats = Engine.formats
    reads_whole_folder = False
    notes = ("A session keeps its listing of the files. REFRESH TABLE renews it.",)

    def cast(self, cell: str, kind: pa.DataType) -> str:
        return Engine.cast(self, cell, kind)

    def raw_table(self, table: str, files: Files) -> list[str]:
        options = f"path {self.text(files.folder + 'part-*')}, recursiveFileLookup 'true'"
        if files.format == "csv":
            options += ",\n  multiLine 'true', escape '\"'"
        source = "csv" if files.format == "csv" else "text"
        made = f"CREATE TABLE {table} {self.declared(_cells(files))}"
        return [f"{made}\nUSING {source} OPTIONS ({options})"]

    def json_cells(self, table: str, columns: list[Column]) -> str:
        parsed = "from_json(line, 'map<string, string>', map('mode', 'FAILFAST'))"
        lines = f"(SELECT {parsed} AS doc FROM {table} WHERE line RLIKE '\\\\S') docs"
        return f"{_select([f'doc[{self.text(each.name)}]' for each in columns])}\n  FROM {lines}"

    def parquet_table(self, table: str, files: Files) -> list[str]:
        """Spark finds the folders' columns, and new folders, in the table's own log."""
        made = f"CREATE TABLE {table} {self.declared(_stored_and_folders(files)[0])}"
        return [f"{made}\nUSING parquet\nLOCATION {self.text(files.folder)}"]


class Trino(Engine):
    types = "varchar;bigint;double;boolean;date;decimal(38, 18);timestamp;timestamp;varbinary"
    formats = Hive.formats
    reads_whole_folder = True
    notes: ClassVar[tuple[str, ...]] = (
        "Use a Hive catalog with hive.recursive-directories=true, or raw files give no rows.",
        "For Parquet, repeat sync_partition_metadata as folders are added. Times are in UTC.",
    )

    def statements(self, files: Files, name: str, schema: str) -> list[str]:
        made = super().statements(files, name, schema)
        if files.partition_by:
            names = f"{self.text(schema or 'default')}, {self.text(name + '_files')}"
            made.append(f"CALL system.sync_partition_metadata({names}, 'FULL')")
        return made

    def type(self, kind: pa.DataType) -> str:
        if pa.types.is_list(kind):
            return f"array({self.type(kind.value_type)})"
        if pa.types.is_map(kind):
            return f"map({self.type(kind.key_type)}, {self.type(kind.item_type)})"
        if pa.types.is_struct(kind):
            return f"row({', '.join(f'{self.name(f.name)} {self.type(f.type)}' for f in kind)})"
        return super().type(kind)

    def cast(self, cell: str, kind: pa.DataType) -> str:
        if kind == _INSTANT:
            cell = f"from_iso8601_timestamp({cell}) AT TIME ZONE 'UTC'"
        elif kind == pa.timestamp("us"):
            cell = f"replace({cell}, 'T', ' ')"
        return super().cast(cell, kind)

    def raw_table(self, table: str, files: Files) -> list[str]:
        settings = f"format = 'TEXTFILE', external_location = {self.text(files.folder)}"
        return [f"CREATE TABLE {table} {self.declared(_cells(files))}\nWITH ({settings})"]

    def json_cells(self, table: str, columns: list[Column]) -> str:
        cells = []
        for column in columns:
            path = self.text("$[" + _escaped(column.name, '"') + "]")
            cell = f"json_extract_scalar(line, {path})"
            whole = f"nullif(json_format(json_extract(line, {path})), 'null')"
            cells.append(f"coalesce({cell}, {whole})" if column.is_json else cell)
        return f"{_select(cells)}\n  FROM {table} WHERE trim(line) <> ''"

    def parquet_table(self, table: str, files: Files) -> list[str]:
        stored, folders = _stored_and_folders(files)
        settings = f"format = 'PARQUET', external_location = {self.text(files.folder)}"
        if folders:
            names = ", ".join(self.text(name.lower()) for name in files.partition_by)
            settings += f",\n  partitioned_by = ARRAY[{names}]"
        return [f"CREATE TABLE {table} {self.declared([*stored, *folders])}\nWITH ({settings})"]


class Athena(Trino):
    """Its tables are declared as Hive's, and its views as Trino's."""

    notes = (
        "Run one statement at a time. Times are in UTC.",
        "For Parquet, repeat MSCK REPAIR TABLE as folders are added.",
    )

    def statements(self, files: Files, name: str, schema: str) -> list[str]:
        tables = Hive().statements(files, name, schema)[:-1]
        return [*tables, Engine.statements(self, files, name, schema)[-1]]


class BigQuery(Engine):
    types = "STRING;INT64;FLOAT64;BOOL;DATE;BIGNUMERIC;TIMESTAMP;DATETIME;BYTES"
    extensions = (".gz", ".raw")

    def statements(self, files: Files, name: str, schema: str) -> list[str]:
        if not schema:
            raise InvalidInput("BigQuery needs a dataset; name it with --schema")
        return super().statements(files, name, schema)

    def name(self, name: str) -> str:
        return _escaped(name, "`")

    def text(self, text: str) -> str:
        return _escaped(text, "'")

    def raw_table(self, table: str, files: Files) -> list[str]:
        options = [f"uris = [{self.text(files.folder + 'part-*')}]", "format = 'CSV'"]
        if files.format == "csv":
            options += ["allow_quoted_newlines = true", "allow_jagged_rows = true"]
        else:  # JSON has no bare tab or other control character within its values.
            options += ["field_delimiter = '\\x01'", "quote = ''"]
        if files.extension == ".gz":
            options.append("compression = 'GZIP'")
        made = f"CREATE EXTERNAL TABLE {table} {self.declared(_cells(files))}"
        return [f"{made}\nOPTIONS (\n  {INDENT.join(options)}\n)"]

    def json_cells(self, table: str, columns: list[Column]) -> str:
        cells = []
        for column in columns:
            value = f"doc[{self.text(column.name)}]"
            whole = f"coalesce(JSON_VALUE({value}), nullif(TO_JSON_STRING({value}), 'null'))"
            cells.append(whole if column.is_json else f"JSON_VALUE({value})")
        parsed = "PARSE_JSON(line, wide_number_mode => 'round')"
        lines = f"(SELECT {parsed} AS doc FROM {table} WHERE trim(line) <> '')"
        return f"{_select(cells)}\n  FROM {lines}"

    def parquet_table(self, table: str, files: Files) -> list[str]:
        made = f"CREATE EXTERNAL TABLE {table}\n"
        options = [f"uris = [{self.text(files.folder + '*.parquet')}]", "format = 'PARQUET'"]
        options.append("enable_list_inference = true")
        if folders := _stored_and_folders(files)[1]:
            made += f"WITH PARTITION COLUMNS {self.declared(folders)}\n"
            options.append(f"hive_partition_uri_prefix = {self.text(files.folder)}")
        return [f"{made}OPTIONS (\n  {INDENT.join(options)}\n)"]


class Snowflake(Engine):
    types = "STRING;BIGINT;DOUBLE;BOOLEAN;DATE;NUMBER(38, 18);TIMESTAMP_TZ;TIMESTAMP_NTZ;BINARY"
    schemes: ClassVar = {"gs": "gcs"}
    notes = (
        "Name your own storage integration in place of gazette.",
        "ALTER EXTERNAL TABLE ... REFRESH finds new files, unless you set up AUTO_REFRESH.",
    )

    def text(self, text: str) -> str:
        return super().text(text.replace("\\", "\\\\"))

    def type(self, kind: pa.DataType) -> str:
        return super().type(kind) if kind in SIMPLE_TYPES else "VARIANT"

    def raw_table(self, table: str, files: Files) -> list[str]:
        pattern = ".*part-[0-9]+/.*[0-9a-f]{40}[.][a-z]+"
        if files.format == "json":
            return self._table(table, files, [], pattern, "TYPE = JSON")
        cells = [f"c{n} STRING AS (value:c{n + 1}::STRING)" for n in range(len(files.columns))]
        form = "TYPE = CSV FIELD_OPTIONALLY_ENCLOSED_BY = '\"' ESCAPE_UNENCLOSED_FIELD = NONE"
        return self._table(table, files, cells, pattern, form)

    def json_cells(self, table: str, columns: list[Column]) -> str:
        cells = [f"value[{self.text(column.name)}]::STRING" for column in columns]
        return f"{_select(cells)}\n  FROM {table}"

    def parquet_table(self, table: str, files: Files) -> list[str]:
        columns = []
        for column in files.columns:
            value, kind = f"value[{self.text(column.name)}]", self.type(column.type)
            if column.name in files.partition_by:
                rest = f"split_part(metadata$filename, {self.text(f'/{column.name}=')}, 2)"
                value = f"nullif(split_part({rest}, '/', 1), '__HIVE_DEFAULT_PARTITION__')"
            columns.append(f"{self.name(column.name)} {kind} AS ({value}::{kind})")
        form = "TYPE = PARQUET BINARY_AS_TEXT = FALSE"
        return self._table(table, files, columns, ".*[.]parquet", form)

    def _table(
        self, table: str, files: Files, columns: list[str], pattern: str, form: str
    ) -> list[str]:
        """A stage may have the name of a table."""
        listed = f" (\n  {INDENT.join(columns)}\n)" if columns else ""
        return [
            f"CREATE STAGE {table} URL = {self.text(files.folder)} STORAGE_INTEGRATION = gazette",
            f"CREATE EXTERNAL TABLE {table}{listed}\nLOCATION = {self.text('@' + table)}\n"
            f"AUTO_REFRESH = FALSE PATTERN = '{pattern}'\nFILE_FORMAT = ({form})",
        ]


ENGINES: dict[str, Engine] = {
    "spark": Spark(),
    "hive": Hive(),
    "trino": Trino(),
    "athena": Athena(),
    "bigquery": BigQuery(),
    "snowflake": Snowflake(),
    "duckdb": DuckDb(),
}
