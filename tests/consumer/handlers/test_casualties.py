"""Dead letters of async handlers."""

import asyncio
from collections import Counter
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gazette
from gazette.store import SQLStore
from gazette.testing import Harness
from tests.consumer.handlers.apps import (
    ITEMS,
    RESULTS,
    SCHEMA,
    STORES,
    Item,
    application,
    by_key,
    get,
    items,
    put,
    rows_of,
)
from tests.support.outside.postgres import postgres

__all__ = ["postgres"]

MINUTE = timedelta(minutes=1)


def fragile(store, folder, failing, calls, shared_row=False):
    """It does everything that a handler can before it waits, and then perhaps fails."""

    def report(txn, window):
        txn.publish(RESULTS, Item(f"window {window.key}", window.value))

    async def consume(self, txn, item):
        calls[item.n] += 1
        for row in [item.key, "all"] if shared_row else [item.key]:
            put(txn.store, row, get(txn.store, row) + 1)
        txn.publish(RESULTS, item)
        txn.set_timer(str(item.n), txn.now + 60 * MINUTE)
        self.windows.add(txn, item)
        await asyncio.sleep(1 + item.n * 7 % 5)
        if item.n in failing:
            await asyncio.sleep(failing[item.n])
            raise ValueError(item.n)

    return application(
        store,
        folder,
        consume=consume,
        on_timer=lambda self, txn, key: txn.publish(RESULTS, Item("timer", int(key))),
        windows=gazette.Windows(
            "w", time="at", size=MINUTE, idle=MINUTE, aggregate=gazette.Count(), on_close=report
        ),
        dead_letters=True,
        concurrency=4,
    )


def assert_only_these_left_a_trace(harness, messages, shared_row=False):
    harness.advance(120 * MINUTE)
    counts = Counter(item.key for item in messages)
    assert rows_of(harness.store()) == counts + Counter(all=len(messages) * shared_row)
    found = by_key(harness.read(RESULTS))
    assert sorted(found.pop("timer", [])) == [item.n for item in messages]
    assert found == by_key(messages) | {f"window {key}": [n] for key, n in counts.items()}


@pytest.mark.parametrize("store", STORES)
def test_failed_handler_leaves_no_trace(gazette_harness, store, tmp_path):
    failing, calls, messages = {1: 0, 4: 0, 6: 1000}, Counter(), items("abcabdeabc")
    harness = gazette_harness(fragile(store, tmp_path, failing, calls))
    harness.feed(ITEMS, messages)
    errors = sorted(letter.error.splitlines()[0] for letter in harness.dead_letters())
    assert [error[:13] for error in errors] == ["TimeoutError:", "ValueError: 1", "ValueError: 4"]
    assert_only_these_left_a_trace(harness, [item for item in messages if item.n not in failing])
    if store == "rocksdb":
        assert set(calls.values()) == {1}


@settings(max_examples=25)
@given(
    keys=st.text("abcd", min_size=1, max_size=12),
    failing=st.sets(st.integers(0, 11)),
    store=st.sampled_from(["rocksdb", "json"]),
    shared_row=st.booleans(),
)
def test_no_trace_is_left_in_a_row_that_neighbours_share(keys, failing, store, shared_row):
    app = fragile(store, None, dict.fromkeys(failing, 0), Counter(), shared_row)
    with Harness(app) as harness:
        harness.feed(ITEMS, items(keys))
        kept = [item for item in items(keys) if item.n not in failing]
        assert len(harness.dead_letters()) == len(keys) - len(kept)
        assert_only_these_left_a_trace(harness, kept, shared_row)


@pytest.mark.parametrize("read", [lambda s: "mark" in s, lambda s: bool(list(s.scan("m")))])
def test_neighbour_that_saw_a_failed_write_runs_again(gazette_harness, read):
    async def consume(self, txn, item):
        if item.key == "a":
            txn.store["mark"] = 1
            await asyncio.sleep(2)
            raise ValueError
        await asyncio.sleep(1)
        txn.publish(RESULTS, Item("saw", int(read(txn.store))))

    harness = gazette_harness(application(consume=consume, dead_letters=True))
    harness.feed(ITEMS, items("ab"))
    assert harness.read(RESULTS) == [Item("saw", 0)]


