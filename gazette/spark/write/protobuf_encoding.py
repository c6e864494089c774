"""Rows to protobuf messages. It takes the columns that a read of the same class gives."""

from collections.abc import Callable, Iterable
from typing import Any

import pyarrow as pa
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from gazette.errors import InvalidInput
from gazette.spark.columns.protobuf_decoding import TIMESTAMP, field_named, holds, is_map

Convert = Callable[[Any], Any]


def message_builder(descriptor: Any, columns: Iterable[pa.Field]) -> Convert:
    """From a dict of the columns' values. A null leaves its field unset, if that can be told."""
    make = GetMessageClass(descriptor)
    parts = []
    for column in columns:
        field = field_named(descriptor, column.name)
        parts.append((column.name, field, _converter(field, column.type)))
    rivals = {field.name for _, field, _ in parts if field.containing_oneof}

    def build(row: dict[str, Any]) -> Any:
        values = {}
        try:
            for name, field, convert in parts:
                if (value := row[name]) is not None:
                    values[field.name] = convert(value)
                elif not field.has_presence:
                    raise ValueError(f"column {name} is null, which {field.full_name} cannot be")
            message = make(**values)
            for name in rivals.intersection(values):
                if not message.HasField(name):
                    raise ValueError(f"{name} and another field of its oneof both have values")
        except InvalidInput:
            raise
        except (ValueError, TypeError, OverflowError, DecodeError) as error:
            raise InvalidInput(f"a row is not a valid {descriptor.name}: {error}") from None
        return message

    return build


def _converter(field: Any, kind: pa.DataType) -> Convert:
    if is_map(field) and pa.types.is_map(kind):
        names, values = field.message_type.fields
        key, item = _of_value(names, kind.key_type), _of_value(values, kind.item_type)
        return lambda pairs: {key(k): item(_present(v, field)) for k, v in dict(pairs).items()}
    if not field.is_repeated:
        return _of_value(field, kind)
    if is_map(field) or not pa.types.is_list(kind):
        raise _misfit(field, kind)
    item = _of_value(field, kind.value_type)
    return lambda values: [item(_present(value, field)) for value in values]


def _of_value(field: Any, kind: pa.DataType) -> Convert:
    message = field.message_type
    if pa.types.is_null(kind):
        return lambda value: value
    if field.enum_type and pa.types.is_string(kind):
        # A read gives the number of a value that the class does not name.
        return lambda name: int(name) if name.lstrip("-").isdecimal() else name
    if message is None:
        is_float = holds(pa.float64(), field)
        if not holds(kind, field) and not (is_float and pa.types.is_integer(kind)):
            raise _misfit(field, kind)
        return _whole if pa.types.is_decimal(kind) else lambda value: value
    make: Any = GetMessageClass(message)
    if message.full_name == TIMESTAMP and pa.types.is_timestamp(kind):

        def timestamp(time: Any) -> Any:
            (made := make()).FromDatetime(time)
            return made

        return timestamp
    if pa.types.is_binary(kind):
        return lambda encoded: make.FromString(encoded)
    if not pa.types.is_struct(kind):
        raise _misfit(field, kind)
    return message_builder(message, kind)


def _whole(number: Any) -> int:
    if number != int(number):
        raise ValueError(f"{number} is not a whole number")
    return int(number)


def _present(value: Any, field: Any) -> Any:
    if value is None:
        raise ValueError(f"{field.full_name} cannot hold a null")
    return value


def _misfit(field: Any, kind: pa.DataType) -> InvalidInput:
    return InvalidInput(f"the field {field.full_name} cannot be written from {kind}; cast it")
