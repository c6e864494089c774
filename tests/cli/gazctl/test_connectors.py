"""gazctl on connectors, which are applications like any other."""

import contextlib

import pytest

import gazette
from gazette.consumer.loading import resolve
from tests.cli.gazctl.harness import consumers, settled
from tests.connectors.fakes import Database, Feed, Order, Pages, ToDatabase, orders_topic, rows
from tests.support.waiting import wait_until


@contextlib.contextmanager
def operating(cluster, connector):
    serving = gazette.serve(
        connector, broker=cluster.broker, etcd=cluster.etcd, host="127.0.0.1", port=0
    )
    with cluster.enter(serving) as address:
        yield cluster.gazctl(CONSUMER_ADDRESS=address, ETCD_ADDRESS=cluster.etcd)


def test_a_source_is_explained_redriven_and_reset(cluster):
    known = {"ann": "ann"}
    orders = orders_topic(key=lambda order: known[order.user])
    feed = Feed([Order(0, "ann"), Order(1, "bob")])
    source = Pages(feed, orders, dead_letters=True)
    with gazette.Client(cluster.broker) as client:

        def wait_for(ids):
            wait_until(lambda: sorted(order.id for order in client.read(orders)) == ids, ids)

        with operating(cluster, source) as gazctl:
            wait_until(lambda: "pages-000:0" in gazctl("dead-letters list pages"))
            known["bob"] = "bob"
            gazctl("dead-letters redrive pages")
            wait_for([0, 1])
            feed.error = TimeoutError("no answer")
            why = "waiting for the source of pages: TimeoutError: no answer"
            wait_until(lambda: why in gazctl("shards list --why --lag"))
            feed.error = None
        gazctl("apps reset pages")
        with operating(cluster, source):
            wait_for([0, 0, 1, 1])


@pytest.mark.parametrize(
    ("connector", "reason"),
    [
        (Pages(Feed(), orders_topic("whole"), name="whole"), "reads no topic"),
        (ToDatabase(Database(), orders_topic("whole")), "cannot be divided"),
    ],
    ids=["source", "sink"],
)
def test_a_connector_is_not_split(cluster, connector, reason):
    with operating(cluster, connector) as gazctl:
        wait_until(lambda: {row[1] for row in gazctl.rows("shards list")} == {"PRIMARY"})
        before = gazctl.rows("shards list")
        assert reason in gazctl(f"shards split -l id={connector.name}-000", status=1)
        assert gazctl.rows("shards list") == before


def test_standbys_of_a_source_and_a_sink_take_over_with_their_dead_letters(cluster):
    source_refuses, sink_refuses = {1}, {2}

    def unless_in(refused, order):
        if order.id in refused:
            raise ValueError("not this one")
        return order

    class Choosy(ToDatabase):
        def encode(self, order):
            return unless_in(sink_refuses, order)

    def wait_for(ids):
        wait_until(lambda: len(database.rows) >= len(ids), ids)
        assert sorted(order.id for order in database.rows) == ids

    def primaries(gazctl):
        settled(gazctl, "PRIMARY", "STANDBY")
        return gazctl.rows("shards list --primary")

    orders = orders_topic("relay", partitions=1, key=lambda o: unless_in(source_refuses, o).user)
    feed, database = Feed(rows(0, 5)), Database()
    source = Pages(feed, orders, name="relay-in", dead_letters=True)
    sink = Choosy(database, orders, name="relay-out", dead_letters=True)
    with (
        consumers(cluster, source._application, 2) as of_source,
        consumers(cluster, sink._application, 2) as of_sink,
    ):
        wait_for([0, 3, 4])
        for gazctl in (of_source, of_sink):
            before = primaries(gazctl)
            gazctl("shards unassign -l id")
            wait_until(lambda: primaries(gazctl) != before)  # noqa: B023
        feed.records += rows(5, 7)
        wait_for([0, 3, 4, 5, 6])
        source_refuses.clear()
        sink_refuses.clear()
        for name in ("relay-in", "relay-out"):
            gazctl(f"dead-letters redrive {name}")
        wait_for(list(range(7)))


def test_a_sink_is_reset_only_once_the_operator_has_seen_to_its_checkpoints(cluster):
    orders, database = orders_topic("archived", partitions=1), Database()
    sink = ToDatabase(database, orders, name="archive")
    with gazette.Client(cluster.broker) as client, operating(cluster, sink) as gazctl:
        client.publish(orders, Order(0, "ann"))
        wait_until(lambda: database.rows)
        client.publish(orders, Order(1, "ann"))  # Its commit follows the log of the first.
        wait_until(lambda: database.rows[1:])
    assert "is a sink, and would carry on" in gazctl("apps reset archive", status=1)
    database.reset()
    gazctl("apps reset archive --force")
    with operating(cluster, sink):
        assert wait_until(lambda: database.rows[1:]) == [Order(1, "ann")]


def test_a_connector_is_not_renamed():
    with pytest.raises(gazette.InvalidInput, match=r"cannot rename Pages\('pages'\)"):
        resolve(Pages(Feed(), orders_topic())).renamed("other")
