"""Calls on a shard's thread, and the turns that shards take."""

import asyncio
import threading

import pytest

from gazette.consumer.txn import threads
from gazette.consumer.txn.threads import ShardThread, Turns


async def test_a_shard_that_frees_memory_passes_all_waiters_but_the_first(monkeypatch):
    monkeypatch.setattr(threads, "_BUSY_SHARDS", 1)
    monkeypatch.setattr(threads, "_PROBE_SECONDS", 60)
    turns, order = Turns(), []

    async def take(name):
        await turns.take(ahead=name == "commit")
        order.append(name)
        await asyncio.sleep(0)
        turns.give_back()

    await turns.take(ahead=False)
    waiters = asyncio.gather(*map(take, ["a", "b", "c", "commit"]))
    await asyncio.sleep(0)
    turns.give_back()
    await waiters
    assert order == ["a", "commit", "b", "c"]


async def test_a_cancelled_call_runs_to_its_end_or_not_at_all():
    errors = []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: errors.append(context))
    thread = ShardThread("shard", Turns())
    begun, go_on, ran = threading.Event(), threading.Event(), []

    def first():
        begun.set()
        go_on.wait()
        ran.append("first")

    calls = [asyncio.create_task(thread.run(c)) for c in (first, lambda: ran.append("second"))]
    await asyncio.to_thread(begun.wait)
    for call in calls:
        call.cancel()
    go_on.set()
    await asyncio.wait(calls)
    with pytest.raises(ZeroDivisionError):
        await thread.run(lambda: 1 / 0)
    thread.close()
    assert (ran, errors) == (["first"], [])
