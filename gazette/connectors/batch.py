"""What a source's poll returns, and how that becomes the bytes of its topic. No I/O."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from gazette.errors import InvalidInput
from gazette.message.framing.base import UNENCODABLE
from gazette.message.framing.json_codecs import json_codec
from gazette.message.framing.non_finite import check_finite
from gazette.message.partitions import Partitions
from gazette.message.scalars import plain_scalar
from gazette.protocol.labels import JSON_LINES


class Batch(NamedTuple):
    """Messages, and the cursor from which to poll for what follows them."""

    messages: Sequence[Any]
    """Each is of the topic's type, or a dict, or the bytes of a JSON object, or a `Rejected`."""
    cursor: Any
    where: Callable[[int], str] | None = None
    """Names the place that the message with this index came from, for errors."""
    partitions: Sequence[int] | None = None
    """For a topic without a key: a number for each message. Equal ones keep their order."""


class Rejected(NamedTuple):
    """Stands in a batch for a record that could not be read."""

    raw: bytes
    error: Exception


class Encoder:
    def __init__(self, partitions: Partitions[Any]) -> None:
        self.framing = partitions.framing
        self._partitions = partitions
        kind, shape = partitions.topic.type, partitions.topic.shape
        self._is_json = self.framing.content_type == JSON_LINES
        is_protobuf = shape.library == "protobuf"
        self._converts_dicts = not is_protobuf and dict not in shape.classes
        codec = None if is_protobuf else json_codec(kind, shape)
        self._decode = codec.decode if codec else kind.FromString
        self._decode_lines = codec.decode_lines if codec and self._is_json else None

    def encode(
        self, items: Sequence[Any], numbers: Sequence[int] | None = None
    ) -> tuple[dict[str, bytes], dict[int, Rejected]]:
        """Each journal's frames, and by their indexes the items that do not fit the topic."""
        if self._partitions.topic.key is not None or len(self._partitions.journals) == 1:
            numbers = None
        try:
            return self._encode_alike(items, numbers), {}
        except Exception:  # A key function may raise anything.
            pass
        parts: dict[str, list[bytes]] = {}
        rejected = {}
        for index, item in enumerate(items):
            if isinstance(item, Rejected):
                rejected[index] = Rejected(_raw_of(item.raw), item.error)
                continue
            try:
                number = None if numbers is None else [numbers[index]]
                for journal, frames in self._encode_alike([item], number).items():
                    parts.setdefault(journal, []).append(frames)
            except MemoryError:
                raise
            except Exception as error:
                rejected[index] = Rejected(_raw_of(item), error)
        return {journal: b"".join(frames) for journal, frames in parts.items()}, rejected

    def _encode_alike(
        self, items: Sequence[Any], numbers: Sequence[int] | None
    ) -> dict[str, bytes]:
        kinds, messages = set(map(type, items)), items
        if kinds == {bytes}:
            if len(self._partitions.journals) == 1 and (frames := self._adopt_whole(items)):
                return frames
            messages = list(map(self._decode, items))
            if self._is_json:  # They were decoded for their types and keys, and go on as they are.
                groups = self._partitions.spread(messages, items, numbers)
                return {j: self.framing.adopt(_lines(group)) for j, group in groups.items()}
        elif kinds == {dict} and self._converts_dicts:
            messages = [self._decode(to_json(item)) for item in items]
        self._partitions.check_types(messages)
        groups = self._partitions.spread(messages, messages, numbers)
        return {journal: self.framing.encode_all(group) for journal, group in groups.items()}

    def _adopt_whole(self, values: Sequence[bytes]) -> dict[str, bytes] | None:
        """For one journal, values that are tight can be decoded together."""
        if self._decode_lines is None or len(values) == 1:  # Whose error must be its own.
            return None
        if not _is_tight(lines := b"\n".join([*values, b""]), len(values)):
            return None
        # No JSON value holds "}\n{". So with as many values as lines, each line is exactly one.
        if len(messages := self._decode_lines(lines)) != len(values):
            return None
        [journal] = self._partitions.spread(messages, values)  # Which checks the keys.
        return {journal: self.framing.adopt(_checked_utf8(lines))}


def _lines(values: Sequence[bytes]) -> bytes:
    lines = b"\n".join([*values, b""])
    if not _is_tight(lines, len(values)):
        lines = b"".join([msgspec.json.format(value, indent=-1) + b"\n" for value in values])
    return _checked_utf8(lines)


def _checked_utf8(lines: bytes) -> bytes:
    if not lines.isascii():  # msgspec does not look into the strings that it skips.
        try:
            lines.decode()
        except UnicodeDecodeError as error:
            raise InvalidInput(f"it is not UTF-8 (byte {error.start})") from None
    return lines


def _is_tight(lines: bytes, count: int) -> bool:
    """Whether each value is one line, with no white space around it or before its last brace.

    Stamping tells an empty object by its second byte.
    """
    octets = np.frombuffer(lines, np.uint8)
    ends = np.flatnonzero(octets == ord("\n"))
    if len(ends) != count or b"\r" in lines:
        return False
    opens = octets[np.concatenate(([0], ends[:-1] + 1))] == ord("{")
    return bool((opens & (octets[ends - 1] == ord("}")) & (octets[ends - 2] > ord(" "))).all())


def to_json(item: object) -> bytes:
    if b"null" in (encoded := msgspec.json.encode(item, enc_hook=plain_scalar)):
        check_finite(item)
    return encoded


def _raw_of(item: object) -> bytes:
    if isinstance(item, str):
        return item.encode(errors="backslashreplace")
    if isinstance(item, bytearray | memoryview):
        return bytes(item)
    try:
        return item if isinstance(item, bytes) else to_json(item)
    except UNENCODABLE:
        return repr(item).encode(errors="backslashreplace")
