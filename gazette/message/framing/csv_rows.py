"""The CSV framing: a row for each message, with its UUID in the first column."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from gazette.errors import InvalidInput
from gazette.message.frames import Frames
from gazette.message.framing.base import UNENCODABLE, Batch, Invalid, check_size, decode_each
from gazette.message.framing.csv_cells import STRICT_ROW, format_cell, parse_row
from gazette.message.framing.csv_columns import ABSENT, columns_of
from gazette.message.framing.csv_splitter import CsvSplitter
from gazette.message.framing.json_codecs import json_codec
from gazette.message.framing.shapes import Shape
from gazette.message.uuids import ACK, TEXT_SIZE, TICK, format_stamp, format_stamps
from gazette.protocol.labels import CSV

_ANY_UUID = re.compile(r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")


class CsvRows:
    """A row without a UUID begins with the comma that follows it."""

    content_type = CSV

    def __init__(self, message_type: Any, uuid_field: str = "uuid") -> None:
        self._arguments = (message_type, uuid_field)
        self._shape = Shape.of(message_type)
        self._codec = json_codec(message_type, self._shape)
        self._columns = columns_of(self._shape, message_type, self._codec.schema())
        self.names = [column.name for column in self._columns]
        self._header = [uuid_field, *self.names]
        self._floats = [column.name for column in self._columns if column.is_float]

    def __reduce__(self) -> tuple[Any, ...]:
        return CsvRows, self._arguments

    def encode(self, message: Any) -> bytes:
        try:
            document = self._codec.encode(message)
            self._codec.decode(document)  # Constructors check no field types.
            values = msgspec.json.decode(document)
            for name in values.keys() - self._header[1:]:
                raise ValueError(f"there is no column for its field {name!r}")
            cells = [format_cell(c.format(values.get(c.name, c.default))) for c in self._columns]
            row = f",{','.join(cells)}\n".encode()
        except UNENCODABLE as error:
            raise InvalidInput(f"this is not a valid {self._shape.name}: {error}") from None
        check_size(len(row) + TEXT_SIZE)
        return row

    def encode_all(self, messages: Sequence[Any]) -> bytes:
        return b"".join([self.encode(message) for message in messages])

    def adopt(self, frames: bytes) -> bytes:
        start = 0
        while start < len(frames):
            if not (match := STRICT_ROW.match(frames, start)):
                raise InvalidInput(
                    f"{frames[start : start + 80]!r} is not a CSV row with an empty first column"
                )
            check_size(match.end() - start + TEXT_SIZE)
            start = match.end()
        return frames

    def stamp(self, frames: bytes, clock: int, producer: int, flags: int) -> tuple[bytes, int]:
        rows = STRICT_ROW.findall(frames) if b'"' in frames else frames.splitlines(keepends=True)
        texts = format_stamps(clock + TICK, len(rows), producer, flags)
        parts = [b""] * (2 * len(rows))
        parts[::2], parts[1::2] = texts.view(f"S{TEXT_SIZE}")[:, 0].tolist(), rows
        return b"".join(parts), clock + TICK * len(rows)

    def ack(self, clock: int, producer: int) -> bytes:
        # Go's reader wants as many columns in every row.
        return format_stamp(clock, producer, ACK) + b"," * len(self._columns) + b"\n"

    def splitter(self, journal: str, offset: int) -> CsvSplitter:
        return CsvSplitter(self._header, journal, offset)

    def decode(self, frames: Frames) -> Iterator[Batch[Any] | Invalid]:
        return decode_each(frames, self.decode_one, f"the row is not a valid {self._shape.name}")

    def decode_one(self, raw: bytes) -> Any:
        uuid, *cells = parse_row(raw.decode())
        if uuid and not _ANY_UUID.fullmatch(uuid):
            raise ValueError(
                "its first column must be empty or a UUID; the columns, "
                f"in order and separated by commas, are {','.join(self._header)}"
            )
        # A publisher with a newer type may add columns, but by hand they are a comma too many.
        if not uuid and any(cells[len(self._columns) :]):
            raise ValueError(f"it has {len(cells) + 1} columns, not {len(self._header)}")
        values = {c.name: c.parse(cell) for c, cell in zip(self._columns, cells, strict=False)}
        present = {name: value for name, value in values.items() if value is not ABSENT}
        for name in self._floats:
            if isinstance(value := present.get(name), float) and not math.isfinite(value):
                return self._codec.convert(present)
        return self._codec.decode(msgspec.json.encode(present))
