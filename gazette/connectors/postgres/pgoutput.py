"""Decodes what a server streams from a logical slot, in version 1 of pgoutput's protocol."""

import struct
from enum import Enum
from typing import NamedTuple

from gazette.errors import DataError


class Unchanged(Enum):
    """Stands for a large value that an update left alone, which the server does not send."""

    VALUE = "unchanged"


Cell = str | Unchanged | None


class Keepalive(NamedTuple):
    end: int
    """Every transaction that committed before this has been sent."""
    wants_reply: bool


class Begin(NamedTuple):
    lsn: int
    """Where its commit record starts."""
    time: int
    """Of the commit, in microseconds since 2000."""


class Commit(NamedTuple):
    end: int


class Field(NamedTuple):
    name: str
    type: int
    identifies: bool


class Relation(NamedTuple):
    table: int
    fields: list[Field]


class Write(NamedTuple):
    table: int
    old: list[Cell] | None
    """None for an insert. An update that kept the row's identity has `new` here."""
    new: list[Cell] | None
    """None for a delete."""


class Truncate(NamedTuple):
    tables: list[int]


Message = Keepalive | Begin | Commit | Relation | Write | Truncate

_KEEPALIVE = struct.Struct(">xQ8x?")
_DATA_HEAD = 25
_BEGIN = struct.Struct(">Qq4x")
_COMMIT = struct.Struct(">9xQ8x")
_FIELD_TYPE = struct.Struct(">I4x")
_TRUNCATE = struct.Struct(">Ix")
_SHORT = struct.Struct(">H")
_LONG = struct.Struct(">I")
_TEXT, _NULL, _UNCHANGED = b"tnu"


def decode(data: bytes) -> Message | None:
    """None for a message that says nothing of rows."""
    try:
        if data[:1] == b"k":
            return Keepalive(*_KEEPALIVE.unpack(data))
        if data[:1] != b"w":
            raise ValueError("it is neither data nor a keepalive")
        message, end = _logical(data, data[_DATA_HEAD : _DATA_HEAD + 1], _DATA_HEAD + 1)
        if end != len(data):
            raise ValueError(f"it has {len(data)} bytes in place of {end}")
        return message
    except (ValueError, IndexError, struct.error) as error:
        raise DataError(f"PostgreSQL sent a replication message that is damaged: {error}") from None


def _logical(data: bytes, kind: bytes, at: int) -> tuple[Message | None, int]:
    if kind in (b"I", b"U", b"D"):
        return _write(data, kind, at)
    if kind == b"B":
        return Begin(*_BEGIN.unpack_from(data, at)), at + _BEGIN.size
    if kind == b"C":
        return Commit(*_COMMIT.unpack_from(data, at)), at + _COMMIT.size
    if kind == b"R":
        return _relation(data, at)
    if kind == b"T":
        (count,) = _TRUNCATE.unpack_from(data, at)
        at += _TRUNCATE.size
        return Truncate(list(struct.unpack_from(f">{count}I", data, at))), at + 4 * count
    if kind in (b"O", b"Y"):  # A transaction's origin, and a type's name.
        return None, len(data)
    raise ValueError(f"its kind {kind!r} is unknown")


def _write(data: bytes, kind: bytes, at: int) -> tuple[Write, int]:
    (table,) = _LONG.unpack_from(data, at)
    at += _LONG.size
    old = new = None
    if kind == b"D" or (kind == b"U" and data[at] != ord("N")):
        old, at = _cells(data, at, b"KO")
    if kind != b"D":
        new, at = _cells(data, at, b"N")
    return Write(table, new if kind == b"U" and old is None else old, new), at


def _cells(data: bytes, at: int, tags: bytes) -> tuple[list[Cell], int]:
    if data[at] not in tags:
        raise ValueError(f"a row has the unknown tag {data[at]}")
    (count,) = _SHORT.unpack_from(data, at + 1)
    at += 3
    cells: list[Cell] = []
    for _ in range(count):
        form = data[at]
        at += 1
        if form == _TEXT:
            start = at + 4
            at = start + _LONG.unpack_from(data, at)[0]
            cells.append(data[start:at].decode())
        elif form == _NULL:
            cells.append(None)
        elif form == _UNCHANGED:
            cells.append(Unchanged.VALUE)
        else:
            raise ValueError(f"a value has the unknown form {form}")
    return cells, at


def _relation(data: bytes, at: int) -> tuple[Relation, int]:
    (table,) = _LONG.unpack_from(data, at)
    _schema, at = _name(data, at + _LONG.size)
    _table, at = _name(data, at)
    (count,) = _SHORT.unpack_from(data, at + 1)
    at += 3
    fields = []
    for _ in range(count):
        identifies = bool(data[at] & 1)
        name, at = _name(data, at + 1)
        fields.append(Field(name, _FIELD_TYPE.unpack_from(data, at)[0], identifies))
        at += _FIELD_TYPE.size
    return Relation(table, fields), at


def _name(data: bytes, at: int) -> tuple[str, int]:
    end = data.index(0, at)
    return data[at:end].decode(), end + 1
