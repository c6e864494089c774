"""CSV as records: the header names the fields, and the schema types the cells."""

import bisect
import itertools
import re
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from gazette.errors import InvalidInput
from gazette.ingest.cells import Cells, flags_for_dates, infer_field
from gazette.ingest.columns import JsonColumn, as_rows, check_distinct, of_cells
from gazette.ingest.csv_tables import CsvTables, Table
from gazette.ingest.options import FileOptions
from gazette.ingest.rows import Reading, Rows, field_names
from gazette.message.record.document import Schema
from gazette.message.record.schemas import INFERRED, fields_of, kinds_of, required_of, title_of

_SAMPLED_CELLS = 20


def read_csv(
    blocks: Iterator[bytes], options: FileOptions, schema: Schema | None, key: Sequence[str]
) -> Reading:
    source = CsvTables(blocks, options)
    fields = fields_of(schema)
    names = field_names(source.header, [*fields, *key])
    earlier = {}
    if schema and schema.get(INFERRED):
        earlier, schema = fields, None
    if schema is None:
        names = _spelt_as_key(source.header, names, key, earlier)
    check_distinct([name for name in names if name])
    _check_header(source, names, options, schema, key)
    reading = Reading(iter(()), "line", source.line_of(source.header))
    tables = iter(source)
    if schema is None:
        tables = itertools.chain([first := next(tables)], tables)
        fields = _infer(names, first, options, key, earlier)
        reading.inferred = {"type": "object", "title": "row", "properties": fields, "required": []}
        reading.inferred[INFERRED] = True
        kinds = (f"{name} {max(kinds_of(field) - {'null'})}" for name, field in fields.items())
        reading.notes.append(
            f"the topic has no schema, so the columns are: {', '.join(kinds)}. To give them the "
            "names and types of a class, start its application before the first load"
        )
        reading.notes += _about_dates(names, first, fields, options)
    # A first column without a name is the row number that pandas and R write.
    elif not names[0]:
        reading.notes.append("the first column has no name, and is left out")
    cells = {
        at: Cells(name, fields.get(name, {}), options)
        for at, name in enumerate(names)
        if name or at or schema is None
    }
    reading.batches = (_rows(source, table, cells, options) for table in tables)
    return reading


def _spelt_as_key(
    header: list[str], names: list[str], key: Sequence[str], earlier: dict[str, Schema]
) -> list[str]:
    """Whoever calls the column `User ID` the key `user_id` will spell the other fields so too."""
    columns = dict(zip(names, header, strict=True))
    if not any(
        _snake_case(columns[name]) == name != columns[name] for name in columns.keys() & key
    ):
        return names
    return [name if name in earlier or name in key else _snake_case(name) for name in names]


def _snake_case(name: str) -> str:
    return re.sub(r"[\s-]+|(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()


def _check_header(
    source: CsvTables,
    names: list[str],
    options: FileOptions,
    schema: Schema | None,
    key: Sequence[str],
) -> None:
    fields = fields_of(schema)
    missing = required_of(schema) | {name for name in key if "default" not in fields.get(name, {})}
    if missing := missing.difference(names):
        what = f"the field {min(missing)!r}"
    elif schema and fields.keys().isdisjoint(names):
        what = f"any field of {title_of(schema)}"
    else:
        return
    raise InvalidInput(
        f"the header on line {source.header_line} has no column for {what}, only "
        f"{str(source.header)[1:-1]:.300}. If lines come before the header, give "
        f"{options.flag('skip-rows', 'N')}; if it is cut wrongly, {options.flag('delimiter', 'X')}"
    )


def _infer(
    names: list[str],
    table: Table,
    options: FileOptions,
    key: Sequence[str],
    earlier: dict[str, Schema],
) -> dict[str, Schema]:
    text = field_names(options.text, names)
    for name in set(text).difference(names):
        raise InvalidInput(f"{options.flag('text', name)} names no column")
    return {
        name: {"type": "string"}
        if name in text
        else earlier.get(name) or infer_field(name, cells.to_pylist(), options, is_key=name in key)
        for name, cells in zip(names, table.columns, strict=True)
        if name
    }


def _about_dates(
    names: list[str], table: Table, fields: dict[str, Schema], options: FileOptions
) -> Iterator[str]:
    asked_for = field_names(options.text, names)
    for name, cells in zip(names, table.columns, strict=True):
        is_text = name and kinds_of(fields[name]) == {"string"} and name not in asked_for
        cell = next(filter(None, cells[:_SAMPLED_CELLS].to_pylist()), "")
        if is_text and (flags := flags_for_dates(cell, options)):
            yield (
                f"{name} stays text, and a date or datetime field cannot read {cell!r}. If you "
                f"will need one, delete the topic and load the file with {flags}"
            )


def _rows(source: CsvTables, table: Table, cells: dict[int, Cells], options: FileOptions) -> Rows:
    def original(place: int) -> bytes:
        at = bisect.bisect_left(table.places, place)
        return source.line_of([column[at].as_py() for column in table.columns])

    columns = []
    for at, each in cells.items():
        texts = table.columns[at]
        if options.null and (each.is_nullable or not each.is_text):
            is_null = pc.is_in(pc.utf8_trim_whitespace(texts), pa.array(options.null))
            texts = pc.if_else(is_null, "", texts)
        columns.append(of_cells(texts, each) if each.name else _unnamed(texts, at, options))
    rows = as_rows(columns, table.places, original)
    rows.bad += table.bad
    return rows


def _unnamed(texts: pa.Array, at: int, options: FileOptions) -> JsonColumn:
    """Spreadsheets leave empty columns beside the data."""
    filled = pc.indices_nonzero(pc.not_equal(pc.utf8_trim_whitespace(texts), "")).to_pylist()
    reason = (
        "the header gives this column no name; if a title comes before the header, "
        f"give {options.flag('skip-rows', 'N')}"
    )
    absent = pa.nulls(len(texts), pa.string())
    return JsonColumn(f"column {at + 1}", absent, "", dict.fromkeys(filled, reason))
