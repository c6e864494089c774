import pytest
from hypothesis import given
from hypothesis import strategies as st

import gazette
from gazette.consumer.setup.dealing import deal

LOGS = gazette.Topic.from_selector("prefix=logs/", dict)
MORE = gazette.Topic.from_selector("prefix=more/", dict)


def shards_of(places):
    return {journal: place.shard for journal, place in places.items()}


def reading_of(places):
    reading = {}
    for journal, place in places.items():
        reading.setdefault(place.shard, set()).add(journal)
    return reading


names = st.sets(st.sampled_from("abcdef"))


@given(st.lists(st.tuples(names, names, st.booleans()), max_size=8))
def test_journal_never_changes_shard_nor_shares_one_with_its_own_source(history):
    places = {}
    for logs, more, specs_deleted in history:
        matches = {
            LOGS: sorted(f"logs/{name}" for name in logs),
            MORE: sorted(f"more/{name}" for name in more),
        }
        before = places
        places = deal("app", matches, before, {} if specs_deleted else reading_of(before))
        assert before.items() <= places.items()
        assert {*matches[LOGS], *matches[MORE]} <= places.keys()
        assert len({(place.shard, place.source) for place in places.values()}) == len(places)


def test_specs_without_a_record_keep_their_journals_also_those_that_left():
    reading = {"app-000": {"logs/gone"}, "app-001": {"logs/z"}}
    places = deal("app", {LOGS: ["logs/a", "logs/z"]}, {}, reading)
    assert shards_of(places) == {"logs/gone": "app-000", "logs/z": "app-001", "logs/a": "app-002"}


def test_journal_follows_an_operator_who_moves_it():
    places = deal("app", {LOGS: ["logs/m"]}, {}, {})
    places = deal("app", {LOGS: ["logs/m"]}, places, {"mine": {"logs/m"}})
    assert shards_of(places) == {"logs/m": "mine"}


def test_wider_selector_leaves_the_journals_where_they_are():
    places = deal("app", {MORE: ["more/m"]}, {}, {})
    wider = gazette.Topic.from_selector("kind=any", dict)
    places = deal("app", {wider: ["logs/a", "more/m"]}, places, reading_of(places))
    assert shards_of(places) == {"more/m": "app-000", "logs/a": "app-001"}


def test_keyed_sources_are_dealt_only_while_equal_keys_meet():
    left = gazette.Topic.from_selector("prefix=l/", dict, key="k")
    right = gazette.Topic.from_selector("prefix=r/", dict, key="k")
    places = deal("app", {left: ["l/m"], right: ["r/m"]}, {}, {})
    with pytest.raises(gazette.InvalidInput, match="2 and 1 partitions"):
        deal("app", {left: ["l/a", "l/m"], right: ["r/m"]}, places, {})
    with pytest.raises(gazette.InvalidInput, match="the same keys in l/a and r/m"):
        deal("app", {left: ["l/a", "l/m"], right: ["r/m", "r/z"]}, places, {})
    places = deal("app", {left: ["l/a", "l/m"], right: ["r/a", "r/m"]}, places, {})
    assert reading_of(places) == {"app-000": {"l/m", "r/m"}, "app-001": {"l/a", "r/a"}}
