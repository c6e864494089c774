"""Clocks that are wrong, calendars, and messages that a layer cannot handle."""

import dataclasses
import math
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import pairwise
from zoneinfo import ZoneInfo

import numpy as np
import pydantic
import pytest
from prometheus_client import REGISTRY

import gazette
from gazette.consumer.replica.status import StatusReporter
from gazette.layers.packing import MessagePacking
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
    Pair,
    around,
    join,
    seconds,
    windows,
)
from tests.support.waiting import wait_until

HOUR, DAY = timedelta(hours=1), timedelta(days=1)
BERLIN = ZoneInfo("Europe/Berlin")
IN_2099 = int(datetime(2099, 1, 1, tzinfo=UTC).timestamp())
COLLECT = {"value": None, "fold": None, "aggregate": gazette.Collect("id")}
EITHER_WAY = pytest.mark.parametrize("way", [{}, COLLECT], ids=["fold", "aggregate"])


def app(layer, topics=(LEFT,), **attributes):
    return type("Timed", (around(layer, topics=topics),), attributes)


def ids(harness):
    return [window.ids for window in harness.read(CLOSED)]


def left_out(reason):
    shard = "/gazette/consumers/around/items/around-000"
    labels = {"shard": shard, "layer": "windows", "reason": reason}
    return REGISTRY.get_sample_value("gazette_shard_left_out_messages_total", labels) or 0


@pytest.mark.parametrize(("way", "count"), [({}, 301), ({"late": "closed"}, 600), (COLLECT, 600)])
def test_clocks_may_differ_inside_a_window(gazette_harness, way, count):
    harness = gazette_harness(app(windows(size=HOUR, **way)))
    harness.feed(LEFT, [Event("a", 10 + n + skew) for n in range(300) for skew in (0, 3)])
    harness.feed(LEFT, Event("a", 3600))
    assert list(map(len, ids(harness))) == [count]


@EITHER_WAY
def test_a_message_from_the_future_is_left_out_and_counted(gazette_harness, way):
    seen, before = [], (left_out("ahead"), left_out("late"))
    layer = windows(size=HOUR, max_ahead=HOUR, on_late=lambda txn, one: seen.append(one), **way)
    harness = gazette_harness(app(layer))
    good = [Event("a", n, n) for n in range(100)]
    harness.feed(LEFT, [Event("a", IN_2099), *good, Event("a", 3600), Event("a", 5)])
    assert ids(harness) == [tuple(range(100))]
    assert seen == harness.read(LATE) == [Event("a", IN_2099), Event("a", 5)]
    assert (left_out("ahead") - before[0], left_out("late") - before[1]) == (1, 1)


@EITHER_WAY
def test_max_ahead_repairs_a_poisoned_watermark(gazette_harness, way):
    settings = {"size": HOUR, "on_late": "dead_letter"} | way
    harness = gazette_harness(app(windows(**settings), dead_letters=True))
    harness.feed(LEFT, [Event("a", 3600, 1), Event("a", IN_2099, 2), Event("a", 7200, 3)])
    assert ["which is late" in letter.error for letter in harness.dead_letters()] == [True]

    harness.restart(app(windows(**settings, max_ahead=HOUR), dead_letters=True))
    harness.feed(LEFT, Event("a", 5, 4))  # It was late before the leap, and still is.
    harness.restart()
    harness.redrive()
    harness.feed(LEFT, [Event("a", 7201, 5), Event("a", 20000)])
    assert ids(harness) == [(1,), (3, 5)]
    assert len(harness.dead_letters()) == 1


def test_a_join_leaves_out_a_message_from_the_future(gazette_harness):
    seen = []
    layer = join(max_ahead=HOUR, on_late=lambda txn, one: seen.append(one))
    harness = gazette_harness(app(layer, (LEFT, RIGHT)))
    harness.feed(RIGHT, [Event("a", IN_2099, 9), Event("a", 1, 1), Event("z", 9)])
    harness.feed(LEFT, [Event("a", 2, 2), Event("y", 9)])
    assert (harness.read(PAIRS), seen) == ([Pair(2, 1)], [Event("a", IN_2099, 9)])


