"""Whenever and however often a shard is split, each layer gives what it would have given."""

import logging
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gazette
from gazette.errors import InvalidInput
from gazette.message.keys import key_bytes
from gazette.message.values import checked_key, leading_key, pack_value
from gazette.store import JSONFileStore, RocksDBStore, SQLiteStore
from gazette.testing import Harness
from tests.consumer.ownership.helpers import HIGH, LOW, USERS, never_swept, processors
from tests.layers.helpers import (
    CLOSED,
    KEYS,
    LATE,
    LEFT,
    PAIRS,
    RIGHT,
    SECOND,
    Closed,
    Event,
    around,
    cramped,
    join,
    seconds,
    windows,
)


def report(txn, window):
    value = window.value if isinstance(window.value, list) else [window.value]
    bounds = seconds(window.start), seconds(window.end)
    txn.publish(CLOSED, Closed(window.key, *bounds, tuple(sorted(value)), window.idle))


def aggregates(aggregate=gazette.Collect("id"), **settings):  # noqa: B008
    defaults = {"time": "at", "aggregate": aggregate, "on_close": report}
    return gazette.Windows("windows", **defaults | settings)


SIZE = 4 * SECOND
LAYERS = {
    "hopping folds": lambda **s: windows(size=SIZE, step=2 * SECOND, **s),
    "session folds": lambda **s: windows(gap=SIZE, late="closed", **s),
    "tumbling sums": lambda **s: aggregates(gazette.Sum("id"), size=SIZE, **s),
    "hopping lists": lambda **s: aggregates(size=SIZE, step=2 * SECOND, late="watermark", **s),
    "sessions": lambda **s: aggregates(gap=SIZE, **s),
    "sliding": lambda **s: aggregates(
        size=SIZE, sliding=True, on_close=None, on_update=report, **s
    ),
    "count": lambda **s: aggregates(count=3, **s),
    "by another key": lambda **s: aggregates(size=SIZE, key=lambda e: f"{e.key}/{e.id % 2}", **s),
    "latest join": lambda **s: join(**s),
    "outer join": lambda **s: join(within=SIZE, how="outer", **s),
}


def application(layer, style, store):
    class Plain(around(layer(on_late=lambda txn, event: txn.publish(LATE, event)), store)):
        def consume(self, txn, event):
            self.the_layer.add(txn, event)

        def owner_key(self, key):
            return key.split("/")[0]

    class Batches(Plain):
        def consume_batch(self, txn, events):
            for event in events:
                self.the_layer.add(txn, event)

    class Gathered(Batches):
        @gazette.batched(size=3, wait=timedelta(hours=1))
        def consume_batch(self, txn, events):
            super().consume_batch(txn, events)

    class Async(Plain):
        async def consume(self, txn, event):
            self.the_layer.add(txn, event)

    return {"plain": Plain, "batches": Batches, "gathered": Gathered, "async": Async}[style]


@st.composite
def plans(draw):
    now, ids, plan = 0, iter(range(1000)), []
    moves = st.tuples(st.sampled_from(USERS[:5]), st.integers(0, 3), st.integers(0, 6))
    kinds = st.sampled_from([LEFT, RIGHT] * 4 + ["restart", "wait"])
    for kind in draw(st.lists(kinds, min_size=3, max_size=8)):
        events = []
        for key, onward, behind in draw(st.lists(moves, min_size=1, max_size=7)):
            now += onward
            events.append(Event(key, now - behind, next(ids)))
        plan.append((kind, events))
    for place in draw(st.lists(st.integers(1, len(plan)), min_size=1, max_size=2)):
        plan.insert(place, ("split", []))
    return plan


def results(kind, plan, *, splits):
    with Harness(kind) as harness:
        for step, events in plan:
            if step == "wait":
                harness.advance(6 * SECOND)
            elif step == "restart":
                harness.restart()
            elif step != "split":
                harness.feed(step, events)
            elif splits:
                harness.split()
        harness.advance(timedelta(hours=2))
        for topic in (LEFT, RIGHT):  # One key's message closes every key's windows.
            harness.feed(topic, Event(LOW, 1000, 999))
        harness.advance(timedelta(hours=2))
        return [sorted(map(repr, harness.read(topic))) for topic in (CLOSED, PAIRS, LATE)]


