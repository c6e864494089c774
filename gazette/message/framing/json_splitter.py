"""Cuts JSON lines into frames and finds their UUIDs, without decoding the messages.

_split_line() says what a line means. _split_many() gets the same result by the array for the usual
kinds of line, and hands it the others.
"""

import json
import re
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from gazette.message.frames import (
    BEGIN,
    CLOCK,
    END,
    FEW,
    MAX_FRAME_BYTES,
    OVERSIZED_HEAD,
    PRODUCER,
    ROWS,
    SIZE,
    Frames,
    Row,
)
from gazette.message.uuids import (
    LOW_TIME_SIZE,
    NO_PRODUCER,
    TEXT_PATTERN,
    TEXT_SIZE,
    UNSTAMPED,
    Stamp,
    parse_low_times,
    parse_stamp,
    parse_stamps,
)

# Each value becomes a frame, which takes hundreds of bytes however short the value is.
MAX_VALUES_PER_LINE = 1 << 18
UNDECODABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_NEWLINE, _RETURN, _OPEN, _CLOSE, _QUOTE = b'\n\r{}"'
_PADDING = re.compile(rb"(?:[ \t\r\n]|\xef\xbb\xbf)*+")  # Byte order marks count as padding.
_SPACE = re.compile(rb"[ \t\r\n]*+")
# A closing brace after which another value could begin, unless it lies in a string.
_SEAM = re.compile(rb"\}(?![,}\]\n]|\r\n)")
_MAY_FOLLOW_CLOSE = np.isin(np.arange(256), list(b",}]\n"))
_SCANNER = json.JSONDecoder(parse_int=str)


def windows(buffer: bytes | bytearray, width: int) -> NDArray[np.void]:
    """A view whose item i is buffer[i:i + width], to gather or scatter text by the array."""
    return np.ndarray((len(buffer) - width + 1,), f"V{width}", buffer, strides=(1,))