def test_a_late_letter_counts_once_though_its_batch_is_halved(gazette_harness):
    layer, before = windows(size=SECOND, on_late="dead_letter"), left_out("late")

    def consume_batch(self, txn, events):
        for event in events:
            layer.add(txn, event)

    harness = gazette_harness(app(layer, dead_letters=True, consume_batch=consume_batch))
    harness.feed(LEFT, [Event("a", at) for at in (5, 6, 7, 1, 8, 9, 10, 11)])
    assert len(harness.dead_letters()) == left_out("late") - before == 1
    with pytest.raises(gazette.InvalidInput, match="set dead_letters = True"):
        gazette_harness(app(layer)).feed(LEFT, Event("a", 0))


def closed_on(gazette_harness, start, every, count, **shape):
    closed = []
    layer = windows(idle=SECOND, on_close=lambda txn, one: closed.append(one), **shape)
    harness = gazette_harness(app(layer))
    first, stride = int(start.timestamp()), every // SECOND
    harness.feed(LEFT, [Event("a", first + n * stride) for n in range(count)])
    harness.advance(SECOND)
    return closed


@EITHER_WAY
@pytest.mark.parametrize(
    ("start", "every", "shape", "counts"),
    [
        ((2030, 10, 26), HOUR / 6, {"size": DAY}, [144, 150, 144]),
        ((2030, 3, 30), HOUR / 6, {"size": "day"}, [144, 138, 144]),
        ((2030, 10, 27), HOUR / 6, {"size": HOUR}, [6] * 25),
        ((2030, 10, 27), HOUR, {"size": 6 * HOUR}, [7, 6]),
        ((2030, 10, 20), HOUR, {"size": "week"}, [24, 169, 1]),
        ((2032, 1, 1), HOUR, {"size": "month"}, [744, 696, 743]),
    ],
)
def test_windows_follow_a_calendar(gazette_harness, way, start, every, shape, counts):
    start = datetime(*start, tzinfo=BERLIN)
    closed = closed_on(gazette_harness, start, every, sum(counts), zone=BERLIN, **shape, **way)
    assert [len(window.value) for window in closed] == counts
    assert all(one.end.timestamp() == after.start.timestamp() for one, after in pairwise(closed))
    assert closed[0].start.tzinfo is BERLIN and closed[0].start.hour == 0


@EITHER_WAY
def test_calendar_windows_may_hop(gazette_harness, way):
    start = datetime(2031, 1, 1, tzinfo=UTC)
    closed = closed_on(gazette_harness, start, DAY, 59, size="quarter", step="month", **way)
    found = [(one.start.month, one.end.month, len(one.value)) for one in closed]
    assert found == [(11, 2, 31), (12, 3, 59), (1, 4, 59), (2, 5, 28)]


def raising(ids, event):
    ids.append(event.id)
    return ids if 1 / event.id else None


def unstorable(ids, event):
    ids.append(event.id or None)
    return ids


