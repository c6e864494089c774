import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gazette
from gazette.store import JSONFileStore, RocksDBStore, SQLiteStore
from gazette.testing import Harness
from tests.layers.helpers import (
    LATE,
    LEFT,
    PAIRS,
    RIGHT,
    SECOND,
    Event,
    Pair,
    around,
    deliver,
    histories,
    join,
    on_time,
)

WITHIN = st.sampled_from([None, None, 0, 2, 6])


def model_join(lefts, rights, within):
    for left in lefts:
        same = sorted((r for r in rights if r.key == left.key), key=lambda right: right.at)
        if within is not None:
            yield from (Pair(left.id, r.id) for r in same if abs(r.at - left.at) <= within)
        else:
            yield Pair(left.id, [None, *(r.id for r in same if r.at <= left.at)][-1])


def check_against_model(store_class, history, within, grace):
    events, plan = history
    layer = join(within=None if within is None else within * SECOND, grace=grace * SECOND)
    ends = [(LEFT, [Event("end", 999)]), (RIGHT, [Event("end", 999)])]
    expected = model_join(on_time(events[LEFT], grace), on_time(events[RIGHT], grace), within)
    application = around(layer, store_class)
    with Harness(application) as live, Harness(application) as replay:
        deliver(live, plan + ends)
        assert sorted(live.read(PAIRS)) == sorted(expected)
        deliver(replay, [(LEFT, events[LEFT]), ends[0], (RIGHT, events[RIGHT]), ends[1]])
        assert replay.read(PAIRS) == live.read(PAIRS)
        if within is not None:
            assert live.store().table("layer.join").scan(b"l", b"m") == []
            assert live.store().table("layer.join").scan(b"r", b"u") == []


@given(histories(), WITHIN, st.integers(0, 4))
def test_joins_match_a_naive_model_however_the_input_arrives(history, within, grace):
    check_against_model(JSONFileStore, history, within, grace)


@settings(max_examples=settings().max_examples // 8)
@given(histories(), WITHIN, st.integers(0, 4))
def test_the_model_holds_on_each_database(store_class, history, within, grace):
    check_against_model(store_class, history, within, grace)


@pytest.mark.parametrize("within", [None, 5 * SECOND])
def test_silence_releases_messages_and_forgets_none(gazette_harness, within):
    harness = gazette_harness(around(join(within=within, idle=SECOND)))
    harness.feed(RIGHT, Event("a", 10, 1))
    harness.advance(3600 * SECOND)
    harness.feed(LEFT, Event("a", 12, 2))
    harness.advance(SECOND)
    assert harness.read(PAIRS) == [Pair(2, 1)]
    harness.check_crashes()


def test_a_message_from_an_idle_source_never_meets_a_later_one(gazette_harness):
    harness = gazette_harness(around(join(idle=SECOND)))
    harness.feed(RIGHT, [Event("a", 10, 1), Event("a", 25, 2)])
    harness.advance(SECOND)
    harness.feed(LEFT, [Event("a", 20, 3), Event("a", 25, 4)])
    harness.advance(SECOND)
    assert harness.read(PAIRS) == [Pair(3, None), Pair(4, 2)]


@pytest.mark.parametrize("within", [None, 5 * SECOND])
def test_a_join_warns_of_a_message_that_it_had_stopped_waiting_for(gazette_harness, caplog, within):
    harness = gazette_harness(around(join(within=within, idle=SECOND)))
    harness.feed(RIGHT, [Event("a", 10, 1), Event("a", 25, 2)])
    harness.advance(SECOND)
    assert not caplog.records
    harness.feed(LEFT, Event("a", 12, 3))
    harness.advance(SECOND)
    assert "had moved 13s past a message of left while that source was idle" in caplog.text


def test_one_message_matches_more_than_a_page(gazette_harness):
    harness = gazette_harness(around(join(within=SECOND, idle=SECOND)))
    harness.feed(RIGHT, [Event("a", 0, number) for number in range(600)])
    harness.feed(LEFT, Event("a", 1, -1))
    harness.advance(SECOND)
    assert harness.read(PAIRS) == [Pair(-1, number) for number in range(600)]


def test_a_join_needs_both_of_its_sources(gazette_harness):
    with pytest.raises(gazette.InvalidInput, match=r"joins Topic\('right'.* does not read"):
        gazette_harness(around(join(), topics=[LEFT])).feed(LEFT, Event("a", 0))


def expiring(store_class, **options):
    class Expiring(gazette.Application):
        name = "expiring"
        sources = (LEFT,)
        outputs = (LATE,)
        expiry = gazette.Expiry("keys", after=10 * SECOND, **options)

        def open_store(self, shard):
            return store_class(shard)

        def consume(self, txn, event):
            if store_class is RocksDBStore:
                txn.store[event.key] = event.id
            self.expiry.touch(txn, event.key)
            if event.id < 0:
                self.expiry.cancel(txn, event.key)
            if event.at:
                txn.set_timer(event.key, txn.now + event.at * SECOND)

        def on_timer(self, txn, key):
            txn.publish(LATE, Event(key, 0, 1))

    return Expiring


def test_a_key_expires_after_its_last_touch(gazette_harness):
    harness = gazette_harness(expiring(RocksDBStore))
    harness.feed(LEFT, [Event("once", 0), Event("twice", 0), Event("kept", 0, -1)])
    harness.advance(9 * SECOND)
    harness.feed(LEFT, Event("twice", 0))
    harness.advance(SECOND)
    assert set(harness.store()) == {"twice", "kept"}
    harness.advance(9 * SECOND)
    assert set(harness.store()) == {"kept"}


def test_expiry_and_the_users_timer_of_one_key_both_fire(gazette_harness, store_class):
    def expired(txn, key):
        txn.publish(LATE, Event(key, 0, 2))

    harness = gazette_harness(expiring(store_class, on_expire=expired))
    harness.feed(LEFT, Event("a", 5))
    harness.advance(60 * SECOND)
    assert harness.read(LATE) == [Event("a", 0, 1), Event("a", 0, 2)]
    harness.check_crashes()


def test_expiry_on_a_store_that_is_no_mapping_needs_a_handler(gazette_harness):
    with pytest.raises(gazette.InvalidInput, match="from a SQLiteStore; give it on_expire"):
        gazette_harness(expiring(SQLiteStore)).feed(LEFT, Event("a", 0))