@pytest.mark.long
@pytest.mark.parametrize("name", LAYERS)
@settings(max_examples=max(1, settings.default.max_examples // 10), derandomize=True)
@given(plan=plans(), data=st.data())
def test_split_equals_unsplit(name, plan, data):
    # These two follow the order between journals, which gathered batches do not keep.
    styles = ["plain", "batches", "async"] + ["gathered"] * (name not in ("count", "sliding"))
    style = data.draw(st.sampled_from(styles))
    idle = data.draw(st.sampled_from([None] if style == "gathered" else [None, 10 * SECOND]))
    grace = data.draw(st.integers(0, 3)) * SECOND
    store = data.draw(st.sampled_from([JSONFileStore] * 6 + [SQLiteStore, RocksDBStore]))
    kind = application(lambda **s: LAYERS[name](idle=idle, grace=grace, **s), style, store)
    with cramped(data.draw(st.booleans())), never_swept(data.draw(st.booleans())):
        assert results(kind, plan, splits=True) == results(kind, plan, splits=False)


@pytest.mark.long
@pytest.mark.parametrize("style", ["plain", "batches", "gathered", "async"])
def test_the_other_halfs_message_makes_later_ones_late_and_no_earlier_one(style):
    kind = application(lambda **s: windows(size=SIZE, idle=None, **s), style, JSONFileStore)
    with Harness(kind) as harness:
        harness.split()
        harness.feed(LEFT, [Event(LOW, 1, 1), Event(HIGH, 50, 2), Event(LOW, 2, 3)])
        harness.restart()  # What is gathered waits in the store meanwhile.
        harness.feed(RIGHT, Event(HIGH, 50, 4))
        harness.advance(timedelta(hours=2))
        assert harness.read(LATE) == [Event(LOW, 2, 3)]
        assert harness.read(CLOSED) == [Closed(LOW, 0, 4, (1,))]
        harness.check_crashes()


def test_a_window_waits_for_messages_stored_behind_those_of_the_other_half(monkeypatch):
    monkeypatch.setattr("gazette.layers.held._PAGE_EVENTS", 1)
    with Harness(around(windows(size=60 * SECOND, grace=20 * SECOND), topics=(LEFT,))) as harness:
        harness.feed(LEFT, [Event(LOW, 1, 1), Event(HIGH, 20, 2), Event(LOW, 30, 3)])
        harness.feed(LEFT, [Event(HIGH, 21, 4), Event(LOW, 31, 5)])
        harness.split()
        harness.feed(LEFT, Event(LOW, 999))
        assert set(harness.read(CLOSED)) == {
            Closed(LOW, 0, 60, (1, 3, 5)),
            Closed(HIGH, 0, 60, (2, 4)),
        }


def test_a_message_beyond_max_ahead_moves_neither_half():
    with Harness(around(windows(size=SIZE, max_ahead=SECOND))) as harness:
        harness.split()
        ahead = Event(HIGH, seconds(harness.now) + 100)
        harness.feed(LEFT, [ahead, Event(LOW, 1)])
        assert harness.read(LATE) == [ahead]


@pytest.mark.parametrize("says_so", [False, True])
def test_a_handler_that_adds_only_some_messages(says_so, caplog):
    layer = windows(size=SIZE, time=lambda e: None if says_so and e.id < 0 else e.at)

    class Choosy(around(layer)):
        def consume(self, txn, event):
            if event.id >= 0:
                super().consume(txn, event)

    with Harness(Choosy) as harness, caplog.at_level(logging.WARNING):
        harness.split()
        harness.feed(LEFT, [Event(HIGH, 50, -1), Event(LOW, 1)])
        assert bool(harness.read(LATE)) != says_so
        assert ("is not given every message" in caplog.text) != says_so


def test_adding_under_another_halfs_key_is_loud():
    class Rekeying(around(windows(size=SIZE))):
        def consume(self, txn, event):
            self.the_layer.add(txn, Event(HIGH, event.at))

    with Harness(Rekeying) as harness:
        harness.split()
        with pytest.raises(InvalidInput, match=f"cannot write the key '{HIGH}' of Windows"):
            harness.feed(LEFT, Event(LOW, 1))


@pytest.mark.parametrize("name", ["hopping folds", "hopping lists", "sessions", "outer join"])
def test_the_sweep_leaves_each_keys_rows_in_one_half(name):
    with Harness(around(layer := LAYERS[name](idle=None))) as harness:
        for topic in (LEFT, RIGHT):
            harness.feed(topic, [Event(user, at) for at in (1, 2) for user in USERS])

        def keyed_rows(processor):
            rows = processor.store.table(f"layer.{layer.name}").scan(b"", None)
            return [name for name, row in rows if layer._key_of_row(name, row)]

        [before] = map(keyed_rows, processors(harness))
        harness.split()
        lower, upper = map(keyed_rows, processors(harness))
        assert lower
        assert upper
        assert sorted(lower + upper) == before


@given(st.sampled_from(KEYS) | st.integers() | st.text() | st.binary(max_size=300), st.binary())
def test_a_key_is_found_at_the_start_of_a_rows_name(key, rest):
    assert leading_key(pack_value(checked_key(key)) + rest) == key_bytes(key)