@pytest.mark.parametrize("fold", [raising, unstorable])
@pytest.mark.parametrize("updates", [{}, {"on_update": lambda txn, window: None}])
@pytest.mark.parametrize(
    ("shape", "copies"),
    [
        ({"size": 60 * SECOND}, 1),
        ({"size": 60 * SECOND, "step": 20 * SECOND}, 3),
        ({"gap": HOUR}, 1),
    ],
)
def test_a_failure_in_a_fold_is_one_letter(gazette_harness, fold, updates, shape, copies):
    def consume(self, txn, event):
        txn.publish(PAIRS, Pair(event.id, None))
        self.the_layer.add(txn, event)

    def folding(fold):
        return app(windows(fold=fold, **shape, **updates), dead_letters=True, consume=consume)

    harness = gazette_harness(folding(fold))
    lines = [LEFT.framing.encode(Event("a", at, n)) for at, n in enumerate([1, 0, 2, 3])]
    harness.feed_raw(LEFT, b"".join(lines[:2]))
    harness.restart()  # The bad one is now waiting in the store.
    harness.feed_raw(LEFT, b"".join(lines[2:]))
    [letter] = harness.dead_letters()
    assert (letter.journal, letter.offset, letter.raw) == ("left/part-000", len(lines[0]), lines[1])

    harness.redrive()
    harness.feed(LEFT, Event("a", 4, 4))
    assert [letter.attempt for letter in harness.dead_letters()] == [2]
    harness.restart(folding(lambda ids, event: [*ids, event.id]))
    harness.redrive()
    harness.feed(LEFT, Event("a", 9999, 9))
    assert list(map(sorted, ids(harness))) == [[0, 1, 2, 3, 4]] * copies
    assert harness.dead_letters() == []
    assert [pair.left for pair in harness.read(PAIRS)] == [1, 0, 2, 3, 4, 9]


@pytest.mark.parametrize("fold", [raising, unstorable])
def test_a_failure_in_a_fold_names_its_message(gazette_harness, fold):
    harness = gazette_harness(app(windows(size=HOUR, fold=fold)))
    lines = [LEFT.framing.encode(Event("a", at, n)) for at, n in enumerate([1, 0, 2, 3])]
    with pytest.raises(Exception, match=f"a message of left/part-000 at offset {len(lines[0])}"):
        harness.feed_raw(LEFT, b"".join(lines))


def test_a_letter_whose_window_has_closed_stays_a_letter(gazette_harness):
    harness = gazette_harness(app(windows(size=HOUR, fold=raising), dead_letters=True))
    harness.feed(LEFT, [Event("a", 1, 0), Event("b", 1, 1), Event("b", 3600, 2)])
    harness.redrive()
    assert harness.read(CLOSED) == [Closed("b", 0, 3600, (1,))]
    assert ["is late" in letter.error for letter in harness.dead_letters()] == [True]
    harness.check_crashes()


def test_a_failure_in_on_match_is_one_letter_and_publishes_nothing(gazette_harness):
    def pair(txn, left, right):
        txn.publish(PAIRS, Pair(left.id, right.id))
        assert left.id != 3 or right.id != 2

    harness = gazette_harness(
        app(join(within=HOUR, on_match=pair), (LEFT, RIGHT), dead_letters=True)
    )
    harness.feed(RIGHT, [Event("a", 1, 1), Event("a", 2, 2), Event("z", 9)])
    harness.feed(LEFT, [Event("a", 3, 3), Event("a", 4, 4), Event("y", 9)])
    assert harness.read(PAIRS) == [Pair(4, 1), Pair(4, 2)]
    assert [(one.journal, one.offset) for one in harness.dead_letters()] == [("left/part-000", 0)]


def test_a_value_that_cannot_be_summed_leaves_no_trace(gazette_harness):
    topic, closed = gazette.Topic("other", dict, key="key"), []
    parts = {"all": gazette.Collect("n"), "n": gazette.Count(), "sum": gazette.Sum("n")}
    layer = gazette.Windows(
        "w",
        time="at",
        idle=None,
        size=SECOND,
        aggregate=parts,
        on_close=lambda _, w: closed.append(w),
    )
    harness = gazette_harness(app(layer, [topic], dead_letters=True))
    harness.feed(
        topic, [{"key": "a", "at": (n == 9 and 9) or 0, "n": n} for n in (None, 1, "2", 3, 9)]
    )
    assert [window.value for window in closed] == [{"all": [1, 3], "n": 2, "sum": 4}]
    assert ["Sum('n') needs a number" in one.error for one in harness.dead_letters()] == [True] * 2


