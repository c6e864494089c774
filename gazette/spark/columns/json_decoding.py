"""JSON lines to Arrow.

pyarrow.json parses a whole piece at once, unless `json_flat.py` can cut it. It knows fewer types
than Spark, so whatever it cannot read goes line by line through msgspec, which decides.
"""

import contextlib
import datetime
import decimal
import functools
import itertools
import logging
from collections.abc import Callable, Sequence
from typing import Any, NotRequired, Protocol, TypedDict

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.json

from gazette.errors import InvalidInput
from gazette.message.frames import SIZE, Frames
from gazette.message.names import with_all_names
from gazette.spark.columns.json_flat import Cutter

_log = logging.getLogger(__name__)

# What msgspec or pyarrow raises for a value that does not fit.
BAD_VALUE = (msgspec.DecodeError, pa.ArrowException, ValueError, OverflowError, RecursionError)


class _Text(str):
    """As in Spark, a string column takes any other value as its JSON."""


_SCALARS = [
    (pa.types.is_boolean, bool),
    (pa.types.is_integer, int),
    (pa.types.is_floating, float),
    (pa.types.is_binary, bytes),
    (pa.types.is_decimal, decimal.Decimal),
    (pa.types.is_timestamp, datetime.datetime),
    (pa.types.is_date, datetime.date),
    (pa.types.is_null, type(None)),
]


class Decoder(Protocol):
    def messages(self, frames: Frames) -> Frames:
        """Without the frames that are to have no row."""
        return frames

    def decode(self, frames: Frames) -> pa.Table:
        """A row for each frame. Raises one of BAD_VALUE if any of them does not fit."""

    def salvage(self, frame: Frames) -> dict[str, Any]:
        """Those columns of one bad frame that do fit."""


class JsonDecoder(Decoder):
    def __init__(self, schema: pa.Schema) -> None:
        self._schema = schema
        self._lines = msgspec.json.Decoder(_record_type(list(schema), "", _Text), dec_hook=_as_text)
        self._at_once = all(_arrow_can_parse(field) for field in schema)
        self._cutter = Cutter(schema)

    def decode(self, frames: Frames) -> pa.Table:
        if (table := self._cutter.cut(frames)) is not None:
            return table
        if self._at_once:
            with contextlib.suppress(*BAD_VALUE):
                return parse_at_once(frames, self._schema)
        rows = list(map(self._lines.decode, each_of(frames)))
        columns = [_array([row.get(field.name) for row in rows], field) for field in self._schema]
        return pa.Table.from_arrays(columns, schema=self._schema)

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
    row_type(schema)


def row_type(schema: pa.Schema) -> Any:
    """A message type with these columns."""
    return _record_type(list(schema), "", str)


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


def parse_values(documents: Sequence[str | bytes], field: pa.Field) -> pa.Array:
    """A column from the JSON of each value."""
    decoder = msgspec.json.Decoder(_field_type(field, field.name, _Text), dec_hook=_as_text)
    return _array(list(map(decoder.decode, documents)), field)


def each_of(frames: Frames) -> list[bytes]:
    return [frames.data[begin:end] for begin, end in itertools.pairwise(frames.bounds.tolist())]


def with_lines(frames: Frames, lines: Sequence[bytes]) -> Frames:
    """The same places and UUIDs, with a line, given without its end, in the place of each frame."""
    table = frames.table.copy()
    table[SIZE] = [len(line) + 1 for line in lines]
    return Frames(frames.journal, b"\n".join([*lines, b""]), table)


def map_members(value: msgspec.Raw, kind: pa.DataType, change: Callable[..., Any]) -> Any:
    """The JSON of a list or a map with each member changed, for msgspec to encode."""
    opening = bytes(memoryview(value)[:1])
    if pa.types.is_map(kind) and opening == b"{":
        members = msgspec.json.decode(value, type=dict[str, msgspec.Raw])
        return {name: change(each, kind.item_type) for name, each in members.items()}
    if pa.types.is_list(kind) and opening == b"[":
        items = msgspec.json.decode(value, type=list[msgspec.Raw])
        return [change(each, kind.value_type) for each in items]
    return value


def _array(values: list[Any], field: pa.Field) -> pa.Array:
    if _holds_decimal(field.type):
        values = [_rounded(value, field.type, field.name) for value in values]
    return pa.array(values, field.type)


def _holds_decimal(kind: pa.DataType) -> bool:
    children = (kind.field(i).type for i in range(kind.num_fields))
    return pa.types.is_decimal(kind) or any(map(_holds_decimal, children))


def _rounded(value: Any, kind: pa.DataType, name: str) -> Any:
    """Half up, to the column's scale, as Spark's own readers and casts do."""
    if isinstance(value, decimal.Decimal):
        context = decimal.Context(kind.precision, decimal.ROUND_HALF_UP, traps=[])
        rounded = value.quantize(decimal.Decimal((0, (1,), -kind.scale)), context=context)
        if not rounded.is_finite():
            raise ValueError(
                f"column {name} is a decimal({kind.precision},{kind.scale}), which cannot hold "
                f"{value}; give a schema in which it has more digits, or is a string"
            )
        if rounded != value:
            _warn_of_rounding(name, kind.scale)
        return rounded
    if isinstance(value, list):
        return [_rounded(each, kind.value_type, name) for each in value]
    if isinstance(value, dict) and pa.types.is_map(kind):
        return {key: _rounded(each, kind.item_type, name) for key, each in value.items()}
    if isinstance(value, dict):
        return {f.name: _rounded(value.get(f.name), f.type, name) for f in kind}
    return value


@functools.lru_cache(maxsize=1024)  # So that it is said once.
def _warn_of_rounding(name: str, scale: int) -> None:
    _log.warning(
        "column %s has decimals of more than %d places, which are rounded half up; "
        "to keep every digit, give a schema in which it is a string",
        *(name, scale),
    )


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


def _record_type(fields: list[pa.Field], path: str, text: type) -> Any:
    types = {}
    for field in fields:
        kind = _field_type(field, path + field.name, text)
        types[field.name] = NotRequired[kind] if field.nullable else kind
    return with_all_names(TypedDict("Record", types))  # type: ignore[operator]


def _field_type(field: pa.Field, path: str, text: type) -> Any:
    kind = _python_type(field.type, path, text)
    return kind | None if field.nullable else kind


def _python_type(kind: pa.DataType, path: str, text: type) -> Any:
    if pa.types.is_string(kind):
        return text
    for matches, python_type in _SCALARS:
        if matches(kind):
            return python_type
    if pa.types.is_list(kind):
        return list[_field_type(kind.value_field, path, text)]  # type: ignore[misc]
    if pa.types.is_map(kind) and (
        pa.types.is_string(kind.key_type) or pa.types.is_integer(kind.key_type)
    ):
        key = str if pa.types.is_string(kind.key_type) else int
        value = _field_type(kind.item_field, path, text)
        return dict[key, value]  # type: ignore[valid-type]
    if pa.types.is_struct(kind):
        if any(b"variant" in (field.metadata or {}) for field in kind):
            raise InvalidInput(f"column {path} is a variant; use a string, and parse_json on it")
        return _record_type(list(kind), f"{path}.", text)
    raise InvalidInput(f"column {path} has the type {kind}, which JSON lines cannot hold; cast it")
