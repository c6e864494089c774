from collections import Counter
from uuid import UUID

import msgspec
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gazette
from gazette.consumer.timers.schedule import pack_time
from gazette.store import JSONFileStore
from gazette.testing import Harness
from tests.layers.helpers import (
    LEFT,
    PAIRS,
    RIGHT,
    SECOND,
    Event,
    Pair,
    around,
    cramped,
    deliver,
    histories,
    join,
    on_time,
)

WITHIN = st.sampled_from([None, 0, 2, 6])
HOW = st.sampled_from(["inner", "left", "outer"])
ENDS = [(LEFT, [Event("left end", 999, -1)]), (RIGHT, [Event("right end", 999, -2)])]


def model_join(lefts, rights, within, how):
    pairs = []
    for left in lefts:
        same = sorted((r for r in rights if r.key == left.key), key=lambda right: right.at)
        if within is None:
            found = [r.id for r in same if r.at <= left.at][-1:] or [None]
        else:
            found = [r.id for r in same if abs(r.at - left.at) <= within]
        pairs += [Pair(left.id, id) for id in found or [None] * (how != "inner")]
    if how == "outer":
        pairs += [Pair(None, r.id) for r in rights if r.id not in [pair.right for pair in pairs]]
    return Counter(pairs)


def check_against_model(store_class, history, within, how, grace, is_cramped, *, crashes=False):
    events, plan = history
    how = "inner" if within is None else how
    layer = join(within=None if within is None else within * SECOND, how=how, grace=grace * SECOND)
    expected = model_join(on_time(events[LEFT], grace), on_time(events[RIGHT], grace), within, how)
    application = around(layer, store_class)
    with cramped(is_cramped), Harness(application) as live:
        deliver(live, plan + ENDS)
        found = live.read(PAIRS)
        assert Counter(found) == expected
        if within is not None:
            rows = live.store().table("layer.join").scan(b"\1", None)
            assert {name[:1] for name, _ in rows} == {b"h", b"p"}
        if crashes:
            live.check_crashes()
    with Harness(application) as replay:
        deliver(replay, [(LEFT, events[LEFT]), ENDS[0], (RIGHT, events[RIGHT]), ENDS[1]])
        assert replay.read(PAIRS) == found


@given(histories(), WITHIN, HOW, st.integers(0, 4), st.booleans())
def test_joins_match_a_naive_model_however_the_input_arrives(history, within, how, grace, tight):
    check_against_model(JSONFileStore, history, within, how, grace, tight)


