"""JSON lines to Arrow.

pyarrow.json parses a whole piece at once. It knows fewer types than Spark, so
whatever it cannot read goes line by line through msgspec, which decides.
"""

import contextlib
import datetime
import decimal
import functools
import itertools
from typing import Any, NotRequired, Protocol, TypedDict

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.json

from gazette.errors import InvalidInput
from gazette.message.frames import Frames

# What msgspec or pyarrow raises for a value that does not fit.
BAD_VALUE = (msgspec.DecodeError, pa.ArrowException, ValueError, OverflowError, RecursionError)


class _Text(str):
    """As in Spark, a string column takes any other value as its JSON."""


_SCALARS = [
    (pa.types.is_boolean, bool),
    (pa.types.is_integer, int),
    (pa.types.is_floating, float),
    (pa.types.is_string, _Text),
    (pa.types.is_binary, bytes),
    (pa.types.is_decimal, decimal.Decimal),
    (pa.types.is_timestamp, datetime.datetime),
    (pa.types.is_date, datetime.date),
    (pa.types.is_null, type(None)),
]


class Decoder(Protocol):
    def decode(self, frames: Frames) -> pa.Table:
        """A row for each frame. Raises one of BAD_VALUE if any of them does not fit."""

    def salvage(self, frame: Frames) -> dict[str, Any]:
        """Those columns of one bad frame that do fit."""


class JsonDecoder:
    def __init__(self, schema: pa.Schema) -> None:
        self._schema = schema
        self._lines = msgspec.json.Decoder(_record_type(list(schema), ""), dec_hook=_as_text)
        self._at_once = all(_arrow_can_parse(field) for field in schema)

    def decode(self, frames: Frames) -> pa.Table:
        if self._at_once:
            with contextlib.suppress(*BAD_VALUE):
                return parse_at_once(frames, self._schema)
        return pa.Table.from_pylist(list(map(self._lines.decode, each_of(frames))), self._schema)

    def salvage(self, frame: Frames) -> dict[str, Any]:
        columns = {}
        for decoder in self._by_column:
            with contextlib.suppress(*BAD_VALUE):
                table = decoder.decode(frame)
                columns[table.column_names[0]] = table.column(0)
        return columns

    @functools.cached_property
    def _by_column(self) -> list["JsonDecoder"]:
        return [JsonDecoder(pa.schema([field])) for field in self._schema]


def check_column_types(schema: pa.Schema) -> None:
    """Refuse the types that have no form in JSON."""
    _record_type(list(schema), "")


def parse_at_once(frames: Frames, schema: pa.Schema | None) -> pa.Table:
    # Older parsers take a line of `null` for a row of nulls.
    starts = frames.bounds[:-1]
    for line in np.flatnonzero(np.frombuffer(frames.data, np.uint8)[starts] != ord("{")):
        if frames.data[starts[line] : frames.bounds[line + 1]].strip() == b"null":
            raise ValueError("expected a JSON object, not null")
    table = parse_json(frames.data, schema)
    if table.num_rows != len(frames):  # pyarrow does not mind where lines end.
        raise ValueError("expected one JSON object on each line")
    return table


def parse_json(data: bytes, schema: pa.Schema | None) -> pa.Table:
    # One block, as no line may be longer than a block; one thread, as the task has one core.
    table = pyarrow.json.read_json(
        pa.BufferReader(data),
        pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
        pyarrow.json.ParseOptions(
            explicit_schema=schema,
            unexpected_field_behavior="infer" if schema is None else "ignore",
        ),
    )
    table.validate(full=True)  # Older parsers let invalid UTF-8 through.
    return table


def parse_values(documents: list[str], field: pa.Field) -> pa.Array:
    """A column from the JSON of each value."""
    decoder = msgspec.json.Decoder(_field_type(field, field.name), dec_hook=_as_text)
    return pa.array(list(map(decoder.decode, documents)), field.type)


def each_of(frames: Frames) -> list[bytes]:
    return [frames.data[begin:end] for begin, end in itertools.pairwise(frames.bounds.tolist())]


def _as_text(kind: type, value: Any) -> _Text:
    return _Text(value if isinstance(value, str) else msgspec.json.encode(value).decode())


def _arrow_can_parse(field: pa.Field) -> bool:
    kind = field.type
    # It would take base64 for the bytes themselves, and let a null into a column that has none.
    if pa.types.is_binary(kind) or pa.types.is_date(kind) or pa.types.is_map(kind):
        return False
    return bool(field.nullable) and all(
        _arrow_can_parse(kind.field(i)) for i in range(kind.num_fields)
    )


def _record_type(fields: list[pa.Field], path: str) -> Any:
    types = {}
    for field in fields:
        kind = _field_type(field, path + field.name)
        types[field.name] = NotRequired[kind] if field.nullable else kind
    return TypedDict("Record", types)  # type: ignore[operator]


def _field_type(field: pa.Field, path: str) -> Any:
    kind = _python_type(field.type, path)
    return kind | None if field.nullable else kind


def _python_type(kind: pa.DataType, path: str) -> Any:
    for matches, python_type in _SCALARS:
        if matches(kind):
            return python_type
    if pa.types.is_list(kind):
        return list[_field_type(kind.value_field, path)]  # type: ignore[misc]
    if pa.types.is_map(kind) and (
        pa.types.is_string(kind.key_type) or pa.types.is_integer(kind.key_type)
    ):
        key = str if pa.types.is_string(kind.key_type) else int
        value = _field_type(kind.item_field, path)
        return dict[key, value]  # type: ignore[valid-type]
    if pa.types.is_struct(kind):
        if any(b"variant" in (field.metadata or {}) for field in kind):
            raise InvalidInput(f"column {path} is a variant; use a string, and parse_json on it")
        return _record_type(list(kind), f"{path}.")
    raise InvalidInput(f"column {path} has the type {kind}, which JSON lines cannot hold; cast it")
