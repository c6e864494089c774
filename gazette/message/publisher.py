"""Turns messages into the stamped bytes of one producer. It does no I/O."""

import os
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from gazette.errors import InvalidInput, InvariantError
from gazette.message.framing.base import Framing
from gazette.message.partitions import Partitions
from gazette.message.types import M
from gazette.message.uuids import CONTINUE, OUTSIDE, TICK, clock_at, new_producer


class Mark(NamedTuple):
    takes: int
    pending_bytes: int


class Publisher:
    """Collects messages, then stamps them by the batch. For one thread at a time.

    A transactional publisher's messages stay pending until its ACK intents are appended.
    `producer_of` gives each journal a producer of its own, which may change only after an ACK.
    """

    def __init__(
        self, *, transactional: bool, producer_of: Callable[[str], int] | None = None
    ) -> None:
        self.producer = new_producer()
        self._producer_of = producer_of
        self.clock = clock_at(time.time_ns())
        self.pending_bytes = 0  # Encoded but not yet taken; UUIDs come on top.
        self._flags = CONTINUE if transactional else OUTSIDE
        self._process = os.getpid()
        self._pending: dict[str, tuple[Framing, list[bytes]]] = {}
        self._additions: list[str] = []  # The journal of each pending part, in order.
        self._takes = 0
        self._unacknowledged: dict[str, tuple[Framing, int]] = {}

    def add(self, partitions: Partitions[M], message: M) -> None:
        """Capture the message's value now. If this raises, nothing was added."""
        journal = partitions.journal_for(message)
        self.add_frames(journal, partitions.framing, partitions.framing.encode(message))

    def add_all(self, partitions: Partitions[M], messages: Iterable[M]) -> None:
        """As add() for each message, and much faster for a list or a tuple."""
        if isinstance(messages, list | tuple):
            for journal, frames in partitions.encode_all(messages).items():
                self.add_frames(journal, partitions.framing, frames)
        else:
            # An iterator may yield one object again and again, changing it in between.
            for message in messages:
                self.add(partitions, message)

    def add_encoded(self, journal: str, framing: Framing, frames: bytes) -> None:
        """Add whole frames without UUIDs that something else encoded, after checking them."""
        if frames:
            self.add_frames(journal, framing, framing.adopt(frames))

    def add_frames(self, journal: str, framing: Framing, frames: bytes) -> None:
        """Add frames that `framing` itself encoded."""
        entry = self._pending.get(journal)
        if entry is None:
            self._pending[journal] = (framing, [frames])
        elif entry[0] is framing or entry[0].ack(0, 0) == framing.ack(0, 0):
            entry[1].append(frames)
        else:
            raise InvalidInput(
                f"two topics write to journal {journal} with different framings or UUID fields"
            )
        self._additions.append(journal)
        self.pending_bytes += len(frames)

    def mark(self) -> Mark:
        """A point to roll back to, until the next take()."""
        return Mark(self._takes, self.pending_bytes)

    def roll_back(self, mark: Mark) -> None:
        """Drop all that was added since the mark."""
        if mark.takes != self._takes:
            raise InvariantError("cannot roll back messages that have been taken for appending")
        while self.pending_bytes > mark.pending_bytes:
            journal = self._additions.pop()
            parts = self._pending[journal][1]
            self.pending_bytes -= len(parts.pop())
            if not parts:
                del self._pending[journal]

    def update_clock(self, unix_nanos: int) -> None:
        self.clock = max(self.clock, clock_at(unix_nanos))

    def take(self) -> dict[str, bytes]:
        """Stamp all that was added, and return each journal's bytes.

        Queue them in the order taken: readers drop an overtaken message as a duplicate. For the
        same reason a retry must resend these very bytes.
        """
        if self._process != os.getpid():  # A forked child must not share its parent's clocks.
            self._process, self.producer = os.getpid(), new_producer()
            self._unacknowledged.clear()
        taken = {}
        for journal, (framing, parts) in self._pending.items():
            frames = b"".join(parts)
            producer = self._producer_of(journal) if self._producer_of else self.producer
            taken[journal], self.clock = framing.stamp(frames, self.clock, producer, self._flags)
            if self._flags == CONTINUE:
                self._unacknowledged[journal] = framing, producer
        self._takes += bool(taken)
        self._pending.clear()
        self._additions.clear()
        self.pending_bytes = 0
        return taken

    def ack_intents(self) -> dict[str, bytes]:
        """The ACK that commits each journal taken since the last call."""
        intents = {}
        for journal, (framing, producer) in self._unacknowledged.items():
            self.clock += TICK
            intents[journal] = framing.ack(self.clock, producer)
        self._unacknowledged.clear()
        return intents
