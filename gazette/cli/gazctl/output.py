"""Tables for people, and JSON in the shape that scripts expect of Go's gazctl."""

import json
from collections.abc import Sequence
from typing import Any

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.duration_pb2 import Duration
from google.protobuf.message import Message
from rich.cells import cell_len

# Go prints these as null when they are unset, and every other message with its zero values.
_NULLABLE = frozenset(["protocol.JournalSpec.suspend"])
_INTEGERS_AS_TEXT = (FieldDescriptor.CPPTYPE_INT64, FieldDescriptor.CPPTYPE_UINT64)


def format_table(titles: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Aligned columns, one row a line however wide, so that grep and awk work on them."""
    lines = [titles, *rows]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(
            cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)
        ).rstrip()
        for line in lines
    )


def format_json(message: Message) -> str:
    """Proto3 JSON with every field, in declared order, under its snake_case name."""
    return json.dumps(_object(message), separators=(",", ":"), ensure_ascii=False)


def _object(message: Message) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.is_repeated:
            result[field.name] = [_value(field, item) for item in value]
        elif field.full_name in _NULLABLE and not message.HasField(field.name):
            result[field.name] = None
        else:
            result[field.name] = _value(field, value)
    return result


def _value(field: Any, value: Any) -> Any:
    if isinstance(value, Duration):
        return value.ToJsonString()
    if isinstance(value, Message):
        return _object(value)
    if field.enum_type is not None and value in field.enum_type.values_by_number:
        return field.enum_type.values_by_number[value].name
    return str(value) if field.cpp_type in _INTEGERS_AS_TEXT else value
