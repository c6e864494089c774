"""A user's own source, in the harness."""

import asyncio
import json
from datetime import timedelta

import pytest

import gazette
from gazette.connectors import Batch, Rejected, Source
from gazette.connectors.libraries import require
from gazette.consumer.backfill.run import BackfillConfig, begin_backfill
from gazette.testing import Harness
from tests.connectors.fakes import Feed, Order, Pages, orders_topic, rows

orders = orders_topic()


def ids(harness, topic=orders):
    return sorted(order.id for order in harness.read(topic))


class AsyncPages(Pages):
    async def poll(self, cursor):
        await asyncio.sleep(0)
        return super().poll(cursor)

    async def committed(self, cursor):
        super().committed(cursor)


@pytest.mark.parametrize("kind", [Pages, AsyncPages])
def test_each_record_comes_once_through_every_crash(gazette_harness, kind):
    feed = Feed(rows(0, 6))
    harness = gazette_harness(kind(feed, orders))
    harness.poll()
    assert ids(harness) == list(range(6))
    assert feed.heard == [4, 6]
    feed.records += rows(6, 9)
    harness.restart()
    assert ids(harness) == list(range(9))
    assert feed.calls == [("open", None), ("close",), ("open", 6)]
    assert feed.heard == [4, 6, 6, 9]
    assert len(harness.check_crashes()) > 6


class CursorApart(Pages):
    """It saves its place outside, before the messages have committed."""

    def poll(self, cursor):
        page, self.feed.place = super().poll(getattr(self.feed, "place", 0))
        return (page, self.feed.place) if page else None


class CursorInMemory(Pages):
    place = 0

    def poll(self, cursor):
        page, self.place = super().poll(self.place)
        return (page, (cursor or 0) + 1) if page else None


def test_a_cursor_that_is_committed_apart_is_caught(gazette_harness):
    feed = Feed(rows(0, 6))
    harness = gazette_harness(CursorApart(feed, orders))
    harness.poll()
    assert ids(harness) == list(range(6))
    with pytest.raises(AssertionError, match="keeps its place anywhere but in its cursor"):
        harness.check_crashes()
    with pytest.raises(AssertionError, match=r"(?s)crashes changed the result.*topic orders"):
        harness.check_crashes(reset=lambda: setattr(feed, "place", 0))


def test_a_cursor_that_is_kept_in_memory_is_caught(gazette_harness):
    harness = gazette_harness(CursorInMemory(Feed(rows(0, 6)), orders))
    harness.poll()
    with pytest.raises(AssertionError, match="crashes changed the result"):
        harness.check_crashes()


def test_the_outside_may_discard_what_it_hears_is_committed(gazette_harness):
    class Discarding(Pages):
        def committed(self, cursor):
            self.feed.records[:cursor] = [None] * cursor

    feed = Feed(rows(0, 9))
    harness = gazette_harness(Discarding(feed, orders))
    harness.poll()
    assert feed.records == [None] * 9
    harness.check_crashes(reset=lambda: setattr(feed, "records", rows(0, 9)))


def test_a_steps_rows_commit_with_its_batch(gazette_harness):
    class Unseen(Pages):
        def poll(self, cursor):
            def step(table):
                for row in self.feed.records:
                    if table.get(key := b"%d" % row["id"]) is None:
                        table.put(key, b"")
                        return Batch([row], (cursor or 0) + 1)

            return step

    harness = gazette_harness(Unseen(Feed(rows(0, 3) * 2), orders))
    harness.poll()
    assert ids(harness) == [0, 1, 2]
    harness.check_crashes()


def test_each_shard_has_a_cursor_of_its_own(gazette_harness):
    class Shares(Source):
        def poll(self, cursor):
            return None if cursor else ([Order(self.shard_index, "ann")], "done")

    harness = gazette_harness(Shares("shares", into=orders, shards=3))
    harness.poll()
    harness.restart()
    assert ids(harness) == [0, 1, 2]


def test_a_source_feeds_an_application(gazette_harness):
    class Count(gazette.Application):
        name = "count"
        sources = (orders,)

        def consume(self, txn, order):
            txn.store.state[order.user] = txn.store.state.get(order.user, 0) + 1

    harness = gazette_harness([Pages(Feed(rows(0, 10)), orders), Count])
    harness.poll()
    assert harness.store("user-1", application=Count).state["user-1"] == 2
    harness.check_crashes()


