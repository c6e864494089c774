"""Code that changes while a layer has state."""

from datetime import UTC, timedelta

import pytest

import gazette
from gazette.consumer.setup.assumptions import Assumptions
from gazette.store import JSONFileStore
from tests.layers.helpers import (
    CLOSED,
    LATE,
    LEFT,
    PAIRS,
    RIGHT,
    SECOND,
    Closed,
    Event,
    Pair,
    around,
    join,
    report,
    windows,
)

TEN = 10 * SECOND
COLLECT = gazette.Collect("id")


def app(layer, store_class=JSONFileStore, **attributes):
    return type("Changed", (around(layer, store_class, (LEFT,)),), attributes)


def of(aggregate, **settings):
    return windows(value=None, fold=None, aggregate=aggregate, **{"size": TEN} | settings)


def renamed(**settings):
    layer = windows(**settings)
    layer.name = "renamed"
    return layer


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        (windows(size=TEN), windows(size=6 * TEN), "its size was 0:00:10 and is now 0:01:00"),
        (windows(size=TEN), windows(size=TEN, step=SECOND), "its step was"),
        (windows(gap=TEN), windows(gap=SECOND), "its gap was"),
        (windows(size=TEN), windows(size=TEN, key="id"), "its key in left was key and is now id"),
        (windows(size=TEN), windows(size=TEN, time="id"), "its time was at and is now id"),
        (windows(size=TEN), windows(size=TEN, zone=UTC), "its zone was None and is now UTC"),
        (windows(size=TEN), of(COLLECT), "its aggregate was a fold and is now Collect"),
        (of(COLLECT), of({"ids": COLLECT}), "its aggregate was Collect and is now {"),
        (of(COLLECT), of(gazette.Collect("at")), "its aggregate's field was id and is now at"),
        (of(COLLECT), of(COLLECT, sliding=True, on_close=None), "its kind was fixed"),
        (windows(size=TEN), renamed(size=TEN), "no longer has a layer of that name"),
    ],
)
def test_change_that_would_spoil_open_windows_is_refused(gazette_harness, old, new, reason):
    harness = gazette_harness(app(old))
    harness.feed(LEFT, [Event("a", 0, 1), Event("a", 1, 2)])
    with pytest.raises(gazette.DataError, match=rf"{reason}.*drain.*Dropped\('windows'\)"):
        harness.restart(app(new))
    harness.restart(app(old))
    harness.feed(LEFT, Event("a", 100))
    assert [window.ids for window in harness.read(CLOSED)] == [(1, 2)]


@pytest.mark.parametrize(
    "change",
    [
        {"grace": SECOND},
        {"late": "closed", "max_ahead": TEN},
        {"idle": timedelta(hours=1)},
        {"on_close": lambda txn, window: report(txn, window)},
        {"time": lambda event: event.at, "key": lambda event: event.key},
        {"key": "key", "step": TEN},
    ],
)
def test_harmless_change_keeps_open_windows(gazette_harness, change):
    harness = gazette_harness(app(windows(size=TEN)))
    harness.feed(LEFT, [Event("a", 0, 1), Event("a", 1, 2)])
    harness.restart(app(windows(size=TEN, **change)))
    harness.feed(LEFT, [Event("a", 2, 3), Event("a", 100)])
    assert harness.read(CLOSED) == [Closed("a", 0, 10, (1, 2, 3))]


@pytest.mark.parametrize(
    "new", [windows(size=6 * TEN), renamed(size=6 * TEN), of(COLLECT, size=6 * TEN)]
)
def test_anything_may_change_once_no_window_is_open(gazette_harness, store_class, new):
    harness = gazette_harness(app(windows(size=TEN, idle=SECOND), store_class))
    harness.feed(LEFT, Event("a", 0, 1))
    harness.advance(TEN)
    harness.restart(app(new, store_class))
    harness.feed(LEFT, [Event("a", 60, 2), Event("a", 200)])
    assert harness.read(CLOSED) == [Closed("a", 0, 10, (1,), True), Closed("a", 60, 120, (2,))]


