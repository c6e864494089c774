"""Async handlers in the harness: what overlaps, what keeps its order, and what is refused."""

import asyncio
import copy
from collections import Counter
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

SECOND = timedelta(seconds=1)


async def count(self, txn, item):
    total = get(txn.store, item.key) + 1
    await asyncio.sleep(1 + item.n % 3)
    put(txn.store, item.key, total)
    txn.publish(RESULTS, Item(item.key, total))


@pytest.mark.parametrize("store", STORES)
def test_handler_can_read_await_and_write_its_key(gazette_harness, store, tmp_path):
    harness = gazette_harness(application(store, tmp_path, consume=count))
    harness.feed(ITEMS, items("abacabad"))
    assert rows_of(harness.store()) == {"a": 4, "b": 2, "c": 1, "d": 1}
    assert by_key(harness.read(RESULTS)) == {"a": [1, 2, 3, 4], "b": [1, 2], "c": [1], "d": [1]}
    if store == "json":
        harness.check_crashes()


@pytest.mark.parametrize(("concurrency", "seconds"), [(1, 300), (100, 3), (300, 1)])
def test_as_many_are_in_flight_as_allowed(gazette_harness, concurrency, seconds):
    flying, most = set(), []

    async def consume(self, txn, item):
        began = txn.now
        flying.add(item.key)
        most.append(len(flying))
        await asyncio.sleep(1)
        flying.remove(item.key)
        assert txn.now - began == SECOND

    harness = gazette_harness(application("json", consume=consume, concurrency=concurrency))
    began = harness.now
    harness.feed(ITEMS, items(map(str, range(300))))
    assert max(most) == concurrency
    assert harness.now - began == seconds * SECOND


def test_hot_key_does_not_keep_the_others_waiting(gazette_harness):
    ended = {}

    async def consume(self, txn, item):
        await asyncio.sleep(1)
        ended[item.key] = txn.now - began

    harness = gazette_harness(application("json", consume=consume, concurrency=4))
    began = harness.now
    harness.feed(ITEMS, items("h" * 500 + "abc"))
    assert ended == {"h": 500 * SECOND, "a": SECOND, "b": SECOND, "c": SECOND}


def test_a_key_is_one_key_in_every_source_and_a_keyless_topic_has_none(gazette_harness):
    numbers, loose = gazette.Topic("numbers", Item, key="n"), gazette.Topic("loose", Item)
    echoes = gazette.Topic("echoes", Item, key="key")

    async def consume(self, txn, item):
        await asyncio.sleep(1)

    class Both(application("json", name="both", consume=consume, sources=[echoes, numbers])):
        outputs = ()

    def fan_out(self, txn, item):
        txn.publish(echoes, item)
        txn.publish(numbers, item)

    first = application("json", consume=fan_out, outputs=[echoes, numbers])
    for harness, topic, seconds in [
        (gazette_harness([first, Both]), ITEMS, 4),
        (gazette_harness(application("json", consume=consume, sources=[loose])), loose, 1),
    ]:
        began = harness.now
        harness.feed(topic, [Item("7", 7)] * 2)
        assert harness.now - began == seconds * SECOND


def test_check_crashes_catches_two_keys_racing_on_one_row(gazette_harness):
    async def racing(self, txn, item):
        total = get(txn.store, "all")
        await asyncio.sleep(0.05)
        put(txn.store, "all", total + 1)

    async def sound(self, txn, item):
        await asyncio.sleep(0.05)
        put(txn.store, "all", get(txn.store, "all") + 1)
        txn.publish(RESULTS, Item(item.key, at=txn.now.timestamp()))

    harness = gazette_harness(application("json", consume=racing))
    harness.feed(ITEMS, items("ab"))
    with pytest.raises(AssertionError, match=r"(?s)two keys race.*expected 2, found 1"):
        harness.check_crashes()
    harness = gazette_harness(application("json", consume=sound))
    harness.feed(ITEMS, items("abcd"))
    assert harness.check_crashes()


def test_check_crashes_catches_a_race_that_the_usual_order_hides(gazette_harness):
    async def consume(self, txn, item):
        await asyncio.sleep(0.01 * item.n)
        total = get(txn.store, "all")
        await asyncio.sleep(0.009)
        put(txn.store, "all", total + 1)

    harness = gazette_harness(application("json", consume=consume))
    harness.feed(ITEMS, items("abcdefghijklmnop"))
    with pytest.raises(AssertionError, match="two keys race"):
        harness.check_crashes()


