"""Results must not depend on where commits fall, on the cache, or on a repaired watermark."""

from datetime import date
from decimal import Decimal

import pytest

import gazette
from tests.layers.helpers import CLOSED, LEFT, PAIRS, RIGHT, SECOND, Event, Pair, join, windows
from tests.layers.test_event_time import HOUR, IN_2099, Scaled, app, ids


def folded(gazette_harness, value, fold):
    """The value of one window of three messages, with a commit after each."""
    closed = []
    layer = windows(
        size=HOUR, idle=SECOND, value=value, fold=fold, on_close=lambda _, w: closed.append(w.value)
    )
    harness = gazette_harness(app(layer))
    for at in (1, 2, 3):
        harness.feed(LEFT, Event("a", at, 500))
    harness.restart()
    harness.advance(SECOND)
    [result] = closed
    return result


def count_by(key):
    return lambda counts, event: counts | {key: counts.get(key, 0) + 1}


@pytest.mark.parametrize("key", [date(2030, 1, 2), ("a", Decimal("1.10"))])
def test_the_keys_of_a_plain_dict_keep_their_type(gazette_harness, caplog, key):
    assert folded(gazette_harness, dict, count_by(key)) == {key: 3}
    assert not caplog.records


def test_a_hook_inside_a_value_takes_effect_once(gazette_harness):
    def fold(seen, event):
        return [*seen, Scaled(event.key, event.at, event.id)]

    assert [one.amount for one in folded(gazette_harness, list[Scaled], fold)] == [5, 5, 5]


class Tally(gazette.Message):
    n: int = 0
    twice: int = 0

    def __post_init__(self):
        self.twice = 2 * self.n


def test_a_hook_that_derives_a_field_still_runs_before_the_close(gazette_harness):
    def fold(tally, event):
        tally.n += 1
        return tally

    assert folded(gazette_harness, Tally, fold).twice == 6


@pytest.mark.parametrize(
    ("value", "fold", "words"),
    [
        (list, lambda seen, event: [*seen, (1, 2)], "type tuple comes back as list"),
        (dict[str, int], count_by(date(2030, 1, 2)), "type date comes back as str"),
    ],
)
def test_a_value_that_storing_changes_is_warned_of(gazette_harness, caplog, value, fold, words):
    folded(gazette_harness, value, fold)
    assert [words in record.getMessage() for record in caplog.records] == [True]


def test_a_message_that_storing_changes_is_warned_of(gazette_harness, caplog):
    topic, layer = gazette.Topic("other", dict, key="key"), windows(size=HOUR, fold=lambda v, m: v)

    def consume(self, txn, message):
        layer.add(txn, message | {"price": Decimal("1.10")})

    gazette_harness(app(layer, [topic], consume=consume)).feed(topic, [{"key": "a", "at": 1}] * 2)
    assert caplog.text.count("type Decimal comes back as str") == 1


def test_many_waiting_messages_leave_memory_before_the_commit(gazette_harness, monkeypatch):
    monkeypatch.setattr("gazette.layers.held._MOST_IN_MEMORY", 3)
    rows = []

    def finalize(self, txn):
        rows.append(len(txn.store.table("layer.windows").scan(b"h", b"i")))

    harness = gazette_harness(app(windows(size=HOUR, grace=HOUR), finalize=finalize))
    harness.feed(LEFT, [Event("a", at, at) for at in (5, 3, 4, 1)])
    assert rows == [1]
    harness.feed(LEFT, [Event("a", 2, 2), Event("a", 9999)])
    assert ids(harness) == [(1, 2, 3, 4, 5)]


def test_many_folded_windows_leave_memory_before_the_commit(gazette_harness, monkeypatch):
    monkeypatch.setattr("gazette.layers.cells.CACHE_BYTES", 0)
    monkeypatch.setattr("gazette.layers.windows.folds._FEWEST_BETWEEN_PACKINGS", 1)
    monkeypatch.setattr("gazette.layers.sorter._STRIDE", 2)
    rows = []

    def finalize(self, txn):
        rows.append(len(txn.store.table("layer.windows").scan(b"w", b"x")))

    harness = gazette_harness(app(windows(size=HOUR), finalize=finalize))
    harness.feed(LEFT, [Event(key, at, at) for at, key in enumerate("ababa")])
    assert rows == [2]
    harness.feed(LEFT, Event("a", 9999))
    assert ids(harness) == [(0, 2, 4), (1, 3)]


def test_a_callback_may_give_current_the_store(gazette_harness, monkeypatch):
    monkeypatch.setattr("gazette.layers.cells.CACHE_BYTES", 0)
    layer = windows(size=HOUR, on_update=lambda txn, window: layer.current(txn.store, window.key))
    harness = gazette_harness(app(layer))
    harness.feed(LEFT, [Event("a", n, n) for n in (1, 2, 3, 3600)])
    assert ids(harness) == [(1, 2, 3)]


def test_sessions_of_a_key_from_the_future_recover_with_the_watermark(gazette_harness):
    harness = gazette_harness(app(windows(gap=10 * SECOND)))
    harness.feed(LEFT, [Event("a", IN_2099, 8), Event("a", IN_2099 + 1, 9)])
    harness.restart(app(windows(gap=10 * SECOND, max_ahead=HOUR)))
    harness.feed(LEFT, [Event("a", n, n) for n in (1, 2, 3, 99)])
    assert [(one.ids, one.idle) for one in harness.read(CLOSED)] == [
        ((8,), True),
        ((1, 2, 3), False),
    ]


def test_a_sliding_window_of_a_key_from_the_future_recovers(gazette_harness):
    seen = []

    def sliding(**settings):
        layer = gazette.Windows(
            "w",
            time="at",
            idle=None,
            size=HOUR,
            sliding=True,
            aggregate=gazette.Count(),
            **settings,
        )

        def consume(self, txn, event):
            layer.add(txn, event)
            seen.extend(window.value for window in layer.current(txn, "a"))

        return app(layer, consume=consume)

    harness = gazette_harness(sliding())
    harness.feed(LEFT, Event("a", IN_2099))
    harness.restart(sliding(max_ahead=HOUR))
    harness.feed(LEFT, [Event("a", at) for at in (1, 2, 3, 9000)])
    assert seen == [1, 1, 2, 3, 1]


@pytest.mark.parametrize("pause", [0, 1], ids=["waiting", "handled"])
def test_a_right_message_from_the_future_hides_no_later_one(gazette_harness, pause):
    harness = gazette_harness(app(join(idle=SECOND), (LEFT, RIGHT)))
    harness.feed(RIGHT, Event("a", IN_2099, 9))
    harness.advance(pause * SECOND)
    harness.restart(app(join(idle=SECOND, max_ahead=HOUR), (LEFT, RIGHT)))
    for topic, at in [(RIGHT, 1), (LEFT, 2), (RIGHT, 3), (LEFT, 4)]:
        harness.feed(topic, Event("a", at, at))
        harness.advance(SECOND)
    assert harness.read(PAIRS) == [Pair(2, 1), Pair(4, 3)]
