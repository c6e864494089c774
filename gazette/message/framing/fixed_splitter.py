"""Cuts fixed frames apart, and finds the UUID in the protobuf message of each."""

import struct
from collections.abc import Sequence
from typing import Any

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from gazette.message.frames import MAX_FRAME_BYTES, OVERSIZED_HEAD, Frames, Row
from gazette.message.uuids import BINARY_SIZE, UNSTAMPED, Stamp, unpack_stamp
from gazette.protocol.varints import varint

MAGIC = b"\x66\x33\x93\x36"
HEADER = struct.Struct("<4sI")  # The magic, and the length of the payload.


def uuid_opening(field_number: int) -> bytes:
    """What precedes a UUID in that field: its tag as a varint, and its length."""
    return varint(field_number << 3 | 2) + varint(BINARY_SIZE)


class FixedSplitter:
    """Junk up to the next magic becomes a frame of its own, which no decoder accepts."""

    magic = MAGIC

    def __init__(self, field_numbers: Sequence[int], journal: str, offset: int) -> None:
        self.offset = offset
        self.unfinished = 0
        self._field_numbers = field_numbers
        self._openings = [uuid_opening(number) for number in field_numbers]
        self._journal = journal
        self._held = bytearray()
        # Of junk or an oversized frame, only the head is kept, and `_dropped` bytes are gone.
        self._head = b""
        self._dropped = 0

    def push(self, data: bytes) -> Frames:
        self._held += data
        self.unfinished += len(data)
        found: list[tuple[bytes, Row]] = []
        start = 0
        while (stop := self._end_of_frame(start)) is not None:
            found += self._cut(start, stop)
            start = stop
        del self._held[:start]
        self._bound_memory()
        return self._frames(found)

    def finish(self) -> Frames:
        found = self._cut(0, len(self._held)) if self.unfinished else []
        self._held.clear()
        return self._frames(found)

    def _end_of_frame(self, start: int) -> int | None:
        held = self._held
        header = self._head[: HEADER.size] or held[start : start + HEADER.size]
        if not header.startswith(self.magic):
            stop = held.find(self.magic, start)
            return stop if stop >= 0 else None
        if len(header) < HEADER.size:
            return None
        stop = start + HEADER.size + int.from_bytes(header[4:], "little") - self._dropped
        return stop if stop <= len(held) else None

    def _bound_memory(self) -> None:
        is_junk = not (self._head or self._held).startswith(self.magic)
        limit = OVERSIZED_HEAD + len(self.magic) if is_junk or self._head else MAX_FRAME_BYTES
        if len(self._held) > limit:
            self._head = self._head or bytes(self._held[:OVERSIZED_HEAD])
            kept = len(self.magic) - 1  # They may be the start of the next magic.
            self._dropped += len(self._held) - kept
            del self._held[:-kept]

    def _cut(self, start: int, stop: int) -> list[tuple[bytes, Row]]:
        size = stop - start + self._dropped
        frame = self._head or bytes(self._held[start:stop])
        if size > MAX_FRAME_BYTES or not frame.startswith(self.magic):
            frame = frame[:OVERSIZED_HEAD]
        begin = self.offset
        self.offset += size
        self.unfinished -= size
        self._head, self._dropped = b"", 0
        if frame == b"\n":  # Tools that handle text end their output so.
            return []
        return [(frame, (begin, begin + size, len(frame), *self._stamp_of(frame)))]

    def _stamp_of(self, frame: bytes) -> Stamp:
        if not frame.startswith(self.magic):
            return UNSTAMPED
        for opening in self._openings:
            if frame.startswith(opening, HEADER.size):
                start = HEADER.size + len(opening)
                return unpack_stamp(frame[start : start + BINARY_SIZE])
        try:
            fields: Any = UnknownFieldSet(Empty.FromString(frame[HEADER.size :]))
        except DecodeError:
            return UNSTAMPED
        for field in fields:
            if field.field_number in self._field_numbers and isinstance(field.data, bytes):
                return unpack_stamp(field.data)
        return UNSTAMPED

    def _frames(self, found: list[tuple[bytes, Row]]) -> Frames:
        data = b"".join([frame for frame, _ in found])
        return Frames.from_rows(self._journal, data, [row for _, row in found])
