"""Stored values as Arrow columns, with the types that `schema_of` gives to a message's fields."""

import datetime
import decimal
import json
from collections.abc import Callable
from typing import Any

import msgspec
import pyarrow as pa
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message as Protobuf

from gazette.message.scalars import plain_scalar
from gazette.spark.columns.schemas import type_schema

Convert = Callable[[Any], Any]

_KEPT = (bytes, bytearray, datetime.datetime, datetime.date, decimal.Decimal)
_WIDE = decimal.Context(prec=80, rounding=decimal.ROUND_HALF_UP)


def column_type(kind: Any) -> pa.DataType:
    return type_schema(msgspec.defstruct("Row", [("value", kind)])).field(0).type


def converter(kind: pa.DataType, *, is_json: bool = False) -> Convert:
    """From a stored value to what pyarrow takes for the type."""
    if is_json:
        return _as_json
    inner = _converter(kind)
    return lambda value: inner(msgspec.to_builtins(value, builtin_types=_KEPT, enc_hook=_plain))


def _converter(kind: pa.DataType) -> Convert:
    convert = _of_present(kind)
    return lambda value: None if value is None else convert(value)


def _of_present(kind: pa.DataType) -> Convert:
    if pa.types.is_struct(kind):
        fields = {field.name: _converter(field.type) for field in kind}
        return lambda value: {name: each(value.get(name)) for name, each in fields.items()}
    if pa.types.is_map(kind):
        key, item = _converter(kind.key_type), _converter(kind.item_type)
        return lambda value: [(key(name), item(each)) for name, each in value.items()]
    if pa.types.is_list(kind):
        element = _converter(kind.value_type)
        return lambda value: list(map(element, value))
    if pa.types.is_decimal(kind):
        last_place = decimal.Decimal(1).scaleb(-kind.scale)
        return lambda value: _WIDE.quantize(value, last_place)
    if pa.types.is_string(kind):
        return _as_text
    return lambda value: value


def _as_text(value: Any) -> str:
    """What JSON would have as a string is that string, and anything else is its JSON."""
    if isinstance(value, _KEPT):
        value = msgspec.to_builtins(value)
    return value if isinstance(value, str) else _as_json(value)


def _as_json(value: Any) -> str:
    """Not by msgspec, which writes NaN as null. Spark's from_json reads NaN."""
    plain = msgspec.to_builtins(value, str_keys=True, enc_hook=_plain)
    return json.dumps(plain, ensure_ascii=False, separators=(",", ":"))


def _plain(value: Any) -> Any:
    if isinstance(value, Protobuf):
        return MessageToDict(value, preserving_proto_field_name=True)
    if hasattr(value, "model_construct"):
        return value.model_dump(by_alias=True)
    return plain_scalar(value)
