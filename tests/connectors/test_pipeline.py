"""A source, an async application that is split, and a sink, with dead letters in each framing."""

import asyncio
from datetime import timedelta

import pytest

import gazette
from gazette.protocol.labels import AVRO, CSV, JSON_LINES
from tests.connectors.fakes import Database, Feed, Order, Pages, ToDatabase
from tests.consumer.ownership.helpers import HIGH, LOW


class Count(gazette.Message, order=True):
    user: str
    tier: int
    ever: int
    lately: int


def pipeline(harness_of, content_type):
    orders = gazette.Topic("orders", Order, key="user", content_type=content_type)
    tiers = gazette.Topic("tiers", Order, key="user", content_type=content_type)
    counts = gazette.Topic("counts", Count, key="user", content_type=content_type)

    class Counter(gazette.Application):
        name = "counter"
        sources = (orders,)
        outputs = (counts,)
        concurrency = 4
        dead_letters = True
        tier = gazette.Lookup("tier", tiers)
        ever = gazette.State("ever", int)
        lately = gazette.Windows(
            "lately",
            size=timedelta(seconds=2),
            sliding=True,
            grace=timedelta(minutes=1),
            time="id",
            idle=None,
            aggregate=gazette.Count(),
        )

        async def consume(self, txn, order):
            user = order.user
            self.ever.set(txn, user, ever := self.ever.get(txn, user, 0) + 1)
            self.lately.add(txn, order)
            await asyncio.sleep(0.7 if user == LOW else 0.1)
            [window] = self.lately.current(txn, user)
            txn.publish(counts, Count(user, self.tier.get(txn, user).id, ever, window.value))

        def owner_key(self, key):
            return key

    users = [LOW, HIGH, LOW, None, LOW]  # Nobody has a tier at first, and None is no user.
    feed, database = Feed({"id": id, "user": u} for id, u in enumerate(users)), Database()
    source = Pages(feed, orders, dead_letters=True)
    harness = harness_of([source, Counter, ToDatabase(database, counts)])
    harness.poll()
    harness.split(application=Counter)
    harness.feed(tiers, [Order(7, LOW), Order(8, HIGH)])
    harness.redrive()
    harness.feed(orders, [Order(5, HIGH), Order(6, LOW)])
    return harness, database


@pytest.mark.parametrize("content_type", [JSON_LINES, CSV, AVRO])
def test_each_order_is_counted_once(gazette_harness, content_type):
    harness, database = pipeline(gazette_harness, content_type)

    of_low = [Count(LOW, 7, ever, lately) for ever, lately in [(1, 1), (2, 2), (3, 2), (4, 2)]]
    assert sorted(database.rows) == sorted([*of_low, Count(HIGH, 8, 1, 1), Count(HIGH, 8, 2, 1)])
    assert [(x.shard, x.attempt) for x in harness.dead_letters()] == [("pages-000", 2)]