@pytest.mark.parametrize(
    "record",
    [
        Order(1, "ann"),
        {"id": 1, "user": "ann", "more": 2},
        b'{"id":1,"user":"ann"}',
        b' {\r\n "id": 1,\n "user": "ann"\n}\n',
    ],
)
@pytest.mark.parametrize("content_type", [None, "text/csv"])
def test_a_message_may_come_in_any_form(gazette_harness, record, content_type):
    topic = orders_topic(content_type=content_type)
    harness = gazette_harness(Pages(Feed([record] * 50 + [Order(1, "ann")]), topic, limit=40))
    harness.poll()
    assert harness.read(topic) == [Order(1, "ann")] * 51


@pytest.mark.parametrize("empty", [b"{}", b"{ }", b"{\t}", b"{\n}"])
def test_an_empty_object_is_a_message(gazette_harness, empty):
    topic = gazette.Topic("anything", dict)
    harness = gazette_harness(Pages(Feed([empty, b'{"a":1}'] * 2), topic))
    harness.poll()
    assert harness.read(topic) == [{}, {"a": 1}] * 2


def test_numbers_keep_order_in_a_topic_without_a_key(gazette_harness):
    class Numbered(Source):
        def poll(self, cursor):
            return None if cursor else Batch(rows(0, 6), 1, partitions=[0, 1, 2, 3, 4, 5])

    topic = orders_topic(key=None)
    harness = gazette_harness(Numbered("numbered", into=topic))
    harness.poll()
    assert [order.id for order in harness.read(topic)] == [0, 2, 4, 1, 3, 5]


BAD = [
    b'{"id":"one","user":"ann"}',
    b'{"id":1,"user":"ann"}{"id":2,"user":"ann"}',
    b'{"id":1,"user":"ann","note":"\xff"}',
    b'{"id":1,"user":"ann","uuid":"mine"}',
    b"",
    {"id": 1},
    "text",
    Rejected(b"\0\1", ValueError("no such schema")),
]


@pytest.mark.parametrize("bad", BAD, ids=repr)
def test_a_bad_record_fails_the_shard_or_becomes_a_dead_letter(gazette_harness, bad):
    good = [json.dumps(row).encode() for row in rows(0, 7)]
    feed = Feed([*good[:5], bad, *good[5:]])
    harness = gazette_harness(Pages(feed, orders))
    with pytest.raises(gazette.DataError, match="message 2 after cursor 4 does not fit topic"):
        harness.poll()
    assert ids(harness) == [0, 1, 2, 3]

    harness = gazette_harness(Pages(feed, orders, dead_letters=True))
    harness.poll()
    assert ids(harness) == list(range(7))
    assert ["after cursor 4" in letter.error for letter in harness.dead_letters()] == [True]


def test_a_dead_letter_is_redriven_once(gazette_harness):
    known = {"ann"}

    def key(order):
        if order.user not in known:
            raise LookupError(order.user)
        return order.user

    topic = orders_topic(key=key)
    feed = Feed([Order(0, "ann"), Order(1, "bob"), Order(2, "eve")])
    harness = gazette_harness(Pages(feed, topic, dead_letters=True))
    harness.poll()
    harness.check_crashes()
    known.add("bob")
    harness.redrive()
    harness.redrive()
    assert ids(harness, topic) == [0, 1]
    assert [(each.attempt, b"eve" in each.raw) for each in harness.dead_letters()] == [(3, True)]


@pytest.mark.parametrize(
    ("results", "complaint"),
    [
        ([(rows(0, 1), 1), (rows(0, 1), 1)], "its cursor is still 1"),
        ([(rows(0, 1), None)], "its cursor is still None"),
        ([(rows(0, 1), 1), (rows(1, 2), None)], "would start the source over"),
        ([rows(0, 2)], "must return a list of messages and a cursor"),
        ([Batch({"orders": rows(0, 2)}, 1)], "must return a list of messages and a cursor"),
        ([Batch(rows(0, 2), 1, partitions=[0])], "an integer for each of its messages"),
        ([Batch(rows(0, 1), 1, partitions=["a"])], "an integer for each of its messages"),
        ([(rows(0, 1), object())], "cursor cannot be stored"),
    ],
)
def test_a_poll_that_would_repeat_itself_is_refused(gazette_harness, results, complaint):
    class Scripted(Source):
        def poll(self, cursor):
            return results.pop(0)

    with pytest.raises(gazette.InvalidInput, match=complaint):
        gazette_harness(Scripted("scripted", into=orders)).poll()