@pytest.mark.parametrize("hook", ["consume", "consume_batch", "finalize"])
def test_handler_that_hangs_times_out_and_is_named(gazette_harness, hook):
    async def hang(self, *arguments):
        await asyncio.Event().wait()

    hooks = {"consume": lambda *_: None, hook: hang, "concurrency": 1}
    harness = gazette_harness(application("json", handler_timeout=7 * SECOND, **hooks))
    with pytest.raises(TimeoutError, match="over 7 s, its handler_timeout") as caught:
        harness.feed(ITEMS, Item("a"))
    assert "hang" in [
        entry.name
        for entry in pytest.ExceptionInfo.from_exception(caught.value.__cause__).traceback
    ]
    assert hook == "finalize" or "items/part-000" in caught.value.__notes__[0]


def test_handler_may_use_asyncio_as_usual(gazette_harness):
    async def consume(self, txn, item):
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(item.n + 1):
                await asyncio.sleep(20)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(count(self, txn, item))
        assert await asyncio.to_thread(abs, -1) == 1

    harness = gazette_harness(application(consume=consume))
    harness.feed(ITEMS, items("aba"))
    assert by_key(harness.read(RESULTS)) == {"a": [1, 2], "b": [1]}


@pytest.mark.parametrize("raised", [asyncio.CancelledError, SystemExit])
def test_signal_that_a_handler_raises_fails_its_shard(gazette_harness, raised):
    async def consume(self, txn, item):
        raise raised

    with pytest.raises(RuntimeError, match=raised.__name__):
        gazette_harness(application("json", consume=consume)).feed(ITEMS, Item("a"))


def test_task_that_outlives_its_handler_can_change_nothing(gazette_harness):
    kept = []

    async def consume(self, txn, item):
        for old in kept:
            for deed in (
                lambda txn: txn.publish(RESULTS, item),
                lambda txn: put(txn.store, "late", 1),
                lambda txn: txn.set_timer("late", txn.now),
            ):
                with pytest.raises(gazette.InvalidInput, match="has ended"):
                    deed(old)
        kept.append(txn)

    gazette_harness(application(consume=consume)).feed(ITEMS, items("ab"))
    assert len(kept) == 2


@pytest.mark.parametrize(
    ("store", "block"),
    [
        ("rocksdb", lambda store: store.savepoint()),
        ("sqlite", lambda store: store.db.atomic()),
        ("sqlite", lambda store: store.db.conn),
    ],
)
def test_await_inside_a_savepoint_is_refused(gazette_harness, store, block):
    async def consume(self, txn, item):
        with block(txn.store):
            put(txn.store, item.key, 1)
            if item.key == "b":
                await asyncio.sleep(1)

    harness = gazette_harness(application(store, consume=consume, dead_letters=True))
    harness.feed(ITEMS, Item("a"))
    with pytest.raises(gazette.InvalidInput, match="awaited inside a `with` block"):
        harness.feed(ITEMS, Item("b"))


def test_await_inside_a_timers_savepoint_is_refused(gazette_harness):
    async def on_timer(self, txn, key):
        with txn.store.savepoint():
            await asyncio.sleep(1)

    def consume(self, txn, item):
        txn.set_timer(item.key, txn.now)

    harness = gazette_harness(application(consume=consume, on_timer=on_timer))
    with pytest.raises(gazette.InvalidInput, match="awaited inside a `with` block"):
        harness.feed(ITEMS, items("ab"))


def test_idempotency_key_belongs_to_the_message_or_the_timer(gazette_harness):
    seen = []

    async def consume(self, txn, item):
        seen.append(txn.idempotency_key)
        txn.set_timer(item.key, txn.now + SECOND)

    async def on_timer(self, txn, key):
        seen.append(txn.idempotency_key)

    def consume_batch(self, txn, batch):
        seen.extend(txn.idempotency_keys)

    app = application("json", consume=consume, on_timer=on_timer)
    harness = gazette_harness(app)
    harness.feed(ITEMS, [Item("a"), Item("a")])
    harness.advance(SECOND)
    first = list(seen)
    assert len(set(first)) == 3
    harness.check_crashes()
    assert set(seen) == set(first)
    seen.clear()
    other = application("json", name="other", consume_batch=consume_batch)
    gazette_harness([app, other]).feed(ITEMS, items("ab"))
    assert len(set(seen)) == 4


