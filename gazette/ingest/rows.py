"""What every reader gives: records as JSON lines, each with its place in the file."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gazette.message.record.document import Schema
from gazette.message.record.schemas import folded


class BadRow(NamedTuple):
    place: int
    reason: str
    field: str | None
    original: bytes
    """As a line of a file that begins with the reading's `heading`."""


@dataclass
class Rows:
    lines: bytes
    """A line for each record, not yet checked. One that is an object has nothing around it."""
    places: Sequence[int]
    bad: list[BadRow] = field(default_factory=list)
    original: Callable[[int], bytes] | None = None
    """The record at a place, if that is not its line."""


@dataclass
class Reading:
    batches: Iterator[Rows]
    unit: str
    """What a place counts, from 1."""
    heading: bytes = b""
    notes: list[str] = field(default_factory=list)
    inferred: Schema | None = None
    """The types that were given to cells for want of a schema."""


def field_names(columns: Sequence[str], fields: Iterable[str]) -> list[str]:
    """The field that each column stands for, or else its own name."""
    fields = list(fields)
    free = {folded(name): name for name in fields if name not in columns}
    return [name if name in fields else free.get(folded(name), name) for name in columns]