@pytest.mark.parametrize(
    "form", [json.dumps, dict, lambda row: bytearray(json.dumps(row), "utf-8")]
)
def test_what_is_rejected_need_not_be_bytes(gazette_harness, form):
    feed = Feed([Rejected(form({"id": 1, "user": "ann"}), ValueError("too early"))])
    harness = gazette_harness(Pages(feed, orders, dead_letters=True))
    harness.poll()
    harness.redrive()
    assert ids(harness) == [1]


def test_a_source_whose_cursor_is_always_new_runs_dry(gazette_harness):
    class Tokens(Pages):
        def poll(self, cursor):
            place, token = cursor or (0, 0)
            page, place = super().poll(place)
            return page, (place, token + 1)

    harness = gazette_harness(Tokens(feed := Feed(rows(0, 2)), orders))
    harness.poll()
    feed.records += rows(2, 4)
    harness.poll()
    assert ids(harness) == [0, 1, 2, 3]


def test_a_cursor_does_not_go_on_into_another_topic(gazette_harness):
    harness = gazette_harness(source := Pages(Feed(rows(0, 2)), orders))
    harness.poll()
    source.into = orders_topic("other")
    with pytest.raises(gazette.DataError, match="topic other would lack all that came before"):
        harness.restart()


def test_a_subclass_may_have_the_usual_private_names(gazette_harness):
    class Client(Pages):
        _secrets = property(lambda self: pytest.fail("these are the user's"))

        def _call(self, cursor):
            return super().poll(cursor)

        def _pause(self):
            pass

        def poll(self, cursor):
            self._pause()
            return self._call(cursor)

    harness = gazette_harness(Client(Feed(rows(0, 2)), orders))
    harness.poll()
    assert ids(harness) == [0, 1]


def test_a_cursor_that_poll_changes_in_place_is_still_new(gazette_harness):
    class InPlace(Source):
        def poll(self, cursor):
            cursor = cursor or {7: 0}
            page = rows(cursor[7], min(cursor[7] + 1, 3))
            cursor[7] += len(page)
            return page, cursor

    harness = gazette_harness(InPlace("in-place", into=orders))
    harness.poll()
    assert ids(harness) == [0, 1, 2]


@pytest.mark.parametrize("kind", [ValueError, OSError, gazette.DataError])
def test_secrets_stay_out_of_errors(gazette_harness, kind):
    feed, secret = Feed(), "open" + " sesame"
    source = Pages(feed, orders)
    source.hide(secret)
    feed.error = kind(f"{secret} was refused by http://ann:{'p' * 9}@api/?token={'t' * 9}&page=2")
    with pytest.raises(gazette.GazetteError) as raised:
        gazette_harness(source).poll()
    assert "*** was refused by http://***@api/?***&page=2" in str(raised.value)
    assert raised.value.__context__ is None


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"into": "orders"}, "into must be a gazette.Topic"),
        ({"shards": 0}, "shards must be from 1"),
        ({"interval": 5}, "interval"),
        ({"interval": timedelta(seconds=-1)}, "interval"),
        ({"name": "a/b"}, "name must be"),
    ],
)
def test_wrong_settings_are_refused(settings, complaint):
    with pytest.raises(gazette.InvalidInput, match=complaint):
        Harness(Pages(Feed(), **{"into": orders} | settings))


def test_a_missing_library_gets_a_command_that_needs_no_index_of_ours():
    with pytest.raises(gazette.InvalidInput, match=r"Thing needs absent.*pip install '?psycopg"):
        require("absent", "postgres", "Thing")


async def test_a_source_is_not_backfilled():
    nowhere = BackfillConfig("", "", gazette.Security(), gazette.Security())
    with pytest.raises(gazette.InvalidInput, match="pages reads no topic"):
        async with begin_backfill(Pages(Feed(), orders_topic())._application, nowhere):
            pass
