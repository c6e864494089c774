from collections import Counter
from datetime import UTC, datetime, timedelta

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gazette
from gazette.consumer.txn.processor import Processor
from gazette.protocol import broker_pb2 as pb
from gazette.store import JSONFileStore
from gazette.testing import Harness
from gazette.testing.journals import wire_in_memory
from tests.layers.helpers import (
    CLOSED,
    LATE,
    LEFT,
    RIGHT,
    SECOND,
    Closed,
    Event,
    around,
    deliver,
    histories,
    model_windows,
    on_time,
    windows,
)
from tests.support.waiting import wait_until

SHAPES = st.sampled_from([{"size": 1}, {"size": 4}, {"size": 5, "step": 2}, {"gap": 1}, {"gap": 3}])


def check_against_model(store_class, history, shape, grace):
    events, plan = history
    durations = {name: length * SECOND for name, length in shape.items()}
    application = around(windows(**durations, grace=grace * SECOND), store_class)
    kept = on_time(events[LEFT], grace) + on_time(events[RIGHT], grace)
    expected = model_windows(sorted(kept, key=lambda event: event.at), **shape)
    watermark = min(max([e.at for e in side], default=-999) for side in events.values()) - grace
    ends = [(LEFT, [Event("end", 999)]), (RIGHT, [Event("end", 999)])]

    with Harness(application) as live, Harness(application) as replay:
        deliver(live, plan)
        closed = [window for window in expected if window.end + ("gap" in shape) <= watermark]
        assert sorted(live.read(CLOSED)) == closed
        deliver(live, ends)
        assert sorted(live.read(CLOSED)) == expected
        assert set(live.read(LATE)) == {*events[LEFT], *events[RIGHT]} - {*kept}

        deliver(replay, [(RIGHT, events[RIGHT]), ends[1], (LEFT, events[LEFT]), ends[0]])
        assert replay.read(CLOSED) == live.read(CLOSED)


@given(histories(), SHAPES, st.integers(0, 4))
def test_windows_match_a_naive_model_however_the_input_arrives(history, shape, grace):
    check_against_model(JSONFileStore, history, shape, grace)


