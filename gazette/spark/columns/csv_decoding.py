"""CSV rows to Arrow. The first cell is the UUID, and `csv_places.py` assigns the others.

Arrow converts the cells that publishers write. Any other goes through the framing's own `Column`,
so that it means here what it means to a `Client`.
"""

import contextlib
import datetime
import re
from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from gazette.message.frames import Frames
from gazette.message.framing.csv_cells import parse_row
from gazette.message.framing.csv_columns import ABSENT, column_of
from gazette.message.record.document import Schema
from gazette.spark.columns.csv_places import check_width, place_columns
from gazette.spark.columns.declared import declarations_of
from gazette.spark.columns.json_decoding import (
    BAD_VALUE,
    Decoder,
    check_column_types,
    each_of,
    parse_values,
)
from gazette.spark.columns.json_defaults import (
    completed,
    needs_value,
    warn_of_no_value,
    with_default,
)
from gazette.spark.columns.names import is_case_sensitive

_ANY_UUID = re.compile(r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_TYPES = [
    (pa.types.is_boolean, "boolean"),
    (pa.types.is_integer, "integer"),
    (pa.types.is_floating, "number"),
]


class CsvDecoder(Decoder):
    """`recorded` has the topic's columns in their order, or none if they are unknown."""

    def __init__(self, schema: pa.Schema, recorded: dict[str, Schema], uuid_field: str) -> None:
        check_column_types(schema)
        self._schema, self._recorded = schema, list(recorded)
        self._header = [name.lower() for name in (uuid_field, *recorded)]
        sensitive = is_case_sensitive()
        self._places = place_columns(schema.names, self._recorded, case_sensitive=sensitive)
        self._columns = [
            _Column(column, recorded[name] if name else None)
            for column, name in zip(schema, self._places.fields, strict=True)
        ]

    def messages(self, frames: Frames) -> Frames:
        """The splitter knows a header of the schema's columns, but not one of the topic's."""
        if not self._recorded or frames.clocks.all():
            return frames
        return frames.select(
            [i for i, row in enumerate(each_of(frames)) if not self._is_header(row)]
        )

    def decode(self, frames: Frames) -> pa.Table:
        try:
            texts = _parse_at_once(frames, width := len(parse_row(frames[:1].data.decode())) - 1)
            widths = np.full(len(frames), width)
        except BAD_VALUE:
            rows = [self._cells(row) for row in each_of(frames)]
            widths = np.array(list(map(len, rows)))
            width = min(int(widths.max()), self._places.width)
            padded = [row[:width] + [None] * (width - len(row)) for row in rows]
            texts = [pa.array(cells, pa.string()) for cells in zip(*padded, strict=True)]
        if not self._recorded:
            check_width(frames.journal, self._schema.names, int(widths.max()))
        none = pa.nulls(len(frames), pa.string())
        columns = [
            column.convert(texts[at] if at < width else none, widths <= at, frames.journal)
            for column, at in zip(self._columns, self._places.cells, strict=True)
        ]
        return pa.Table.from_arrays(columns, schema=self._schema)

    def salvage(self, frame: Frames) -> dict[str, Any]:
        columns, cells = {}, _cells_if_any(frame.data)[1:]
        for column, at in zip(self._columns, self._places.cells, strict=True):
            with contextlib.suppress(*BAD_VALUE, IndexError):
                cell = pa.array([cells[at]], pa.string())
                columns[column.name] = column.convert(cell, np.zeros(1, bool), frame.journal)
        return columns

    def _is_header(self, row: bytes) -> bool:
        """That of an older type has only the first columns."""
        if not row.lstrip(b'" ').lower().startswith(self._header[0].encode()):
            return False
        names = [name.strip().lower() for name in _cells_if_any(row) if name]
        return len(names) > 1 and names == self._header[: len(names)]

    def _cells(self, row: bytes) -> list[str | None]:
        uuid, *cells = parse_row(row.decode())
        width = self._places.width
        if uuid and not _ANY_UUID.fullmatch(uuid):
            raise ValueError("its first column must be empty or a UUID")
        # A publisher with a newer type may add columns, but by hand they are a comma too many.
        if not uuid and width and any(cells[width:]):
            raise ValueError(f"it has {len(cells) + 1} columns, not {width + 1}")
        return cells


class _Column:
    def __init__(self, column: pa.Field, recorded: Schema | None) -> None:
        self.name, self._column = column.name, column
        kind = column.type
        declared = next(iter(declarations_of(column)), None)
        # Only a column that was derived from a type has its defaults.
        self._field: Schema = declared["field"] if declared else {}
        self._needs_value = bool(declared and needs_value(self._field, declared["required"]))
        plain = next(({"type": name} for matches, name in _TYPES if matches(kind)), {})
        if not plain and not kind.num_fields and not pa.types.is_null(kind):
            plain = {"type": "string", "format": "any"}
        self._rule = column_of(self.name, self._field if declared else plain, {})
        holds_text = pa.types.is_string(kind) or pa.types.is_binary(kind)
        self._if_empty = self._rule.if_empty
        if not declared:
            is_text = holds_text and recorded and column_of("", recorded, {}).if_empty == ""
            self._if_empty = "" if is_text else None

    def convert(self, texts: Any, missing: NDArray[np.bool_], journal: str) -> Any:
        """`missing` marks the rows that end before this cell, which is not as if it were empty."""
        if not (pa.types.is_string(self._column.type) and self._rule.is_text):
            texts = pc.utf8_trim_whitespace(texts)
            texts = pc.if_else(pc.equal(texts, ""), None, texts)
        if self._if_empty == "" and texts.null_count:
            texts = pc.if_else(missing, None, texts.fill_null(""))
        try:
            values = self._values(texts)
        except BAD_VALUE as error:
            raise ValueError(f"column {self.name}: {error}") from None
        if values.null_count:
            absent = np.array(texts.is_null()) if self._if_empty is ABSENT else missing
            values = with_default(values, absent, self._column, self._field)
        if values.null_count and not self._column.nullable:
            raise ValueError(f"column {self.name} is empty")
        if values.null_count and self._needs_value:
            warn_of_no_value(journal, self.name)
        return values

    def _values(self, texts: Any) -> Any:
        kind = self._column.type
        is_json = kind.num_fields or (pa.types.is_string(kind) and not self._rule.is_text)
        if not (is_json or pa.types.is_binary(kind) or pa.types.is_null(kind)):
            with contextlib.suppress(pa.ArrowInvalid):
                return texts.cast(kind)
        cells = texts.to_pylist()
        if pa.types.is_floating(kind):  # JSON could not bring NaN.
            numbers = [None if cell is None else self._rule.parse(cell) for cell in cells]
            return pa.array(msgspec.convert(numbers, list[float | None]), kind)
        try:
            return parse_values(list(map(self._document, cells)), self._column.with_nullable(True))
        except msgspec.ValidationError:
            if not pa.types.is_timestamp(kind):
                raise
            return pa.array([t and datetime.datetime.fromisoformat(t) for t in cells], kind)

    def _document(self, cell: str | None) -> bytes:
        if cell is None:
            return b"null"
        if self._column.type.num_fields:
            value = completed(
                msgspec.json.decode(cell, type=msgspec.Raw), self._column.type, self._field
            )
        else:
            value = self._rule.parse(cell) if cell else cell
        return msgspec.json.encode(value)


def infer_csv_schema(pieces: Iterable[Frames], uuid_field: str) -> pa.Schema:
    """Strings, named by a header row or else as Spark names them, and as many as any row has."""
    width, header = 0, list[str | None]()
    for frames in pieces:
        try:
            _parse_at_once(frames, width)
        except BAD_VALUE:
            for uuid, *cells in filter(None, map(_cells_if_any, each_of(frames))):
                width = max(width, len(cells))
                if not header and (uuid or "").strip().lower() == uuid_field.lower():
                    header = cells
    names = [(name or "").strip() for name in header + [None] * (width - len(header))]
    return pa.schema([(name or f"_c{index}", pa.string()) for index, name in enumerate(names)])


def _parse_at_once(frames: Frames, width: int) -> list[Any]:
    """For rows as a publisher writes them."""
    if not frames.clocks.all() or (b"\r" in frames.data and b'"' in frames.data):
        raise ValueError("these rows need a closer look")
    names = [str(index) for index in range(width + 1)]
    table = pyarrow.csv.read_csv(
        pa.BufferReader(frames.data),
        pyarrow.csv.ReadOptions(
            use_threads=False, block_size=len(frames.data) + 1, column_names=names
        ),
        pyarrow.csv.ParseOptions(newlines_in_values=True),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
    if table.num_rows != len(frames):
        raise ValueError("expected one row in each frame")
    return list(table.columns[1:])


def _cells_if_any(row: bytes) -> list[str | None]:
    try:
        return parse_row(row.decode())
    except ValueError:
        return []