def test_failed_statement_does_not_make_letters_of_its_neighbours(gazette_harness, postgres):
    async def consume(self, txn, item):
        await asyncio.sleep(item.n)
        txn.store.execute("INSERT INTO rows VALUES (%s, 6 / %s)", [item.key, abs(item.n - 2)])

    connect = postgres.fresh()

    def opening(self, shard):
        return SQLStore(shard, connect, migrations=SCHEMA)

    harness = gazette_harness(application(consume=consume, open_store=opening, dead_letters=True))
    harness.feed(ITEMS, items("abcde"))
    [letter] = harness.dead_letters()
    assert "division by zero" in letter.error
    assert rows_of(harness.store()) == {"a": 3, "b": 6, "d": 6, "e": 3}


def test_failure_in_a_layer_undoes_the_handler_too(gazette_harness):
    async def consume(self, txn, item):
        put(txn.store, item.key, 1)
        await asyncio.sleep(5 - item.n)
        self.windows.add(txn, item)

    windows = gazette.Windows(
        "w", time="at", size=MINUTE, idle=None, aggregate=gazette.Count(), on_late="dead_letter"
    )
    harness = gazette_harness(application(consume=consume, windows=windows, dead_letters=True))
    harness.feed(ITEMS, [Item("a", 0, 1000), Item("late", 1, 1), Item("b", 2, 1001)])
    assert rows_of(harness.store()) == {"a": 1, "b": 1}
    assert len(harness.dead_letters()) == 1


def test_redrive_keeps_the_idempotency_key_and_counts_attempts(gazette_harness):
    keys = []

    async def consume(self, txn, item):
        keys.append(txn.idempotency_key)
        await asyncio.sleep(1)
        txn.publish(RESULTS, Item(item.key, 1 // (len(keys) > 2)))

    harness = gazette_harness(application(consume=consume, dead_letters=True))
    harness.feed(ITEMS, Item("a"))
    harness.redrive()
    assert [letter.attempt for letter in harness.dead_letters()] == [2]
    harness.redrive()
    assert (harness.dead_letters(), harness.read(RESULTS)) == ([], [Item("a", 1)])
    assert len(keys) == 3 and len(set(keys)) == 1


def test_line_that_cannot_be_decoded_repeats_no_call(gazette_harness):
    calls = []

    async def consume(self, txn, item):
        calls.append(item.key)
        await asyncio.sleep(1)

    harness = gazette_harness(application("sqlite", consume=consume, dead_letters=True))
    harness.feed_raw(ITEMS, '{"key": "a"}\n{\n{"key": "b"}\n')
    assert calls == ["a", "b"]
    assert [letter.raw for letter in harness.dead_letters()] == [b"{\n"]


def test_outage_is_not_the_messages_fault(gazette_harness):
    async def consume(self, txn, item):
        raise gazette.Unavailable("the service is away")

    with pytest.raises(gazette.Unavailable):
        gazette_harness(application(consume=consume, dead_letters=True)).feed(ITEMS, Item("a"))


def test_dead_letters_survive_crashes_and_other_orders(gazette_harness):
    harness = gazette_harness(fragile("json", None, {1: 0}, Counter()))
    harness.feed(ITEMS, items("abab"))
    harness.check_crashes()


def test_async_on_timer_does_not_make_neighbours_run_again(gazette_harness):
    async def on_timer(self, txn, key):
        pass

    calls = Counter()
    app = type("App", (fragile("rocksdb", None, {1: 0}, calls),), {"on_timer": on_timer})
    gazette_harness(app).feed(ITEMS, items("abc"))
    assert calls == {0: 1, 1: 1, 2: 1}


def test_row_that_a_savepoint_took_back_does_not_spoil_a_later_rollback(gazette_harness):
    async def consume(self, txn, item):
        await asyncio.sleep(item.n)
        if item.key == "x":
            with txn.store.savepoint():
                txn.store["x"] = 1
                raise ValueError
        if item.key == "y":
            txn.store["y"] = 1
            await asyncio.sleep(5)
            raise ValueError
        put(txn.store, item.key, get(txn.store, item.key) + get(txn.store, "y") + 1)

    harness = gazette_harness(application(consume=consume, dead_letters=True))
    harness.feed(ITEMS, items("axyb"))
    assert rows_of(harness.store()) == {"a": 1, "b": 1}
