"""Which messages of a range of offsets are committed. It does no I/O of its own.

A message belongs to the range in which it begins, wherever its ACK lies. So a journal can be cut
anywhere, and one large transaction spreads over many tasks. The frames before the range tell which
of its messages are retries, and those after it whether its open transactions commit.
"""

from collections.abc import Iterator

import numpy as np

from gazette.message.frames import CLOCK, FEW, FLAGS, SIZE, Frames, Indexes
from gazette.message.sequencing.bulk_rules import sequence_in_bulk
from gazette.message.sequencing.producers import States
from gazette.message.sequencing.rules import Outcome, sequence_plainly
from gazette.message.uuids import ACK, CONTINUE
from gazette.spark.read.pending import Holding


def advance(states: States, frames: Frames) -> Outcome:
    outcome = sequence_in_bulk(frames, states) if len(frames) >= FEW else None
    return outcome or sequence_plainly(frames, states)


def _outline(frames: Frames) -> Frames:
    """Far fewer frames, without bytes, that settle the same transactions and leave the same clocks.

    Of a run of one producer's rising messages, all CONTINUE or all OUTSIDE, only the last counts.
    """
    clocks, producers, flags = frames.table[CLOCK:]
    counts = np.ones(len(frames), bool)
    counts[1:-1] = (
        (producers[1:-1] != producers[2:])
        | (flags[1:-1] != flags[2:])
        | (flags[1:-1] > CONTINUE)
        | (clocks[1:-1] >= clocks[2:])
    )
    counts[1:] |= producers[1:] != producers[:-1]  # A producer's first message sets its floor.
    counts[1:] |= clocks[:-1] == 0
    table = frames.table.take(np.flatnonzero(counts), axis=1)
    table[SIZE] = 0
    return Frames(frames.journal, b"", table)


class CommitFilter:
    """Give it consecutive frames, from the place that `states` describes until `waiting` is false.

    It may also start later and know nothing, if no clock before that place is above `ceiling`: a
    message with a higher clock cannot be a retry of one that was skipped.
    """

    def __init__(
        self, begin: int, end: int, states: States, holding: Holding, ceiling: int = 0
    ) -> None:
        self._begin, self._end = begin, end
        self._states = states
        self._holding = holding
        self._ceiling = ceiling

    @property
    def waiting(self) -> bool:
        """Whether a message of the range still awaits its outcome."""
        return bool(self._holding.producers)

    def doubts(self, frames: Frames) -> bool:
        """If so, restate() must come before these frames are selected."""
        if not self._ceiling:
            return False
        old = (frames.clocks > 0) & (frames.clocks <= self._ceiling) & (frames.table[FLAGS] != ACK)
        return bool(len(self._own(frames, np.flatnonzero(old))))

    def restate(self, states: States) -> None:
        """Take the states that follow from every frame so far, the skipped ones included."""
        self._states, self._ceiling = states, 0

    def select(self, frames: Frames) -> Iterator[Frames]:
        """The range's messages that these frames commit, in the order of their commits."""
        if frames.begins[-1] < self._begin or frames.begins[0] >= self._end:
            frames = _outline(frames)
        outcome = advance(self._states, frames)
        done = 0
        for producer, through, place in outcome.closed:
            if not through:
                self._holding.discard(producer)
            elif producer in self._holding.producers:
                yield frames.select(self._own(frames, outcome.delivered[done:place]))
                done = place
                for held in self._holding.release(producer):
                    yield held[: held.clocks.searchsorted(np.uint64(through), "right")]
        yield frames.select(self._own(frames, outcome.delivered[done:]))
        for producer, indexes in outcome.pending.items():
            if len(own := self._own(frames, indexes)):
                self._holding.hold(producer, frames.select(own))

    def _own(self, frames: Frames, indexes: Indexes) -> Indexes:
        picks = np.asarray(indexes, np.intp)
        if self._begin <= frames.begins[0] and frames.begins[-1] < self._end:
            return picks
        begins = frames.begins[picks]
        return picks[(begins >= self._begin) & (begins < self._end)]
