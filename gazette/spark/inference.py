"""Works out a schema from the messages themselves."""

from collections.abc import Callable, Iterable

import pyarrow as pa

from gazette.message.frames import Frames
from gazette.spark.decoding import BAD_VALUE, bad_row, lines_of, parse_at_once, parse_json
from gazette.spark.encoding import UUID_FIELDS


def infer_schema(pieces: Iterable[Frames]) -> pa.Schema:
    """The fields in the order first seen, without the UUID. Integers widen to doubles."""
    schema = pa.schema([])
    for frames in pieces:
        try:
            schema = _widen(schema, parse_at_once(frames, None).schema)
        except BAD_VALUE:
            for offset, line in lines_of(frames):
                try:
                    schema = _widen(schema, parse_json(line, None).schema)
                except BAD_VALUE as error:
                    raise bad_row(frames.journal, offset, line, error) from None
    return _as_strings(schema, pa.types.is_null)


def _widen(schema: pa.Schema, seen: pa.Schema) -> pa.Schema:
    seen = pa.schema([field for field in seen if field.name not in UUID_FIELDS])
    # pyarrow takes some strings for timestamps, though the next message's may be any text.
    seen = _as_strings(seen, pa.types.is_timestamp)
    return pa.unify_schemas([schema, seen], promote_options="permissive")


def _as_strings(schema: pa.Schema, matches: Callable[[pa.DataType], bool]) -> pa.Schema:
    def convert(field: pa.Field) -> pa.Field:
        if pa.types.is_list(field.type):
            return field.with_type(pa.list_(convert(field.type.value_field)))
        if pa.types.is_struct(field.type):
            return field.with_type(pa.struct(map(convert, field.type)))
        return field.with_type(pa.string()) if matches(field.type) else field

    return pa.schema(map(convert, schema))
