"""Tasks and threads that a handler starts, and that may outlast it."""

import asyncio
from datetime import timedelta

import pytest

import gazette
from tests.consumer.handlers.apps import (
    ITEMS,
    RESULTS,
    STORES,
    Item,
    application,
    by_key,
    get,
    items,
    put,
    rows_of,
)


@pytest.mark.parametrize("store", STORES)
def test_batch_whose_gather_fails_counts_the_rest_once(gazette_harness, store, tmp_path):
    async def consume_batch(self, txn, messages):
        store = txn.store

        async def one(item):
            await asyncio.sleep(1 if item.key == "x" else 2)
            put(store, item.key, get(store, item.key) + 1 // (item.key != "x"))
            txn.publish(RESULTS, item)

        await asyncio.gather(*map(one, messages))

    settings = {"consume_batch": consume_batch, "dead_letters": True, "concurrency": 1}
    harness = gazette_harness(application(store, tmp_path, **settings))
    harness.feed(ITEMS, items("axbc"))
    assert by_key(harness.read(RESULTS)) == {"a": [0], "b": [2], "c": [3]}
    assert rows_of(harness.store()) == {"a": 1, "b": 1, "c": 1}
    assert len(harness.dead_letters()) == 1


@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize("pause", [2, 40])
def test_task_of_a_failed_handler_leaves_no_trace(gazette_harness, store, pause, tmp_path):
    ends = []

    async def write(store):
        await asyncio.sleep(pause)
        ends.append(put(store, "trace", 1))

    async def fail():
        raise ValueError

    async def consume(self, txn, item):
        if item.key == "x":
            await asyncio.gather(write(txn.store), fail())
        await asyncio.sleep(20)
        put(txn.store, item.key, 1)

    harness = gazette_harness(application(store, tmp_path, consume=consume, dead_letters=True))
    harness.feed(ITEMS, items("xaaa"))
    assert rows_of(harness.store()) == {"a": 1}
    assert [letter.error.split()[0] for letter in harness.dead_letters()] == ["ValueError"]
    # Others may be awaiting the same task, so it is not cancelled before the timeout.
    assert bool(ends) == (pause < 30)


def test_task_of_a_library_outlasts_the_handler_that_happened_to_start_it(gazette_harness):
    tasks = []

    async def consume(self, txn, item):
        if item.key == "x":
            tasks.append(asyncio.create_task(asyncio.sleep(45, 7)))
        txn.publish(RESULTS, Item(item.key, await asyncio.shield(tasks[0])))

    harness = gazette_harness(application(consume=consume, dead_letters=True, concurrency=1))
    harness.feed(ITEMS, items("xa"))
    assert harness.read(RESULTS) == [Item("a", 7)] and len(harness.dead_letters()) == 1


def test_write_from_an_executor_is_undone(gazette_harness):
    def work(txn, item):
        txn.store[item.key] = 1
        assert item.key != "x"

    async def consume(self, txn, item):
        await asyncio.get_running_loop().run_in_executor(None, work, txn, item)

    harness = gazette_harness(application(consume=consume, dead_letters=True, concurrency=1))
    harness.feed(ITEMS, items("axb"))
    assert rows_of(harness.store()) == {"a": 1, "b": 1}


@pytest.mark.parametrize("letters", [False, True])
def test_txn_of_a_batch_ends_with_its_call(gazette_harness, letters):
    kept = []

    @gazette.batched(size=1)
    async def consume_batch(self, txn, messages):
        for old in kept:
            for deed in (
                lambda txn: txn.publish(RESULTS, Item("late")),
                lambda txn: put(txn.store, "late", 1),
                lambda txn: self.state.set(txn, "late", 1),
            ):
                with pytest.raises(gazette.InvalidInput, match="has ended"):
                    deed(old)
        kept.append(txn)

    settings = {"dead_letters": letters, "concurrency": 1, "state": gazette.State("s", int)}
    harness = gazette_harness(application(consume_batch=consume_batch, **settings))
    harness.feed(ITEMS, items("ab"))
    assert len(kept) == 2 and not harness.read(RESULTS)


@pytest.mark.parametrize("hook", ["consume", "consume_batch"])
def test_outage_in_a_task_group_is_not_the_messages_fault(gazette_harness, hook):
    async def fail(error):
        raise error

    async def handler(self, txn, _):
        async with asyncio.TaskGroup() as group:
            group.create_task(fail(ValueError()))
            group.create_task(fail(gazette.Unavailable("the service is away")))

    settings = {"dead_letters": True, "concurrency": 1, "handler_timeout": timedelta(seconds=1)}
    with pytest.raises(gazette.Unavailable):
        gazette_harness(application(**{hook: handler}, **settings)).feed(ITEMS, Item("a"))
