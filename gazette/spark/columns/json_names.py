"""Finds a column's field in JSON lines that spell its name in another case.

The parser knows one spelling. A column without nulls has been found in every line, and for the
others one search of the piece tells whether any line has another spelling.
"""

import contextlib
import functools
import re
from collections.abc import Iterator
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from gazette.message.frames import Frames
from gazette.spark.columns.declared import declarations_of
from gazette.spark.columns.json_decoding import (
    BAD_VALUE,
    Decoder,
    JsonDecoder,
    each_of,
    map_members,
    with_lines,
)
from gazette.spark.columns.names import respellings

_MEMBERS = msgspec.json.Decoder(dict[str, msgspec.Raw])


class AnyCaseDecoder(Decoder):
    """A column that was derived from a type is spelt as that type's readers need, and only so."""

    def __init__(self, schema: pa.Schema) -> None:
        self._schema = schema
        self._exact = JsonDecoder(schema)
        self._loose = [field for field in schema if not declarations_of(field)]
        self._names = frozenset(_names_within(self._loose))
        # How the last piece spelt the columns, if not as the schema does.
        self._learnt: tuple[JsonDecoder, frozenset[str]] | None = None

    def decode(self, frames: Frames) -> pa.Table:
        if (table := self._as_learnt(frames)) is not None:
            return table
        try:
            table = self._exact.decode(frames)
        except BAD_VALUE:
            if not _has_other_spelling(frames, self._names):
                raise
        else:
            gaps = [f for f in self._loose if f.type.num_fields or table[f.name].null_count]
            if not _has_other_spelling(frames, frozenset(_names_within(gaps))):
                return table
        self._learn(frames[:1].data)
        if (table := self._as_learnt(frames)) is not None:
            return table
        return self._exact.decode(self._respelt(frames))

    def salvage(self, frame: Frames) -> dict[str, Any]:
        with contextlib.suppress(*BAD_VALUE):
            frame = self._respelt(frame)
        return self._exact.salvage(frame)

    def _learn(self, line: bytes) -> None:
        found = {name: key for key, name in self._respellings(_MEMBERS.decode(line)).items()}
        self._learnt = None
        if found:
            schema = pa.schema([f.with_name(found.get(f.name, f.name)) for f in self._schema])
            loose = [f.with_name(found.get(f.name, f.name)) for f in self._loose]
            self._learnt = JsonDecoder(schema), frozenset(_names_within(loose))

    def _as_learnt(self, frames: Frames) -> pa.Table | None:
        if not self._learnt or _has_other_spelling(frames, self._learnt[1]):
            return None
        return self._learnt[0].decode(frames).rename_columns(self._schema.names)

    def _respellings(self, members: dict[str, Any]) -> dict[str, str]:
        loose = {field.name for field in self._loose}
        return {k: n for k, n in respellings(members, self._schema.names).items() if n in loose}

    def _respelt(self, frames: Frames) -> Frames:
        lines = []
        for line in each_of(frames):
            members = _MEMBERS.decode(line)
            lines.append(
                msgspec.json.encode(_members(members, self._respellings(members), self._loose))
            )
        return with_lines(frames, lines)


def _members(members: dict[str, Any], renames: dict[str, str], fields: Any) -> dict[str, Any]:
    members = {renames.get(name, name): value for name, value in members.items()}
    for field in fields:
        if field.type.num_fields and field.name in members:
            members[field.name] = _respelt(members[field.name], field.type)
    return members


def _respelt(value: msgspec.Raw, kind: pa.DataType) -> Any:
    if pa.types.is_struct(kind) and bytes(memoryview(value)[:1]) == b"{":
        members = _MEMBERS.decode(value)
        return _members(members, respellings(members, [field.name for field in kind]), kind)
    return map_members(value, kind, _respelt)


def _names_within(fields: Any) -> Iterator[str]:
    for field in fields:
        yield field.name
        kind = field.type
        while pa.types.is_list(kind) or pa.types.is_map(kind):
            kind = kind.item_type if pa.types.is_map(kind) else kind.value_type
        if pa.types.is_struct(kind):
            yield from _names_within(kind)


def _has_other_spelling(frames: Frames, names: frozenset[str]) -> bool:
    if not (pattern := _other_spellings(names)):
        return False
    data = pa.py_buffer(frames.data)
    bounds = pa.array([0, data.size], pa.int64()).buffers()[1]
    text = pa.Array.from_buffers(pa.large_string(), 1, [None, bounds, data])
    return bool(pc.match_substring_regex(text, pattern)[0].as_py())


@functools.lru_cache(maxsize=64)
def _other_spellings(names: frozenset[str]) -> str:
    """For RE2, which takes one pass however many there are, but cannot say "anything but"."""
    spellings = [
        f"{re.escape(name[:at] + other)}(?i:{re.escape(name[at + 1 :])})"
        for name in sorted(names)
        for at, letter in enumerate(name)
        if (other := letter.swapcase()) != letter
    ]
    return rf'"(?:{"|".join(spellings)})"\s*:' if spellings else ""
