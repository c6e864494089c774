"""gazctl on connectors, which are applications like any other."""

import contextlib

import pytest

import gazette
from tests.connectors.fakes import Database, Feed, Order, Pages, ToDatabase, orders_topic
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
