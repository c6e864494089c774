"""Tables as messages, and messages as a table. Only this file of the client imports pyarrow."""

from collections.abc import Iterator, Sized
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import msgspec
import pyarrow as pa
from google.protobuf import json_format

from gazette.api.conversion import converter_for
from gazette.errors import InvalidInput
from gazette.ingest.columns import as_declared, check_distinct, python_values, with_named_index
from gazette.ingest.rows import field_names
from gazette.message.record.document import Schema
from gazette.message.record.schemas import choices, fields_of, kind_of, kinds_of, schema_of
from gazette.message.scalars import plain_scalar
from gazette.message.topic import Topic

_BATCH_ROWS = 16_384
_NATIVE = (bytes, bytearray, datetime, date, time, timedelta, Decimal)
_UNFIT = (pa.ArrowException, TypeError, ValueError, OverflowError)
_ARROW_TYPES = {
    "boolean": pa.bool_(),
    "integer": pa.int64(),
    "number": pa.float64(),
    "string": pa.string(),
    "uuid": pa.string(),
    "byte": pa.binary(),
    "date": pa.date32(),
    "duration": pa.duration("us"),
}
# The values give these their scale or zone. With none to go by, they are so.
_IF_EMPTY = {"date-time": pa.timestamp("us", "UTC"), "decimal": pa.decimal128(38, 18)}


