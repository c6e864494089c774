"""What a FileSource stores: a small cursor, and a row for each file. No I/O."""

import posixpath
import re
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import msgspec

from gazette.connectors.files.contents import Content, Survey
from gazette.connectors.files.places import Entry
from gazette.connectors.files.records import Taken
from gazette.store.contract import Table

_LAST = b"\xff" * 17  # After every digest.
_MOST_ALIKE = 16  # For each head. A file with just the same content is always found.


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
    content: Content = Content(0, b"")
    head: bytes = b""

    @classmethod
    def of(cls, entry: Entry, seen: Survey, taken: Taken, is_finished: bool) -> "Progress":
        version = name_of(entry), entry.size, entry.tag, entry.inode
        return cls(*version, taken, is_finished, seen.content, b"".join(seen.heads[-1:]))

    @property
    def shown(self) -> str:
        return self.name.decode(errors="surrogateescape")

    def is_of(self, entry: Entry) -> bool:
        """Of this very version of the file."""
        return (self.size, self.tag, self.inode) == (entry.size, entry.tag, entry.inode)


_decode = msgspec.msgpack.Decoder(Progress).decode


def name_of(entry: Entry) -> bytes:
    return entry.name.encode(errors="surrogateescape")


def is_finished(table: Table, entry: Entry) -> bool:
    found = _get(table, b"n" + name_of(entry))
    return found is not None and found.is_finished and found.is_of(entry)


class Earlier(NamedTuple):
    """The rows that may be of a file."""

    named: Progress | None
    by_inode: Progress | None
    """Under another name."""
    alike: list[Progress]
    """Of other files, with which this one may begin."""

    def is_moved(self, entry: Entry, is_linked: Callable[[str], bool]) -> bool:
        """Whether `by_inode` is of this file, and not of a deleted one whose inode it got."""
        return (found := self.by_inode) is not None and (
            found.is_of(entry)
            or _is_rotation(found.name, name_of(entry))
            or (self.named is not None and self.named.inode == entry.inode)
            or is_linked(found.shown)
        )


def earlier(table: Table, entry: Entry, seen: Survey) -> Earlier:
    name = name_of(entry)
    by_inode = _get(table, _inode_key(entry.inode)) if entry.inode else None
    rows = [table.get(_content_key(head, seen.content)) for head in seen.heads[-1:]]
    for head in seen.heads:
        rows += [row for _, row in table.scan(b"c" + head, b"c" + head + _LAST, _MOST_ALIKE)]
    return Earlier(
        _get(table, b"n" + name),
        by_inode if by_inode and by_inode.name != name else None,
        [each for each in map(_decode, filter(None, rows)) if each.name != name],
    )


def save(table: Table, progress: Progress, *, renamed: Progress | None = None) -> None:
    if renamed is not None and _get(table, b"n" + renamed.name) == renamed:
        table.delete(b"n" + renamed.name)
    table.put(b"n" + progress.name, row := msgspec.msgpack.encode(progress))
    if progress.inode:
        table.put(_inode_key(progress.inode), row)
    if progress.taken.place:
        table.put(_content_key(progress.head, progress.content), row)


def forget_content(table: Table, outgrown: Progress) -> None:
    """Or a log would leave a row for each time that it was read."""
    table.delete(_content_key(outgrown.head, outgrown.content))


def _is_rotation(old: bytes, new: bytes) -> bool:
    """Such as from `app.log` to `app.log.1` or `app-2030.log`."""
    stem, suffix = map(re.escape, posixpath.splitext(old))
    return bool(re.fullmatch(rb"%b%b[._-][^/]+|%b[._-][^/]+%b" % (stem, suffix, stem, suffix), new))


def _get(table: Table, key: bytes) -> Progress | None:
    return None if (row := table.get(key)) is None else _decode(row)


def _inode_key(inode: int) -> bytes:
    return b"i%x" % inode


def _content_key(head: bytes, content: Content) -> bytes:
    return b"c" + head + content.digest
