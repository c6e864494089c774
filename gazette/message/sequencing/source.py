"""What the sequencer knows about one journal."""

import logging
import time
from collections import deque
from collections.abc import Iterable

import numpy as np

from gazette.errors import DataError
from gazette.message.frames import PIECE_BYTES, PRODUCER, Frames
from gazette.message.framing.base import Framing
from gazette.message.sequencing.producers import States, forget_idle
from gazette.message.sequencing.rules import NO_SPAN, ProducerState
from gazette.message.sequencing.spans import Ring, Span
from gazette.message.uuids import RETIRED, TICK
from gazette.protocol import consumer_pb2 as cpb

log = logging.getLogger(__name__)

# Readers of Go Gazette, and of our first release, forget a producer this far behind the newest.
FORGET_AFTER = 24 * 3600 * 1_000_000 * TICK
# Go's readers measure idleness from a journal's newest producer. This one never publishes; it
# stands in where all the others have retired.
YARDSTICK = 0x0100_0000_0000
YARDSTICK_CLOCK = RETIRED + 2 * FORGET_AFTER


class Intake:
    """Takes chunks of any size, overlapping or with gaps, and gives frames a piece at a time."""

    def __init__(self, framing: Framing, journal: str, offset: int) -> None:
        self.splitter = framing.splitter(journal, offset)
        self.fed_through = offset
        self._framing = framing
        self._journal = journal
        self._pieces: deque[tuple[int, memoryview | bytes | None]] = deque()

    def feed(self, offset: int, data: bytes) -> None:
        if offset > self.fed_through:
            log.warning(
                "journal %s has no bytes from offset %d to %d; reading on from there",
                *(self._journal, self.fed_through, offset),
            )
            self.finish()
            self._pieces.append((offset, b""))
            self.fed_through = offset
        whole = data if len(data) <= PIECE_BYTES else memoryview(data)
        for start in range(self.fed_through - offset, len(data), PIECE_BYTES):
            self._pieces.append((offset + start, whole[start : start + PIECE_BYTES]))
        self.fed_through = max(self.fed_through, offset + len(data))

    def finish(self) -> None:
        """What has been fed ends on a frame's end, whatever it looks like."""
        self._pieces.append((self.fed_through, None))

    def pull(self) -> Frames | None:
        while self._pieces:
            offset, piece = self._pieces.popleft()
            if offset > self.splitter.offset + self.splitter.unfinished:
                self.splitter = self._framing.splitter(self._journal, offset)
            frames = self.splitter.finish() if piece is None else self.splitter.push(bytes(piece))
            if frames.data:
                return frames
        return None


class Source:
    def __init__(self, journal: str, framing: Framing, saved: cpb.Checkpoint.Source) -> None:
        self.journal = journal
        self.framing = framing
        self.intake = Intake(framing, journal, saved.read_through)
        self.states: States = {}
        self.until_sweep = 0  # How many more producers to hear from before looking for idle ones.
        self.spans: dict[int, Span] = {}  # Of exactly those producers whose `begin` is set.
        # Of what lies before this offset, restored spans know nothing but where they begin.
        self.known_from = saved.read_through
        for entry in saved.producers:
            last_ack, begin = entry.state.last_ack, entry.state.begin
            if len(entry.id) != 6 or not NO_SPAN <= begin <= saved.read_through:
                raise DataError(
                    f"the checkpoint of journal {journal} is damaged: producer {entry.id.hex()} "
                    f"begins at {begin}, with the journal read through {saved.read_through}"
                )
            producer = int.from_bytes(entry.id)
            if begin == saved.read_through:  # Nothing of that span is left to deliver.
                begin = NO_SPAN
            self.states[producer] = ProducerState(last_ack, last_ack, begin)
            if begin != NO_SPAN:
                self.spans[producer] = Span(restored=True)

    def share(self, frames: Frames, ring: Ring) -> None:
        """Give restored spans their part of frames that were read again for another span.

        Without this, each of many interleaved spans would read the whole range after a restart.
        """
        order = frames.table[PRODUCER].argsort(kind="stable")
        producers, firsts = np.unique(frames.table[PRODUCER][order], return_index=True)
        for producer, indexes in zip(producers.tolist(), np.split(order, firsts[1:]), strict=True):
            if producer in self.spans:
                indexes = indexes[frames.begins[indexes] >= self.states[producer].begin]
                if len(indexes):
                    ring.hold(self.spans[producer], frames.select(indexes))
        ring.trim()

    def sweep(self, ring: Ring) -> list[int]:
        """Forget idle producers and return them, seldom enough to cost little for each message."""
        if self.until_sweep > 0:
            return []
        forgotten, still_open = forget_idle(self.states, time.time_ns())
        self.until_sweep = len(self.states) // 8 + 4
        for producer in still_open:  # If its ACK ever comes, its messages are read again.
            ring.release(self.spans[producer])
            self.spans[producer].evict()
        return forgotten


def save_producers(saved: cpb.Checkpoint.Source, states: States, which: Iterable[int]) -> None:
    for producer in which:
        entry, state = saved.producers.add(id=producer.to_bytes(6)).state, states[producer]
        entry.last_ack, entry.begin = state.last_ack, state.begin
