import itertools
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gazette
from gazette.store import JSONFileStore, RocksDBStore, SQLiteStore
from gazette.testing import Harness
from tests.support.consumers import ConsumerProcess
from tests.support.timed_apps import FailOver, Fired, Order, alarms
from tests.support.waiting import wait_until

SECOND = timedelta(seconds=1)
ORDERS = st.builds(Order, st.sampled_from(["a", "ab", "b", "é", ""]), st.none() | st.integers(1, 9))
MOVES = st.lists(st.lists(ORDERS, min_size=1) | st.integers(0, 6) | st.just("restart"), max_size=9)


@pytest.mark.parametrize("store_class", [RocksDBStore, SQLiteStore, JSONFileStore])
@settings(max_examples=settings().max_examples // 5)
@given(MOVES)
def test_timers_match_a_model(store_class, moves):
    application, pending, expected = alarms("model", store_class), {}, []
    with Harness(application) as harness:
        for move in [*moves, 10]:
            if move == "restart":
                harness.restart()
            elif isinstance(move, int):
                harness.advance(move * SECOND)
                due = sorted((at, key) for key, at in pending.items() if at <= harness.now)
                expected += [Fired(key, pending.pop(key)) for _, key in due]
            else:
                harness.feed(application.orders, move)
                for order in move:
                    pending.pop(order.key, None)
                    if order.seconds:
                        pending[order.key] = harness.now + order.seconds * SECOND
            assert harness.read(application.fired) == expected


def test_a_handler_may_cancel_and_set_timers_that_are_already_due(gazette_harness):
    class Meddling(alarms("meddling")):
        def on_timer(self, txn, key):
            super().on_timer(txn, key)
            if key == "000":
                txn.cancel_timer("001")
                txn.set_timer("002", txn.now + SECOND)
                txn.set_timer("past", datetime(1900, 1, 1, tzinfo=UTC))

    harness = gazette_harness(Meddling)
    keys = [f"{number:03}" for number in range(200)]
    harness.feed(Meddling.orders, [Order(key, 1) for key in keys])
    harness.advance(2 * SECOND)
    assert [one.key for one in harness.read(Meddling.fired)] == ["000", "past", *keys[3:], "002"]


@pytest.mark.parametrize("store_class", [RocksDBStore, SQLiteStore])
def test_a_failed_message_moves_and_cancels_no_timer(gazette_harness, store_class):
    class Failing(alarms("failing", store_class)):
        dead_letters = True

        def consume(self, txn, order):
            super().consume(txn, order)
            assert order.seconds == 2

    harness = gazette_harness(Failing)
    start, long = harness.now, "b" * 999
    harness.feed(Failing.orders, Order("a", 2))
    harness.feed(Failing.orders, [Order(long, 2), Order(long, 1), Order("a", None), Order("c", 1)])
    harness.advance(5 * SECOND)
    assert harness.read(Failing.fired) == [Fired(key, start + 2 * SECOND) for key in ("a", long)]
    assert harness.store().table("timers").scan(b"\1", None) == []


def test_a_cancelled_timer_starts_no_transaction(gazette_harness):
    begun = []

    class Watched(alarms("watched")):
        def begin(self, txn):
            begun.append(txn.now)

    harness = gazette_harness(Watched)
    harness.feed(Watched.orders, [Order("a", 1), Order("a", None)])
    harness.advance(5 * SECOND)
    assert len(begun) == 1


@pytest.mark.parametrize(
    ("key", "at", "has_handler", "problem"),
    [
        ("a", datetime(2030, 1, 1), True, "with a time zone"),
        ("a", 1.9e9, True, "with a time zone"),
        (0.5, datetime(2030, 1, 1, tzinfo=UTC), True, "cannot be a timer's key"),
        ("a", datetime(2030, 1, 1, tzinfo=UTC), False, "must define on_timer"),
    ],
)
def test_an_unusable_timer_is_refused_when_set(gazette_harness, key, at, has_handler, problem):
    class Careless(alarms("careless", JSONFileStore)):
        def consume(self, txn, order):
            txn.set_timer(key, at)

    if not has_handler:
        Careless.on_timer = gazette.Application.on_timer
    with pytest.raises(gazette.InvalidInput, match=problem):
        gazette_harness(Careless).feed(Careless.orders, Order("a", 1))


def test_timers_of_a_newer_layout_are_refused(gazette_harness):
    class Newer(alarms("newer", JSONFileStore)):
        def finalize(self, txn):
            txn.store.table("timers").put(b"\0format", b"timers 3")

    harness = gazette_harness(Newer)
    harness.feed(Newer.orders, Order("a", None))
    with pytest.raises(gazette.DataError, match=r"'timers 3'.*reads 'timers 2'"):
        harness.restart()


@pytest.mark.long
def test_each_timer_fires_once_on_a_quiet_stream_across_a_kill(dev, tmp_path):
    def consumer(name):
        reference = "tests.support.timed_apps:FailOver"
        return ConsumerProcess(reference, dev.broker, dev.etcd, tmp_path, name, "--etcd.lease=4s")

    # One is due every 20 ms for far longer than the kill takes, so it lands among them.
    orders = [Order(f"{number:04}", number / 50) for number in range(400)]
    with consumer("first") as first, consumer("second") as second:
        first.wait_ready(), second.wait_ready()
        (shard,) = first.wait_settled(2)
        is_first = next(r for n, r in shard["replicas"].items() if "first" in n) == "PRIMARY"
        primary, standby = (first, second) if is_first else (second, first)
        with gazette.Client(dev.broker, consumer=standby.address) as client:
            sent_at = datetime.now(UTC)
            client.publish(FailOver.orders, [*orders, Order("never", 7), Order("never", None)])
            assert list(itertools.islice(client.read(FailOver.fired, block=True), 5))
            primary.kill()
            killed_at = datetime.now(UTC)
            wait_until(lambda: len(list(client.read(FailOver.fired))) >= 400, "every timer")
            client.query(FailOver.alive)
            fired = list(client.read(FailOver.fired))

    assert Counter(one.key for one in fired) == Counter(order.key for order in orders)
    assert fired[0].at < killed_at < fired[-1].at
    assert all(one.at >= sent_at + int(one.key) / 50 * SECOND for one in fired)
