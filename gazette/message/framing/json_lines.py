"""The JSON-lines framing: an object on each line, with its UUID as the first field."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, get_args

import msgspec
import numpy as np

from gazette.errors import InvalidInput
from gazette.message.frames import BEGIN, END, FEW, MAX_FRAME_BYTES, SIZE, Frames
from gazette.message.framing.base import TOO_LONG, UNENCODABLE, Batch, Invalid, decode_each
from gazette.message.framing.json_codecs import json_codec
from gazette.message.framing.json_splitter import UNDECODABLE, JsonSplitter, UuidFinder, windows
from gazette.message.framing.shapes import Shape
from gazette.message.uuids import (
    ACK,
    LOW_TIME_SIZE,
    TEXT_SIZE,
    TICK,
    UNSTAMPED,
    format_low_times,
    format_stamp,
    parse_stamp,
)
from gazette.protocol.labels import JSON_LINES

_FIELD_NAME = re.compile(r"[A-Za-z0-9_$@.-]{1,64}")
_NIL_UUID = "00000000-0000-0000-0000-000000000000"
_NEWLINE, _OPEN, _CLOSE, _COMMA = b"\n{},"
# The copies that the check decodes then fit in memory that Python keeps, and cost no page faults.
_CHECKED_TOGETHER = 2048


class JsonLines:
    content_type = JSON_LINES

    def __init__(self, message_type: Any, uuid_field: str = "uuid") -> None:
        if not _FIELD_NAME.fullmatch(uuid_field):
            raise InvalidInput(
                f"uuid_field {uuid_field!r} must be 1 to 64 letters, digits or _$@.-"
            )
        self._type = message_type
        self._shape = Shape.of(message_type)
        self._names = tuple(dict.fromkeys((uuid_field, uuid_field.lower(), uuid_field.upper())))
        for name in self._shape.encoded_names.intersection(self._names):
            raise InvalidInput(self._clash(name))
        self._finder = UuidFinder(self._names)
        self._opening = self._finder.openings[0]
        self._max_encoded = MAX_FRAME_BYTES - len(self._opening) - TEXT_SIZE - 1
        self._holds_dicts = dict in self._shape.classes
        self._typed = json_codec(message_type, self._shape, self._names)
        # A plain dict would take the UUID in, so its values are checked once that is removed.
        self._is_plain_dict = self._shape.attributes is None
        self._has_typed_items = get_args(message_type) not in ((), (str, Any))
        self._decoder: Any = msgspec.json.Decoder(dict) if self._is_plain_dict else self._typed

    def __reduce__(self) -> tuple[Any, ...]:
        # Spark ships a job's topics to its executors, and msgspec's decoders cannot travel.
        return JsonLines, (self._type, self._names[0])

    def _clash(self, name: str) -> str:
        return (
            f"{self._shape.name} has a field {name!r}, which is where each line carries its "
            'message UUID; rename the field, or move the UUID with Topic(..., uuid_field="_uuid")'
        )

    def encode(self, message: Any) -> bytes:
        if self._holds_dicts and isinstance(message, dict):
            for name in self._names:
                if name in message:
                    raise InvalidInput(self._clash(name))
        try:
            line = self._typed.encode(message)
            # Constructors check no field types, and a bad line would stop every reader.
            self._typed.decode(line)
        except UNENCODABLE as error:
            raise InvalidInput(f"this is not a valid {self._shape.name}: {error}") from None
        if len(line) >= self._max_encoded:
            raise InvalidInput(f"a {self._shape.name} of {len(line):,} bytes is {TOO_LONG}")
        # Only a msgspec.Raw field can bring a newline, and only as white space.
        return line.replace(b"\n", b" ") + b"\n"

    def encode_all(self, messages: Sequence[Any]) -> bytes:
        starts = range(0, len(messages), _CHECKED_TOGETHER)
        return b"".join([self._encode_some(messages[at : at + _CHECKED_TOGETHER]) for at in starts])

    def _encode_some(self, messages: Sequence[Any]) -> bytes:
        try:
            lines = self._typed.encode_lines(messages)
            sound = (
                len(lines) <= self._max_encoded
                and len(self._typed.decode_lines(lines)) == lines.count(b"\n") == len(messages)
                and not (self._holds_dicts and self._may_hold_uuid(lines))
            )
        except UNENCODABLE:
            sound = False
        return lines if sound else b"".join([self.encode(message) for message in messages])

    def _may_hold_uuid(self, lines: bytes) -> bool:
        names = map(str.encode, self._names)
        return any(_may_hold(lines, name[:4]) and b'"%s"' % name in lines for name in names)

    def adopt(self, frames: bytes) -> bytes:
        if not frames:
            return frames
        if not frames.endswith(b"\n"):
            frames += b"\n"
        octets = np.frombuffer(frames, np.uint8)
        stops = np.flatnonzero(octets == _NEWLINE) + 1
        starts = np.concatenate(([0], stops[:-1]))
        if (longest := int((stops - starts).max())) > self._max_encoded:
            raise InvalidInput(f"a message of {longest:,} bytes is {TOO_LONG}")
        braced = (octets[starts] == _OPEN) & (octets.take(stops - 2, mode="wrap") == _CLOSE)
        if not braced.all():
            raise InvalidInput(f"line {braced.argmin() + 1} is not one JSON object in braces")
        if self._may_hold_uuid(frames):
            for line in frames.splitlines():
                try:
                    fields = msgspec.json.decode(line, type=dict[str, msgspec.Raw])
                except UNDECODABLE as error:
                    raise InvalidInput(f"{line[:80]!r} is not a JSON object: {error}") from None
                for name in fields.keys() & self._names:
                    raise InvalidInput(self._clash(name))
        return frames

    def stamp(self, frames: bytes, clock: int, producer: int, flags: int) -> tuple[bytes, int]:
        if len(frames) < FEW * 256 and frames.count(b"\n") < FEW:
            return self._stamp_each(frames, clock, producer, flags)
        stops = np.flatnonzero(np.frombuffer(frames, np.uint8) == _NEWLINE) + 1
        first, last = (format_stamp(clock + n * TICK, producer, flags) for n in (1, len(stops)))
        if first[LOW_TIME_SIZE:] != last[LOW_TIME_SIZE:]:  # Once in seven minutes.
            return self._stamp_each(frames, clock, producer, flags)

        # Put the first UUID's field before each line, whose own brace then becomes the comma.
        field = self._opening + first + b'"'
        stamped = bytearray(b"\n").join((b"", frames)).replace(b"\n", b"\n" + field)
        starts = np.concatenate(([0], stops[:-1])) + np.arange(len(stops)) * len(field) + 1
        low_times = format_low_times(clock + TICK, len(stops))
        windows(stamped, LOW_TIME_SIZE)[starts + len(self._opening)] = low_times
        octets = np.frombuffer(stamped, np.uint8)
        octets[starts + len(field)] = _COMMA
        if (octets[starts + len(field) + 1] == _CLOSE).any():
            stamped = stamped.replace(b'",}\n', b'"}\n')
        return bytes(memoryview(stamped)[1 : -len(field)]), clock + TICK * len(stops)

    def _stamp_each(
        self, frames: bytes, clock: int, producer: int, flags: int
    ) -> tuple[bytes, int]:
        lines = []
        for line in frames.split(b"\n")[:-1]:
            clock += TICK
            comma = b"" if line == b"{}" else b","
            text = format_stamp(clock, producer, flags)
            lines.append(b'%s%s"%s%s\n' % (self._opening, text, comma, line[1:]))
        return b"".join(lines), clock

    def ack(self, clock: int, producer: int) -> bytes:
        return b'%s%s"}\n' % (self._opening, format_stamp(clock, producer, ACK))

    def splitter(self, journal: str, offset: int) -> JsonSplitter:
        return JsonSplitter(self._finder, journal, offset)

    def decode(self, frames: Frames) -> Iterator[Batch[Any] | Invalid]:
        if len(frames) >= FEW and (messages := self._decode_together(frames)) is not None:
            yield Batch(frames.journal, messages, frames)
            return
        yield from decode_each(
            frames, self.decode_one, f"the line is not a valid {self._shape.name}"
        )

    def decode_one(self, raw: bytes) -> Any:
        _require_utf8(raw)
        message = self._decoder.decode(raw)
        return self._without_uuid(message) if self._is_plain_dict else message

    def _decode_together(self, frames: Frames) -> list[Any] | None:
        """None if any frame needs a closer look."""
        data, table = frames.data, frames.table
        # decode_lines() pays no heed to line ends. But no frame that opens with a brace holds a
        # second value, so with as many values as frames, each frame is exactly one.
        if (np.frombuffer(data, np.uint8)[frames.bounds[:-1]] != _OPEN).any():
            return None
        if (table[END] - table[BEGIN] != table[SIZE]).any():
            return None
        try:
            _require_utf8(data)
            messages = self._decoder.decode_lines(data)
            if self._is_plain_dict:
                messages = self._all_without_uuid(messages, frames)
        except UNDECODABLE:
            return None
        return messages if len(messages) == len(frames) else None

    def _all_without_uuid(self, messages: list[dict[str, Any]], frames: Frames) -> list[Any]:
        own, *others = self._names
        if (
            self._has_typed_items
            or not frames.clocks.all()
            or any(b'"%s"' % name.encode() in frames.data for name in others)
        ):
            return [self._without_uuid(message) for message in messages]
        for message in messages:
            message.pop(own, None)
        return messages

    def _without_uuid(self, message: dict[str, Any]) -> Any:
        """A value that is no message UUID is the writer's own data, and stays."""
        for name in self._names:
            value = message.get(name)
            if value is not None and (value == _NIL_UUID or parse_stamp(value) != UNSTAMPED):
                del message[name]
        if self._has_typed_items:
            return self._typed.decode(self._typed.encode(message))
        return message


def _may_hold(lines: bytes, word: bytes) -> bool:
    """Both searches are several times as fast as `word in lines`."""
    if word[:1] not in lines:
        return False
    if len(lines) < FEW * 1024:
        return True
    octets, places = np.frombuffer(lines, np.uint8), len(lines) - len(word) + 1
    found = octets[:places] == word[0]
    for index in range(1, len(word)):
        found &= octets[index : index + places] == word[index]
    return bool(found.any())


def _require_utf8(data: bytes) -> None:
    # msgspec does not look into the strings that it skips.
    if not data.isascii():
        data.decode()