@settings(max_examples=settings().max_examples // 8)
@given(histories(), SHAPES, st.integers(0, 4))
def test_the_model_holds_on_each_database(store_class, history, shape, grace):
    check_against_model(store_class, history, shape, grace)


@given(histories(), SHAPES, st.lists(st.integers(0, 12), min_size=9, max_size=9))
def test_idle_closes_lose_nothing_and_make_nothing_late(history, shape, pauses):
    events, plan = history
    durations = {name: length * SECOND for name, length in shape.items() if name != "step"}
    with Harness(around(windows(**durations, grace=2 * SECOND, idle=10 * SECOND))) as harness:
        for move, pause in zip(plan, pauses, strict=False):
            deliver(harness, [move])
            harness.advance(pause * SECOND)
        harness.advance(10 * SECOND)
        folded = [number for window in harness.read(CLOSED) for number in window.ids]
    kept = on_time(events[LEFT], 2) + on_time(events[RIGHT], 2)
    assert sorted(folded) == sorted(event.id for event in kept)


def test_silence_closes_windows_and_a_later_message_opens_another(gazette_harness, store_class):
    layer = windows(size=60 * SECOND, idle=10 * SECOND)
    harness = gazette_harness(around(layer, store_class, [LEFT]))
    harness.feed(LEFT, Event("a", 1, 1))
    harness.advance(9 * SECOND)
    harness.feed(LEFT, Event("a", 2, 2))
    harness.advance(9 * SECOND)
    assert harness.read(CLOSED) == []
    harness.advance(SECOND)
    harness.feed(LEFT, [Event("a", 3, 3), Event("a", 60, 4)])
    assert harness.read(CLOSED) == [Closed("a", 0, 60, (1, 2), True), Closed("a", 0, 60, (3,))]
    harness.check_crashes()


def test_a_silent_source_holds_windows_open_only_until_it_is_idle(gazette_harness):
    harness = gazette_harness(around(windows(size=10 * SECOND, idle=10 * SECOND)))
    harness.advance(5 * SECOND)
    harness.feed(LEFT, [Event("a", 1, 1), Event("a", 11, 2)])
    assert harness.read(CLOSED) == []
    harness.advance(5 * SECOND)
    assert harness.read(CLOSED) == [Closed("a", 0, 10, (1,), True)]


@pytest.mark.parametrize("backlog_is", ["given", "at the broker"])
def test_a_source_with_a_backlog_is_not_idle_however_slow_the_replay(tmp_path, backlog_is):
    now, closed, right = [1.0], [], "right/part-000"
    layer = windows(size=10 * SECOND, idle=SECOND, on_close=lambda txn, one: closed.append(one))

    class Slow(around(layer)):
        def consume(self, txn, event):
            now[0] += 60
            super().consume(txn, event)

    def lines(*events):
        return LEFT.framing.encode_all(events)

    shard = gazette.Shard("slow", "slow", ("left/part-000", right), tmp_path, None)
    wiring = wire_in_memory(Slow, None)
    processor = Processor(wiring, shard, print, {}, clock=lambda: now[0], paced=False)
    processor.give("left/part-000", 0, lines(Event("a", 1, 1), Event("a", 10)))
    if backlog_is == "at the broker":
        processor.heads = {right: 1}
        processor.consume()
    processor.give(right, 0, lines(Event("a", 2, 2), Event("a", 10)))
    processor.consume()
    assert [(window.value, window.idle) for window in closed] == [([1, 2], False)]


def test_windows_wait_only_for_the_sources_that_they_list(gazette_harness):
    harness = gazette_harness(around(windows(size=10 * SECOND, sources=[LEFT])))
    harness.feed(LEFT, [Event("a", 1, 1), Event("a", 11, 2)])
    assert harness.read(CLOSED) == [Closed("a", 0, 10, (1,))]
    with pytest.raises(gazette.InvalidInput, match="does not list the topic of right/part-000"):
        harness.feed(RIGHT, Event("a", 1))


def test_a_dead_lettered_message_moves_no_watermark(gazette_harness, store_class):
    layer = windows(size=10 * SECOND)

    class Picky(around(layer, store_class, [LEFT])):
        dead_letters = True

        def consume(self, txn, event):
            super().consume(txn, event)
            assert event.id

    harness = gazette_harness(Picky)
    harness.feed(LEFT, [Event("a", 1, 1), Event("a", 500, 0), Event("a", 2, 2), Event("a", 10, 3)])
    assert harness.read(CLOSED) == [Closed("a", 0, 10, (1, 2))]
    assert len(harness.dead_letters()) == 1


def test_more_windows_than_one_slice_closes_all_close(gazette_harness):
    harness = gazette_harness(around(windows(size=SECOND), topics=[LEFT]))
    harness.feed(LEFT, [*(Event(str(n), 0) for n in range(5100)), Event("end", 1)])
    assert len({window.key for window in harness.read(CLOSED)}) == 5100


class Model(pydantic.BaseModel):
    key: int
    at: datetime


@pytest.mark.parametrize(
    ("kind", "make"),
    [
        (dict, lambda at: {"key": 7, "at": at}),
        (dict, lambda at: {"key": 7, "at": at + 0.5}),
        (dict, lambda at: {"key": 7, "at": f"1970-01-01T01:00:{at:02}+01:00"}),
        (pb.Fragment, lambda at: pb.Fragment(begin=7, mod_time=at)),
        (Model, lambda at: Model(key=7, at=datetime.fromtimestamp(at, UTC))),
    ],
)
def test_other_messages_keys_and_times(gazette_harness, kind, make):
    key, time = ("begin", "mod_time") if kind is pb.Fragment else ("key", "at")
    topic, closed = gazette.Topic("other", kind, key=key), []
    layer = windows(
        time=time,
        size=10 * SECOND,
        value=list[kind],
        fold=lambda seen, message: [*seen, message],
        on_close=lambda txn, window: closed.append((window.key, window.value)),
    )
    gazette_harness(around(layer, topics=[topic])).feed(topic, [make(0), make(9), make(10)])
    assert closed == [(7, [make(0), make(9)])]


def test_a_fold_sees_a_time_in_the_zone_that_it_was_written_in(gazette_harness):
    class Local(gazette.Message):
        key: str
        at: datetime

    topic = gazette.Topic("local", Local, key="key")
    layer = windows(gap=SECOND, idle=SECOND, fold=lambda hours, event: [event.at.hour])
    harness = gazette_harness(around(layer, topics=[topic]))
    harness.feed(topic, Local("a", datetime.fromisoformat("2030-01-01T09:00+09:00")))
    harness.advance(SECOND)
    assert harness.read(CLOSED)[0].ids == (9,)


@pytest.mark.parametrize("at", ["2030-01-01T00:00:00", "soon", None, True, 1.9e12, 1e308])
def test_an_unusable_time_is_refused_with_its_place(gazette_harness, at):
    topic = gazette.Topic("other", dict, key="key")
    harness = gazette_harness(around(windows(size=SECOND), topics=[topic]))
    with pytest.raises(gazette.InvalidInput, match=r"(?s)an event time of.*at offset 0") as refusal:
        harness.feed(topic, {"key": "a", "at": at})
    assert ("Give it a zone" in str(refusal.value)) == (at == "2030-01-01T00:00:00")


def test_a_fold_that_forgets_to_return_fails_the_shard(gazette_harness):
    layer = windows(size=SECOND, fold=lambda ids, event: ids.append(event.id))
    with pytest.raises(gazette.InvalidInput, match=r"cannot keep this as a value of Windows"):
        gazette_harness(around(layer, topics=[LEFT])).feed(LEFT, [Event("a", 0), Event("a", 1)])


@pytest.mark.parametrize(
    "shape",
    [
        {},
        {"size": 60},
        {"size": timedelta()},
        {"size": SECOND, "gap": SECOND},
        {"size": SECOND, "step": 2 * SECOND},
        {"size": 1001 * SECOND, "step": SECOND},
        {"gap": SECOND, "grace": -SECOND},
    ],
)
def test_bad_settings_are_refused_at_once(shape):
    with pytest.raises(gazette.InvalidInput, match=r"Windows\('windows'\)"):
        windows(**shape)


def test_state_of_another_kind_is_refused(gazette_harness):
    harness = gazette_harness(around(windows(size=SECOND)))
    harness.feed(LEFT, Event("a", 0))
    with pytest.raises(gazette.DataError, match="its kind was fixed and is now session"):
        harness.restart(around(windows(gap=SECOND)))


def test_a_layer_must_be_an_attribute_with_a_name_of_its_own(gazette_harness):
    stray = around(windows(size=SECOND))
    stray.the_layer = None
    with pytest.raises(gazette.InvalidInput, match="must be an attribute of Around"):
        gazette_harness(stray).feed(LEFT, Event("a", 0))
    twice = around(windows(size=SECOND))
    twice.other = windows(gap=SECOND)
    with pytest.raises(gazette.InvalidInput, match="two attributes with the name 'windows'"):
        gazette_harness(twice).feed(LEFT, Event("a", 0))


def test_silence_closes_a_window_on_a_real_cluster(gazette_cluster):
    client = gazette_cluster.run(around(windows(size=60 * SECOND, idle=SECOND / 5)))
    client.publish(LEFT, Event("a", 1, 1))
    assert wait_until(lambda: list(client.read(CLOSED))) == [Closed("a", 0, 60, (1,), True)]


def test_a_source_is_not_idle_between_the_batches_of_one_chunk(tmp_path):
    now, closed = [1.0], []
    layer = windows(size=10 * SECOND, idle=SECOND, on_close=lambda txn, one: closed.append(one))

    class Slow(around(layer, topics=[LEFT])):
        def consume(self, txn, event):
            super().consume(txn, event)
            now[0] += 60

    shard = gazette.Shard("slow", "slow", ("left/part-000",), tmp_path, None)
    processor = Processor(wire_in_memory(Slow, None), shard, print, {}, clock=lambda: now[0])
    events = [Event("a", 1, number) for number in range(100)]
    processor.give("left/part-000", 0, LEFT.framing.encode_all(events))
    while not processor.starved or processor.wake_at is not None:
        processor.consume()
        now[0] += 60
    assert [(window.value, window.idle) for window in closed] == [(list(range(100)), True)]


@pytest.mark.parametrize("value", [Event, int | None, Counter, 0])
def test_a_value_that_no_window_could_start_with_is_refused_at_once(value):
    with pytest.raises(gazette.InvalidInput, match=r"value of Windows\('windows'\)"):
        windows(size=SECOND, value=value)
