"""Reads the records of one file that come after those already taken, as `topics load` would."""

import bisect
import dataclasses
import hashlib
import io
import itertools
from collections.abc import Iterator, Sequence
from typing import IO, Any, NamedTuple

from gazette.connectors.batch import Rejected
from gazette.errors import InvalidInput
from gazette.ingest.files import format_of, read_file
from gazette.ingest.options import FileOptions
from gazette.ingest.placing import Placer
from gazette.ingest.rows import BadRow, Reading, Rows
from gazette.message.record.document import Schema
from gazette.message.record.rules import declared_by
from gazette.message.topic import Topic
from gazette.protocol.labels import JSON_LINES

_JOURNAL = "files/part-000"  # The placer only checks. Batches are spread as any source's are.


class Options(FileOptions):
    def flag(self, name: str, value: str) -> str:
        return f"{name.replace('-', '_')}={value if value == 'N' else repr(value)}"


class Taken(NamedTuple):
    """The first records of a file."""

    place: int = 0
    """Of the last of them: its line, or its number."""
    digest: bytes = b""


class Piece(NamedTuple):
    messages: list[bytes | Rejected]
    places: Sequence[int]
    taken: Taken
    """With these messages."""
    is_last: bool


class Differs(Exception):
    """The file does not begin with the records that were taken."""


class Records:
    """It has no state, so threads may share it."""

    def __init__(self, topic: Topic[Any], options: Options) -> None:
        if topic.shape.library == "protobuf":
            raise InvalidInput(f"files cannot be read into {topic!r}, which holds protobuf")
        self._options = options
        self._placer = Placer("files", [_JOURNAL], JSON_LINES, declared_by(topic))

    def open(self, file: IO[bytes], name: str, inferred: Schema | None) -> Reading:
        options = dataclasses.replace(self._options, format=self._options.format or format_of(name))
        try:
            return read_file(file, options, self._placer.schema or inferred, self._placer.key)
        except InvalidInput as error:
            if str(error) != "it is empty":
                raise
            return Reading(iter(()), "line")

    def pieces(
        self, reading: Reading, taken: Taken, *, verify: bool, lenient: bool, is_open: bool
    ) -> Iterator[Piece]:
        """At least one. Unless `lenient`, a bad record raises InvalidInput before its piece.

        `is_open` says that the file's last line has no end.
        """
        digest = hashlib.sha256()
        batches = (rows for rows in reading.batches if rows.places or rows.bad)
        ahead = next(batches, None)
        while ahead is not None:
            old, new = _split(ahead, taken.place)
            digest.update(old)
            if new.places or new.bad:
                ahead = new
                break
            ahead = next(batches, None)
        if verify and taken.place and digest.digest()[:16] != taken.digest:
            raise Differs
        if ahead is None:
            yield Piece([], [], Taken(taken.place, digest.digest()[:16]), True)
        while (rows := ahead) is not None:
            ahead = next(batches, None)
            messages, places, bad = self._check(rows, reading)
            if bad and not lenient:
                raise InvalidInput(f"{reading.unit} {bad[0].place}: {bad[0].reason}")
            is_bad_end = ahead is None and bad and bad[-1].place == places[-1]
            if is_bad_end and reading.unit == "line" and is_open:
                raise InvalidInput(
                    f"line {places[-1]} may be unfinished, as it has no line end and "
                    f"{bad[-1].reason}"
                )
            digest.update(rows.lines)
            yield Piece(messages, places, Taken(places[-1], digest.digest()[:16]), ahead is None)

    def revive(self, raw: bytes, inferred: Schema | None) -> bytes:
        """The record in a dead letter, which is a file of its own."""
        options = dataclasses.replace(self._options, format=None, encoding="utf-8", skip_rows=0)
        reading = read_file(io.BytesIO(raw), options, self._placer.schema or inferred)
        for rows in reading.batches:
            for message in self._check(rows, reading)[0]:
                if isinstance(message, Rejected):
                    raise message.error
                return message
        raise InvalidInput("it holds no record")

    def _check(
        self, rows: Rows, reading: Reading
    ) -> tuple[list[bytes | Rejected], Sequence[int], list[BadRow]]:
        placed = self._placer.place(rows)
        good: list[Any] = placed.frames.get(_JOURNAL, b"").split(b"\n")[:-1]
        if not placed.bad:
            return good, rows.places, []
        rejected = {
            row.place: Rejected(reading.heading + row.original, InvalidInput(row.reason))
            for row in placed.bad
        }
        places, rest = sorted({*rows.places, *rejected}), iter(good)
        return [rejected.get(place) or next(rest) for place in places], places, placed.bad


def _split(rows: Rows, place: int) -> tuple[bytes, Rows]:
    """The lines up to that place, and the rows after it."""
    count = bisect.bisect_right(rows.places, place)
    if count == len(rows.places):
        size = len(rows.lines)
    else:
        size = sum(map(len, itertools.islice(io.BytesIO(rows.lines), count)))
    bad = [row for row in rows.bad if row.place > place]
    return rows.lines[:size], Rows(rows.lines[size:], rows.places[count:], bad, rows.original)
