"""Gives the fields that a line leaves out the defaults of its type, as a `Client` does.

The parser makes null of a missing field. So only columns with nulls need any work, and only in a
piece that has the word `null` must the lines be asked which of the two they have.
"""

import functools
import logging
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gazette.message.frames import Frames
from gazette.message.record.document import Schema
from gazette.message.record.schemas import TAG, choices, kinds_of
from gazette.spark.columns.declared import declarations_of
from gazette.spark.columns.json_decoding import (
    Decoder,
    each_of,
    map_members,
    parse_values,
    with_lines,
)

_log = logging.getLogger(__name__)

_MEMBERS = msgspec.json.Decoder(dict[str, msgspec.Raw])


class _Rule(NamedTuple):
    column: pa.Field
    field: Schema
    required: bool
    tag: list[Any] | None
    """The name and value by which a line is of the class that has this rule."""


class DefaultsDecoder(Decoder):
    def __init__(self, schema: pa.Schema, inner: Decoder) -> None:
        self._inner = inner
        self._rules = [_Rule(c, **each) for c in schema for each in declarations_of(c)]
        self._filling = [rule for rule in self._rules if rule.field.get("default") is not None]
        self._nested = [rule for rule in self._rules if rule.column.type.num_fields]
        self._needing = [rule for rule in self._rules if needs_value(rule.field, rule.required)]

    def decode(self, frames: Frames) -> pa.Table:
        table = self._inner.decode(frames)
        if any(_may_lack(table[r.column.name].combine_chunks(), r.field) for r in self._nested):
            frames = with_lines(frames, list(map(self._completed, each_of(frames))))
            table = self._inner.decode(frames)
        for rule in self._filling:
            if (column := table[name := rule.column.name]).null_count:
                absent = _nulls(frames, table, rule)
                if absent.any() and b"null" in frames.data:
                    absent &= [value is msgspec.UNSET for value in _values(frames, name)]
                filled = with_default(column, absent, rule.column, rule.field)
                table = table.set_column(table.column_names.index(name), rule.column, filled)
        for rule in self._needing:
            if table[rule.column.name].null_count and _nulls(frames, table, rule).any():
                warn_of_no_value(frames.journal, rule.column.name)
        return table

    def salvage(self, frame: Frames) -> dict[str, Any]:
        return self._inner.salvage(frame)

    def _completed(self, line: bytes) -> bytes:
        members: dict[str, Any] = _MEMBERS.decode(line)
        for column, field, _, tag in self._nested:
            if column.name in members and (not tag or _has_tag(members, *tag)):
                members[column.name] = completed(members[column.name], column.type, field)
        return msgspec.json.encode(members)


def needs_value(field: Schema, required: bool) -> bool:
    return (required or "default" in field) and not kinds_of(field) & {"null", ""}


@functools.lru_cache(maxsize=1024)  # So that it is said once.
def warn_of_no_value(journal: str, name: str) -> None:
    _log.warning(
        "journal %s has messages without a value for %r, which their type needs; the column is "
        "null in those rows, where a Client or an application fails",
        *(journal, name),
    )


def with_default(values: Any, absent: NDArray[np.bool_], column: pa.Field, field: Schema) -> Any:
    if field.get("default") is None or not absent.any():
        return values
    document = completed(msgspec.Raw(msgspec.json.encode(field["default"])), column.type, field)
    default = parse_values([msgspec.json.encode(document)], column)
    chunks = values.chunks if isinstance(values, pa.ChunkedArray) else [values]
    picks = np.where(absent, len(values), np.arange(len(values)))
    return pa.concat_arrays([*chunks, default.cast(values.type)]).take(picks)


def completed(value: msgspec.Raw, kind: pa.DataType, schema: Schema) -> Any:
    """With the defaults of the classes within it, for msgspec to encode."""
    if not (pa.types.is_struct(kind) and bytes(memoryview(value)[:1]) == b"{"):
        inner = _of_members(schema)
        return map_members(value, kind, lambda each, of: completed(each, of, inner))
    members: dict[str, Any] = _MEMBERS.decode(value)
    classes = [choice for choice in choices(schema) if "properties" in choice]
    if len(classes) > 1:
        tagged = (each for each in classes if TAG in each)
        classes = [
            c for c in tagged if _has_tag(members, c[TAG], c["properties"][c[TAG]]["default"])
        ]
    fields = classes[0]["properties"] if classes else {}
    for column in kind:
        field = fields.get(column.name, {})
        if column.name not in members and "default" in field:
            members[column.name] = msgspec.Raw(msgspec.json.encode(field["default"]))
        if column.name in members:
            members[column.name] = completed(members[column.name], column.type, field)
    return members


def _has_tag(members: dict[str, Any], name: str, tag: Any) -> bool:
    return name in members and msgspec.json.decode(members[name]) == tag


def _of_members(schema: Schema) -> Schema:
    found = (each.get("items") or each.get("additionalProperties") for each in choices(schema))
    return next(filter(None, found), {})


def _may_lack(values: pa.Array, schema: Schema) -> bool:
    """Whether a class within the values has a null in a field with a default."""
    kind = values.type
    if pa.types.is_map(kind) or pa.types.is_list(kind):
        members = values.items if pa.types.is_map(kind) else values.flatten()
        return _may_lack(members, _of_members(schema))
    if not pa.types.is_struct(kind):
        return False
    for column, child in zip(kind, values.flatten(), strict=True):
        for choice in choices(schema):
            field = choice.get("properties", {}).get(column.name, {})
            has_gap = field.get("default") is not None and child.null_count > values.null_count
            if has_gap or (field and _may_lack(child, field)):
                return True
    return False


def _nulls(frames: Frames, table: pa.Table, rule: _Rule) -> NDArray[np.bool_]:
    """The rows of the rule's class in which its column is null."""
    nulls = np.array(table[rule.column.name].is_null())
    if rule.tag:
        name, tag = rule.tag
        if name in table.column_names and table[name].type == pa.scalar(tag).type:
            nulls &= np.array(pc.equal(table[name], tag).fill_null(False))
        else:
            nulls &= [value == tag for value in _values(frames, name)]
    return nulls


def _values(frames: Frames, name: str) -> list[Any]:
    return [line.value for line in _probe(name).decode_lines(frames.data)]


@functools.lru_cache(maxsize=256)
def _probe(name: str) -> msgspec.json.Decoder[Any]:
    fields: list[Any] = [("value", Any, msgspec.UNSET)]
    return msgspec.json.Decoder(msgspec.defstruct("Line", fields, rename={"value": name}, gc=False))
