"""The benchmark's applications agree with DuckDB, and its check refuses a wrong answer."""

import random
from collections import Counter

import msgspec
import pytest

from bench import harness
from bench.nexmark import generator, measured, queries
from bench.nexmark.answers import Answer, Input
from bench.nexmark.comparison import Comparison, geometric_mean
from bench.nexmark.events import GRACE, Bid
from bench.windows import apps


@pytest.fixture(scope="module")
def shuffled(tmp_path_factory):
    """A minute of events, each delayed by less than the grace period."""
    events, delays = generator.events(60_000), random.Random(1)
    events = [event for event in events if type(event) is not Bid or delays.random() < 0.1]
    events.sort(key=lambda event: event.millis + delays.randrange(GRACE))
    return Input(tmp_path_factory.mktemp("nexmark") / "events.jsonl", events)


@pytest.mark.parametrize(
    "application",
    [*queries.APPLICATIONS, apps.Tumbling, apps.Hopping, apps.Sessions, apps.Folding],
    ids=lambda application: application.name,
)
def test_an_application_agrees_with_duckdb(application, shuffled, gazette_harness):
    answer = shuffled.answer(application.name.replace("folding", "tumbling"))
    assert answer.rows.total() >= 5
    running = gazette_harness(application)
    for start in range(0, len(shuffled.events), 4000):
        running.feed(measured.events, shuffled.events[start : start + 4000])
    answer.check("Gazette", msgspec.to_builtins(running.read(*application.outputs)))


def test_the_generator_is_seeded_and_keeps_the_proportions():
    events = generator.events(10_000)
    assert events[:100] == generator.events(100) != generator.events(100, seed=2)
    assert Counter(event.kind for event in events) == {"person": 200, "auction": 600, "bid": 9200}
    hot = sum(event.auction % 100 == 0 for event in events if type(event) is Bid)
    assert 0.48 < hot / 9200 < 0.54


def test_a_missing_repeated_or_outdated_row_is_refused():
    old, new = {"category": 1, "average": 2}, {"category": 1, "average": 3}
    appended, updated = (Answer(query, list(new), Counter([(1, 3)])) for query in ("q3", "q4"))
    updated.check("Peer", [old, new])
    updated.check("Peer", [old | {"diff": 1}, old | {"diff": -1}, new | {"diff": 1}])
    for answer, records in [
        (appended, []),
        (appended, [new, new]),
        (appended, [old, new]),
        (updated, [new, old]),
        (updated, [{"op": "c", "after": old}, {"op": "c", "after": new}]),
    ]:
        with pytest.raises(harness.WrongResult):
            answer.check("Peer", records)


def test_a_query_is_timed_and_checked_on_a_real_broker():
    with Comparison(generator.events(3000), []) as comparison:
        rates = comparison.rates(1, "q11", {"right": queries.BidderSessions})
        assert rates["right"][0] > 0
        with pytest.raises(harness.WrongResult):
            comparison.rates(1, "q11", {"by another key": apps.Sessions})


def test_a_system_that_skips_a_query_has_no_mean():
    absent = harness.Absent("no java")
    means = geometric_mean([{"a": [1, 2], "b": [5, 5]}, {"a": [4, 8], "b": absent}])
    assert means == {"a": pytest.approx([2, 4]), "b": absent}