class Cents(pydantic.BaseModel):
    key: str
    at: int
    scaled: float
    aliased: int = pydantic.Field(0, validation_alias="other")
    hidden: int = pydantic.Field(0, exclude=True)

    @pydantic.field_validator("scaled")
    @classmethod
    def scale(cls, cents):
        return cents / 100


@pytest.mark.parametrize(
    "way",
    [
        {"value": list[Cents], "fold": lambda seen, one: [*seen, one]},
        {"aggregate": gazette.Collect(lambda one: one)},
    ],
)
def test_a_window_sees_the_model_that_consume_saw(gazette_harness, way):
    topic, closed = gazette.Topic("other", Cents, key="key"), []
    layer = gazette.Windows(
        "w", time="at", idle=SECOND, size=HOUR, on_close=lambda _, w: closed.extend(w.value), **way
    )
    harness = gazette_harness(app(layer, [topic]))
    for at in (1, 2):
        harness.feed_raw(topic, f'{{"key":"a","at":{at},"scaled":500,"other":500,"hidden":500}}\n')
        harness.restart()
    harness.advance(SECOND)
    assert [(one.scaled, one.aliased, one.hidden) for one in closed] == [(5, 500, 500)] * 2


class Scaled(gazette.Message):
    key: str
    at: int
    amount: float

    def __post_init__(self):
        self.amount /= 100


@dataclasses.dataclass
class ScaledData:
    key: str
    at: int
    amount: float
    __post_init__ = Scaled.__post_init__


class ScaledModel(pydantic.BaseModel):
    key: str
    at: int
    amount: float

    def model_post_init(self, context):
        self.amount /= 100


@pytest.mark.parametrize("kind", [Scaled, ScaledData, ScaledModel])
def test_a_hook_of_a_message_takes_effect_once(gazette_harness, kind):
    topic, closed = gazette.Topic("other", kind, key="key"), []
    layer = windows(
        size=HOUR,
        idle=SECOND,
        value=list[float],
        fold=lambda seen, one: [*seen, one.amount],
        on_close=lambda txn, window: closed.extend(window.value),
    )
    harness = gazette_harness(app(layer, [topic]))
    harness.feed_raw(topic, "".join(f'{{"key":"a","at":{at},"amount":500}}\n' for at in (1, 2, 3)))
    harness.restart()
    harness.advance(SECOND)
    assert closed == [5, 5, 5]


@dataclasses.dataclass(frozen=True)
class Point:
    x: object


def test_values_come_back_from_the_store_as_they_were(gazette_harness):
    values = [*KEYS, Decimal("1.10"), math.nan, {1: {2}}, Point((1, HOUR)), Event("a", 1), None]
    values += ["\ud800", datetime.fromisoformat("2030-01-01T09:00+09:00")]
    given, closed = [*values, np.float32(0.5)], []
    layer = gazette.Windows(
        "w",
        time="at",
        idle=SECOND,
        size=HOUR,
        aggregate=gazette.Collect(lambda event: given[event.id]),
        on_close=lambda txn, one: closed.extend(one.value),
    )
    harness = gazette_harness(app(layer))
    harness.feed(LEFT, [Event("a", 0, n) for n in range(len(given))])
    harness.restart()
    harness.advance(SECOND)
    assert repr(closed) == repr([*values, 0.5])


def test_changing_a_message_after_add_changes_no_window(gazette_harness):
    topic = gazette.Topic("other", dict, key="key")
    layer = windows(size=HOUR, idle=SECOND, fold=lambda ids, one: [*ids, one["id"]])

    def consume(self, txn, message):
        layer.add(txn, message)
        message["id"] = 0

    harness = gazette_harness(app(layer, [topic], consume=consume))
    harness.feed(topic, [{"key": "a", "at": n, "id": n} for n in (1, 2)])
    harness.advance(SECOND)
    assert ids(harness) == [(1, 2)]


