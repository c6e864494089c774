"""Tables for people, and JSON in the shape that scripts expect of Go's gazctl."""

import base64
import json
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.duration_pb2 import Duration
from google.protobuf.message import Message
from rich.cells import cell_len

from gazette.cli.gazctl.terminal import counted
from gazette.protocol.labels import values_of

T = TypeVar("T")
Column = tuple[str, Callable[[T], str]]

NONE = "<none>"
# Go prints these as null when they are unset, and every other message with its zero values.
_NULLABLE = frozenset(["protocol.JournalSpec.suspend"])
# Fields from this number on are ours alone, but for Go's `extension`. They show only when set.
_FIRST_PRIVATE = 100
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


def format_columns(columns: Sequence[Column[T]], items: Sequence[T]) -> str:
    rows = [[cell(item) for _, cell in columns] for item in items]
    return format_table([title for title, _ in columns], rows)


def label_column(name: str) -> Column[Any]:
    return name, lambda listed: ",".join(values_of(listed.spec.labels, name) or [NONE])


def format_size(size: float) -> str:
    units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"]
    while size >= 1023.5:
        size, units = size / 1024, units[1:]
    return f"{size:.1f} {units[0]}" if units[0] != "B" and size < 9.95 else f"{size:.0f} {units[0]}"


def format_age(seconds: float) -> str:
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60), ("second", 1)):
        if seconds >= length:
            return f"{counted(int(seconds // length), unit)} ago"
    return "now"


def format_sparse_json(message: Message) -> str:
    """As Go's encoding/json has it: numbers for integers and enums, and no zero values."""

    def sparse(value: Any) -> Any:
        is_message = isinstance(value, Message)
        return {f.name: sparse(v) for f, v in value.ListFields()} if is_message else value

    return json.dumps(sparse(message), separators=(",", ":"), ensure_ascii=False)


def format_json(message: Message) -> str:
    """Proto3 JSON with every field, in declared order, under its snake_case name."""
    return json.dumps(_object(message), separators=(",", ":"), ensure_ascii=False)


def _object(message: Message) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.number >= _FIRST_PRIVATE and field.name != "extension" and not value:
            continue
        if field.message_type and field.message_type.GetOptions().map_entry:
            values = field.message_type.fields_by_name["value"]
            result[field.name] = {key: _value(values, value[key]) for key in sorted(value)}
        elif field.is_repeated:
            result[field.name] = [_value(field, item) for item in value]
        elif field.full_name in _NULLABLE and not message.HasField(field.name):
            result[field.name] = None
        else:
            result[field.name] = _value(field, value)
    return result


def _value(field: Any, value: Any) -> Any:
    if isinstance(value, Duration):
        return value.ToJsonString()
    if isinstance(value, bytes):
        return base64.b64encode(value).decode() or None
    if isinstance(value, Message):
        return _object(value)
    if field.enum_type is not None and value in field.enum_type.values_by_number:
        return field.enum_type.values_by_number[value].name
    return str(value) if field.cpp_type in _INTEGERS_AS_TEXT else value
