"""Delivers a committed span that is large, or partly gone from memory, a piece at a time."""

from collections import deque
from typing import NamedTuple

import numpy as np

from gazette.errors import InvariantError
from gazette.message.frames import FLAGS, PIECE_BYTES, PRODUCER, Frames
from gazette.message.sequencing.source import Intake, Source
from gazette.message.sequencing.spans import Extent, Ring
from gazette.message.uuids import CONTINUE

# To start a read within a compressed fragment costs more than to read past a gap this wide.
_WIDE_GAP = 16 << 20


class Replay(NamedTuple):
    """A range of a journal that the sequencer needs again."""

    journal: str
    begin: int
    end: int


class Walk:
    """After each piece, the producer's state says where a restarted reader would resume."""

    def __init__(self, source: Source, ring: Ring, producer: int, through: int) -> None:
        self.producer = producer
        self.through = through
        self._source = source
        self._ring = ring
        self._state = source.states[producer]
        self.span = span = source.spans.pop(producer)
        ring.release(span)

        extents = span.extents
        self._unknown = None
        if self._state.begin < source.known_from:
            self._unknown = Extent(self._state.begin, source.known_from)
            extents = [self._unknown, *extents]
        parts: list[tuple[Extent, Frames | None]] = [(extent, None) for extent in extents]
        parts += [(Extent.around(frames), frames) for frames in span.held]
        # Parts may overlap. That is harmless, as a frame seen twice is a duplicate.
        self._parts = deque(sorted(parts, key=lambda part: part[0].begin))

        self._replay: Replay | None = None  # What is left of the read in progress.
        self._chunks: deque[tuple[int, bytes]] = deque()
        self._intake: Intake | None = None  # Of the first part, while it is being read again.
        self._ready: Frames | None = None  # Committed, and returned up to the cursor.
        self._cursor = 0

    @property
    def finished(self) -> bool:
        # A replay is always seen through, or its late bytes could be taken for the next walk's.
        is_replaying = self._replay is not None and self._replay.begin < self._replay.end
        return not self._parts and self._ready is None and not is_replaying

    def feed(self, offset: int, data: bytes) -> None:
        if self._replay is None:
            raise InvariantError("feed_replay() was called, but no replay is wanted")
        self._chunks.append((offset, data))
        self._replay = self._replay._replace(begin=max(self._replay.begin, offset + len(data)))

    def next(self, limit: int) -> Frames | Replay | None:
        """Up to `limit` frames, or None once the walk has finished."""
        while self._ready is None and self._parts:
            found = self._read_again() if self._parts[0][1] is None else self._take_held()
            if isinstance(found, Replay):
                return found
            if found is not None and len(committed := self._committed(found)):
                self._ready, self._cursor = committed, 0
        if self._ready is None:
            self._chunks.clear()
            return None if self.finished else self._replay
        piece = self._ready[self._cursor : self._cursor + limit]
        self._cursor += len(piece)
        if self._cursor == len(self._ready):
            self._ready = None
        self._state.last_ack = int(piece.clocks[-1])
        self._state.highest = max(self._state.highest, self._state.last_ack)
        self._state.begin = int(piece.ends[-1])
        return piece

    def _take_held(self) -> Frames:
        taken: list[Frames] = []
        size = 0
        while self._parts and (frames := self._parts[0][1]) is not None:
            size += len(frames.data)
            if taken and size > PIECE_BYTES:
                break
            taken.append(frames)
            self._parts.popleft()
        return Frames.join(taken)

    def _read_again(self) -> Frames | Replay | None:
        extent = self._parts[0][0]
        if self._intake is None:
            self._intake = Intake(self._source.framing, self._source.journal, extent.begin)
        intake = self._intake
        if (frames := intake.pull()) is not None:
            if extent is self._unknown and self._source.spans:
                self._source.share(frames, self._ring)
            return frames
        if intake.fed_through >= extent.end:
            if extent is self._unknown:
                self._source.known_from = extent.begin
            self._parts.popleft()
            self._intake = None
            self._skip_parts_before(extent.end)
            return None
        if not self._chunks:
            if self._replay is None or intake.fed_through >= self._replay.end:
                self._replay = self._plan_replay(intake.fed_through)
            return self._replay

        # Bytes between extents belong to other producers, and are passed over without a look.
        offset, data = self._chunks[0]
        if offset + len(data) <= extent.end:
            self._chunks.popleft()
        start = min(max(offset, intake.fed_through), extent.end)
        intake.feed(start, data[start - offset : extent.end - offset] if start >= offset else b"")
        if intake.fed_through >= extent.end:
            intake.finish()
        return None

    def _skip_parts_before(self, offset: int) -> None:
        """A read only goes forward, so no extent may start in what has just been read."""
        kept = []
        while self._parts and self._parts[0][0].begin < offset:
            extent, frames = self._parts.popleft()
            if extent.end > offset:
                kept.append((Extent(offset, extent.end), frames))
        self._parts.extendleft(reversed(kept))

    def _plan_replay(self, begin: int) -> Replay:
        """One read for the first extent and those that follow it closely."""
        end = begin
        for extent, frames in self._parts:
            if extent.begin > end + _WIDE_GAP:
                break
            if frames is None:
                end = max(end, extent.end)
        return Replay(self._source.journal, begin, end)

    def _committed(self, frames: Frames) -> Frames:
        """The producer's frames whose clocks rise, up to the clock of the ACK."""
        table = frames.table
        own = np.flatnonzero((table[PRODUCER] == self.producer) & (table[FLAGS] == CONTINUE))
        clocks = frames.clocks[own]
        floor = np.array([self._state.last_ack], np.uint64)
        highest = np.maximum.accumulate(np.concatenate((floor, clocks)))
        if highest[-1] > self.through:  # What follows is past the ACK too, or a duplicate.
            self._parts.clear()
        return frames.select(own[(clocks > highest[:-1]) & (clocks <= self.through)])
