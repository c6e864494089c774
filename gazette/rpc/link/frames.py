"""What a link's bytes mean. No I/O."""

import struct

# Any HTTP server can decline this, and none takes it for a request to do something.
_UPGRADE = b"Connection: Upgrade\r\nUpgrade: gazette-link/1\r\n\r\n"
GREETING = b"OPTIONS * HTTP/1.1\r\nHost: gazette\r\n" + _UPGRADE
WELCOME = b"HTTP/1.1 101 Switching Protocols\r\n" + _UPGRADE

HEAD = struct.Struct("<BQI")  # A frame's kind, its call, and the size of its payload.
COUNT = struct.Struct("<I")

OPEN = 1  # From the client: a method's name, a line feed, and the authorization if any.
MESSAGE = 2  # A message, encoded as for gRPC.
END = 3  # No more messages. From the server, a failure adds gRPC's code in a byte, and a text.
CANCEL = 4  # From the client.
CREDIT = 5  # The COUNT of the cost of the messages taken since the last credit.
PING = 6
PONG = 7
LEAVING = 8  # From the server: it finishes its calls, and takes no more.

# A call may send a message while those not yet credited cost less than this.
WINDOW = 2 << 20
# A sender may keep to less, down to this: credit comes before it is spent.
LEAST_WINDOW = 256 << 10
MESSAGE_COST = 64  # Beyond its size, so that empty ones are bounded too.
MAX_CONTROL_BYTES = 16 << 10

Frame = tuple[int, int, bytes | None]  # The payload is None if it was over its limit.


class Decoder:
    """Holds at most one payload, and nothing of one that is over its limit."""

    def __init__(self, max_message_size: int) -> None:
        self.max_message_size = max_message_size
        self.missing = 0  # Of a payload that has begun.
        self._head = b""
        self._begun: tuple[int, int, list[memoryview | bytearray]] | None = None

    def feed(self, data: bytes) -> list[Frame]:
        frames: list[Frame] = []
        if self._head:
            data = self._head + data
        at, end = self._continue(data, 0, frames) if self.missing else 0, len(data)
        unpack, head_size = HEAD.unpack_from, HEAD.size
        while end - at >= head_size:
            kind, call, size = unpack(data, at)
            at += head_size
            if size > (self.max_message_size if kind == MESSAGE else MAX_CONTROL_BYTES):
                frames.append((kind, call, None))
                self._begun = None
            elif at + size <= end:
                frames.append((kind, call, data[at : at + size]))
                at += size
                continue
            else:
                self._begun = (kind, call, [])
            self.missing = size
            at = self._continue(data, at, frames)
        self._head = data[at:]
        return frames

    def _continue(self, data: bytes, at: int, frames: list[Frame]) -> int:
        piece = memoryview(data)[at : at + self.missing]
        self.missing -= len(piece)
        if self._begun is not None:
            kind, call, pieces = self._begun
            if len(piece) > MAX_CONTROL_BYTES:
                pieces.append(piece)
            elif pieces and isinstance(pieces[-1], bytearray):
                pieces[-1] += piece  # A trickle must not cost an object for each byte.
            else:
                pieces.append(bytearray(piece))
            if not self.missing:
                frames.append((kind, call, b"".join(pieces)))
                self._begun = None
        return at + len(piece)
