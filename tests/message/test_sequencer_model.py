"""The sequencer against a naive model, and its fast path against its plain one."""

import copy
import random

from hypothesis import given, settings
from hypothesis import strategies as st

from gazette.message.sequencing.bulk_rules import sequence_in_bulk
from gazette.message.sequencing.rules import sequence_plainly
from gazette.message.uuids import ACK, CONTINUE, OUTSIDE
from tests.message.helpers import FRAMING, JOURNAL, Reader, numbered


def model(events):
    """The indexes delivered, and each producer's settled clock and open span."""
    delivered, settled, spans = [], {}, {}
    for index, (producer, clock, flags) in enumerate(events):
        if producer is None or flags > ACK:
            delivered.append(index)
            continue
        last = settled.setdefault(producer, clock - 1)
        span = spans.setdefault(producer, [])
        if flags == CONTINUE:
            if clock > (span[-1][0] if span else last):
                span.append((clock, index))
        elif flags == ACK or clock > last:
            delivered += [i for c, i in span if c <= clock] if flags == ACK else [index]
            settled[producer] = clock
            span.clear()
    return delivered, settled, spans


def history(seed, length, producers, disorder, ack_rate):
    """Producers that take turns. With probability `disorder`, one does something irregular."""
    rng = random.Random(seed)
    clocks = dict.fromkeys(range(1, producers + 1), rng.choice([100, 1 << 63]))
    events = []
    committing = rng.choice([1, 3, 3])  # Every so many producers publish outside transactions.
    while len(events) < length:
        producer = rng.randint(1, producers)
        for _ in range(rng.choice([1, 1, 2, 12])):
            clocks[producer] += rng.randint(1, 3)
            flags = (
                OUTSIDE
                if producer % committing == 0
                else ACK
                if rng.random() < ack_rate
                else CONTINUE
            )
            events.append((producer, clocks[producer], flags))
        if producers > 1 and rng.random() < 0.05:
            events.append((None, 0, OUTSIDE))
        if rng.random() < disorder / 2:
            events += events[-rng.randint(1, 6) :]
        if rng.random() < disorder:
            events.append((producer, clocks[producer] + rng.randint(-8, 3), rng.randint(0, 3)))
    return events


histories = st.builds(
    history,
    seed=st.integers(0, 1 << 32),
    length=st.sampled_from([5, 30, 120, 300]),
    producers=st.integers(1, 6),
    disorder=st.sampled_from([0, 0, 0.02, 0.5]),
    ack_rate=st.sampled_from([0.01, 0.1, 0.5]),
)


@settings(max_examples=settings.default.max_examples * 3)
@given(
    histories,
    st.sampled_from([0, 700, 3000, 1 << 20]),
    st.integers(40, 400) | st.integers(2000, 20_000),
    st.sampled_from([None, None, 1, 3, 30, 70]),
    st.sets(st.integers(1, 12) | st.integers(1, 150), max_size=6),
)
def test_delivery_ignores_chunking_ring_limit_and_restarts(events, ring, chunk, limit, restarts):
    lines = numbered(events)
    reader = Reader(b"".join(lines), ring=ring, chunk=chunk, limit=limit, restarts=restarts).run()

    delivered, settled, spans = model(events)
    assert reader.numbers == delivered
    assert b"".join(piece.data for piece in reader.pieces) == b"".join(lines[i] for i in delivered)
    assert reader.producers == {
        producer: (settled[producer], sum(map(len, lines[: span[0][1]])) if span else -1)
        for producer, span in spans.items()
    }
    assert reader.sequencer.read_through() == {JOURNAL: len(reader.content)}


def both_ways(events, cut):
    frames = FRAMING.splitter(JOURNAL, 0).push(b"".join(numbered(events)))
    states = {}
    sequence_plainly(frames[:cut], states)
    before, plain_states = copy.deepcopy(states), copy.deepcopy(states)
    plain = sequence_plainly(frames[cut:], plain_states)
    bulk = sequence_in_bulk(frames[cut:], states)
    if bulk is None:
        assert states == before
        return False
    assert states == plain_states
    assert list(bulk.delivered) == plain.delivered
    assert {producer: list(span) for producer, span in bulk.pending.items()} == plain.pending
    assert (bulk.closed, bulk.commits) == (plain.closed, plain.commits)
    return True


@given(histories, st.floats(0, 0.9))
def test_bulk_rules_agree_with_the_plain_ones_or_decline(events, fraction):
    both_ways(events, int(len(events) * fraction))


@given(st.lists(st.tuples(st.integers(1, 3), st.integers(0, 9)), min_size=1, max_size=7), st.data())
def test_bulk_rules_agree_where_nothing_commits(stamps, data):
    events = [(producer, clock, CONTINUE) for producer, clock in stamps]
    both_ways(events, data.draw(st.integers(0, len(events) - 1)))


@given(st.integers(0, 1 << 32), st.integers(1, 6), st.integers(0, 99))
def test_bulk_rules_take_every_regular_run(seed, producers, cut):
    assert both_ways(history(seed, 100, producers, 0, 0.1), cut)
