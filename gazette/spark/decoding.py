"""JSON lines to Arrow.

pyarrow.json parses a whole piece at once. It knows fewer types than Spark and cannot say which
line it refused, so whatever it cannot read goes line by line through msgspec, which decides.
"""

import datetime
import decimal
import itertools
from typing import Any, NotRequired, TypedDict

import msgspec
import pyarrow as pa
import pyarrow.json

from gazette.errors import DataError, InvalidInput
from gazette.message.frames import MAX_FRAME_BYTES, Frames

# What msgspec or pyarrow raises for a value that does not fit.
BAD_VALUE = (msgspec.DecodeError, pa.ArrowException, ValueError, OverflowError, RecursionError)

_SCALARS = [
    (pa.types.is_boolean, bool),
    (pa.types.is_integer, int),
    (pa.types.is_floating, float),
    (pa.types.is_string, str),
    (pa.types.is_binary, bytes),
    (pa.types.is_decimal, decimal.Decimal),
    (pa.types.is_timestamp, datetime.datetime),
    (pa.types.is_date, datetime.date),
    (pa.types.is_null, type(None)),
]


class JsonDecoder:
    def __init__(self, schema: pa.Schema) -> None:
        self._schema = schema
        self._lines = msgspec.json.Decoder(_record_type(list(schema), ""))
        self._at_once = all(_arrow_can_parse(field) for field in schema)

    def decode(self, frames: Frames) -> pa.Table:
        _check_sizes(frames)
        if self._at_once:
            try:
                return parse_at_once(frames, self._schema)
            except BAD_VALUE:
                pass
        lines = lines_of(frames)
        try:
            return self._table([line for _, line in lines])
        except BAD_VALUE:
            for offset, line in lines:
                try:
                    self._table([line])
                except BAD_VALUE as error:
                    raise bad_row(frames.journal, offset, line, error) from None
            raise

    def _table(self, lines: list[bytes]) -> pa.Table:
        return pa.Table.from_pylist([self._lines.decode(line) for line in lines], self._schema)


def check_column_types(schema: pa.Schema) -> None:
    """Refuse the types that have no form in JSON."""
    _record_type(list(schema), "")


def parse_at_once(frames: Frames, schema: pa.Schema | None) -> pa.Table:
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


def lines_of(frames: Frames) -> list[tuple[int, bytes]]:
    """The offset and text of each message."""
    spans = itertools.pairwise(frames.bounds.tolist())
    lines = [frames.data[begin:end].rstrip() for begin, end in spans]
    return list(zip(frames.begins.tolist(), lines, strict=True))


def _check_sizes(frames: Frames) -> None:
    """Of a line past the limit, the sequencer keeps only the head."""
    for offset in frames.begins[frames.ends - frames.begins > MAX_FRAME_BYTES].tolist():
        raise DataError(
            f"journal {frames.journal}, offset {offset}: "
            f"the line is over the limit of {MAX_FRAME_BYTES >> 20} MiB"
        )


def bad_row(journal: str, offset: int, line: bytes, cause: object) -> DataError:
    return DataError(f"journal {journal}, offset {offset}: {cause}; the line is {line[:200]!r}")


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
        key, value = _python_type(kind.key_type, path), _field_type(kind.item_field, path)
        return dict[key, value]  # type: ignore[valid-type]
    if pa.types.is_struct(kind):
        return _record_type(list(kind), f"{path}.")
    raise InvalidInput(f"column {path} has the type {kind}, which JSON lines cannot hold; cast it")