class UuidFinder:
    """Finds the top-level field that holds the UUID, under any of its spellings."""

    def __init__(self, names: Sequence[str]) -> None:
        self.openings = [b'{"%s":"' % name.encode() for name in names]
        choices = b"|".join(map(re.escape, self.openings))
        self.leading = re.compile(b'(?:%s)((?i:%s))"' % (choices, TEXT_PATTERN.encode()))
        spellings = {f"spelling{index}": name for index, name in enumerate(names)}
        probe = msgspec.defstruct(
            "Probe", [(field, Any, None) for field in spellings], rename=spellings, gc=False
        )
        self._decoder: msgspec.json.Decoder[Any] = msgspec.json.Decoder(probe)

    def in_frame(self, frame: bytes) -> Stamp:
        """A leading UUID counts even in a broken frame, which a rollback can then discard."""
        if match := self.leading.match(frame):
            return parse_stamp(match[1].decode())
        try:
            values = msgspec.structs.astuple(self._decoder.decode(frame))
        except UNDECODABLE:
            return UNSTAMPED
        return next((stamp for stamp in map(parse_stamp, values) if stamp != UNSTAMPED), UNSTAMPED)

    def at_starts(self, data: bytes, starts: NDArray[np.int64]) -> NDArray[np.uint64]:
        """The stamps of the lines that begin with their UUID.

        The lines of one append mostly begin alike but for the UUID's first group. So that group is
        parsed for every line, and the rest once for each run of such lines.
        """
        size = len(self.openings[0])
        used = size + TEXT_SIZE + 1
        words = -(-used // 8)
        if starts[-1] + 8 * words > len(data):
            data += bytes(8 * words)
        heads = windows(data, 8 * words)[starts].view(np.uint8).reshape(len(starts), -1)
        groups = heads[:, size : size + LOW_TIME_SIZE].view(np.uint64)
        low_times = parse_low_times(groups.copy().tobytes())
        if low_times is None:
            return self._in_heads(heads[:, :used])

        groups[:] = int.from_bytes(b"0" * LOW_TIME_SIZE)
        rows = heads.view("<u8")
        rows[:, -1] &= np.uint64(2**64 - 1 >> 8 * (8 * words - used))  # Drops what follows.
        begins_run = np.zeros(len(starts), bool)
        begins_run[0] = True
        begins_run[np.flatnonzero(rows[1:] != rows[:-1]) // words + 1] = True
        firsts = np.flatnonzero(begins_run)
        if len(firsts) < FEW:
            matches = (self.leading.match(heads[first].tobytes()) for first in firsts.tolist())
            found = [parse_stamp(match and match[1].decode()) for match in matches]
            stamps = np.array(found, np.uint64).T
        else:
            stamps = self._in_heads(heads.take(firsts, axis=0)[:, :used])
        stamps = stamps.repeat(np.diff(firsts, append=len(starts)), axis=1)
        stamps[0] |= low_times * (stamps[1] != NO_PRODUCER)
        return stamps

    def _in_heads(self, heads: NDArray[np.uint8]) -> NDArray[np.uint64]:
        """Each row is a line's beginning, up to where the quote after a leading UUID would be."""
        size = len(self.openings[0])
        stamps = parse_stamps(heads[:, size:-1])
        openings = heads[:, :size].view(f"S{size}")[:, 0]
        leads = openings == self.openings[0]
        if not leads.all():
            for opening in self.openings[1:]:
                leads |= openings == opening
        stamps[:, ~leads | (heads[:, -1] != _QUOTE)] = np.array(UNSTAMPED, np.uint64)[:, None]
        return stamps

    def anywhere(self, lines: Frames) -> NDArray[np.uint64] | None:
        """The stamps of lines in braces, or None unless each is exactly one sound object."""
        try:
            probes = self._decoder.decode_lines(lines.data)
        except UNDECODABLE:
            return None
        if len(probes) != len(lines):
            return None
        stamps = lines.table[CLOCK:].copy()
        for field in probes[0].__struct_fields__:
            values = [getattr(probe, field) for probe in probes]
            if values.count(None) == len(values):
                continue
            blank = " " * TEXT_SIZE
            texts = [v if type(v) is str and len(v) == TEXT_SIZE else blank for v in values]
            characters = np.frombuffer("".join(texts).encode("ascii", "replace"), np.uint8)
            found = parse_stamps(characters.reshape(-1, TEXT_SIZE))
            stamps = np.where(stamps[1] == NO_PRODUCER, found, stamps)
        return stamps


class JsonSplitter:
    def __init__(self, finder: UuidFinder, journal: str, offset: int) -> None:
        self.offset = offset
        self.unfinished = 0
        self._finder = finder
        self._journal = journal
        self._tail = bytearray()  # The unfinished line; only its head once it is oversized.

    def push(self, data: bytes) -> Frames:
        parts = []
        if self.unfinished > MAX_FRAME_BYTES and (stop := data.find(b"\n") + 1):
            self._keep(data[:stop])
            parts.append(self.finish())
            data = data[stop:]
        if stop := data.rfind(b"\n") + 1:
            lines = b"".join((self._tail, memoryview(data)[:stop])) if self._tail else data[:stop]
            self.unfinished = 0
            self._tail.clear()
            if len(lines) < FEW * 256 and lines.count(b"\n") < FEW:
                parts.append(self._split_few([(self.offset, lines)]))
            else:
                parts.append(self._split_many(lines))
            self.offset += len(lines)
        if stop < len(data):
            self._keep(data[stop:])
        return Frames.join(parts) if parts else self._split_few([])

    def finish(self) -> Frames:
        line = bytes(self._tail)
        if self.unfinished > MAX_FRAME_BYTES:
            head, row = self._oversized(self.offset, self.unfinished, line)
            frames = Frames.from_rows(self._journal, head, [row])
        else:
            frames = self._split_few([(self.offset, line)])
        self.offset += self.unfinished
        self.unfinished = 0
        self._tail.clear()
        return frames

    def _keep(self, data: bytes) -> None:
        self._tail += data
        self.unfinished += len(data)
        if self.unfinished > MAX_FRAME_BYTES:
            del self._tail[OVERSIZED_HEAD:]

    def _oversized(self, begin: int, size: int, line: bytes) -> tuple[bytes, Row]:
        head = line[:OVERSIZED_HEAD]
        return head, (begin, begin + size, len(head), *self._finder.in_frame(head))

    def _split_few(self, runs: Sequence[tuple[int, bytes]]) -> Frames:
        """Split runs of lines, each given with its offset, one line at a time."""
        found: list[tuple[bytes, Row]] = []
        for offset, lines in runs:
            start = 0
            while start < len(lines):
                stop = lines.find(b"\n", start) + 1 or len(lines)
                found += self._split_line(offset + start, lines[start:stop])
                start = stop
        data = b"".join([frame for frame, _ in found])
        return Frames.from_rows(self._journal, data, [row for _, row in found])

    def _split_line(self, offset: int, line: bytes) -> list[tuple[bytes, Row]]:
        """A frame for each value on the line, and one for whatever is not a value."""
        if len(line) > MAX_FRAME_BYTES:
            return [self._oversized(offset, len(line), line)]
        found: list[tuple[bytes, Row]] = []
        text = ""
        start = 0
        while (start := _skip(_PADDING, line, start)) < len(line):
            if (
                self._finder.leading.match(line, start)
                and line.endswith((b"}\n", b"}\r\n"))
                and not _SEAM.search(line, start)
            ):
                stop = len(line)
            else:
                text = text or line.decode("latin-1")  # Keeps positions, and cannot fail.
                stop = self._end_of_value(line, text, start, len(found) >= MAX_VALUES_PER_LINE)
            frame = line[start:stop]
            stamp = self._finder.in_frame(frame)
            found.append((frame, (offset + start, offset + stop, stop - start, *stamp)))
            start = stop
        return found

    def _end_of_value(self, line: bytes, text: str, start: int, is_junk: bool) -> int:
        if text[start] in "{[" and not is_junk:
            try:
                return _skip(_SPACE, line, _SCANNER.raw_decode(text, start)[1])
            except (ValueError, RecursionError):
                pass
        # Junk without a newline must not swallow the message that a publisher appended next.
        for match in self._finder.leading.finditer(line, start + 1):
            try:
                stop = _SCANNER.raw_decode(text, match.start())[1]
            except (ValueError, RecursionError):
                break
            if _skip(_SPACE, line, stop) == len(line):
                return match.start()
        return len(line)

    def _split_many(self, data: bytes) -> Frames:
        octets = np.frombuffer(data, np.uint8)
        stops = np.flatnonzero(octets == _NEWLINE) + 1
        starts = np.concatenate(([0], stops[:-1]))
        table = np.empty((ROWS, len(stops)), np.uint64)
        table[BEGIN], table[END], table[SIZE] = (
            starts + self.offset,
            stops + self.offset,
            stops - starts,
        )
        table[CLOCK:] = self._finder.at_starts(data, starts)
        lines = Frames(self._journal, data, table)

        last = np.maximum(stops - 2, starts)
        last -= octets.take(last) == _RETURN
        braced = (octets.take(starts) == _OPEN) & (octets.take(last) == _CLOSE)
        braced &= table[SIZE] <= MAX_FRAME_BYTES
        settled = braced & (table[PRODUCER] != NO_PRODUCER)
        closes = octets == _CLOSE
        if np.count_nonzero(closes) > np.count_nonzero(braced):
            after = np.flatnonzero(closes) + 1
            seams = after[~_MAY_FOLLOW_CLOSE[octets[after]]]
            seams = seams[
                (octets[seams] != _RETURN) | (octets.take(seams + 1, mode="clip") != _NEWLINE)
            ]
            settled[stops.searchsorted(seams, "right")] = False
        if settled.all():
            return lines

        doubtful = np.flatnonzero(braced & ~settled)
        if len(doubtful) and (stamps := self._finder.anywhere(lines.select(doubtful))) is not None:
            table[CLOCK:, doubtful] = stamps
            settled = braced
        if settled.all():
            return lines
        others = zip(starts[~settled].tolist(), stops[~settled].tolist(), strict=True)
        odd = self._split_few([(self.offset + start, data[start:stop]) for start, stop in others])
        frames = Frames.join([lines.select(np.flatnonzero(settled)), odd])
        return frames.select(frames.begins.argsort(kind="stable"))


def _skip(pattern: re.Pattern[bytes], line: bytes, start: int) -> int:
    match = pattern.match(line, start)
    return match.end() if match else start
