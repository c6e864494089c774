"""Every key that a topic takes works in every layer, and comes back from the store as it was."""

from datetime import timedelta

import pytest

import gazette
from gazette.store import RocksDBStore
from tests.layers.helpers import KEYS, LEFT, RIGHT, SECOND, Event, around, windows

HOUR = timedelta(hours=1)
COLLECT = {"value": None, "fold": None, "aggregate": gazette.Collect("id")}


ONE, OTHER = (gazette.Topic(name, Event, key=lambda event: KEYS[event.id]) for name in "ab")


def one_of_each(at):
    return [Event("", at, number) for number in range(len(KEYS))]


@pytest.mark.parametrize(
    "shape",
    [
        {"size": HOUR},
        {"gap": HOUR},
        {"size": HOUR} | COLLECT,
        {"gap": HOUR} | COLLECT,
        {"count": 3} | COLLECT,
        {"size": HOUR, "sliding": True, "on_close": None} | COLLECT,
    ],
)
def test_windows(gazette_harness, shape):
    closed = {}
    keep = {"on_close": lambda txn, one: closed.update({one.key: one.value})}
    layer = windows(idle=SECOND, **keep | shape)
    harness = gazette_harness(around(layer, topics=[ONE]))
    for at in (1, 2):
        harness.feed(ONE, one_of_each(at))
        harness.restart()
    for number, key in enumerate(KEYS):
        [window] = layer.current(harness.store(), key)
        assert (window.key, window.value) == (key, [number] * (2 if "fold" in shape else 1))
    harness.advance(SECOND)
    assert closed == ({} if "sliding" in shape else {key: [n, n] for n, key in enumerate(KEYS)})


@pytest.mark.parametrize("settings", [{}, {"within": HOUR}, {"within": HOUR, "how": "outer"}])
def test_joins(gazette_harness, settings):
    found = []
    layer = gazette.Join(
        *("join", ONE, OTHER),
        time="at",
        idle=SECOND,
        on_match=lambda txn, one, other: found.append((one.id, other.id)),
        **settings,
    )
    harness = gazette_harness(around(layer, topics=[ONE, OTHER]))
    for topic in (OTHER, ONE):
        harness.feed(topic, one_of_each(1))
        harness.restart()
        harness.advance(SECOND)
        harness.restart()
    harness.advance(2 * HOUR)
    assert found == [(number, number) for number in range(len(KEYS))]


def test_expiry_and_timers(gazette_harness):
    fired = []

    class Keyed(around(None, RocksDBStore, [ONE])):
        expiry = gazette.Expiry("keys", after=20 * SECOND)

        def consume(self, txn, event):
            txn.store[key := KEYS[event.id]] = 1
            self.expiry.touch(txn, key)
            txn.set_timer(key, txn.now + (5 + event.id) * SECOND)

        def on_timer(self, txn, key):
            fired.append(key)

    harness = gazette_harness(Keyed)
    for _ in range(2):
        harness.advance(4 * SECOND)
        harness.feed(ONE, one_of_each(0))
        harness.restart()
    harness.advance(19 * SECOND)
    assert len(harness.store()) == len(KEYS)
    harness.advance(SECOND)
    assert (fired, len(harness.store())) == (KEYS, 0)


@pytest.mark.parametrize("key", [None, 1.5, ["a"], ("a", None)])
def test_what_is_no_key_is_refused(gazette_harness, key):
    harness = gazette_harness(around(windows(size=HOUR, key=lambda event: key)))
    with pytest.raises(gazette.InvalidInput, match="cannot be a key of Windows"):
        harness.feed(LEFT, Event("a", 0))


def test_windows_warn_of_sources_whose_keys_differ_in_type(gazette_harness, caplog):
    numbered = gazette.Topic("numbered", Event, key="id")
    harness = gazette_harness(around(windows(size=HOUR), topics=[LEFT, RIGHT, numbered]))
    harness.feed(LEFT, Event("7", 0))
    harness.feed(RIGHT, Event("7", 0))
    assert not caplog.records
    harness.feed(numbered, Event("", 0, 7))
    assert "keys of type str from left and of type int from numbered" in caplog.text


def test_a_window_may_have_a_key_that_is_no_unicode(gazette_harness):
    closed = []
    layer = windows(
        size=HOUR, idle=SECOND, key=lambda _: "\ud800", on_close=lambda _, w: closed.append(w.key)
    )
    harness = gazette_harness(around(layer))
    harness.feed(LEFT, Event("a", 0))
    harness.restart()
    harness.advance(SECOND)
    assert closed == ["\ud800"]
