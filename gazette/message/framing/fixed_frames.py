"""The fixed framing: a magic word, a length, and a protobuf message that holds its UUID."""

from collections.abc import Iterator, Sequence
from typing import Any

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError, EncodeError

from gazette.errors import InvalidInput
from gazette.message.frames import Frames
from gazette.message.framing.base import Batch, Invalid, check_size, decode_each
from gazette.message.framing.fixed_splitter import HEADER, MAGIC, FixedSplitter, uuid_opening
from gazette.message.framing.shapes import Shape
from gazette.message.uuids import ACK, BINARY_SIZE, TICK, UNSTAMPED, pack_stamp, unpack_stamp
from gazette.protocol.labels import FIXED_PROTOBUF

# Where the UUID goes if the class has no field for it. Other readers skip it as unknown.
SPARE_FIELD_NUMBER = (1 << 29) - 1


class FixedFrames:
    content_type = FIXED_PROTOBUF

    def __init__(self, message_type: Any, uuid_field: str = "uuid") -> None:
        shape = Shape.of(message_type)
        if shape.library != "protobuf":
            raise InvalidInput(f"{FIXED_PROTOBUF} needs a protobuf class, not {shape.name}")
        self._type = message_type
        self._name = shape.name
        self._field, self._number = "", SPARE_FIELD_NUMBER
        for field in message_type.DESCRIPTOR.fields:
            is_bytes = field.type == FieldDescriptor.TYPE_BYTES and not field.is_repeated
            if is_bytes and field.name.lower() == uuid_field.lower():
                self._field, self._number = field.name, field.number
            elif field.number == SPARE_FIELD_NUMBER:
                raise InvalidInput(f"{self._name}.{field.name} has the number kept for the UUID")
        self._opening = uuid_opening(self._number)
        self._uuid_size = len(self._opening) + BINARY_SIZE

    def encode(self, message: Any) -> bytes:
        if self._field and getattr(message, self._field):
            raise InvalidInput(
                f"{self._name}.{self._field} is where each frame carries its message UUID; "
                'leave it empty, or move the UUID with Topic(..., uuid_field="_uuid")'
            )
        try:
            payload: bytes = message.SerializeToString(deterministic=True)
        except EncodeError as error:
            raise InvalidInput(f"this is not a valid {self._name}: {error}") from None
        check_size(HEADER.size + self._uuid_size + len(payload))
        return HEADER.pack(MAGIC, len(payload)) + payload

    def encode_all(self, messages: Sequence[Any]) -> bytes:
        return b"".join([self.encode(message) for message in messages])

    def adopt(self, frames: bytes) -> bytes:
        try:
            return self.encode_all([self._type.FromString(p) for p in _payloads(frames)])
        except DecodeError as error:
            raise InvalidInput(f"this is not a valid {self._name}: {error}") from None

    def stamp(self, frames: bytes, clock: int, producer: int, flags: int) -> tuple[bytes, int]:
        parts = []
        for payload in _payloads(frames):
            clock += TICK
            parts += [self._head(len(payload), pack_stamp(clock, producer, flags)), payload]
        return b"".join(parts), clock

    def ack(self, clock: int, producer: int) -> bytes:
        return self._head(0, pack_stamp(clock, producer, ACK))

    def splitter(self, journal: str, offset: int) -> FixedSplitter:
        return FixedSplitter([self._number], journal, offset)

    def decode(self, frames: Frames) -> Iterator[Batch[Any] | Invalid]:
        return decode_each(frames, self.decode_one, f"the frame is not a valid {self._name}")

    def _head(self, payload_size: int, uuid: bytes) -> bytes:
        return HEADER.pack(MAGIC, self._uuid_size + payload_size) + self._opening + uuid

    def decode_one(self, raw: bytes) -> Any:
        payload = _payload_at(raw, 0)
        if not self._field and payload.startswith(self._opening):
            payload = payload[self._uuid_size :]
        try:
            message = self._type.FromString(payload)
        except DecodeError as error:
            raise ValueError(str(error)) from None
        if self._field:
            # Without its UUID, the message can be published again. Other data stays.
            uuid = getattr(message, self._field)
            if not any(uuid) or unpack_stamp(uuid) != UNSTAMPED:
                message.ClearField(self._field)
        return message


def _payloads(frames: bytes) -> Iterator[bytes]:
    start = 0
    while start < len(frames):
        yield (payload := _payload_at(frames, start))
        start += HEADER.size + len(payload)


def _payload_at(frames: bytes, start: int) -> bytes:
    if not frames.startswith(MAGIC, start):
        raise InvalidInput(f"it does not begin with the bytes {MAGIC.hex(' ')}")
    start += HEADER.size
    stop = start + int.from_bytes(frames[start - 4 : start], "little")
    if stop > len(frames):
        raise InvalidInput("it is cut short")
    return frames[start:stop]
