"""Operations as bytes: a fixed frame each, with a write's content following its frame."""

import struct
from dataclasses import dataclass

from google.protobuf.message import DecodeError

from gazette.protocol import recoverylog_pb2 as rpb

MAGIC = b"\x66\x33\x93\x36"
_HEADER = struct.Struct("<4sI")

# Far above any real operation. Without it, a damaged length would buffer gigabytes.
MAX_PAYLOAD = 1 << 20


def frame(payload: bytes) -> bytes:
    return _HEADER.pack(MAGIC, len(payload)) + payload


@dataclass(slots=True)
class Operation:
    """A decoded frame. `end` counts the content of a write, which comes next."""

    op: rpb.RecordedOp
    payload: bytes
    begin: int
    end: int


@dataclass(slots=True)
class Content:
    """The next piece of the last write."""

    data: memoryview


@dataclass(slots=True)
class Garbage:
    """Bytes that were skipped to find the next frame."""

    begin: int
    end: int


class OperationReader:
    """Splits a log, fed in any chunks, without ever holding a whole write."""

    def __init__(self, offset: int = 0) -> None:
        self.offset = offset
        """Of the first byte that has not been handed out."""
        self.content_left = 0
        self._buffer = b""
        self._at = 0

    @property
    def end(self) -> int:
        """The offset of the next byte to feed."""
        return self.offset + len(self._buffer) - self._at

    def feed(self, data: bytes) -> None:
        self._buffer = self._buffer[self._at :] + data
        self._at = 0

    def skip_to(self, offset: int) -> None:
        """Move forward to a frame boundary, keeping what is buffered beyond it."""
        self._at = min(self._at + offset - self.offset, len(self._buffer))
        self.offset = offset
        self.content_left = 0

    def next(self) -> Operation | Content | Garbage | None:
        """Return the next part of the log, or None if that needs more bytes."""
        buffered = len(self._buffer) - self._at
        if self.content_left:
            return self._content(min(buffered, self.content_left)) if buffered else None
        if buffered < _HEADER.size:
            return None
        magic, length = _HEADER.unpack_from(self._buffer, self._at)
        if magic != MAGIC or length > MAX_PAYLOAD:
            return self._resync()
        size = _HEADER.size + length
        if buffered < size:
            return None
        payload = self._buffer[self._at + _HEADER.size : self._at + size]
        try:
            op = rpb.RecordedOp.FromString(payload)
        except DecodeError:
            return self._resync()
        if op.write.length < 0:
            return self._resync()
        begin = self._advance(size)
        self.content_left = op.write.length
        return Operation(op, payload, begin, self.offset + self.content_left)

    def _content(self, size: int) -> Content:
        data = memoryview(self._buffer)[self._at : self._at + size]
        self._advance(size)
        self.content_left -= size
        return Content(data)

    def _resync(self) -> Garbage:
        found = self._buffer.find(MAGIC, self._at + 1)
        if found < 0:  # The last bytes may be the start of a frame.
            found = len(self._buffer) - (len(MAGIC) - 1)
        return Garbage(self._advance(found - self._at), self.offset)

    def _advance(self, size: int) -> int:
        self._at += size
        self.offset += size
        return self.offset - size
