"""CSV rows to Arrow. The first cell is the UUID; the columns follow it by position."""

import base64
import contextlib
import datetime
import re
from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gazette.message.frames import Frames
from gazette.message.framing.csv_cells import parse_row
from gazette.spark.columns.json_decoding import BAD_VALUE, check_column_types, each_of, parse_values

_ANY_UUID = re.compile(r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")


class CsvDecoder:
    def __init__(self, schema: pa.Schema) -> None:
        check_column_types(schema)
        self._schema = schema

    def decode(self, frames: Frames) -> pa.Table:
        try:
            texts = _parse_at_once(frames, len(self._schema))
        except BAD_VALUE:
            rows = [self._cells(row) for row in each_of(frames)]
            texts = [pa.array(cells, pa.string()) for cells in zip(*rows, strict=True)]
        columns = [_convert(*each) for each in zip(texts, self._schema, strict=True)]
        return pa.Table.from_arrays(columns, schema=self._schema)

    def salvage(self, frame: Frames) -> dict[str, Any]:
        columns = {}
        for cell, field in zip(_cells_if_any(frame.data)[1:], self._schema, strict=False):
            with contextlib.suppress(*BAD_VALUE):
                columns[field.name] = _convert(pa.array([cell], pa.string()), field)
        return columns

    def _cells(self, row: bytes) -> list[str | None]:
        uuid, *cells = parse_row(row.decode())
        width = len(self._schema)
        if uuid and not _ANY_UUID.fullmatch(uuid):
            raise ValueError("its first column must be empty or a UUID")
        # A publisher with a newer type may add columns, but by hand they are a comma too many.
        if not uuid and width and any(cells[width:]):
            raise ValueError(f"it has {len(cells) + 1} columns, not {width + 1}")
        return cells[:width] + [None] * (width - len(cells))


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


def _convert(texts: Any, field: pa.Field) -> Any:
    kind = field.type
    if not pa.types.is_string(kind):
        texts = pc.utf8_trim_whitespace(texts)
        texts = pc.if_else(pc.equal(texts, ""), None, texts)
    if not field.nullable and texts.null_count:
        raise ValueError(f"column {field.name} is empty")
    if kind.num_fields or pa.types.is_null(kind):
        return parse_values([text or "null" for text in texts.to_pylist()], field)
    if pa.types.is_binary(kind):
        return pa.array([t and base64.b64decode(t, validate=True) for t in texts.to_pylist()], kind)
    try:
        return texts.cast(kind)
    except pa.ArrowInvalid as error:
        if not pa.types.is_timestamp(kind):
            raise ValueError(f"column {field.name}: {error}") from None
        # A time without a zone, or finer than microseconds.
        return pa.array([t and datetime.datetime.fromisoformat(t) for t in texts.to_pylist()], kind)
