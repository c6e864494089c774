"""Works out the schema of JSON lines from the messages themselves."""

from collections.abc import Callable, Iterable

import pyarrow as pa

from gazette.message.frames import Frames
from gazette.spark.columns.json_decoding import BAD_VALUE, parse_at_once
from gazette.spark.columns.rows import bad_row, check_sizes, smaller_pieces
from gazette.spark.read.options import ReadOptions


def infer_json_schema(
    pieces: Iterable[Frames], options: ReadOptions, *, has_uuid: bool = True
) -> pa.Schema:
    """The fields in the order first seen, without the UUID. Integers widen to doubles."""
    schema = pa.schema([])
    for frames in pieces:
        schema = widen(schema, frames, options, has_uuid=has_uuid)
    return _as_strings(schema, pa.types.is_null)


def widen(
    schema: pa.Schema, frames: Frames, options: ReadOptions, *, has_uuid: bool = True
) -> pa.Schema:
    """With the fields of these lines too. One that is null in all of them has the null type."""
    uuid = options.uuid_field
    hidden = (uuid, uuid.lower(), uuid.upper()) if has_uuid else ()
    try:
        check_sizes(frames)
        fields = parse_at_once(frames, None).schema
        seen = pa.schema([f for f in fields if f.name not in hidden])
        # pyarrow takes some strings for timestamps, though the next message's may be any text.
        seen = _as_strings(seen, pa.types.is_timestamp)
        return pa.unify_schemas([schema, seen], promote_options="permissive")
    except BAD_VALUE as error:
        if len(frames) > 1:
            for piece in smaller_pieces(frames):
                schema = widen(schema, piece, options, has_uuid=has_uuid)
        elif options.mode == "FAILFAST":
            raise bad_row(frames, error) from None
        return schema


def _as_strings(schema: pa.Schema, matches: Callable[[pa.DataType], bool]) -> pa.Schema:
    def convert(field: pa.Field) -> pa.Field:
        if pa.types.is_list(field.type):
            return field.with_type(pa.list_(convert(field.type.value_field)))
        if pa.types.is_struct(field.type):
            return field.with_type(pa.struct(map(convert, field.type)))
        return field.with_type(pa.string()) if matches(field.type) else field

    return pa.schema(map(convert, schema))
