"""Every engine against one plain model, whatever is cached, restarted, undone or crashed."""

from collections import defaultdict
from datetime import UTC, datetime, timedelta, timezone
from itertools import product
from unittest.mock import patch

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gazette
from gazette.consumer.timers.layer import is_open
from gazette.consumer.txn.processor import Processor
from gazette.store import JSONFileStore
from gazette.testing import Harness
from tests.layers.helpers import LEFT, RIGHT, SECOND, Event, cramped, deliver, histories, seconds

RESULTS = gazette.Topic("results", dict)
EVERYTHING = {
    "n": gazette.Count(),
    "sum": gazette.Sum("id"),
    "mean": gazette.Mean("id"),
    "min": gazette.Min("id"),
    "max": gazette.Max("id"),
    "times": gazette.Collect("at"),
    "kinds": gazette.Distinct(lambda event: event.id % 5),
    "top": gazette.Top(2, by="id"),
}
SHAPES = st.sampled_from(
    [{"size": 4}, {"size": 6, "step": 2}, {"size": 5, "step": 2}, {"gap": 1}, {"gap": 3}]
)
LATE_RULES = st.sampled_from(["closed", "watermark"])


def everything(events):
    ids = [event.id for event in events]
    return {
        "n": len(ids),
        "sum": sum(ids),
        "mean": sum(ids) / len(ids),
        "min": min(ids),
        "max": max(ids),
        "times": sorted(event.at for event in events),
        "kinds": len({number % 5 for number in ids}),
        "top": msgspec.to_builtins(sorted(events, key=lambda event: -event.id)[:2]),
    }


def reporting(shape, *, folds=False, updates=False, spoilt=None, store=JSONFileStore, **options):
    """With `spoilt`, each event comes with a copy that is added and then undone."""

    def value_of(window):
        return everything(window.value) if folds else window.value

    def tell(kind):
        return lambda txn, one: txn.publish(
            RESULTS, {kind: [one.key, seconds(one.start), seconds(one.end), value_of(one)]}
        )

    def append(events, event):
        events.append(event)
        return events

    options |= {name: length * SECOND for name, length in shape.items()}
    options |= (
        {"value": list[Event], "fold": append}
        if folds
        else {"aggregate": options.get("aggregate", EVERYTHING)}
    )
    options |= {} if options.get("sliding") else {"on_close": tell("closed")}
    options |= {"on_update": tell("updated")} if updates else {}

    class Reporting(gazette.Application):
        name = "reporting"
        sources = options.pop("topics", (LEFT,))
        outputs = (RESULTS,)
        windows = gazette.Windows("w", **{"time": "at", "idle": None} | options)

        def open_store(self, shard):
            return store(shard)

        def consume(self, txn, event):
            if spoilt is not None:
                with pytest.raises(KeyError), txn.store.savepoint():
                    self.windows.add(txn, Event(event.key, event.at + spoilt, 999))
                    raise KeyError
            self.windows.add(txn, event)

        @gazette.query(key="key")
        def current(self, store, key: str) -> list:
            found = self.windows.current(store, key)
            return [[key, seconds(one.start), seconds(one.end), value_of(one)] for one in found]

    return Reporting


def results(harness, kind="closed"):
    return [result[kind] for result in harness.read(RESULTS) if kind in result]


def with_marks(events, grace):
    """Each with the watermark that it meets."""
    return [
        (event, max([other.at for other in events[:n]], default=-999) - grace)
        for n, event in enumerate(events)
    ]


def model(journals, shape, grace, late, *, folds=False):
    """All windows, in the order in which they close."""
    marked = [pair for events in journals for pair in with_marks(events, grace)]
    marked = [(event, mark) for event, mark in marked if late == "closed" or event.at >= mark]
    found = defaultdict(list)
    if gap := shape.get("gap"):
        if late == "watermark":
            marked.sort(key=lambda pair: pair[0].at)
        for event, mark in marked:
            at, is_alone = event.at, event.at + gap >= mark
            met = [
                (end, key, start)
                for end, key, start in found
                if key == event.key and end >= max(at, mark) and start <= at + gap
            ]
            if is_alone or (met and not folds):
                end, start = max([at + gap, *(m[0] for m in met)]), min([at, *(m[2] for m in met)])
                found[end, event.key, start] = [e for m in met for e in found.pop(m)] + [event]
    else:
        for event, mark in marked:
            for start in range(event.at - shape["size"] + 1, event.at + 1):
                if start % shape.get("step", shape["size"]) == 0 and start + shape["size"] > mark:
                    found[start + shape["size"], event.key, start].append(event)
    return [[k, start, end, everything(found[end, k, start])] for end, k, start in sorted(found)]


