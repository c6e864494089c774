"""The rules of read-committed delivery, one message at a time.

A producer's clocks rise within a journal, so a clock that does not is a retried append. CONTINUE
messages gather in the producer's span until its ACK commits them or rolls them back.
"""

import logging
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from gazette.message.frames import Frames, Indexes
from gazette.message.uuids import ACK, CONTINUE, RETIRED

log = logging.getLogger(__name__)

NO_SPAN = -1


@dataclass(slots=True)
class ProducerState:
    """One producer in one journal."""

    last_ack: int  # Everything up to this clock is settled.
    highest: int  # The highest clock accepted. Never below last_ack.
    begin: int = NO_SPAN  # The offset at which the open span starts.

    def settle(self, clock: int) -> None:
        self.last_ack = self.highest = clock
        self.begin = NO_SPAN


class Verdict(Enum):
    DUPLICATE = auto()  # Drop it.
    PENDING = auto()  # Add it to the span.
    ALONE = auto()  # Discard the span, and deliver this message.
    COMMIT = auto()  # Deliver the span's messages up to this clock, and discard the rest.
    ROLLBACK = auto()  # Discard the span.


def judge(state: ProducerState, clock: int, flags: int) -> Verdict:
    if flags == CONTINUE:
        return Verdict.PENDING if clock > state.highest else Verdict.DUPLICATE
    if flags == ACK:
        return Verdict.COMMIT if clock > state.last_ack else Verdict.ROLLBACK
    return Verdict.ALONE if clock > state.last_ack else Verdict.DUPLICATE


class Closed(NamedTuple):
    """The end of a span that was already open before a run of frames."""

    producer: int
    through: int  # Its earlier messages are delivered up to this clock; 0 discards them all.
    place: int  # They come before delivered[place].


@dataclass(slots=True)
class Outcome:
    """What became of a run of frames, by index. A frame that is not named here is dropped."""

    delivered: Indexes
    closed: list[Closed] = field(default_factory=list)  # In order.
    pending: dict[int, Indexes] = field(default_factory=dict)  # By producer.
    commits: int = 0
    duplicates: int = 0


def sequence_plainly(frames: Frames, states: dict[int, ProducerState]) -> Outcome:
    """Apply the rules to each frame in turn, updating `states`."""
    delivered: list[int] = []
    outcome = Outcome(delivered)
    spans: dict[int, list[int]] = {}
    begins, _, _, clocks, producers, all_flags = frames.table.tolist()
    for index, (clock, producer, flags) in enumerate(
        zip(clocks, producers, all_flags, strict=True)
    ):
        if clock == 0:  # Opts out: delivered each time that it occurs.
            outcome.commits += 1
            if flags != ACK:
                delivered.append(index)
            continue
        state = states.get(producer)
        if state is None:
            state = states[producer] = ProducerState(clock - 1, clock - 1)
        verdict = judge(state, clock, flags)
        if verdict is Verdict.DUPLICATE:
            outcome.duplicates += 1
            continue
        if verdict is Verdict.PENDING:
            spans.setdefault(producer, []).append(index)
            state.highest = clock
            if state.begin == NO_SPAN:
                state.begin = begins[index]
            continue

        log_oddities(frames.journal, begins[index], producer, state, clock, flags)
        through = clock if verdict is Verdict.COMMIT else 0
        if NO_SPAN < state.begin < begins[0]:
            outcome.closed.append(Closed(producer, through, len(delivered)))
        if producer in spans:
            delivered += [member for member in spans.pop(producer) if clocks[member] <= through]
        if verdict is Verdict.ALONE:
            delivered.append(index)
        outcome.commits += verdict is not Verdict.ROLLBACK
        state.settle(clock)
    outcome.pending.update(spans)
    return outcome


def log_oddities(
    journal: str, offset: int, producer: int, state: ProducerState, clock: int, flags: int
) -> None:
    where = "journal %s, offset %d: producer %012x "
    if flags == ACK and RETIRED != clock < state.last_ack:
        what = "went back to an older checkpoint; its messages may repeat until it catches up"
        log.warning(where + what, journal, offset, producer)
    elif flags != ACK and state.begin != NO_SPAN:
        what = "published outside its open transaction, which is discarded"
        log.warning(where + what, journal, offset, producer)
