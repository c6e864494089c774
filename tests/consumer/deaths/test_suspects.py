import pytest

from gazette.allocator.whereabouts import Cause, Place, Sighting
from gazette.consumer.deaths.guard import TIMERS
from gazette.consumer.deaths.suspects import after_death

BATCH = Place("messages", "clicks", 0, 100, 10)
ONE, NEXT = Place("messages", "clicks", 50, 60, 1), Place("messages", "clicks", 60, 70, 1)


def after(*deaths):
    suspects = []
    for place, cause in deaths:
        suspects = after_death(suspects, Sighting("key", "term", 1, place=place, cause=cause))
    return suspects


def guilty(*deaths):
    return [suspect.place for suspect in after(*deaths) if suspect.guilty]


@pytest.mark.parametrize("cause", Cause)
def test_blame_takes_two_deaths_and_one_message(cause):
    assert guilty((ONE, cause)) == []
    assert guilty((BATCH, cause), (BATCH, cause)) == []
    assert guilty((ONE, cause), (NEXT, cause)) == []
    assert guilty((BATCH, cause), (ONE, None)) == []
    assert guilty((BATCH, cause), (ONE, cause)) == [ONE]
    assert guilty((TIMERS, cause), (None, None), (TIMERS, cause)) == [TIMERS]


@pytest.mark.parametrize("cause", Cause)
def test_what_a_neighbour_may_have_caused_must_be_seen_twice(cause):
    assert guilty((BATCH, None), (ONE, cause)) == ([ONE] if cause.names_the_thread else [])


def test_deaths_with_no_evidence_wait_longer_and_longer_before_they_blame():
    waits = [after(*[(ONE, None)] * n)[-1].wait_seconds for n in range(1, 8)]
    assert waits == [0, 1, 2, 4, 8, 16, 32]
    assert guilty(*[(ONE, None)] * 7) == []
    assert guilty(*[(ONE, None)] * 8) == [ONE]


def test_a_kill_during_a_wait_clears_a_suspect_but_not_the_guilty():
    assert after(*[(ONE, None)] * 7, (None, None)) == []
    assert guilty((ONE, None), (ONE, Cause.EXIT), (NEXT, None), (None, None)) == [ONE]