def test_longer_grace_does_not_open_a_closed_window_again(gazette_harness):
    harness = gazette_harness(app(windows(size=TEN)))
    harness.feed(LEFT, [Event("a", 0, 1), Event("a", 12, 2)])
    harness.restart(app(windows(size=TEN, grace=6 * TEN)))
    harness.feed(LEFT, Event("a", 30, 3))
    harness.restart()
    harness.feed(LEFT, [Event("a", 5, 4), Event("a", 15, 5), Event("a", 200)])
    assert [window.ids for window in harness.read(CLOSED)] == [(1,), (2, 5), (3,)]
    assert harness.read(LATE) == [Event("a", 5, 4)]


def test_old_windows_drain_beside_new_ones(gazette_harness):
    harness = gazette_harness(app(windows(size=TEN)))
    harness.feed(LEFT, Event("a", 0, 1))
    harness.restart(app(renamed(size=6 * TEN), old=windows(size=TEN, idle=SECOND)))
    harness.feed(LEFT, Event("a", 1, 2))
    harness.advance(TEN)
    harness.restart(app(renamed(size=6 * TEN)))
    harness.feed(LEFT, Event("a", 200))
    assert harness.read(CLOSED) == [Closed("a", 0, 10, (1,), True), Closed("a", 0, 60, (2,))]


def test_dropped_layer_reports_nothing_and_frees_its_name(gazette_harness, store_class):
    harness = gazette_harness(app(windows(size=TEN), store_class))
    harness.feed(LEFT, [Event(str(n), n // 100, n) for n in range(300)])
    harness.restart(app(renamed(size=TEN), store_class, old=gazette.Dropped("windows")))
    assert harness.store().table("layer.windows").scan(b"", None) == []
    harness.restart(app(windows(gap=TEN), store_class))
    harness.feed(LEFT, [Event("1", 0, 7), Event("1", 100)])
    assert harness.read(CLOSED) == [Closed("1", 0, 10, (7,))]


def test_state_without_a_record_adopts_what_it_first_meets(gazette_harness, monkeypatch):
    with monkeypatch.context() as as_released:
        as_released.setattr(Assumptions, "stamp", lambda self: None)
        harness = gazette_harness(app(windows(size=TEN)))
        harness.feed(LEFT, Event("a", 0))
    harness.restart(app(windows(size=2 * TEN)))
    harness.feed(LEFT, Event("a", 1))
    with pytest.raises(gazette.DataError, match="its size was 0:00:20"):
        harness.restart(app(windows(size=TEN)))


def test_join_may_narrow_but_not_widen_or_swap_sides(gazette_harness):
    harness = gazette_harness(around(join(within=TEN)))
    harness.feed(LEFT, Event("a", 0, 1))
    with pytest.raises(gazette.DataError, match="its within was 0:00:10 and is now 0:00:20"):
        harness.restart(around(join(within=2 * TEN)))
    swapped = gazette.Join("join", RIGHT, LEFT, time="at", on_match=print, idle=None, within=TEN)
    with pytest.raises(gazette.DataError, match="changed places"):
        harness.restart(around(swapped))
    harness.restart(around(join(within=SECOND)))
    harness.feed(RIGHT, [Event("a", 1, 2), Event("a", 5, 3), Event("z", 100)])
    harness.feed(LEFT, Event("y", 100))
    assert harness.read(PAIRS) == [Pair(1, 2)]


def test_outer_join_may_not_narrow(gazette_harness):
    harness = gazette_harness(around(join(within=TEN, how="left")))
    harness.feed(LEFT, Event("a", 0, 1))
    with pytest.raises(gazette.DataError, match="its within was 0:00:10 and is now 0:00:01"):
        harness.restart(around(join(within=SECOND, how="left")))


def test_expiry_may_change_its_period_but_not_vanish(gazette_harness):
    def expiring(name, after):
        expiry = gazette.Expiry(name, after=after, on_expire=lambda txn, key: None)
        return app(expiry, consume=lambda self, txn, event: expiry.touch(txn, event.key))

    harness = gazette_harness(expiring("old", TEN))
    harness.feed(LEFT, Event("a", 0))
    harness.restart(expiring("old", SECOND))
    with pytest.raises(gazette.DataError, match="open state of the layer 'old'"):
        harness.restart(expiring("new", TEN))
