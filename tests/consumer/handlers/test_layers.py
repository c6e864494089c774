"""Each layer gives an async handler what it gives a plain one."""

import asyncio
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
