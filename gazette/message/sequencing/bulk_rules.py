"""The rules of rules.py by the array, for the usual run: no duplicate and no rollback."""

from itertools import pairwise

import numpy as np

from gazette.message.frames import BEGIN, CLOCK, FEW, PRODUCER, Frames
from gazette.message.sequencing.rules import NO_SPAN, Closed, Outcome, ProducerState
from gazette.message.uuids import ACK, CONTINUE, NO_PRODUCER, OUTSIDE


def sequence_in_bulk(frames: Frames, states: dict[int, ProducerState]) -> Outcome | None:
    """As sequence_plainly. Returns None, with `states` untouched, if the run is irregular."""
    count = len(frames)
    clocks, producers, flags = frames.table[CLOCK:]
    highest_flags = flags.max()
    if highest_flags > ACK:
        return None
    if highest_flags == OUTSIDE and clocks[0] and (producers == producers[0]).all():
        return _sequence_one_publisher(frames, states)
    if highest_flags == CONTINUE == flags.min() and (runs := _runs_of(frames)):
        return _sequence_pending(frames, runs, states)
    producers = np.where(clocks == 0, NO_PRODUCER, producers)

    # Below, each producer's frames stand together in journal order. A "rank" is a place in this
    # arrangement, and `index_at` leads back from it.
    index_at = producers.argsort(kind="stable")
    clocks, producers, flags = clocks[index_at], producers[index_at], flags[index_at]
    tracked = clocks != 0
    continues = (flags == CONTINUE) & tracked
    acks = flags == ACK
    alone = ~(continues | acks)
    same = producers[1:] == producers[:-1]
    stale = (clocks[1:] <= clocks[:-1]) & tracked[1:]
    if (same & (stale | continues[:-1] & alone[1:])).any():
        return None

    lasts = np.append(np.flatnonzero(~same), count - 1)
    firsts = np.concatenate(([0], lasts[:-1] + 1))
    groups = list(zip(producers[firsts].tolist(), firsts.tolist(), lasts.tolist(), strict=True))
    for producer, first, _ in groups:
        state = states.get(producer)
        if state and (clocks[first] <= state.highest or (alone[first] and state.begin != NO_SPAN)):
            return None

    # Each frame is committed by the next frame of its producer that is not a CONTINUE.
    ranks = np.arange(count)
    next_commit = np.minimum.accumulate(np.where(continues, count, ranks)[::-1])[::-1]
    last_commit = np.maximum.accumulate(np.where(continues, -1, ranks))
    committed = (next_commit <= lasts.repeat(lasts - firsts + 1)) & ~acks
    commit_indexes = index_at[next_commit[committed]]
    order = commit_indexes.argsort(kind="stable")
    commit_indexes = commit_indexes[order]
    outcome = Outcome(index_at[committed][order], commits=count - int(np.count_nonzero(continues)))

    closed = []
    for producer, first, last in groups:
        if producer == NO_PRODUCER:
            continue
        state = states.get(producer)
        if state is None:
            before = int(clocks[first]) - 1
            state = states[producer] = ProducerState(before, before)
        open_from = max(first, int(last_commit[last]) + 1)
        if open_from > first:
            if state.begin != NO_SPAN:
                ack = next_commit[first]
                place = int(commit_indexes.searchsorted(index_at[ack]))
                closed.append((index_at[ack], Closed(producer, int(clocks[ack]), place)))
            state.settle(int(clocks[open_from - 1]))
        if open_from <= last:
            outcome.pending[producer] = index_at[open_from : last + 1]
            state.highest = int(clocks[last])
            if state.begin == NO_SPAN:
                state.begin = int(frames.table[BEGIN, index_at[open_from]])
    outcome.closed = [span for _, span in sorted(closed)]
    return outcome


def _runs_of(frames: Frames) -> dict[int, tuple[int, int]] | None:
    """Each producer's range of indexes, if its frames stand together and their clocks rise."""
    clocks, producers, _ = frames.table[CLOCK:]
    changes = producers[1:] != producers[:-1]
    if np.count_nonzero(changes) >= FEW:
        return None
    edges = [0, *(np.flatnonzero(changes) + 1).tolist(), len(frames)]
    runs = dict(zip(producers[edges[:-1]].tolist(), pairwise(edges), strict=True))
    is_plain = len(runs) == len(edges) - 1 and (changes | (clocks[1:] > clocks[:-1])).all()
    return runs if is_plain and clocks[edges[:-1]].all() else None


def _sequence_pending(
    frames: Frames, runs: dict[int, tuple[int, int]], states: dict[int, ProducerState]
) -> Outcome | None:
    """The inside of large transactions, where nothing commits."""
    clock_at = frames.clocks.item
    if any(p in states and clock_at(first) <= states[p].highest for p, (first, _) in runs.items()):
        return None
    outcome = Outcome(np.arange(0))
    for producer, (first, end) in runs.items():
        before = clock_at(first) - 1
        state = states.setdefault(producer, ProducerState(before, before))
        state.highest = clock_at(end - 1)
        if state.begin == NO_SPAN:
            state.begin = frames.table.item(BEGIN, first)
        outcome.pending[producer] = np.arange(first, end)
    return outcome


def _sequence_one_publisher(frames: Frames, states: dict[int, ProducerState]) -> Outcome | None:
    """The commonest run of all: one producer, each of whose messages commits itself."""
    clocks, producer = frames.clocks, frames.table.item(PRODUCER, 0)
    state = states.get(producer)
    if state and (clocks[0] <= state.highest or state.begin != NO_SPAN):
        return None
    if (clocks[1:] <= clocks[:-1]).any():
        return None
    states[producer] = ProducerState(int(clocks[-1]), int(clocks[-1]))
    return Outcome(np.arange(len(frames)), commits=len(frames))
