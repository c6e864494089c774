"""The Avro framing: a magic word, a length, the UUID, and a record with its writer's schema."""

from collections.abc import Iterator, Sequence
from typing import Any

from gazette.errors import InvalidInput
from gazette.message.frames import Frames
from gazette.message.framing import avro_codec
from gazette.message.framing.base import UNENCODABLE, Batch, Invalid, check_size, decode_each
from gazette.message.framing.fixed_splitter import HEADER, FixedSplitter
from gazette.message.framing.json_codecs import json_codec
from gazette.message.framing.shapes import Shape
from gazette.message.record.document import Schema
from gazette.message.record.schemas import schema_of
from gazette.message.uuids import ACK, BINARY_SIZE, TICK, UNSTAMPED, Stamp, pack_stamp, unpack_stamp
from gazette.protocol.labels import AVRO

# Not that of protobuf's frames, and no part of any UTF-8 text, so no other framing takes it.
MAGIC = b"\xc3avr"

_CONTENT = HEADER.size + BINARY_SIZE


class AvroSplitter(FixedSplitter):
    magic = MAGIC

    def _stamp_of(self, frame: bytes) -> Stamp:
        return unpack_stamp(frame[HEADER.size : _CONTENT]) if frame.startswith(MAGIC) else UNSTAMPED


class AvroFrames:
    """A frame without a UUID has zeros in its place. `schema` gives types to a dict's fields."""

    content_type = AVRO

    def __init__(
        self, message_type: Any, uuid_field: str = "uuid", schema: Schema | None = None
    ) -> None:
        self._arguments = (message_type, uuid_field, schema)
        self._shape = Shape.of(message_type)
        self._codec = json_codec(message_type, self._shape)
        for name in sorted(self._shape.encoded_names):
            avro_codec.check_name(name)
        self._writer = avro_codec.AvroWriter(schema or schema_of(message_type))

    def __reduce__(self) -> tuple[Any, ...]:
        return AvroFrames, self._arguments

    def encode(self, message: Any) -> bytes:
        try:
            document = self._codec.encode(message)
            self._codec.decode(document)  # Constructors check no field types.
        except UNENCODABLE as error:
            raise InvalidInput(f"this is not a valid {self._shape.name}: {error}") from None
        return self.from_json(document)

    def from_json(self, document: bytes) -> bytes:
        """The frame of an object that has been checked against the type."""
        try:
            content = self._writer.write(document)
        except UNENCODABLE as error:
            raise InvalidInput(f"this {self._shape.name} cannot be Avro: {error}") from None
        check_size(_CONTENT + len(content))
        return HEADER.pack(MAGIC, BINARY_SIZE + len(content)) + bytes(BINARY_SIZE) + content

    def encode_all(self, messages: Sequence[Any]) -> bytes:
        return b"".join([self.encode(message) for message in messages])

    def adopt(self, frames: bytes) -> bytes:
        try:
            return self.encode_all([self.decode_one(frames[span]) for span in _spans(frames)])
        except UNENCODABLE as error:
            raise InvalidInput(f"this is not a valid {self._shape.name}: {error}") from None

    def stamp(self, frames: bytes, clock: int, producer: int, flags: int) -> tuple[bytes, int]:
        stamped = bytearray(frames)
        for span in _spans(frames):
            clock += TICK
            uuid = pack_stamp(clock, producer, flags)
            stamped[span.start + HEADER.size : span.start + _CONTENT] = uuid
        return bytes(stamped), clock

    def ack(self, clock: int, producer: int) -> bytes:
        return HEADER.pack(MAGIC, BINARY_SIZE) + pack_stamp(clock, producer, ACK)

    def splitter(self, journal: str, offset: int) -> AvroSplitter:
        return AvroSplitter([], journal, offset)

    def decode(self, frames: Frames) -> Iterator[Batch[Any] | Invalid]:
        return decode_each(frames, self.decode_one, f"the frame is not a valid {self._shape.name}")

    def decode_one(self, raw: bytes) -> Any:
        return self._codec.decode(as_json(raw))


def as_json(frame: bytes) -> bytes:
    """One line, without its end. Raises ValueError or msgspec's errors."""
    if not frame.startswith(MAGIC):
        raise ValueError(f"it does not begin with the bytes {MAGIC.hex(' ')} of an Avro frame")
    if len(frame) != HEADER.size + int.from_bytes(frame[len(MAGIC) : HEADER.size], "little"):
        raise ValueError("it is cut short")
    return avro_codec.read(frame[_CONTENT:])


def _spans(frames: bytes) -> Iterator[slice]:
    start = 0
    while start < len(frames):
        size = int.from_bytes(frames[start + len(MAGIC) : start + HEADER.size], "little")
        yield slice(start, start + HEADER.size + size)
        start += HEADER.size + size
