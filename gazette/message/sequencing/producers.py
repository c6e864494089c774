"""Which of a journal's producers a reader remembers, in order to drop their duplicates.

Any clock may be wrong, so no one clock can make a producer look idle. The evidence is the order of
the journal: a producer is idle once those heard from after it have counted off a day, hour by
hour. A wrong clock adds one hour at most, however far ahead it is and however many producers use
it. To forget late costs only memory.
"""

import numpy as np

from gazette.message.frames import FEW, PRODUCER, Frames
from gazette.message.sequencing.rules import NO_SPAN, ProducerState
from gazette.message.uuids import RETIRED, TICK, clock_at

HOUR = 3600 * 1_000_000 * TICK
DAY = 24 * HOUR
# Clocks in this many different hours are more than a day apart.
HOURS_TO_IDLE = 26
# Where clocks tell nothing, a producer is idle once so many others have been heard from.
MAX_PRODUCERS = 100_000

# A machine that does not know the time starts in 1970 or in 2000.
_UNSET_BELOW = clock_at(10**18)

States = dict[int, ProducerState]
"""In the order in which the producers were last heard from."""


def note_heard(states: States, frames: Frames) -> list[int]:
    """Move the producers of frames just sequenced to the end, or drop those that retired.

    Returns them all.
    """
    column = frames.table[PRODUCER]
    if len(column) >= FEW:
        column = column[np.append(column[:-1] != column[1:], True)]
    heard = [each for each in reversed(dict.fromkeys(column[::-1].tolist())) if each in states]
    for producer in heard:
        state = states.pop(producer)
        if state.highest != RETIRED or state.begin != NO_SPAN:
            states[producer] = state
    return heard


def forget_idle(states: States, unix_nanos: int) -> tuple[list[int], list[int]]:
    """Returns the producers forgotten, and the idle ones that are kept for an open transaction.

    No open transaction is ever forgotten, as its ACK would then commit nothing, without a word.
    The reader's own clock may be wrong too, so it can only spare a producer.
    """
    now = clock_at(unix_nanos)
    idle = [each for each in _idle(states) if abs(states[each].highest - now) > DAY]
    forgotten = [each for each in idle if states[each].begin == NO_SPAN]
    still_open = [each for each in idle if states[each].begin != NO_SPAN]
    for producer in forgotten:
        del states[producer]
    return forgotten, still_open


def _idle(states: States) -> list[int]:
    """Going back from the latest producer, count each hour that is before all those met so far."""
    hours, earliest = 0, 1 << 64
    for later, state in enumerate(reversed(states.values())):
        if hours == HOURS_TO_IDLE or later == MAX_PRODUCERS:
            return list(states)[: len(states) - later]
        if _UNSET_BELOW <= state.highest < earliest:
            hours, earliest = hours + 1, state.highest - state.highest % HOUR
    return []
