"""What every framing provides, and what decoding yields."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol

import msgspec

from gazette.errors import DataError, InvalidInput
from gazette.message.frames import BEGIN, END, MAX_FRAME_BYTES, SIZE, Frames
from gazette.message.types import Envelope, M

UNENCODABLE = (TypeError, ValueError, OverflowError, RecursionError, msgspec.MsgspecError)
TOO_LONG = f"over the limit of {MAX_FRAME_BYTES >> 20} MiB for one message"


@dataclass(slots=True)
class Batch(Generic[M]):
    """Decoded messages of one journal. `messages[i]` came from frame i of `frames`."""

    journal: str
    messages: list[M]
    frames: Frames

    def envelope(self, index: int) -> Envelope[M]:
        begin, end = self.frames.table[BEGIN : END + 1, index].tolist()
        return Envelope(self.journal, begin, end, self.frames.uuid_at(index), self.messages[index])

    def envelopes(self) -> list[Envelope[M]]:
        return [self.envelope(index) for index in range(len(self.messages))]


@dataclass(frozen=True, slots=True)
class Invalid:
    """A committed frame that cannot be decoded. Of an oversized one, `raw` is only the head."""

    journal: str
    begin: int
    end: int
    raw: bytes
    error: DataError


class Splitter(Protocol):
    """Cuts one journal's bytes into frames and reads their UUIDs, whatever the chunking."""

    @property
    def offset(self) -> int:
        """Everything before this offset has been returned as frames, or was padding."""

    @property
    def unfinished(self) -> int:
        """How many bytes past `offset` still wait for the end of their frame."""

    def push(self, data: bytes) -> Frames:
        """The frames that these next bytes complete."""

    def finish(self) -> Frames:
        """Take the unfinished bytes as complete, for no more will follow them."""


class Framing(Protocol):
    """How messages of one type are laid out in a journal.

    Encoding and stamping are apart: a value is captured at once, but it gets its clock only when
    its place in the journal's queue is certain.
    """

    @property
    def content_type(self) -> str: ...

    def encode(self, message: Any) -> bytes:
        """One frame without a UUID. Raises InvalidInput if readers could not decode it."""

    def encode_all(self, messages: Sequence[Any]) -> bytes:
        """As encode(), for each message."""

    def adopt(self, frames: bytes) -> bytes:
        """Check frames that something else encoded, and return them fit for stamp()."""

    def stamp(self, frames: bytes, clock: int, producer: int, flags: int) -> tuple[bytes, int]:
        """Give each frame the next tick after `clock`. Returns the bytes and the last clock."""

    def ack(self, clock: int, producer: int) -> bytes:
        """A frame that holds nothing but the UUID of an ACK."""

    def splitter(self, journal: str, offset: int) -> Splitter: ...

    def decode(self, frames: Frames) -> Iterator[Batch[Any] | Invalid]:
        """Every frame, in order, as part of a Batch or as an Invalid."""

    def decode_one(self, raw: bytes) -> Any:
        """The message of one whole frame. Raises ValueError or msgspec's errors."""


def check_size(frame_size: int) -> None:
    if frame_size > MAX_FRAME_BYTES:
        raise InvalidInput(f"a message of {frame_size:,} bytes is {TOO_LONG}")


def decode_each(
    frames: Frames, decode_one: Callable[[bytes], Any], complaint: str
) -> Iterator[Batch[Any] | Invalid]:
    """Framing.decode, by a function that raises ValueError for a frame that it cannot decode."""
    messages = []
    start = 0
    for index, (begin, end, size) in enumerate(frames.table[: SIZE + 1].T.tolist()):
        raw = frames.data[start : start + size]
        start += size
        if end - begin > MAX_FRAME_BYTES:
            cause = f"its {end - begin:,} bytes are {TOO_LONG}"
        else:
            try:
                messages.append(decode_one(raw))
                continue
            except UnicodeDecodeError as error:
                cause = f"it is not UTF-8 (byte {error.start})"
            except (ValueError, RecursionError, msgspec.DecodeError) as error:
                cause = str(error)
        if messages:
            yield Batch(frames.journal, messages, frames[index - len(messages) : index])
            messages = []
        problem = DataError(
            f"journal {frames.journal}, offset {begin}: {complaint}: {cause}; "
            f"it begins {raw[:80]!r}"
        )
        yield Invalid(frames.journal, begin, end, raw, problem)
    if messages:
        yield Batch(frames.journal, messages, frames[len(frames) - len(messages) :])
