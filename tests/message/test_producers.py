"""Whom a reader forgets, when clocks are right and when they are wrong."""

import random
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gazette.message.sequencing import producers
from gazette.message.sequencing.producers import DAY, HOUR
from gazette.message.uuids import ACK, CONTINUE, OUTSIDE, RETIRED, clock_at, unix_nanos_of
from tests.message.helpers import Reader, numbered
from tests.message.test_sequencer_model import model

NOON = clock_at(1_700_000_000 * 10**9)
YEAR = 365 * DAY


def read(events, **options):
    return Reader(b"".join(numbered(events)), **{"chunk": 500} | options).run()


def hourly(hours):
    """A new producer in each hour."""
    return [(1000 + hour, NOON + hour * HOUR, OUTSIDE) for hour in range(hours)]


def skewed_history(seed, skews):
    """Four days of short-lived producers on hosts with these skews, and one whose clock jumps.

    Retries come up to 18 hours late, and ACKs at any time.
    """
    rng = random.Random(seed)
    timed = []
    for producer in range(2, 250):
        at = rng.randrange(4 * DAY)
        clock = NOON + at + rng.choice([0, *skews])
        flags = rng.choice([OUTSIDE, OUTSIDE, OUTSIDE, CONTINUE])
        timed.append((at, (producer, clock, flags)))
        if rng.random() < 0.3:
            timed.append((at + rng.randrange(18 * HOUR), (producer, clock, flags)))
        if flags == CONTINUE and rng.random() < 0.8:
            timed.append((at + rng.randrange(3 * DAY), (producer, clock + 1, ACK)))
    for step in range(40):
        timed.append((step * 2 * HOUR, (1, NOON + step * YEAR, OUTSIDE)))
    return [event for _, event in sorted(timed)]


skewed_histories = st.builds(
    skewed_history,
    st.integers(0, 1 << 32),
    st.lists(
        st.integers(-3 * DAY, 3 * DAY) | st.sampled_from([-53 * YEAR, -10 * YEAR, 30 * YEAR]),
        max_size=5,
    ),
)


@given(
    skewed_histories,
    st.integers(70, 3000),
    st.sets(st.integers(1, 400), max_size=5),
    st.sampled_from([0, 2 * DAY, 20 * YEAR, -20 * YEAR]),
)
def test_wrong_clocks_change_nothing_that_is_delivered(events, chunk, restarts, readers_skew):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(time, "time_ns", lambda: unix_nanos_of(NOON + readers_skew))
        assert read(events, chunk=chunk, restarts=restarts).numbers == model(events)[0]


@pytest.mark.parametrize("ahead", [2 * DAY, 50 * YEAR])
def test_a_crowd_on_one_wrong_host_makes_nobody_look_idle(ahead):
    before = [(1, NOON, OUTSIDE), (2, NOON, CONTINUE)]
    crowd = [(10 + n, NOON + ahead + n, OUTSIDE) for n in range(2000)]
    events = [*before, *crowd, *before, (2, NOON + 1, ACK)]

    assert read(events, restarts={100}).numbers == [0, *range(2, 2002), 1]


def test_the_readers_clock_spares_a_producer_from_any_number_of_wrong_ones():
    recent = (1, clock_at(time.time_ns()), OUTSIDE)
    reader = read([recent, *hourly(100), recent])

    assert reader.numbers == list(range(101))
    assert 1000 not in reader.producers


@pytest.mark.parametrize("skew", [0, 50 * YEAR, -2 * DAY, -53 * YEAR])
@pytest.mark.parametrize("restarts", [(), range(0, 1000, 7)])
def test_about_a_day_of_producers_is_kept_whatever_one_host_says(skew, restarts):
    events = []
    for producer, clock, flags in hourly(200):
        events += [(producer, clock, flags), (producer + 1000, clock + skew, flags)]

    kept = read(events, restarts=restarts).producers

    assert kept.keys() >= {*range(1175, 1200), *range(2176, 2200)}
    assert len(kept) < 2 * 32


def test_producers_whose_clocks_tell_nothing_are_bounded_by_number(monkeypatch):
    monkeypatch.setattr(producers, "MAX_PRODUCERS", 50)

    kept = read([(n, NOON, OUTSIDE) for n in range(1, 500)]).producers

    assert set(range(450, 500)) <= kept.keys() <= set(range(430, 500))


@pytest.mark.parametrize("restarts", [(), {20}])
def test_a_transaction_commits_however_long_it_was_open(restarts):
    reader = read([(1, NOON, CONTINUE), *hourly(200), (1, NOON + 1, ACK)], restarts=restarts)

    assert reader.numbers == [*range(1, 201), 0]
    assert reader.replayed  # It had left memory.


def test_no_number_of_open_transactions_loses_one(monkeypatch):
    monkeypatch.setattr(producers, "MAX_PRODUCERS", 50)
    crowd = [(10_000 + n, NOON, CONTINUE) for n in range(500)]
    events = [*crowd, *hourly(50), (10_000, NOON + 1, ACK)]

    assert read(events).numbers == [*range(500, 550), 0]


def test_a_producer_that_retires_is_forgotten_at_once():
    reader = read([(1, NOON, CONTINUE), (1, NOON + 1, ACK), (1, RETIRED, ACK)])

    assert (reader.numbers, reader.producers) == ([0], {})