def test_a_fold_sees_the_same_fields_whether_or_not_a_message_was_stored(gazette_harness):
    class Priced(gazette.Message):
        key: str
        at: int
        price: Decimal
        weight: float

    topic, seen = gazette.Topic("other", Priced, key="key"), []

    def fold(ids, one):
        seen.append(repr((one.price, one.weight)))
        return ids

    layer = windows(size=HOUR, idle=SECOND, fold=fold)

    def consume(self, txn, one):
        layer.add(txn, one)
        layer.add(txn, Priced("a", one.at, "1.50", 2))
        one.weight = math.inf
        layer.add(txn, one)

    harness = gazette_harness(app(layer, [topic], consume=consume))
    harness.feed(topic, [Priced("a", at, Decimal("1.50"), 2.0) for at in (1, 2, 3)])
    harness.advance(SECOND)
    assert seen == [repr((Decimal("1.50"), weight)) for weight in (2.0, 2.0, math.inf)] * 3


def test_a_value_that_one_window_cannot_store_counts_in_none(gazette_harness):
    def fold(ids, event):
        ids.append(None if event.id == 2 and not ids else event.id)
        return ids

    layer = windows(size=20 * SECOND, step=10 * SECOND, fold=fold)
    harness = gazette_harness(app(layer, dead_letters=True))
    harness.feed(LEFT, [Event("a", 5, 1), Event("a", 15, 2), Event("z", 16)])
    harness.feed(LEFT, Event("z", 99))
    assert [one.ids for one in harness.read(CLOSED) if one.key == "a"] == [(1,), (1,)]
    assert len(harness.dead_letters()) == 1


def test_the_status_tells_of_late_messages_and_a_poisoned_watermark(gazette_cluster, monkeypatch):
    notes, explain = [""], StatusReporter.explain

    def overhear(reporter, note):
        notes.append(note)
        return explain(reporter, note)

    monkeypatch.setattr(StatusReporter, "explain", overhear)
    client = gazette_cluster.run(app(windows(size=HOUR)))
    client.publish(LEFT, [Event("a", IN_2099), Event("a", 1), Event("a", 2)])
    wait_until(lambda: "2 late" in notes[-1], "the count")
    assert "watermark of left/part-000 to 2099" in notes[-1]


@pytest.mark.parametrize(("shape", "end"), [({"size": 60 * SECOND}, 60), ({"gap": 9 * SECOND}, 13)])
def test_a_number_folds_on_past_failures_and_restarts(gazette_harness, shape, end):
    def report(txn, window):
        txn.publish(CLOSED, Closed(window.key, 0, seconds(window.end), (window.value,)))

    layer = windows(value=int, fold=lambda n, one: n + 12 // one.id, on_close=report, **shape)
    harness = gazette_harness(app(layer, dead_letters=True))
    for ids_of_batch in ([(0, 1), (1, 0), (2, 2)], [(3, 3), (4, 4), (5, 0)]):
        harness.feed(LEFT, [Event("a", at, id) for at, id in ids_of_batch])
        harness.restart()
    harness.feed(LEFT, Event("z", 999, 1))
    assert harness.read(CLOSED) == [Closed("a", 0, end, (12 + 6 + 4 + 3,))]
    assert len(harness.dead_letters()) == 2


def test_waiting_messages_whose_class_has_gained_a_list_do_not_share_it():
    class Tagged(Event, frozen=True):
        tags: list[int] = []  # noqa: RUF012

    old, new = (MessagePacking(gazette.Topic("t", kind), "it") for kind in (Event, Tagged))
    old.keep(Event("a", 0))
    new.keep(Tagged("a", 0))
    frozen = old.freeze_all([old.keep(Event("a", 1))[0]])
    [kept], _ = new.revive_all(frozen)
    new.thaw(kept).tags.append(1)
    assert (type(frozen), new.thaw(kept)) == (bytes, Tagged("a", 1))
