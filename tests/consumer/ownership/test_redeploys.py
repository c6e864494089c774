"""The halves of a shard meet new code at different offsets, and still agree on every message."""

import json
from datetime import timedelta

import pytest

import gazette
from gazette.errors import DataError, InvalidInput
from gazette.store import SQLiteStore
from gazette.testing import Harness
from gazette.testing.journals import wire_in_memory
from tests.consumer.ownership.helpers import HIGH, LOW, NOTES, Base, Click, Note, processors
from tests.layers.helpers import LATE, LEFT, SECOND, Event, around, windows


class Loose(gazette.Message):
    user: str
    n: int | str = 0


def reading(kind=Click, key="user", style="plain", **attributes):
    class Plain(Base):
        def consume(self, txn, click):
            txn.publish(NOTES, Note(txn.shard.id, click.user))

    class Gathered(Plain):
        @gazette.batched(size=100, wait=timedelta(minutes=1))
        def consume_batch(self, txn, clicks):
            for click in clicks:
                self.consume(txn, click)

    class Async(Plain):
        async def consume(self, txn, click):
            super().consume(txn, click)

    base = {"plain": Plain, "gathered": Gathered, "async": Async}[style]
    return type("App", (base,), {"sources": (gazette.Topic("t", kind, key=key),), **attributes})


def redeploy(harness, kind):
    """`Harness.restart` keeps the topics as they were."""
    harness._run.restart({"app": wire_in_memory(kind, None)})


def append_what_only_loose_decodes(harness):
    """No shard runs yet."""
    lines = "".join(json.dumps({"user": user, "n": "one"}) + "\n" for user in (LOW, HIGH))
    harness._run.journals.append({"t/part-000": lines.encode()})


EACH_IN_ITS_HALF = [Note("app-000", LOW), Note("app-000.80000000", HIGH)]
STYLES = ["plain", "gathered", "async"]


@pytest.mark.parametrize("style", STYLES)
def test_no_half_passes_a_message_that_stops_the_first(style):
    with Harness(reading(style=style)) as harness:
        harness.split()
        append_what_only_loose_decodes(harness)
        for half in harness._run.primaries:
            with pytest.raises(DataError, match="t/part-000"):
                half.run()
        redeploy(harness, reading(Loose, style=style))
        harness.advance(timedelta(minutes=1))
        assert sorted(harness.read(NOTES)) == EACH_IN_ITS_HALF


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("ahead", [[0], [1], [0, 1]], ids=["first", "second", "both"])
def test_with_dead_letters_it_is_consumed_once_whichever_half_read_it_with_old_code(style, ahead):
    with Harness(reading(style=style, dead_letters=True)) as harness:
        harness.split()
        append_what_only_loose_decodes(harness)
        for index in ahead:
            assert harness._run.primaries[index].run()
        for _ in range(2):
            redeploy(harness, reading(Loose, style=style, dead_letters=True))
        assert len(harness.dead_letters()) == sum([2, 1][index] for index in ahead)
        harness.redrive()
        harness.advance(timedelta(minutes=1))
        assert sorted(harness.read(NOTES)) == EACH_IN_ITS_HALF
        assert harness.dead_letters() == []
        assert [each.dead_letters for each in processors(harness)] == [0, 0]


def test_a_half_says_what_stricter_code_has_kept_it_from_and_gets_it_back(caplog):
    with Harness(reading(Loose, dead_letters=True)) as harness:
        harness.split()
        append_what_only_loose_decodes(harness)
        assert harness._run.primaries[0].run()
        redeploy(harness, reading(dead_letters=True))
        assert "app-000.80000000 leaves to the partition's first shard" in caplog.text
        redeploy(harness, reading(Loose, dead_letters=True))
        harness.redrive()
        assert sorted(harness.read(NOTES)) == EACH_IN_ITS_HALF


def test_a_half_says_when_it_can_decode_what_it_has_left_to_on_invalid(caplog):
    skipping = {"on_invalid": lambda *_: None}
    with Harness(reading(**skipping)) as harness:
        harness.split()
        append_what_only_loose_decodes(harness)
        assert harness._run.primaries[1].run()
        harness._run.primaries[1].stop()
        assert not harness._run.primaries[1].run()
        assert "can now decode" not in caplog.text
        for _ in range(2):
            redeploy(harness, reading(Loose, **skipping))
    assert caplog.text.count("app-000.80000000 can now decode") == 1


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [("user", "n", "keyed by 'n'"), ("user", None, "has none"), (None, "user", "has a key")],
)
def test_the_key_by_which_a_partition_is_split_cannot_change(before, after, words):
    with Harness(kind := reading(key=before)) as harness:
        harness.split()
        harness.feed(kind.sources[0], [Click(LOW), Click(HIGH)])
        with pytest.raises(DataError, match=words):
            redeploy(harness, reading(key=after))
        redeploy(harness, kind)
        assert len(harness.read(NOTES)) == 2


def test_a_handler_that_leaves_out_newer_messages_is_refused_until_it_says_which():
    def choosy(time):
        class Choosy(around(windows(size=4 * SECOND, time=time))):
            def consume(self, txn, event):
                if event.id >= 0:
                    super().consume(txn, event)

        return Choosy

    with Harness(choosy("at")) as harness:
        harness.feed(LEFT, [Event(LOW, 1), Event(HIGH, 50, -1)])
        with pytest.raises(InvalidInput, match="is not given every message"):
            harness.split()
        harness.restart(choosy(lambda event: event.at if event.id >= 0 else None))
        harness.feed(LEFT, Event(HIGH, 50, -1))
        harness.split()
        harness.feed(LEFT, [Event(HIGH, 60, -1), Event(LOW, 2)])
        assert harness.read(LATE) == []


@pytest.mark.parametrize("column", ["user", "n"])
def test_the_harness_notices_an_on_split_that_asks_about_the_wrong_column(column):
    class Rows(reading()):
        def open_store(self, shard):
            return SQLiteStore(shard)

        def consume(self, txn, click):
            txn.store.db["clicks"].insert({"user": click.user, "n": click.n})

        def on_split(self, txn, owns):
            txn.store.db.conn.create_function("owns", 1, owns)
            txn.store.db.execute(f"DELETE FROM clicks WHERE NOT owns({column})")

    with Harness(Rows) as harness:
        harness.feed(Rows.sources[0], [Click(LOW, 1), Click(HIGH, 2)])
        if column == "user":
            harness.split()
            assert [row["n"] for row in harness.store(HIGH).db["clicks"].rows] == [2]
        else:
            with pytest.raises(InvalidInput, match="such as '1', but no message has had"):
                harness.split()
