"""Each frame, and each dead letter, goes to exactly one of the shards that share its journal."""

import asyncio
from collections import Counter
from datetime import timedelta

import pytest

import gazette
from gazette.allocator.whereabouts import Cause, Place
from gazette.consumer.dead_letters.records import Redrive
from gazette.consumer.deaths.guard import Guard
from gazette.consumer.deaths.suspects import Suspect
from gazette.testing import Harness
from tests.consumer.ownership.helpers import (
    CLICKS,
    HIGH,
    LOW,
    NOTES,
    USERS,
    Base,
    Click,
    Note,
    clicks,
    processors,
)

SPREAD = gazette.Topic("spread", Click, key="user", partitions=2)


class Plain(Base):
    def consume(self, txn, click):
        txn.publish(NOTES, Note(txn.shard.id, str(click.user), click.n))

    def on_invalid(self, txn, raw, error):
        txn.publish(NOTES, Note(txn.shard.id, raw.decode()))


class Batches(Plain):
    def consume_batch(self, txn, messages):
        assert messages
        for click in messages:
            Plain.consume(self, txn, click)


class Gathered(Batches):
    @gazette.batched(size=100, wait=timedelta(minutes=1))
    def consume_batch(self, txn, messages):
        super().consume_batch(txn, messages)


class Async(Plain):
    async def consume(self, txn, click):
        await asyncio.sleep(click.n % 3 / 100)
        super().consume(txn, click)


@pytest.mark.parametrize("style", [Plain, Batches, Gathered, Async])
def test_each_frame_is_taken_once_and_each_key_in_order(style):
    def feed(n):
        harness.feed(SPREAD, clicks(n))
        for user in USERS:  # Half of these are in the wrong partition.
            harness.feed_raw(SPREAD, f'{{"user": "{user}!", "n": {n}}}\n')
        harness.feed_raw(SPREAD, f'{{"user": null, "n": {n}}}\nrubbish {n}\n', partition=1)

    with Harness(type("App", (style,), {"sources": (SPREAD,)})) as harness:
        for n in range(3):
            feed(n)
            if n < 2:
                harness.split()
        harness.advance(timedelta(minutes=1))
        notes = harness.read(NOTES)
    for user in (*USERS, *(f"{user}!" for user in USERS), "None"):
        assert [note.n for note in notes if note.user == user] == [0, 1, 2]
    rubbish = [note.user for note in notes if note.user.startswith("rubbish")]
    assert rubbish == [f"rubbish {n}\n" for n in range(3)]
    assert len({note.kind for note in notes}) > 4


def test_a_topic_without_a_key_is_shared_by_offset():
    topic = gazette.Topic("unkeyed", Click)
    with Harness(type("App", (Plain,), {"sources": (topic,)})) as harness:
        harness.split()
        harness.feed(topic, [Click("same", n) for n in range(200)])
        notes = harness.read(NOTES)
    assert sorted(note.n for note in notes) == list(range(200))
    assert (
        min(Counter(note.kind for note in notes)[s] for s in ("app-000", "app-000.80000000")) > 60
    )


def test_a_half_commits_past_messages_that_are_all_the_others_without_calling_a_hook():
    class Counting(Plain):
        def begin(self, txn):
            txn.publish(NOTES, Note(txn.shard.id, "begin"))

    with Harness(Counting) as harness:
        harness.split()
        harness.feed(CLICKS, Click(HIGH))
        harness.restart()
        lower, upper = (each.restored.sources["clicks/part-000"] for each in processors(harness))
        assert lower.read_through == upper.read_through > 0
        assert {note.kind for note in harness.read(NOTES)} == {"app-000.80000000"}


def failing(style):
    class Failing(Base):
        dead_letters = True
        fails = True
        seen = gazette.State("seen", int)

        def consume(self, txn, click):
            if self.fails:
                raise ValueError("not yet")
            self.seen.set(txn, click.user, click.n)
            txn.publish(NOTES, Note("seen", click.user, click.n))

        def owner_key(self, key):
            return key

    class AsyncFailing(Failing):
        async def consume(self, txn, click):
            super().consume(txn, click)

    return AsyncFailing if style == "async" else Failing