@settings(max_examples=max(1, settings().max_examples // 8))
@given(histories(), WITHIN, HOW, st.integers(0, 4))
def test_the_model_holds_on_each_database(store_class, history, within, how, grace):
    check_against_model(store_class, history, within, how, grace, True)


@settings(max_examples=max(1, settings().max_examples // 16))
@given(histories(), WITHIN, HOW, st.booleans())
def test_a_crash_at_any_step_of_a_commit_changes_nothing(history, within, how, tight):
    check_against_model(JSONFileStore, history, within, how, 1, tight, crashes=True)


@given(
    histories(), st.integers(0, 6), st.lists(st.sampled_from([0, 1, 9]), min_size=9), st.booleans()
)
def test_idle_sources_leave_each_message_either_matched_or_reported(history, within, pauses, tight):
    events, plan = history
    layer = join(within=within * SECOND, how="outer", grace=4 * SECOND, idle=SECOND)
    with cramped(tight), Harness(around(layer)) as harness:
        for move, pause in zip(plan, pauses, strict=False):
            deliver(harness, [move])
            harness.advance(pause * SECOND)
        harness.advance(9 * SECOND)
        pairs = harness.read(PAIRS)
    lefts, rights = on_time(events[LEFT], 4), on_time(events[RIGHT], 4)
    matches = Counter(pair for pair in pairs if None not in (pair.left, pair.right))
    assert matches <= model_join(lefts, rights, within, "inner")
    matched = {id for pair in matches for id in (pair.left, pair.right)}
    alone = [p.right if p.left is None else p.left for p in pairs if p not in matches]
    assert sorted([*matched, *alone]) == sorted(event.id for event in lefts + rights)


def test_silence_reports_a_message_only_after_the_whole_interval(gazette_harness):
    harness = gazette_harness(around(join(within=600 * SECOND, how="left", idle=SECOND)))
    harness.feed(LEFT, [Event("paid", 0, 1), Event("unpaid", 0, 2)])
    harness.advance(500 * SECOND)
    harness.feed(RIGHT, Event("paid", 500, 3))
    harness.advance(600 * SECOND)
    assert harness.read(PAIRS) == [Pair(1, 3)]
    harness.advance(SECOND)
    assert harness.read(PAIRS) == [Pair(1, 3), Pair(2, None)]


def picky(**settings):
    def pair(txn, left, right):
        txn.publish(PAIRS, Pair(left.id, right and right.id))
        assert left.id != 0

    return [
        type("Picky", (around(layer),), {"dead_letters": True})
        for layer in (join(on_match=pair, **settings), join(**settings))
    ]


@pytest.mark.parametrize(
    ("settings", "rights", "expected"),
    [
        ({}, [1, 6, 9], [1]),
        ({"within": 5 * SECOND}, [1, 5, 6, 9], [1, 5, 6, 9]),
        ({"within": SECOND, "how": "left"}, [1, 9], [None]),
    ],
)
def test_a_redrive_finds_the_partners_that_its_message_had(
    gazette_harness, settings, rights, expected
):
    failing, mended = picky(**settings)
    harness = gazette_harness(failing)
    lines = [LEFT.framing.encode(one) for one in (Event("x", 5, 9), Event("a", 5, 0))]
    harness.feed_raw(LEFT, b"".join(lines))
    harness.feed(RIGHT, [*(Event("a", at, at) for at in rights), Event("z", 10)])
    harness.feed(LEFT, Event("y", 10))
    [letter] = harness.dead_letters()
    assert (letter.journal, letter.offset, letter.raw) == ("left/part-000", len(lines[0]), lines[1])
    harness.redrive()
    harness.restart(mended)
    harness.redrive()
    assert [pair.right for pair in harness.read(PAIRS) if pair.left == 0] == expected
    assert harness.dead_letters() == []


def test_a_letter_whose_interval_has_passed_stays_a_letter(gazette_harness):
    failing, mended = picky(within=SECOND)
    harness = gazette_harness(failing)
    deliver(harness, [(RIGHT, [Event("a", 1, 1)]), (LEFT, [Event("a", 1, 0)]), *ENDS])
    harness.restart(mended)
    harness.redrive()
    assert ["has forgotten" in letter.error for letter in harness.dead_letters()] == [True]
    assert harness.read(PAIRS) == []


@pytest.mark.parametrize("within", [None, SECOND])
@pytest.mark.parametrize("member", [7, UUID(int=7)])
def test_keys_match_as_they_share_a_partition(gazette_harness, within, member):
    class Scaled(pydantic.BaseModel):
        member: str
        at: int
        amount: float

        @pydantic.field_validator("amount")
        @classmethod
        def scale(cls, cents):
            return cents / 100

    visit = msgspec.defstruct("Visit", [("member", type(member)), ("at", int)])
    left, right = gazette.Topic("l", visit, key="member"), gazette.Topic("r", Scaled, key="member")
    found = []
    layer = gazette.Join(
        *("join", left, right),
        time="at",
        idle=SECOND,
        within=within,
        on_match=lambda txn, one, other: found.append((one.member, other.amount)),
    )
    harness = gazette_harness(around(layer, topics=(left, right)))
    harness.feed_raw(right, f'{{"member": "{member}", "at": 1, "amount": 500}}\n')
    harness.advance(SECOND)
    harness.restart()
    harness.feed(left, visit(member, 1))
    harness.advance(SECOND)
    assert found == [(member, 5)]


@pytest.mark.parametrize("within", [None, SECOND])
def test_a_row_that_the_first_release_kept_by_an_int_still_matches(gazette_harness, within):
    message = msgspec.json.encode(Event("7", 1, 5))
    row = (b"r\7", pack_time(10**6) + message)
    if within is not None:
        row = (b"r\7" + pack_time(10**6) + b"\0right/part-000\0" + bytes(8), message)

    def plant(self, txn, event):
        txn.store.table("layer.join").put(*row)

    harness = gazette_harness(type("Old", (around(None),), {"consume": plant}))
    harness.feed(LEFT, Event("a", 0))
    harness.restart(around(join(within=within)))
    deliver(harness, [(LEFT, [Event("7", 2, 6)]), *ENDS])
    assert harness.read(PAIRS) == [Pair(6, 5)]


def test_each_call_gets_messages_of_its_own(gazette_harness):
    left, right = (gazette.Topic(name, dict, key="key") for name in "lr")
    found = []

    def spoil(txn, one, other):
        found.append((one.pop("at"), other.pop("at"), other["tags"].pop()))

    layer = gazette.Join(
        "join", left, right, time="at", idle=SECOND, within=9 * SECOND, on_match=spoil
    )
    harness = gazette_harness(around(layer, topics=(left, right)))
    harness.feed(left, [{"key": "a", "at": at} for at in (1, 2)])
    harness.feed(right, [{"key": "a", "at": at, "tags": ["x"]} for at in (3, 4)])
    harness.advance(SECOND)
    assert found == [(1, 3, "x"), (2, 3, "x"), (1, 4, "x"), (2, 4, "x")]


@pytest.mark.parametrize("settings", [{"how": "outer"}, {"how": "full", "within": SECOND}])
def test_bad_settings_are_refused_at_once(settings):
    with pytest.raises(gazette.InvalidInput, match=r"Join\('join'\)"):
        join(**settings)


@pytest.mark.parametrize("within", [None, 5 * SECOND])
def test_silence_releases_messages_and_forgets_none(gazette_harness, within):
    harness = gazette_harness(around(join(within=within, idle=SECOND)))
    harness.feed(RIGHT, Event("a", 10, 1))
    harness.advance(3600 * SECOND)
    harness.feed(LEFT, Event("a", 12, 2))
    harness.advance(SECOND)
    assert harness.read(PAIRS) == [Pair(2, 1)]
    harness.check_crashes()


def test_a_message_from_an_idle_source_never_meets_a_later_one(gazette_harness):
    harness = gazette_harness(around(join(idle=SECOND)))
    harness.feed(RIGHT, [Event("a", 10, 1), Event("a", 25, 2)])
    harness.advance(SECOND)
    harness.feed(LEFT, [Event("a", 20, 3), Event("a", 25, 4)])
    harness.advance(SECOND)
    assert harness.read(PAIRS) == [Pair(3, None), Pair(4, 2)]


@pytest.mark.parametrize("within", [None, 5 * SECOND])
def test_a_join_warns_of_a_message_that_it_had_stopped_waiting_for(gazette_harness, caplog, within):
    harness = gazette_harness(around(join(within=within, idle=SECOND)))
    harness.feed(RIGHT, [Event("a", 10, 1), Event("a", 25, 2)])
    harness.advance(SECOND)
    assert not caplog.records
    harness.feed(LEFT, Event("a", 12, 3))
    harness.advance(SECOND)
    assert "had moved 13s past a message of left while that source was idle" in caplog.text


def test_one_message_matches_more_than_a_page(gazette_harness):
    harness = gazette_harness(around(join(within=SECOND, idle=SECOND)))
    harness.feed(RIGHT, [Event("a", 0, number) for number in range(600)])
    harness.feed(LEFT, Event("a", 1, -1))
    harness.advance(SECOND)
    assert harness.read(PAIRS) == [Pair(-1, number) for number in range(600)]


def test_a_join_needs_both_of_its_sources(gazette_harness):
    with pytest.raises(gazette.InvalidInput, match=r"joins Topic\('right'.* does not read"):
        gazette_harness(around(join(), topics=[LEFT])).feed(LEFT, Event("a", 0))
