"""Each layer gives an async handler what it gives a plain one."""

import asyncio
import contextlib
from datetime import timedelta

import pytest

import gazette
from tests.consumer.handlers.apps import ITEMS, RESULTS, STORES, Item, application, by_key

SECOND = timedelta(seconds=1)
OTHERS = gazette.Topic("others", Item, key="key")
TIMES = [1, 2, 12, 3, 13, 25, 14, 26, 31, 47]
COMMON = {"time": "at", "idle": 1000 * SECOND, "grace": 5 * SECOND}


def matched(txn, left, right):
    pair = [item.n if item else 99 for item in (left, right)]
    txn.publish(RESULTS, Item((left or right).key, 100 * pair[0] + pair[1]))


def report(txn, window):
    txn.publish(RESULTS, Item(window.key, window.value))


def windows(**settings):
    return gazette.Windows("w", aggregate=gazette.Sum("n"), on_close=report, **COMMON, **settings)


def join(**settings):
    return gazette.Join("j", ITEMS, OTHERS, on_match=matched, **COMMON, **settings)


LAYERS = {
    "hopping": lambda: windows(size=20 * SECOND, step=10 * SECOND),
    "sessions": lambda: windows(gap=12 * SECOND),
    "latest": join,
    "outer": lambda: join(within=10 * SECOND, how="outer"),
    "expiry": lambda: gazette.Expiry(
        "e", after=1000 * SECOND, on_expire=lambda txn, key: txn.publish(RESULTS, Item(key))
    ),
}
CASES = [(layer, "rocksdb", letters) for layer in LAYERS for letters in (False, True)]
CASES += [(layer, store, True) for layer in ("outer", "expiry") for store in STORES[1:]]


@pytest.mark.parametrize(("layer", "store", "letters"), CASES)
def test_results_are_those_of_a_plain_handler(gazette_harness, tmp_path, layer, store, letters):
    def plain(self, txn, item):
        self.layer.touch(txn, item.key) if layer == "expiry" else self.layer.add(txn, item)

    async def slower_when_earlier(self, txn, item):
        await asyncio.sleep(1 - item.n / 20)
        plain(self, txn, item)

    found = []
    for handler in (plain, slower_when_earlier):
        (folder := tmp_path / handler.__name__).mkdir()
        settings = {"sources": [ITEMS, OTHERS], "layer": LAYERS[layer](), "dead_letters": letters}
        harness = gazette_harness(application(store, folder, consume=handler, **settings))
        for topic, keys in [(ITEMS, "abc"), (OTHERS, "ab")]:
            harness.feed(topic, [Item(keys[n % len(keys)], n, at) for n, at in enumerate(TIMES)])
        harness.advance(5000 * SECOND)
        found.append(by_key(harness.read(RESULTS)))
    assert found[0] == found[1] and set(found[0]) == set("abc")


BLOCKS = [(store, lambda store: store.savepoint()) for store in STORES]
BLOCKS += [("sqlite", lambda store: store.db.atomic()), ("sqlite", lambda store: store.db.conn)]


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(("store", "block"), BLOCKS)
def test_block_that_fails_takes_back_what_layers_were_given(
    gazette_harness, tmp_path, store, block, is_async
):
    def plain(self, txn, item):
        with contextlib.suppress(KeyError), block(txn.store):
            self.layer.add(txn, item)
            self.state.set(txn, item.key, item.n)
            txn.set_timer(item.key, txn.now + SECOND)
            if item.key == "x":
                raise KeyError

    async def consume(self, txn, item):
        plain(self, txn, item)

    def on_timer(self, txn, key):
        txn.publish(RESULTS, Item(f"timer {key}", len([*self.state.items(txn)])))

    layers = {"layer": windows(size=20 * SECOND), "state": gazette.State("s", int)}
    hooks = {"consume": consume if is_async else plain, "on_timer": on_timer}
    harness = gazette_harness(application(store, tmp_path, **layers, **hooks))
    harness.feed(ITEMS, [Item("a", 5), Item("x", 7)])
    harness.advance(5000 * SECOND)
    assert by_key(harness.read(RESULTS)) == {"a": [5], "timer a": [1]}


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("store", ["rocksdb", "sqlite"])
def test_callbacks_of_what_falls_due_may_be_async(gazette_harness, store, is_async):
    def call(name):
        async def callback(txn, *arguments):
            await asyncio.sleep(1)
            txn.publish(RESULTS, Item(name))
            assert Item("x") not in arguments

        return callback

    def plain(self, txn, item):
        for layer in (self.sums, self.folds, self.join):
            layer.add(txn, item)
        self.expiry.touch(txn, item.key)

    async def consume(self, txn, item):
        plain(self, txn, item)

    closing = {"size": 20 * SECOND, "on_close": call("close"), **COMMON}
    app = application(
        store,
        consume=consume if is_async else plain,
        sources=[ITEMS, OTHERS],
        dead_letters=True,
        sums=gazette.Windows("sums", aggregate=gazette.Count(), **closing),
        folds=gazette.Windows("folds", value=int, fold=lambda n, _: n + 1, **closing),
        join=gazette.Join("join", ITEMS, OTHERS, on_match=call("match"), **COMMON),
        expiry=gazette.Expiry("expiry", after=SECOND, on_expire=call("expire")),
    )
    harness = gazette_harness(app)
    harness.feed(ITEMS, [Item("a"), Item("x")])
    harness.advance(5000 * SECOND)
    assert by_key(harness.read(RESULTS)) == {"close": [0] * 4, "match": [0], "expire": [0] * 2}
    assert len(harness.dead_letters()) == 1
    if is_async and store == "rocksdb":
        harness.check_crashes()


@pytest.mark.parametrize("role", ["on_close", "on_update", "on_late"])
def test_callbacks_that_add_makes_must_be_plain(role):
    async def callback(txn, window):
        pass

    with pytest.raises(gazette.InvalidInput, match=f"the {role} of .* is an async def"):
        gazette.Windows("w", aggregate=gazette.Count(), count=2, **COMMON, **{role: callback})