def waiting(harness):
    return sum(processor.dead_letters for processor in processors(harness))


@pytest.mark.parametrize("style", ["plain", "async"])
def test_each_dead_letter_is_counted_and_redriven_once(style):
    kind = failing(style)
    with Harness(kind) as harness:
        for n in range(2):
            harness.feed(CLICKS, clicks(n))
            harness.split()
            assert waiting(harness) == len(harness.dead_letters()) == (n + 1) * len(USERS)
        harness.redrive()
        assert [letter.attempt for letter in harness.dead_letters()] == [2] * 2 * len(USERS)
        assert waiting(harness) == 2 * len(USERS)
        requests = [Redrive.of(letter) for letter in harness.dead_letters()]
        harness.restart(type("Mended", (kind,), {"fails": False}))
        for _ in range(2):
            harness._do(*harness._appends(harness._wirings[0].redrives, requests))
        assert sorted(harness.read(NOTES)) == [
            Note("seen", user, n) for user in sorted(USERS) for n in range(2)
        ]
        assert waiting(harness) == len(harness.dead_letters()) == 0


@pytest.mark.parametrize("style", ["plain", "async"])
def test_a_message_that_only_mended_code_can_decode_is_redriven_by_its_keys_shard(style):
    class Picky(gazette.Message):
        user: str
        n: int
        is_strict = True

        def __post_init__(self):
            if Picky.is_strict:
                raise ValueError("not yet")

    topic = gazette.Topic("picky", Picky, key="user")
    with Harness(type("App", (failing(style),), {"sources": (topic,), "fails": False})) as harness:
        harness.split()
        harness.feed_raw(topic, "".join(f'{{"user": "{user}", "n": 1}}\n' for user in USERS))
        harness.redrive()
        harness.split()
        assert waiting(harness) == len(harness.dead_letters()) == len(USERS)
        Picky.is_strict = False
        harness.redrive()
        assert sorted(harness.read(NOTES)) == [Note("seen", user, 1) for user in sorted(USERS)]
        assert waiting(harness) == 0


def test_what_a_layer_has_failed_on_is_redriven_in_one_half():
    def fold(total, click):
        return total + 1 // is_mended

    class Folding(Base):
        dead_letters = True
        minutes = gazette.Windows(
            "minutes",
            size=timedelta(minutes=1),
            time="n",
            idle=None,
            value=int,
            fold=fold,
            on_close=lambda txn, window: txn.publish(NOTES, Note("n", window.key, window.value)),
        )

        def consume(self, txn, click):
            self.minutes.add(txn, click)

    is_mended = False
    with Harness(Folding) as harness:
        harness.feed(CLICKS, [*clicks(1), Click(LOW, 2)])
        assert len(harness.dead_letters()) == len(USERS)
        is_mended = True
        harness.split()
        harness.redrive()
        harness.feed(CLICKS, Click(LOW, 100))
        assert sorted(harness.read(NOTES)) == [Note("n", u, 1 + (u == LOW)) for u in sorted(USERS)]


@pytest.mark.parametrize(
    ("place", "shard"),
    [
        ("clicks/part-000", "app-000.80000000"),
        ("clicks/part-000 (decoded for its keys)", "app-000"),
    ],
)
def test_a_message_that_both_halves_hold_guilty_of_deaths_is_set_aside_once(
    place, shard, monkeypatch
):
    line = f'{{"user": "{HIGH}"}}\n'
    guilty = Suspect(Place("messages", place, 0, len(line), 1), 2, Cause.CRASH, "", True)
    monkeypatch.setattr("gazette.consumer.txn.processor.Guard", lambda: Guard(suspects=[guilty]))
    with Harness(type("App", (failing("plain"),), {"fails": False})) as harness:
        harness.split()
        harness.feed_raw(CLICKS, line + f'{{"user": "{LOW}"}}\n')
        assert [letter.shard for letter in harness.dead_letters()] == [shard]
        harness.redrive()
        assert harness.read(NOTES) == [Note("seen", LOW), Note("seen", HIGH)]