def test_timers_overlap_and_may_set_themselves_again(gazette_harness):
    def consume(self, txn, item):
        txn.set_timer(item.key, txn.now + SECOND)

    async def on_timer(self, txn, key):
        await count(self, txn, Item(key))
        if get(txn.store, key) < 2:
            txn.set_timer(key, txn.now + 10 * SECOND)

    harness = gazette_harness(application(consume=consume, on_timer=on_timer))
    harness.feed(ITEMS, items("abcdefghijklmnop"))
    began = harness.now
    harness.advance(SECOND)
    assert harness.now - began == 3 * SECOND
    harness.advance(60 * SECOND)
    assert by_key(harness.read(RESULTS)) == {key: [1, 2] for key in "abcdefghijklmnop"}


def windowed(handler, **settings):
    def report(kind):
        return lambda txn, window: txn.publish(RESULTS, Item(f"{kind} {window.key}", window.value))

    windows = gazette.Windows(
        "w",
        time="at",
        size=10 * SECOND,
        idle=None,
        on_close=report("closed"),
        on_late=lambda txn, item: txn.publish(RESULTS, Item("late", item.n)),
        **settings,
    )
    return application(consume=handler, windows=windows)


@pytest.mark.parametrize(
    "settings",
    [{"aggregate": gazette.Sum("n")}, {"value": int, "fold": lambda total, item: total + item.n}],
)
def test_windows_give_what_they_would_if_nothing_overlapped(gazette_harness, settings):
    def plain(self, txn, item):
        self.windows.add(txn, item)
        item.n = -1

    async def slower_when_earlier(self, txn, item):
        await asyncio.sleep(20 - item.n)
        plain(self, txn, item)

    times = [1, 2, 12, 3, 13, 25, 14, 26, 31, 47]
    messages = [Item("abc"[n % 3], n, at) for n, at in enumerate(times)]
    found = []
    for handler in (plain, slower_when_earlier):
        harness = gazette_harness(windowed(handler, **settings))
        harness.feed(ITEMS, copy.deepcopy(messages))
        found.append(by_key(harness.read(RESULTS)))
    assert found[0] == found[1]
    assert found[0]["late"] == [3, 6]


def test_handler_sees_its_own_add_and_cannot_ask_whether_it_was_late(gazette_harness):
    async def consume(self, txn, item):
        await asyncio.sleep(9 - item.n)
        added = self.windows.add(txn, item)
        [window] = self.windows.current(txn, item.key)
        txn.publish(RESULTS, Item(item.key, window.value))
        assert item.key != "asks" or added

    harness = gazette_harness(windowed(consume, aggregate=gazette.Count()))
    harness.feed(ITEMS, items("abaab"))
    assert by_key(harness.read(RESULTS)) == {"a": [1, 2, 3], "b": [1, 2]}
    with pytest.raises(gazette.InvalidInput, match="give the layer on_late="):
        harness.feed(ITEMS, Item("asks"))


def test_every_other_hook_may_be_async(gazette_harness):
    calls = Counter()

    def hook(name, result=lambda *_: None):
        async def call(self, *arguments):
            await asyncio.sleep(1)
            calls[name] += 1
            return result(*arguments)

        return call

    names = ["begin", "consume_batch", "finalize", "on_invalid"]
    hooks = {name: hook(name) for name in names}
    opening = hook("open_store", gazette.store.RocksDBStore)
    gazette_harness(application(open_store=opening, concurrency=1, **hooks)).feed_raw(
        ITEMS, '{"key": "a"}\n{\n'
    )
    assert calls == dict.fromkeys([*names, "open_store"], 1)


@pytest.mark.parametrize(
    "setting", [{"concurrency": 0}, {"concurrency": "8"}, {"handler_timeout": 5}]
)
def test_settings_are_checked_only_where_something_is_async(gazette_harness, setting):
    with pytest.raises(gazette.InvalidInput, match=f"App.{next(iter(setting))} must be"):
        gazette_harness(application(consume=count, **setting))
    harness = gazette_harness(application("json", consume=lambda *_: None, **setting))
    harness.feed(ITEMS, Item("a"))
