"""Protobuf messages to Arrow."""

import datetime
from collections.abc import Callable
from typing import Any

import pyarrow as pa
from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.message import DecodeError, Message

from gazette.errors import InvalidInput
from gazette.message.frames import Frames
from gazette.message.framing.fixed_splitter import HEADER, MAGIC
from gazette.spark.columns.json_decoding import Decoder, each_of
from gazette.spark.columns.names import is_case_sensitive, respellings

TIMESTAMP = "google.protobuf.Timestamp"
_SCALARS = {
    Field.CPPTYPE_BOOL: pa.bool_(),
    Field.CPPTYPE_INT32: pa.int32(),
    Field.CPPTYPE_INT64: pa.int64(),
    Field.CPPTYPE_UINT32: pa.int64(),
    Field.CPPTYPE_UINT64: pa.decimal128(20, 0),
    Field.CPPTYPE_FLOAT: pa.float32(),
    Field.CPPTYPE_DOUBLE: pa.float64(),
    Field.CPPTYPE_ENUM: pa.string(),
    Field.CPPTYPE_STRING: pa.string(),
}

Convert = Callable[[Any], Any]


def is_protobuf(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Message)


def protobuf_schema(kind: Any, uuid_field: str) -> pa.Schema:
    def is_uuid(field: Any) -> bool:
        is_bytes = field.type == Field.TYPE_BYTES and not field.is_repeated
        return bool(is_bytes and field.name.lower() == uuid_field.lower())

    fields = [each for each in kind.DESCRIPTOR.fields if not is_uuid(each)]
    return pa.schema({each.name: _column_type(each, (kind.DESCRIPTOR,)) for each in fields})


class ProtobufDecoder(Decoder):
    def __init__(self, schema: pa.Schema, kind: Any) -> None:
        self._schema = schema
        self._parse = kind.FromString
        self._getters = [_getter(kind.DESCRIPTOR, field) for field in schema]

    def decode(self, frames: Frames) -> pa.Table:
        messages = list(map(self._message, each_of(frames)))
        columns = [
            pa.array(list(map(get, messages)), field.type)
            for get, field in zip(self._getters, self._schema, strict=True)
        ]
        return pa.Table.from_arrays(columns, schema=self._schema)

    def salvage(self, frame: Frames) -> dict[str, Any]:
        return {}

    def _message(self, frame: bytes) -> Any:
        length = int.from_bytes(frame[4 : HEADER.size], "little")
        if not frame.startswith(MAGIC) or len(frame) != HEADER.size + length:
            raise ValueError("this is not a whole protobuf frame")
        try:
            return self._parse(frame[HEADER.size :])
        except DecodeError as error:
            raise ValueError(str(error)) from None


def field_named(descriptor: Any, column: str) -> Any:
    fields = descriptor.fields_by_name
    spelt = {} if is_case_sensitive() else respellings([column], list(fields))
    if (field := fields.get(spelt.get(column, column))) is None:
        raise InvalidInput(f"column {column} is not a field of {descriptor.full_name}")
    return field


def is_map(field: Any) -> bool:
    return bool(field.message_type and field.message_type.GetOptions().map_entry)


def _column_type(field: Any, within: tuple[Any, ...]) -> pa.DataType:
    if is_map(field):
        return pa.map_(*(_value_type(each, within) for each in field.message_type.fields))
    kind = _value_type(field, within)
    return pa.list_(kind) if field.is_repeated else kind


def _value_type(field: Any, within: tuple[Any, ...]) -> pa.DataType:
    """A message within itself, or without fields, stays as its bytes."""
    if (message := field.message_type) is None:
        return pa.binary() if field.type == Field.TYPE_BYTES else _SCALARS[field.cpp_type]
    if message.full_name == TIMESTAMP:
        return pa.timestamp("us", "UTC")
    if message in within or not message.fields:
        return pa.binary()
    return pa.struct({each.name: _column_type(each, (*within, message)) for each in message.fields})


def _getter(descriptor: Any, column: pa.Field) -> Convert:
    """From a message to the column's value. An unset field that can tell so is null."""
    field = field_named(descriptor, column.name)
    name, kind = field.name, column.type
    if is_map(field) and pa.types.is_map(kind):
        item = _converter(field.message_type.fields_by_name["value"], kind.item_type)
        return lambda message: [(k, item(v)) for k, v in sorted(getattr(message, name).items())]
    if field.is_repeated:
        if is_map(field) or not pa.types.is_list(kind):
            raise _misfit(field, kind)
        item = _converter(field, kind.value_type)
        return lambda message: list(map(item, getattr(message, name)))
    convert = _converter(field, kind)
    if field.has_presence:
        return lambda message: convert(getattr(message, name)) if message.HasField(name) else None
    return lambda message: convert(getattr(message, name))


def _converter(field: Any, kind: pa.DataType) -> Convert:
    if field.enum_type and pa.types.is_string(kind):
        names = {value.number: value.name for value in field.enum_type.values}
        return lambda number: names.get(number, str(number))
    if field.message_type is None:
        if not holds(kind, field):
            raise _misfit(field, kind)
        return lambda value: value
    if field.message_type.full_name == TIMESTAMP and pa.types.is_timestamp(kind):
        return lambda time: time.ToDatetime(datetime.UTC)
    if pa.types.is_binary(kind):
        return lambda message: message.SerializeToString()
    if not pa.types.is_struct(kind):
        raise _misfit(field, kind)
    getters = [_getter(field.message_type, column) for column in kind]
    return lambda message: tuple(get(message) for get in getters)


def holds(column: pa.DataType, field: Any) -> bool:
    """Of a scalar field. A whole number that is too large for its column makes a bad row."""
    value = pa.int32() if field.enum_type else _value_type(field, ())
    if pa.types.is_integer(value) or pa.types.is_decimal(value):
        return bool(pa.types.is_integer(column) or pa.types.is_decimal(column))
    return bool(pa.types.is_floating(column) if pa.types.is_floating(value) else column == value)


def _misfit(field: Any, kind: pa.DataType) -> InvalidInput:
    return InvalidInput(f"the field {field.full_name} cannot be read as {kind}")
