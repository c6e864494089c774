"""Async handlers and batches on a real broker."""

import asyncio
import sqlite3
import threading
from collections import Counter
from datetime import timedelta

import pytest

import gazette
from gazette.consumer.replica import primary
from gazette.store import SQLStore
from tests.consumer.handlers.apps import STORES, get, open_store, put
from tests.consumer.test_backfill import CLICKS, backfill, check_live, config_of, outputs, publish
from tests.support.apps import Click, Total, counter
from tests.support.consumers import (
    ConsumerProcess,
    assert_each_total_once,
    failure_of,
    notes_of,
    running,
)
from tests.support.waiting import DEADLINE, eventually


def calling(name, call=lambda click: asyncio.sleep(0.002), partitions=1, **attributes):
    async def consume(self, txn, click):
        total = txn.store.get(click.user, 0) + click.n
        await call(click)
        txn.store[click.user] = total
        txn.publish(self.totals, Total(click.user, total))

    attributes = {"consume": consume, "concurrency": 16} | attributes
    return type("Calling", (counter(name, partitions),), attributes)


Killed = calling("async-killed", lambda click: asyncio.sleep(0.02), partitions=2)


async def at_least(dev, app, count):
    async def enough():
        return len(await outputs(dev, app)) >= count

    await eventually(enough, f"{count} outputs")


@pytest.mark.long
async def test_counts_are_exact_through_kills_with_a_hot_key_waiting(dev, tmp_path):
    clicks = [Click("hot" if n % 4 == 0 else f"user-{n % 50}") for n in range(600)]
    await publish(dev, Killed, clicks)
    for count in (1, 480, len(clicks)):
        with ConsumerProcess(f"{__name__}:Killed", dev.broker, dev.etcd, tmp_path, "only"):
            await at_least(dev, Killed, count)
    assert_each_total_once(await outputs(dev, Killed), Counter(click.user for click in clicks))