def messages_in(table: Any, topic: Topic[Any]) -> Iterator[list[Any]]:
    """The rows of anything with Arrow's stream interface, a list at a time."""
    is_native = topic.shape.classes == (dict,)
    fields = {} if topic.shape.library == "protobuf" else fields_of(schema_of(topic.type))
    known = {name: name for name in fields} if is_native else converter_for(topic).names()
    done = 0
    for batch in _batches(table):
        names = [known.get(name, name) for name in field_names(batch.schema.names, known)]
        check_distinct(names)
        columns = {
            name: _values(name, column, fields.get(name, {}))
            for name, column in zip(names, batch.columns, strict=True)
        }
        rows = [dict(zip(names, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        for name, column in zip(names, batch.columns, strict=True):
            if column.null_count and not kinds_of(fields.get(name, {})) & {"null", ""}:
                for row in rows:  # It takes its default, or is missed.
                    if row[name] is None:
                        del row[name]
        yield rows if is_native else _converted(rows, topic, done)
        done += len(rows)


def _batches(table: Any) -> Iterator[pa.RecordBatch]:
    try:
        reader = pa.RecordBatchReader.from_stream(table)
        rows = len(table) if isinstance(table, Sized) else -1
        for batch in with_named_index(reader, reader.schema, rows):
            for start in range(0, batch.num_rows, _BATCH_ROWS):
                yield batch.slice(start, _BATCH_ROWS)
    except _UNFIT as error:
        raise InvalidInput(f"the table does not convert to Arrow: {error}") from None


def _values(name: str, column: pa.Array, field: Schema) -> list[Any]:
    try:
        column = as_declared(column, field)
        if pa.types.is_floating(column.type) and kinds_of(field) - {"null"} == {"integer"}:
            column = column.cast(pa.int64())  # It names the value that is not whole.
        elif pa.types.is_timestamp(column.type):
            column = column.cast(pa.timestamp("us", column.type.tz))
        return python_values(column)
    except (*_UNFIT, KeyError) as error:
        raise InvalidInput(f"the column {name!r} does not fit its field: {error}") from None


def _converted(rows: list[dict[str, Any]], topic: Topic[Any], done: int) -> list[Any]:
    convert, messages = converter_for(topic).message_of, []
    try:
        for row in rows:
            messages.append(convert(row))
    except InvalidInput as error:
        raise InvalidInput(f"the table's row {done + len(messages)}: {error}") from None
    return messages


class TableBuilder:
    """A column for each field. Values that no Arrow type fits are their JSON, as text."""

    def __init__(self, topic: Topic[Any]) -> None:
        if not isinstance(topic, Topic):
            raise InvalidInput(f"expected a gazette.Topic, not {type(topic).__name__}")
        self._library, self._type = topic.shape.library, topic.type
        self._fields = {} if self._library == "protobuf" else fields_of(schema_of(topic.type))
        self._columns: dict[str, list[Any]] = {name: [] for name in self._fields}
        self._count = 0
        configs = (getattr(each, "__struct_config__", None) for each in topic.shape.classes)
        self._omits_defaults = any(config and config.omit_defaults for config in configs)

    def add(self, messages: list[Any]) -> None:
        rows = self._as_dicts(messages)
        for name in dict.fromkeys(name for row in rows for name in row):
            self._columns.setdefault(name, [None] * self._count)
        for name, column in self._columns.items():
            column += [row.get(name) for row in rows]
        self._count += len(rows)

    def build(self) -> pa.Table:
        fields = self._fields
        return pa.table(
            {n: _array(self._columns.pop(n), fields.get(n, {})) for n in [*self._columns]}
        )

    def _as_dicts(self, messages: list[Any]) -> list[dict[str, Any]]:
        if self._library == "protobuf":
            options = {"always_print_fields_with_no_presence", "preserving_proto_field_name"}
            settings: Any = dict.fromkeys(options, True)
            return [json_format.MessageToDict(message, **settings) for message in messages]
        if self._library == "pydantic":
            import pydantic

            messages = pydantic.TypeAdapter(list[self._type]).dump_python(  # type: ignore[name-defined]
                messages, by_alias=True, round_trip=True
            )
        messages = _in_full(messages) if self._omits_defaults else messages
        return list(msgspec.to_builtins(messages, builtin_types=_NATIVE, enc_hook=_plain))


def _in_full(value: Any) -> Any:
    """Structs as dicts, with the defaults that they leave out of their JSON."""
    if isinstance(value, msgspec.Struct) and not (config := value.__struct_config__).array_like:
        fields = zip(value.__struct_encode_fields__, msgspec.structs.astuple(value), strict=True)
        value = ({config.tag_field: config.tag} if config.tag_field else {}) | dict(fields)
    if isinstance(value, dict):
        return {name: _in_full(each) for name, each in value.items() if each is not msgspec.UNSET}
    return list(map(_in_full, value)) if isinstance(value, list | tuple) else value


def _plain(value: Any) -> Any:
    try:
        return plain_scalar(value)
    except TypeError:
        return str(value)


def _array(values: list[Any], field: Schema) -> pa.Array:
    try:
        kind = _arrow_type(field)
        if kind is None and len({_family(value) for value in values if value is not None}) > 1:
            raise TypeError  # Arrow would make True a number, or drop a time's zone.
        array = pa.array(values, kind)
        if kind is None and pa.types.is_null(array.type):
            return array.cast(_IF_EMPTY.get(min(kinds_of(field)), pa.string()))
        return array
    except _UNFIT:
        texts = [None if v is None else msgspec.json.encode(v).decode() for v in values]
        return pa.array(texts, pa.string())


def _family(value: Any) -> object:
    if isinstance(value, datetime):
        return "naive" if value.tzinfo is None else "aware"
    return float if type(value) is int else type(value)


def _arrow_type(field: Schema) -> pa.DataType | None:
    """None where the values must decide."""
    kinds = [choice for choice in choices(field) if kind_of(choice) != "null"]
    if len(kinds) != 1:
        return None
    if kind_of(choice := kinds[0]) == "array":
        item = _arrow_type(choice["items"])
        return None if item is None else pa.list_(item)
    if "properties" in choice:
        members = {name: _arrow_type(each) for name, each in choice["properties"].items()}
        return None if any(each is None for each in members.values()) else pa.struct(members)
    return _ARROW_TYPES.get(kind_of(choice))
