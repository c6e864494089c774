"""What a FileSource stores: a small cursor, and a row for each file. No I/O."""

import posixpath
import re
from typing import Any, Literal

import msgspec

from gazette.connectors.files.places import Entry
from gazette.connectors.files.records import Taken
from gazette.store.contract import Table


class Cursor(msgspec.Struct):
    version: Literal[1] = 1
    """Of the rows too."""
    pieces: int = 0
    unfinished: bytes = b""
    """The name of the last piece's file, unless that was its end."""
    inferred: dict[str, Any] | None = None
    """For a topic without a schema: the types that CSV columns have been given so far."""


class Progress(msgspec.Struct, array_like=True):
    name: bytes
    size: int
    tag: str
    inode: int
    taken: Taken
    is_finished: bool

    @classmethod
    def of(cls, entry: Entry, taken: Taken, is_finished: bool) -> "Progress":
        return cls(name_of(entry), entry.size, entry.tag, entry.inode, taken, is_finished)

    def is_of(self, entry: Entry) -> bool:
        """Of this very version of the file."""
        return (self.size, self.tag, self.inode) == (entry.size, entry.tag, entry.inode)


_decode = msgspec.msgpack.Decoder(Progress).decode


def name_of(entry: Entry) -> bytes:
    return entry.name.encode(errors="surrogateescape")


def is_finished(table: Table, entry: Entry) -> bool:
    found = _get(table, b"n" + name_of(entry))
    return found is not None and found.is_finished and found.is_of(entry)


def earlier(table: Table, entry: Entry) -> tuple[Progress | None, Progress | None]:
    """What was taken of a file from which this one may have been renamed, and under its name."""
    moved = _get(table, _inode_key(entry.inode)) if entry.inode else None
    # A new file may be given the inode of one that was deleted, and may begin as that did.
    if moved and not (moved.is_of(entry) or _is_rotation(moved.name, name_of(entry))):
        moved = None
    named = _get(table, b"n" + name_of(entry))
    return (None if moved == named else moved), named


def save(table: Table, progress: Progress, moved: Progress | None) -> None:
    if moved is not None and _get(table, b"n" + moved.name) == moved:
        table.delete(b"n" + moved.name)
    table.put(b"n" + progress.name, row := msgspec.msgpack.encode(progress))
    if progress.inode:
        table.put(_inode_key(progress.inode), row)


def _is_rotation(old: bytes, new: bytes) -> bool:
    """Such as from `app.log` to `app.log.1` or `app-2030.log`."""
    stem, suffix = map(re.escape, posixpath.splitext(old))
    return bool(re.fullmatch(rb"%b%b[._-][^/]+|%b[._-][^/]+%b" % (stem, suffix, stem, suffix), new))


def _get(table: Table, key: bytes) -> Progress | None:
    return None if (row := table.get(key)) is None else _decode(row)


def _inode_key(inode: int) -> bytes:
    return b"i%x" % inode