@pytest.mark.parametrize("store", STORES)
async def test_every_store_works_from_the_handlers_thread(dev, tmp_path, store):
    async def consume(self, txn, click):
        total = get(txn.store, click.user) + 1
        await asyncio.sleep(0.002)
        put(txn.store, click.user, total)
        txn.publish(self.totals, Total(click.user, total // click.n))

    def opening(self, shard):
        return open_store(store, shard, tmp_path)

    app = calling(f"async-{store}", consume=consume, open_store=opening, dead_letters=True)
    await publish(dev, app, [*CLICKS[:20], Click("user-1", 0), *CLICKS[20:70]])
    async with running(app, dev):
        await at_least(dev, app, 70)
    assert_each_total_once(await outputs(dev, app), Counter(click.user for click in CLICKS[:70]))


async def test_connection_that_is_bound_to_a_thread_makes_no_dead_letters(dev, tmp_path):
    async def consume(self, txn, click):
        txn.store.execute("SELECT 1")

    def opening(self, shard):
        return SQLStore(shard, lambda: sqlite3.connect(tmp_path / "db"))

    app = calling("async-bound", consume=consume, open_store=opening, dead_letters=True)
    await publish(dev, app, [Click("ann")])
    async with running(app, dev) as client:
        assert "check_same_thread=False" in await failure_of(client)


async def test_calls_overlap_and_a_query_waits_for_its_own_write(dev):
    users, all_in_flight = set(), asyncio.Event()

    async def call(click):
        users.add(click.user)
        if len(users) == 16:
            all_in_flight.set()
        await all_in_flight.wait()

    app = calling("async-overlap", call)
    clicks = [Click(f"user-{n % 16}") for n in range(160)]
    position = await publish(dev, app, clicks)
    async with running(app, dev) as client:
        assert await client.query(app.total, user="user-15", after=position) == 10


async def test_queries_are_answered_while_a_hot_key_has_a_long_backlog(dev):
    app = calling("async-hot", lambda click: asyncio.sleep(0.1))
    await publish(dev, app, [Click("hot")] * 5000 + [Click("cold")])
    async with running(app, dev) as client:
        await eventually(lambda: client.query(app.total, user="cold"))
        assert await client.query(app.total, user="hot") < 5000


@pytest.mark.parametrize(
    ("blocks", "note"), [(True, "has blocked all async handlers"), (False, "has been waiting")]
)
async def test_stuck_handler_is_named_in_the_status(dev, monkeypatch, blocks, note):
    monkeypatch.setattr(primary, "_LONG_WAIT_SECONDS", 0.2)
    freed = threading.Event()

    async def stick(click):
        freed.wait(DEADLINE) if blocks else await asyncio.to_thread(freed.wait, DEADLINE)

    async def named():
        parts = note, f"{app.name}-clicks/part-000 at offset 0", "test_live.py"
        return any(all(part in text for part in parts) for text in await notes_of(client))

    app = calling(f"async-stuck-{blocks}", stick, handler_timeout=timedelta(minutes=5))
    async with running(app, dev) as client:
        try:
            position = await client.publish(app.clicks, [Click("ann")])
            await eventually(named, "the status to name the message and the line")
        finally:
            freed.set()
        assert await client.query(app.total, user="ann", after=position) == 1


async def test_failure_names_its_message_and_the_shard_stops_cleanly(dev):
    events = []

    async def call(click):
        try:
            await asyncio.sleep(DEADLINE if click.user == "ann" else 0.01)
        except asyncio.CancelledError:
            events.append("cancelled")
            raise
        raise ValueError("no score")

    async def on_stop(self, shard):
        events.append("stopped")

    app = calling("async-failing", call, on_stop=on_stop)
    await publish(dev, app, [Click("ann"), Click("bob")])
    async with running(app, dev) as client:
        error = await failure_of(client)
        await eventually(lambda: "stopped" in events)
    assert "no score" in error and "async-failing-clicks/part-000 at offset" in error
    assert events == ["cancelled", "stopped"]
    assert await outputs(dev, app) == []


async def test_timers_fire_while_handlers_are_always_in_flight(dev):
    def begin(self, txn):
        if not txn.store.get("hot"):
            txn.set_timer("tick", txn.now + timedelta(seconds=0.3))

    async def on_timer(self, txn, key):
        await asyncio.sleep(0)
        txn.store[key] = 1

    app = calling("async-timed", lambda _: asyncio.sleep(0.1), begin=begin, on_timer=on_timer)
    await publish(dev, app, [Click("hot")] * 5000)
    async with running(app, dev) as client:
        await eventually(lambda: client.query(app.total, user="tick"))


async def test_layer_awaits_its_callback(dev):
    async def on_expire(txn, key):
        await asyncio.sleep(0.01)
        txn.store["expired"] = txn.store.pop(key)

    class Expiring(calling("async-expiring")):
        expiry = gazette.Expiry("old", after=timedelta(seconds=0.1), on_expire=on_expire)

        async def consume(self, txn, click):
            await super().consume(txn, click)
            self.expiry.touch(txn, click.user)

    async with running(Expiring, dev) as client:
        await client.publish(Expiring.clicks, Click("ann", 7))
        assert await eventually(lambda: client.query(Expiring.total, user="expired")) == 7


@pytest.mark.parametrize("kind", ["overlapping", "batched"])
async def test_backfill_handles_all_of_the_history(dev, kind):
    class Batched(counter("batched-backfill", 2)):
        @gazette.batched(size=64, wait=timedelta(hours=1))
        async def consume_batch(self, txn, clicks):
            super().consume_batch(txn, clicks)

    app = Batched if kind == "batched" else calling("async-backfill", partitions=2)
    await publish(dev, app, CLICKS)
    await backfill(app, config_of(dev))
    assert_each_total_once(await outputs(dev, app), Counter(click.user for click in CLICKS))
    if kind == "overlapping":
        await check_live(dev, app, CLICKS)


async def test_batch_is_filled_from_many_appends(dev):
    sizes = []

    class Batched(counter("batched-live")):
        @gazette.batched(size=10, wait=timedelta(hours=1))
        def consume_batch(self, txn, clicks):
            sizes.append(len(clicks))
            super().consume_batch(txn, clicks)

    async with running(Batched, dev) as client:
        for _ in range(20):
            position = await client.publish(Batched.clicks, [Click("ann")])
        assert await client.query(Batched.total, user="ann", after=position) == 20
    assert sizes == [10, 10]
