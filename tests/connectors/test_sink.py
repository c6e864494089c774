"""A user's own sink, in the harness."""

import pytest

import gazette
from tests.connectors.fakes import Database, Order, ToDatabase, orders_topic, rows

orders = orders_topic()
ORDERS = [Order(**row) for row in rows(0, 8)]


def ids(database):
    return sorted(order.id for order in database.rows)


def check_crashes(harness, database):
    return harness.check_crashes(reset=database.reset, state=lambda _: ids(database))


class AsyncToDatabase(ToDatabase):
    async def open(self):
        return super().open()

    async def write(self, records):
        super().write(records)

    async def commit(self, checkpoint):
        super().commit(checkpoint)


class LikeDrivers(ToDatabase):
    def open(self):
        """psycopg2 gives a bytea so."""
        return (found := super().open()) and memoryview(found).cast("c")

    def write(self, records):
        """An awaitable need not be a coroutine."""
        write = super().write

        class Request:
            def __await__(self):
                yield from ()
                write(records)

        return Request()


@pytest.mark.parametrize("kind", [ToDatabase, AsyncToDatabase, LikeDrivers])
def test_each_message_is_written_once_through_every_crash(gazette_harness, kind):
    harness = gazette_harness(kind(database := Database(), orders))
    harness.feed(orders, ORDERS[:5])
    harness.restart()
    harness.feed(orders, ORDERS[5:])
    assert ids(database) == list(range(8))
    assert len(check_crashes(harness, database)) >= 8


def test_a_checkpoint_that_is_committed_apart_is_caught(gazette_harness):
    class Apart(ToDatabase):
        def write(self, records):
            self.database.rows += records

    harness = gazette_harness(Apart(database := Database(), orders))
    harness.feed(orders, ORDERS)
    with pytest.raises(AssertionError, match="crashes changed the result"):
        check_crashes(harness, database)


def test_a_message_that_cannot_be_encoded_is_a_dead_letter(gazette_harness):
    refused = {3}

    class Choosy(ToDatabase):
        def encode(self, order):
            if order.id in refused:
                raise ValueError("not this one")
            return order

    harness = gazette_harness(Choosy(database := Database(), orders, dead_letters=True))
    harness.feed(orders, ORDERS)
    assert ids(database) == [0, 1, 2, 4, 5, 6, 7]
    harness.restart()
    refused.clear()
    harness.redrive()
    assert (ids(database), harness.dead_letters()) == (list(range(8)), [])


def test_a_write_that_fails_is_never_repeated_in_its_transaction(gazette_harness):
    class Halfway(ToDatabase):
        def write(self, records):
            super().write(records[:1])
            if records[1:]:
                raise ValueError("too many")

    harness = gazette_harness(Halfway(database := Database(), orders, dead_letters=True))
    with pytest.raises(gazette.InvalidInput, match=r"(?s)could not write.*too many"):
        harness.feed(orders, ORDERS)
    assert database.rows == []


@pytest.mark.parametrize("damage", [lambda c: c[:-3], lambda c: b"\2" + c[1:], lambda c: b""])
def test_a_damaged_checkpoint_is_refused(gazette_harness, damage):
    harness = gazette_harness(ToDatabase(database := Database(), orders))
    harness.feed(orders, ORDERS)
    database.checkpoints = {shard: damage(c) for shard, c in database.checkpoints.items()}
    with pytest.raises(gazette.DataError, match="cannot read the checkpoint of shard"):
        harness.restart()


def test_a_checkpoint_that_is_lost_is_not_taken_for_a_first_start(gazette_harness):
    harness = gazette_harness(ToDatabase(database := Database(), orders))
    harness.feed(orders, ORDERS)
    database.checkpoints.clear()
    with pytest.raises(gazette.DataError, match="it would write everything again"):
        harness.restart()
