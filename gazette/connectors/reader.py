"""Calls a source's hooks in their order, and turns its batches into parcels for the shard."""

from __future__ import annotations

import reprlib
from typing import Any, NamedTuple

import msgspec

from gazette.connectors.batch import Batch, Encoder, Rejected
from gazette.connectors.polling import Pollable, Step
from gazette.errors import DataError, InvalidInput
from gazette.message.framing.base import UNENCODABLE
from gazette.message.names import with_all_names

# Stands for a parcel's own objects, so that many small ones fill the queue too.
_OVERHEAD_BYTES = 1024


class Parcel(NamedTuple):
    """A batch, encoded."""

    frames: dict[str, bytes]
    messages: int
    rejected: list[Rejected]
    cursor: bytes

    @property
    def size(self) -> int:
        parts = (*self.frames.values(), *(r.raw for r in self.rejected))
        return _OVERHEAD_BYTES + len(self.cursor) + sum(map(len, parts))


class Reader:
    """For one thread at a time, except that any may set `durable`."""

    def __init__(self, source: Pollable, encoder: Encoder, cursor: bytes | None) -> None:
        self._source = source
        self._encoder = encoder
        self._decode = msgspec.msgpack.Decoder(with_all_names(source.cursor_type)).decode
        self._cursor = cursor  # Of the last batch.
        self.durable = cursor
        self._told: bytes | None = None
        self.is_open = False

    @property
    def has_news(self) -> bool:
        return self.is_open and self.durable is not self._told

    def poll(self) -> Parcel | Step | None:
        source = self._source
        if not self.is_open:
            self.is_open, self._told = True, None
            source._run_hook(source.open, self._decoded(self._cursor))
        self.tell()
        polled = source._run_hook(source.poll, self._decoded(self._cursor))
        return polled if callable(polled) else self.pack(polled)

    def pack(self, polled: Any) -> Parcel | None:
        source = self._source
        if polled is None:
            return None
        batch = Batch(*polled) if type(polled) is tuple and len(polled) == 2 else polled
        if not (isinstance(batch, Batch) and isinstance(batch.messages, list | tuple)):
            raise InvalidInput(
                f"{source!r}: poll must return a list of messages and a cursor, or None, "
                f"not {source._scrub(reprlib.repr(polled))}"
            )
        if (numbers := batch.partitions) is not None and (
            len(numbers) != len(batch.messages)
            or not all(hasattr(kind, "__index__") for kind in set(map(type, numbers)))
        ):
            raise InvalidInput(
                f"{source!r}: a batch's partitions must have an integer for each of its messages"
            )
        return self._pack(batch)

    def tell(self) -> None:
        if self.has_news:
            self._told = self.durable
            self._source._run_hook(self._source.committed, self._decoded(self._told))

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self._source._close_quietly(self._source.close)

    def _pack(self, batch: Batch) -> Parcel | None:
        source, messages = self._source, batch.messages
        if (cursor := self._encoded(batch.cursor)) is None or cursor == self._cursor:
            if messages:
                raise InvalidInput(
                    f"{source!r}: poll returned messages, but its cursor is still "
                    f"{source._scrub(reprlib.repr(batch.cursor))}, so they would come again; "
                    "return the cursor that follows them"
                )
            return None
        frames, rejected = (
            self._encoder.encode(messages, batch.partitions) if messages else ({}, {})
        )
        named = [self._named(batch, index, each) for index, each in rejected.items()]
        if named and not source.dead_letters:
            raise DataError(
                f"{named[0].error}; mend the record or the topic's type, or set dead_letters=True "
                "to go past it"
            )
        self._cursor = cursor
        return Parcel(frames, len(messages), named, cursor)

    def _named(self, batch: Batch, index: int, rejected: Rejected) -> Rejected:
        source = self._source
        if batch.where is not None:
            place = batch.where(index)
        else:
            place = f"message {index + 1} after cursor {reprlib.repr(self._decoded(self._cursor))}"
        return Rejected(source._original(index) or rejected.raw, refusal(source, place, rejected))

    def _encoded(self, cursor: object) -> bytes | None:
        if cursor is None:
            if self._cursor is not None:
                raise InvalidInput(
                    f"{self._source!r}: poll returned None as its cursor, which would start the "
                    "source over; at the end of the input, keep the last cursor"
                )
            return None
        try:
            self._decode(encoded := msgspec.msgpack.encode(cursor))
        except UNENCODABLE as error:
            raise InvalidInput(f"{self._source!r}: its cursor cannot be stored: {error}") from None
        return encoded

    def _decoded(self, cursor: bytes | None) -> Any:
        """Always from the bytes, so that a source sees the same with and without a fail-over."""
        try:
            return None if cursor is None else self._decode(cursor)
        except msgspec.DecodeError as error:
            raise DataError(
                f"{self._source!r} cannot read its stored cursor: {error}; go back to the code "
                "that wrote it, or start afresh under a new name"
            ) from None


def refusal(source: Pollable, place: str, rejected: Rejected) -> DataError:
    error = rejected.error
    is_plain = isinstance(error, InvalidInput | DataError | msgspec.MsgspecError)
    return DataError(
        source._scrub(
            f"{place} does not fit topic {source.into.name}: "
            f"{error if is_plain else repr(error)}; it begins {rejected.raw[:80]!r}"
        )
    )