def on_one_journal(history):
    plan = [(topic and LEFT, batch) for topic, batch in history[1]]
    return [event for _, batch in plan for event in batch], plan


SPOILT = st.sampled_from([None, 0, -2, 3, 50])


@given(histories(), SHAPES, st.integers(0, 3), LATE_RULES, st.booleans(), st.booleans(), SPOILT)
def test_windows_match_the_model(history, shape, grace, late, folds, is_cramped, spoilt):
    events, plan = on_one_journal(history)
    expected = model([events], shape, grace, late, folds=folds)
    watermark = max([event.at for event in events], default=0) - grace
    application = reporting(shape, folds=folds, spoilt=spoilt, late=late, grace=grace * SECOND)
    with cramped(is_cramped), Harness(application) as harness:
        deliver(harness, plan)
        closed = [window for window in expected if window[2] + ("gap" in shape) <= watermark]
        assert results(harness) == closed
        if not folds:
            still_open = [window for window in expected[len(closed) :] if window[0] == "a"]
            assert harness.query(application.current, key="a") == still_open
        harness.feed(LEFT, Event("end", 999))
        assert results(harness) == expected


TIMES = {
    "int": lambda event: event.at,
    "float": lambda event: event.at + 0.999999,
    "utc": lambda event: datetime.fromtimestamp(event.at, UTC),
    "mixed": lambda event: [
        event.at,
        float(event.at),
        datetime.fromtimestamp(event.at, UTC),
        datetime.fromtimestamp(event.at, timezone(timedelta(hours=9))),
    ][event.id // 2 % 4],
}


@pytest.mark.long
@given(
    histories(),
    st.sampled_from([{"size": 4}, {"size": 8, "step": 4}, {"size": 5, "step": 2}]),
    st.integers(0, 3),
    st.sampled_from(list(TIMES)),
    st.booleans(),
    SPOILT,
    st.integers(0, 11),
    st.sampled_from([["n", "sum", "mean", "min", "max"], ["n", "max"], list(EVERYTHING)]),
)
def test_spans_and_pages_match_the_model(
    history, shape, grace, time, is_cramped, spoilt, luck, names
):
    """When cramped, aggregates of integers that need no time go into pages."""
    events, plan = on_one_journal(history)
    parts = {name: EVERYTHING[name] for name in names}
    expected = [
        [*window[:3], {name: window[3][name] for name in parts}]
        for window in model([events], shape, grace, "closed")
    ]
    watermark = max([event.at for event in events], default=0) - grace
    closed = [window for window in expected if window[2] <= watermark]
    application = reporting(
        shape, aggregate=parts, time=TIMES[time], spoilt=spoilt, grace=grace * SECOND
    )
    with cramped(is_cramped), Harness(application) as harness:
        deliver(harness, plan)
        assert results(harness) == closed
        still_open = [window for window in expected[len(closed) :] if window[0] == "a"]
        assert harness.query(application.current, key="a") == still_open
        harness.feed(LEFT, Event("end", 999))
        assert results(harness) == expected
        assert all(b"end" in name for name, _ in harness.store().table("layer.w").scan(b"s", b"t"))
        if luck == 7:
            harness.check_crashes()


@given(histories(), SHAPES, st.integers(0, 3), st.booleans(), st.booleans())
def test_two_sources_give_the_same_however_they_interleave(
    history, shape, grace, folds, is_cramped
):
    events, plan = history
    late = "watermark" if "gap" in shape else "closed"
    application = reporting(
        shape, folds=folds, late=late, grace=grace * SECOND, topics=(LEFT, RIGHT)
    )
    with cramped(is_cramped), Harness(application) as harness:
        deliver(harness, [*plan, (LEFT, [Event("end", 999)]), (RIGHT, [Event("end", 999)])])
        assert results(harness) == model(events.values(), shape, grace, late)


@given(histories(), SHAPES, st.booleans(), st.booleans())
def test_idle_closes_count_each_message_once_and_leave_no_row(history, shape, folds, is_cramped):
    events, plan = on_one_journal(history)
    application = reporting(shape, folds=folds, grace=99 * SECOND, idle=SECOND)
    with cramped(is_cramped), Harness(application) as harness:
        for n, move in enumerate(plan):
            deliver(harness, [move])
            harness.advance(n % 2 * SECOND)
        harness.advance(SECOND)
        found = [time for window in results(harness) for time in window[3]["times"]]
        assert not is_open(harness.store().table("layer.w"))
    expected = model([events], shape, 99, "closed")
    assert sorted(found) == sorted(time for window in expected for time in window[3]["times"])


@given(histories(), SHAPES, st.booleans(), SPOILT)
def test_updates_show_each_window_that_a_message_changes(history, shape, is_cramped, spoilt):
    events, plan = on_one_journal(history)
    states = [model([events[:n]], shape, 1, "closed") for n in range(len(events) + 1)]
    expected = [w for n, after in enumerate(states[1:]) for w in after if w not in states[n]]
    application = reporting(shape, updates=True, spoilt=spoilt, grace=SECOND)
    application.dead_letters = True
    with cramped(is_cramped), Harness(application) as harness:
        deliver(harness, plan)
        # Only dead letters take back what was published, so the undone copies show too.
        assert [w for w in results(harness, "updated") if w[3]["max"] != 999] == expected


@given(histories(), st.integers(1, 9), LATE_RULES, st.booleans(), SPOILT)
def test_sliding_windows_end_at_each_message(history, size, late, is_cramped, spoilt):
    events, plan = on_one_journal(history)
    kept, expected = [], []
    for event, mark in with_marks(events, 0):
        if event.at + size * (late == "closed") >= mark:
            kept.append(event)
            own = [other for other in kept if other.key == event.key]
            for end in sorted({e.at for e in own if event.at <= e.at <= event.at + size}):
                inside = [e for e in own if end - size <= e.at <= end]
                expected.append([event.key, end - size, end, everything(inside)])
    application = reporting({"size": size}, sliding=True, updates=True, late=late, spoilt=spoilt)
    with (
        patch("gazette.layers.windows.keyed._BLOCK", 2),
        cramped(is_cramped),
        Harness(application) as harness,
    ):
        deliver(harness, plan)
        assert [w for w in results(harness, "updated") if w[3]["max"] != 999] == expected
        harness.feed(LEFT, Event("end", 999))
        assert harness.query(application.current, key="a") == []
        assert len(harness.store().table("layer.w").scan(b"w", b"x")) == 1


@given(histories(), st.integers(1, 4), st.booleans(), SPOILT)
def test_count_windows_close_when_full_or_idle(history, count, is_cramped, spoilt):
    events, plan = on_one_journal(history)
    application = reporting({}, count=count, idle=SECOND, spoilt=spoilt)
    with cramped(is_cramped), Harness(application) as harness:
        deliver(harness, plan)
        harness.advance(SECOND)
        found = [window for window in results(harness) if window[3]["max"] != 999]
        assert not is_open(harness.store().table("layer.w"))
    for key in "ab":
        own = [event for event in events if event.key == key]
        runs = [own[n : n + count] for n in range(0, len(own), count)]
        assert [window for window in found if window[0] == key] == [
            [key, min(e.at for e in run), max(e.at for e in run), everything(run)] for run in runs
        ]


@settings(max_examples=max(1, settings().max_examples // 12))
@given(histories(), SHAPES, st.booleans(), st.booleans())
def test_a_crash_at_any_step_of_a_commit_changes_nothing(history, shape, folds, is_cramped):
    events, plan = on_one_journal(history)
    application = reporting(shape, folds=folds, late="closed", spoilt=0)
    with cramped(is_cramped), Harness(application) as harness:
        deliver(harness, [*plan[:3], (LEFT, [Event("end", 999)])])
        events = [event for _, batch in plan[:3] for event in batch]
        assert results(harness) == model([events], shape, 0, "closed", folds=folds)
        harness.check_crashes()


@settings(max_examples=max(1, settings().max_examples // 24))
@given(histories(), st.booleans())
@pytest.mark.parametrize("options", [{"sliding": True, "size": 5 * SECOND}, {"count": 2}])
def test_sliding_and_count_windows_survive_a_crash_at_any_step(options, history, is_cramped):
    _, plan = on_one_journal(history)
    with cramped(is_cramped), Harness(reporting({}, updates=True, **options)) as harness:
        deliver(harness, [*plan[:3], (LEFT, [Event("end", 999)])])
        harness.check_crashes()


@settings(max_examples=max(1, settings().max_examples // 8))
@given(histories(), SHAPES, st.booleans())
def test_the_model_holds_on_each_database(store_class, history, shape, folds):
    events, plan = on_one_journal(history)
    application = reporting(shape, folds=folds, late="closed", spoilt=3, store=store_class)
    with cramped(), Harness(application) as harness:
        deliver(harness, [*plan, (LEFT, [Event("end", 999)])])
        assert results(harness) == model([events], shape, 0, "closed", folds=folds)


@pytest.mark.parametrize("cache_bytes", [0, 1 << 20])
@pytest.mark.parametrize("is_paged", [False, True])
def test_a_restart_in_the_middle_of_closing_reports_each_key_once(
    monkeypatch, cache_bytes, is_paged
):
    monkeypatch.setattr("gazette.layers.windows.panes._MANY_KEYS", 2)
    monkeypatch.setattr("gazette.layers.windows.pane._PAGE", 4)
    monkeypatch.setattr("gazette.layers.cells.CACHE_BYTES", cache_bytes)
    monkeypatch.setattr("gazette.consumer.txn.processor._UNPACED_STEPS", 3)
    # Each slice of work is now a transaction of its own.
    monkeypatch.setattr(Processor, "wake_at", None)
    shape = {"size": 4, "step": 2}
    events = [Event(key, at, n) for n, (at, key) in enumerate(product((0, 2), "abcdef"))]
    expected, aggregate = model([events], shape, 0, "closed"), EVERYTHING
    if is_paged:
        expected, aggregate = [[*one[:3], one[3]["sum"]] for one in expected], EVERYTHING["sum"]
    with Harness(reporting(shape, aggregate=aggregate, grace=9 * SECOND)) as harness:
        harness.feed(LEFT, events)
        assert len(harness.store().table("layer.w").scan(b"s", b"t")) == (4 if is_paged else 12)
        harness.feed(LEFT, Event("end", 999))
        assert 0 < len(results(harness)) < 6
        for _ in range(4):
            harness.restart()
            harness.feed(LEFT, Event("end", 999))
        assert results(harness) == expected


@pytest.mark.parametrize("shape", [{"size": 4}, {"size": 4, "step": 2}])
def test_a_window_that_begins_to_close_before_its_first_commit_is_paged(monkeypatch, shape):
    monkeypatch.setattr("gazette.layers.windows.panes._MANY_KEYS", 2)
    monkeypatch.setattr("gazette.consumer.txn.processor._UNPACED_STEPS", 1)
    monkeypatch.setattr(Processor, "wake_at", None)
    events = [Event(key, 0, n) for n, key in enumerate("abcdefgh")]
    expected = [[*one[:3], one[3]["sum"]] for one in model([events], shape, 0, "closed")]
    with Harness(reporting(shape, aggregate=EVERYTHING["sum"])) as harness:
        harness.feed(LEFT, [*events, Event("end", 999)])
        assert 0 < len(results(harness)) < 7
        assert len(harness.store().table("layer.w").scan(b"s", b"t")) == 2
        for turn in range(len(expected)):
            if turn % 3 == 1:
                harness.restart()
            harness.feed(LEFT, Event("end", 999))
        assert results(harness) == expected


def test_a_full_count_window_leaves_no_row(gazette_harness):
    harness = gazette_harness(reporting({}, count=2))
    harness.feed(LEFT, Event("a", 0))
    harness.feed(LEFT, [Event("a", 1), Event("b", 1), Event("b", 2)])
    assert len(results(harness)) == 2
    assert not is_open(harness.store().table("layer.w"))


@pytest.mark.parametrize("shape", [{"size": 4}, {"gap": 4}])
def test_queries_do_not_grow_the_cache_past_its_bound(gazette_harness, monkeypatch, shape):
    monkeypatch.setattr("gazette.layers.cells.CACHE_BYTES", 0)
    application = reporting(shape)
    harness = gazette_harness(application)
    harness.feed(LEFT, Event("a", 0))
    table = harness.store().table("layer.w")
    with patch.object(table, "get", wraps=table.get) as get:
        assert all(harness.query(application.current, key="a") for _ in range(3))
    assert get.call_count == 3
