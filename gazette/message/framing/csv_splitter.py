"""Cuts CSV into rows and reads the UUID of each from its first column.

_take_line() says what a line means. _split_many() gets the same result by the array, for the lines
that publishers usually write.
"""

import re
from collections.abc import Sequence

import numpy as np

from gazette.message.frames import FEW, MAX_FRAME_BYTES, OVERSIZED_HEAD, PRODUCER, Frames, Row
from gazette.message.framing.csv_cells import ends_in_quotes
from gazette.message.framing.json_splitter import windows
from gazette.message.uuids import (
    NO_PRODUCER,
    TEXT_PATTERN,
    TEXT_SIZE,
    UNSTAMPED,
    Stamp,
    parse_stamp,
    parse_stamps,
)

_BOM = b"\xef\xbb\xbf"
_NEWLINE, _COMMA, _QUOTE = b'\n,"'
_LEADING_UUID = re.compile(rb'("?)((?i:%s))\1(?:[,\r\n]|\Z)' % TEXT_PATTERN.encode())
_NOT_NAME = re.compile(rb'["\s]')


class CsvSplitter:
    """`header` is the names of all the columns. A row of just those is padding."""

    def __init__(self, header: Sequence[str], journal: str, offset: int) -> None:
        self.offset = offset
        self.unfinished = 0
        self._header = _plain(",".join(header).encode())
        self._journal = journal
        self._row = bytearray()  # Whole lines, which end within quotes.
        self._line = bytearray()  # The unfinished line; only its head once it is oversized.
        self._line_size = 0
        self._found: list[tuple[bytes, Row]] = []

    def push(self, data: bytes) -> Frames:
        end = self.offset + self.unfinished + len(data)
        start = 0
        while (self._line_size or self._row) and (stop := data.find(b"\n", start) + 1):
            self._keep(data[start:stop])
            self._take_kept()
            start = stop
        parts = [self._hand_over()]
        last = max(data.rfind(b"\n") + 1, start)
        lines = data[start:last]
        if lines.count(b"\n") >= FEW and (frames := self._split_many(lines)):
            parts.append(frames)
            self.offset += len(lines)
        else:
            for line in lines.split(b"\n")[:-1]:
                self._take_line(line + b"\n", len(line) + 1)
            parts.append(self._hand_over())
        self._keep(data[last:])
        self.unfinished = end - self.offset
        return Frames.join(parts)

    def finish(self) -> Frames:
        if self._line_size:
            self._take_kept()
        self._end_row(b"", 0)
        self.unfinished = 0
        return self._hand_over()

    def _keep(self, data: bytes) -> None:
        self._line += data
        self._line_size += len(data)
        if self._line_size > MAX_FRAME_BYTES + len(_BOM):  # A BOM is no part of the row.
            del self._line[OVERSIZED_HEAD + len(_BOM) :]

    def _take_kept(self) -> None:
        self._take_line(bytes(self._line), self._line_size)
        self._line.clear()
        self._line_size = 0

    def _take_line(self, line: bytes, size: int) -> None:
        # A stray quote from curl must not swallow the rows that a publisher appends next.
        if self._row and _LEADING_UUID.match(line) and not _LEADING_UUID.match(self._row):
            self._end_row(b"", 0)
        if not self._row and line.startswith(_BOM):
            line, size = line[len(_BOM) :], size - len(_BOM)
            self.offset += len(_BOM)
        if len(self._row) + size <= MAX_FRAME_BYTES and ends_in_quotes(line, bool(self._row)):
            self._row += line
        else:
            self._end_row(line, size)

    def _end_row(self, line: bytes, line_size: int) -> None:
        row, size = bytes(self._row) + line, len(self._row) + line_size
        self._row.clear()
        stamp = _stamp_of(row)
        if size > MAX_FRAME_BYTES:
            row = row[:OVERSIZED_HEAD]
        if stamp != UNSTAMPED or size > MAX_FRAME_BYTES or _plain(row) not in (b"", self._header):
            self._found.append((row, (self.offset, self.offset + size, len(row), *stamp)))
        self.offset += size

    def _hand_over(self) -> Frames:
        found, self._found = self._found, []
        data = b"".join([row for row, _ in found])
        return Frames.from_rows(self._journal, data, [columns for _, columns in found])

    def _split_many(self, data: bytes) -> Frames | None:
        """None unless each line is a whole row that begins with a UUID and a comma."""
        octets = np.frombuffer(data, np.uint8)
        stops = np.flatnonzero(octets == _NEWLINE) + 1
        starts = np.concatenate(([0], stops[:-1]))
        sizes = stops - starts
        if sizes.min() <= TEXT_SIZE or sizes.max() > MAX_FRAME_BYTES:
            return None
        stamps = parse_stamps(
            windows(data, TEXT_SIZE)[starts].view(np.uint8).reshape(-1, TEXT_SIZE)
        )
        bounds = np.stack((starts + self.offset, stops + self.offset, sizes)).astype(np.uint64)
        table = np.concatenate((bounds, stamps))
        if (table[PRODUCER] == NO_PRODUCER).any() or (octets[starts + TEXT_SIZE] != _COMMA).any():
            return None
        quoted = np.unique(stops.searchsorted(np.flatnonzero(octets == _QUOTE), "right"))
        spans = zip(starts[quoted].tolist(), stops[quoted].tolist(), strict=True)
        if any(ends_in_quotes(data[start:stop]) for start, stop in spans):
            return None
        return Frames(self._journal, data, table)


def _stamp_of(row: bytes) -> Stamp:
    match = _LEADING_UUID.match(row)
    return parse_stamp(match[2].decode()) if match else UNSTAMPED


def _plain(row: bytes) -> bytes:
    """Equal for any spelling of a header, and empty for a spreadsheet's empty row."""
    return _NOT_NAME.sub(b"", row).rstrip(b",").lower()
