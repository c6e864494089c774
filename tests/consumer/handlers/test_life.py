"""What an application opens and closes."""

import asyncio
import contextlib
import functools
from datetime import timedelta

import pytest

import gazette
from gazette.consumer.handlers.life import why_not_a_hook
from gazette.testing import Harness
from tests.consumer.handlers.apps import ITEMS, Item, application

SPREAD = gazette.Topic("spread", Item, key="key", partitions=2)


def ignore(self, txn, item):
    pass


@pytest.mark.parametrize("is_async", [False, True])
def test_pool_is_opened_once_around_the_starts_and_stops_of_all_shards(is_async):
    events = []

    @contextlib.contextmanager
    def plain_pool():
        events.append("open")
        yield "the pool"
        events.append("close")

    @contextlib.asynccontextmanager
    async def async_pool():
        await asyncio.sleep(1)
        with plain_pool() as pool:
            yield pool

    def hook(name):
        def plain(self, shard):
            events.append(f"{name} {shard.id[-1]} with {self.pool}")

        async def waiting(self, shard):
            await asyncio.sleep(1)
            plain(self, shard)

        return waiting if is_async else plain

    pool = gazette.Shared(async_pool if is_async else plain_pool)
    hooks = {"on_start": hook("start"), "on_stop": hook("stop"), "consume": ignore}
    with Harness(application("json", sources=[SPREAD], pool=pool, **hooks)) as harness:
        harness.feed(SPREAD, Item("a"))
    shards = [f"{name} {n} with the pool" for name in ("start", "stop") for n in (0, 1)]
    assert events == ["open", *shards, "close"]


def test_failed_start_closes_the_pool_and_failed_stop_is_only_logged(gazette_harness, caplog):
    stack, closed = contextlib.ExitStack(), []
    stack.callback(closed.append, True)

    def fail(self, shard):
        raise ValueError("no luck")

    pool = gazette.Shared(lambda: stack)
    harness = gazette_harness(application("json", consume=ignore, on_start=fail, pool=pool))
    with pytest.raises(ValueError, match="no luck"):
        harness.feed(ITEMS, Item("a"))
    assert closed
    with Harness(application("json", consume=ignore, on_stop=fail)) as harness:
        harness.feed(ITEMS, Item("a"))
    assert "on_stop failed" in caplog.text


def test_background_task_follows_the_clock(gazette_harness):
    ticks = []

    async def tick():
        while True:
            await asyncio.sleep(60)
            ticks.append(True)

    async def on_start(self, shard):
        self.ticking = asyncio.create_task(tick())

    harness = gazette_harness(application("json", consume=ignore, on_start=on_start))
    harness.advance(timedelta(seconds=150))
    assert len(ticks) == 2


def test_methods_of_the_same_names_with_another_purpose_are_left_alone(gazette_harness):
    calls = []

    class Mixin:
        def on_stop(self, event):
            calls.append("stop")

    class Own(application("json", consume=ignore), Mixin):
        def open_store(self, shard):
            self.on_start(shard)
            return super().open_store(shard)

        def on_start(self, shard):
            calls.append("start")

    with pytest.warns(UserWarning, match="does not call Own.on_st"):
        harness = gazette_harness(Own)
    harness.feed(ITEMS, Item("a"))
    harness.close()
    assert calls == ["start"]


def test_method_that_the_class_calls_from_a_lambda_beneath_a_decorator_is_no_hook():
    def logged(method):
        return functools.wraps(method)(lambda *arguments: method(*arguments))

    class Own:
        @logged
        def open_store(self, shard):
            self.closers = [lambda: self.on_stop(shard)]

        def on_stop(self, shard):
            pass

    assert why_not_a_hook(Own, "on_stop") == "open_store calls it"
