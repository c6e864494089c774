"""CSV records to Arrow. The first value is the UUID; the columns follow it by position."""

import base64
import contextlib
import csv
import datetime
import io
from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gazette.errors import InvalidInput
from gazette.message.frames import Frames
from gazette.spark.decoding import BAD_VALUE, each_of


class CsvDecoder:
    def __init__(self, schema: pa.Schema) -> None:
        for field in schema:
            if field.type.num_fields or pa.types.is_duration(field.type):
                raise InvalidInput(
                    f"column {field.name} has the type {field.type}, which CSV cannot hold; "
                    "read it as a string"
                )
        self._schema = schema

    def decode(self, frames: Frames) -> pa.Table:
        texts = _parse(frames, len(self._schema))
        columns = [_convert(*each) for each in zip(texts, self._schema, strict=True)]
        return pa.Table.from_arrays(columns, schema=self._schema)

    def salvage(self, frame: Frames) -> dict[str, Any]:
        columns = {}
        for text, field in zip(_values(frame.data)[1:], self._schema, strict=False):
            with contextlib.suppress(*BAD_VALUE):
                columns[field.name] = _convert(pa.array([text or None], pa.string()), field)
        return columns


def infer_csv_schema(pieces: Iterable[Frames]) -> pa.Schema:
    """Strings named as Spark names them, as many as the widest record has."""
    width = 0
    for frames in pieces:
        try:
            _parse(frames, width)
        except BAD_VALUE:
            width = max(width, *(len(_values(record)) - 1 for record in each_of(frames)))
    return pa.schema([(f"_c{index}", pa.string()) for index in range(width)])


def _parse(frames: Frames, width: int) -> list[Any]:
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
        raise ValueError("expected one CSV record")
    return list(table.columns[1:])


def _values(record: bytes) -> list[str]:
    try:
        return next(csv.reader(io.StringIO(record.decode(errors="replace"), newline="")), [])
    except csv.Error:
        return []


def _convert(texts: Any, field: pa.Field) -> Any:
    kind = field.type
    if not pa.types.is_string(kind):
        texts = pc.if_else(pc.equal(texts, ""), None, texts)
    if not field.nullable and texts.null_count:
        raise ValueError(f"column {field.name} is empty")
    if pa.types.is_binary(kind):
        values = [
            None if text is None else base64.b64decode(text, validate=True)
            for text in texts.to_pylist()
        ]
        return pa.array(values, kind)
    try:
        return texts.cast(kind)
    except pa.ArrowInvalid:
        if not pa.types.is_timestamp(kind):
            raise
        # A time without a zone, or finer than microseconds.
        times = [text and datetime.datetime.fromisoformat(text) for text in texts.to_pylist()]
        return pa.array(times, kind)
