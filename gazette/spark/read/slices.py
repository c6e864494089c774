"""A task's part of one journal, and how its messages are picked from the journal's frames."""

import contextlib
import copy
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gazette.fragment.resets import is_reset_gap
from gazette.message.frames import FLAGS, PIECE_BYTES, PRODUCER, Frames
from gazette.message.sequencing.producers import States
from gazette.message.uuids import ACK
from gazette.spark.read.committed import CommitFilter, advance
from gazette.spark.read.pending import Holding

Gap = tuple[int, int]
# The frames between two offsets, each piece with the offset before which no later frame begins.
ReadFrames = Callable[[int, int], Generator[tuple[Frames, int], None, None]]


@dataclass(frozen=True)
class Slice:
    """origin <= warm_up <= begin <= end <= stop. All are fixed, so every attempt reads alike."""

    journal: str
    content_type: str
    origin: int  # Where `states` hold.
    warm_up: int  # Where reading starts.
    begin: int  # The messages that begin from here...
    end: int  # ...up to here are this slice's.
    stop: int  # An ACK counts only before this offset.
    ceiling: int = 0  # No clock between origin and warm_up is higher.
    states: States = field(default_factory=dict)
    gaps: tuple[Gap, ...] = ()  # Those known at planning.
    only: dict[int, int] | None = None  # If set: just these producers, each from an offset on.
    all_from: int = 2**63 - 1  # From here on, `only` no longer holds.
    resets_to: int = 0  # Resets of the head up to here came before the read began.
    mark: str = ""  # Tells the journal from a namesake, for a read that has no broker.

    @classmethod
    def whole(
        cls, journal: str, content_type: str, begin: int, end: int, stop: int, **rest: Any
    ) -> "Slice":
        """One that looks at nothing before its beginning."""
        return cls(journal, content_type, begin, begin, begin, end, stop, **rest)

    @property
    def size(self) -> int:
        return self.held(self.begin, self.end)

    def held(self, begin: int, end: int) -> int:
        """How many bytes there are between two offsets. A reset's gap would outweigh them all."""
        return end - begin - sum(max(0, min(end, b) - max(begin, a)) for a, b in self.gaps)

    def offset_after(self, size: int) -> int:
        """Where the slice goes on after so many of its bytes."""
        offset = self.begin + size
        for begin, end in self.gaps:
            if (begin := max(begin, self.begin)) <= offset:
                offset += max(0, end - begin)
        return offset

    def passes(self, begin: int, end: int) -> bool:
        """Whether these missing bytes are in the gap of a reset that came before the read."""
        around = (gap for gap in self.gaps if gap[0] <= begin and end <= gap[1])
        begin, end = next(around, (begin, end))
        return end <= self.resets_to and is_reset_gap(begin, end)


def committed_frames(part: Slice, read: ReadFrames, holding: Holding) -> Iterator[Frames]:
    def states_at(offset: int) -> States:
        states = copy.deepcopy(part.states)
        for frames, _ in read(part.origin, offset):
            advance(states, frames)
        return states

    states = copy.deepcopy(part.states) if part.warm_up == part.origin else {}
    committed = CommitFilter(part.begin, part.end, states, holding, part.ceiling)
    with contextlib.closing(read(part.warm_up, part.stop)) as pieces:
        for frames, reached in pieces:
            if part.only is not None:
                frames = _of_producers(frames, part.only, part.all_from)
            if len(frames):
                if committed.doubts(frames):
                    committed.restate(states_at(int(frames.begins[0])))
                yield from committed.select(frames)
            if reached >= part.end and not committed.waiting:
                return


def uncommitted_frames(part: Slice, read: ReadFrames) -> Iterator[Frames]:
    """Every message as it lies in the journal. ACKs are not messages."""
    with contextlib.closing(read(part.warm_up, part.stop)) as pieces:
        for frames, reached in pieces:
            own = (frames.begins >= part.begin) & (frames.begins < part.end)
            yield frames.select(np.flatnonzero(own & (frames.table[FLAGS] != ACK)))
            if reached >= part.end:
                return


def coalesced(pieces: Iterable[Frames]) -> Iterator[Frames]:
    """Joins small pieces and drops empty ones, as each costs a parse and an Arrow batch."""
    parts: list[Frames] = []
    size = 0
    for frames in filter(len, pieces):
        parts.append(frames)
        size += len(frames.data)
        if size >= PIECE_BYTES // 2:
            yield Frames.join(parts)
            parts, size = [], 0
    if parts:
        yield Frames.join(parts)


def _of_producers(frames: Frames, since: dict[int, int], all_from: int) -> Frames:
    producers, places = np.unique(frames.table[PRODUCER], return_inverse=True)
    floors = np.array([since.get(each, 2**63 - 1) for each in producers.tolist()], np.int64)
    theirs = (frames.begins >= floors[places]) & (frames.clocks > 0)
    return frames.select(np.flatnonzero(theirs | (frames.begins >= all_from)))
