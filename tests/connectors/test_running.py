"""Connectors on a real broker: waking, waiting, slowing down and failing."""

import json
import queue
import threading
from datetime import timedelta

import pytest

import gazette
from gazette.connectors import Source
from gazette.connectors.feed import BACKLOG_BYTES_PER_COMMIT, MAX_QUEUED_BYTES, SourceFeed
from gazette.consumer.txn.outputs import Outputs
from tests.connectors.fakes import Database, Feed, Order, Pages, ToDatabase, orders_topic, rows
from tests.support.consumers import http_get, shards_at
from tests.support.waiting import DEADLINE, wait_until

orders = orders_topic()


def ids(client):
    return sorted(order.id for order in client.read(orders))


def said(cluster, kind):
    return " ".join(text for shard in shards_at(cluster.consumer) for text in shard[kind])


def test_an_outside_that_is_away_is_waited_for_and_shown(gazette_cluster, caplog):
    feed = Feed(rows(0, 10))
    source = Pages(feed, orders, name="away")  # The process counts its messages by this name.
    source.hide("hunter2")
    client = gazette_cluster.run(source)
    wait_until(lambda: 10 in feed.heard)
    assert ids(client) == list(range(10))

    feed.error = ConnectionRefusedError("no answer to hunter2")
    feed.records += rows(10, 15)
    note = "waiting for the source of away: ConnectionRefusedError: no answer to ***"
    wait_until(lambda: note in http_get(f"{gazette_cluster.consumer}/debug/status/overview")[1])
    wait_until(lambda: feed.calls.count(("open", 10)) > 1)

    feed.error = None
    wait_until(lambda: 15 in feed.heard and not said(gazette_cluster, "notes"))
    assert ids(client) == list(range(15))
    assert "hunter2" not in caplog.text
    metrics = f"{gazette_cluster.consumer}/debug/metrics"
    wait_until(lambda: 'away-000"} 15.0' in http_get(metrics)[1])


def test_what_came_before_a_failure_is_committed(gazette_cluster):
    client = gazette_cluster.run(Pages(Feed([*rows(0, 8), {"id": "eight"}]), orders))
    assert "after cursor 8 does not fit" in wait_until(lambda: said(gazette_cluster, "errors"))
    assert ids(client) == list(range(8))


def test_a_poll_that_blocks_delays_no_commit(gazette_cluster):
    arrivals = queue.Queue()

    class Blocking(Source):
        def poll(self, cursor):
            return arrivals.get(timeout=DEADLINE)

    client = gazette_cluster.run(Blocking("blocking", into=orders, interval=timedelta(hours=1)))
    for count in (1, 2, 3):
        arrivals.put((rows(count - 1, count), count))
        wait_until(lambda: len(ids(client)) == count)  # noqa: B023
    arrivals.put(None)


@pytest.mark.parametrize("ending", ["nothing", "outage", "size"])
def test_a_backlog_shares_a_commit(gazette_cluster, monkeypatch, ending):
    monkeypatch.setattr("gazette.consumer.setup.specs._MAX_TXN_SECONDS", 3600)
    monkeypatch.setattr("gazette.connectors.feed._BACKLOG_BYTES_PER_APPEND", 0)
    arrivals, delivered, sealed = queue.Queue(), [], []

    class Behind(Source):
        def poll(self, cursor):
            if isinstance(arrival := arrivals.get(timeout=DEADLINE), Exception):
                raise arrival
            self._has_backlog = arrival is not None
            return arrival

    unpack, seal = SourceFeed._unpack, SourceFeed.seal
    monkeypatch.setattr(SourceFeed, "_unpack", lambda *a: (unpack(*a), delivered.append(a)))
    monkeypatch.setattr(SourceFeed, "seal", lambda f: sealed.append(len(delivered)) or seal(f))
    client = gazette_cluster.run(Behind("behind", into=orders, interval=timedelta(hours=1)))
    for count in (1, 2, 3):
        arrivals.put((rows(count - 1, count), count))
        wait_until(lambda: len(delivered) == count)  # noqa: B023
    large = [{"id": 3, "user": "x" * BACKLOG_BYTES_PER_COMMIT}], 4
    arrivals.put({"nothing": None, "outage": ConnectionError(), "size": large}[ending])
    wait_until(lambda: len(ids(client)) >= 3)
    assert sealed == [4 if ending == "size" else 3]
    arrivals.put(None)


def test_new_cursors_without_messages_are_not_polled_for_in_a_rush(gazette_cluster):
    polls, heard = [], []

    class Tokens(Source):
        def poll(self, cursor):
            polls.append(cursor)
            return [], len(polls)

        def committed(self, cursor):
            heard.append(cursor)

    gazette_cluster.run(Tokens("tokens", into=orders, interval=timedelta(hours=1)))
    wait_until(lambda: any(cursor >= 2 for cursor in heard))
    assert polls == [None, 1]


def test_a_slow_shard_stops_the_polling(gazette_cluster, monkeypatch):
    polls, waits, released = [], [], threading.Event()
    record = json.dumps({"id": 1, "user": "x" * (MAX_QUEUED_BYTES // 8)}).encode()

    class Endless(Source):
        def poll(self, cursor):
            polls.append(cursor)
            return None if len(polls) > 20 else ([record], len(polls))

        def _keep_alive(self):
            waits.append(len(polls))

    add = Outputs.add_encoded
    monkeypatch.setattr(Outputs, "add_encoded", lambda *a: released.wait(DEADLINE) and add(*a))
    client = gazette_cluster.run(Endless("endless", into=orders))
    assert wait_until(lambda: waits)[0] == 8
    released.set()
    wait_until(lambda: len(polls) > 20)
    wait_until(lambda: len(ids(client)) == 20)


def test_the_number_of_shards_and_the_topic_cannot_change(gazette_cluster):
    gazette_cluster.run(Pages(Feed(), orders, shards=2))
    assert len(shards_at(gazette_cluster.consumer)) == 2
    with pytest.raises(gazette.InvalidInput, match="shards=3: it has run with 2"):
        gazette_cluster.run(Pages(Feed(), orders, shards=3))
    with pytest.raises(gazette.InvalidInput, match="has been publishing to topic orders"):
        gazette_cluster.run(Pages(Feed(), orders_topic("other"), shards=2))
    sink = ToDatabase(Database(), orders)
    sink.name = "pages"
    with pytest.raises(gazette.InvalidInput, match="both a connector's source and an application"):
        gazette_cluster.run(sink)


def test_a_sink_waits_for_its_outside_and_recovers_from_a_fence(gazette_cluster):
    database = Database()
    client = gazette_cluster.run(ToDatabase(database, orders))
    client.publish(orders, [Order(**row) for row in rows(0, 10)])
    wait_until(lambda: len(database.rows) == 10)

    database.error = ConnectionRefusedError("the database is away")
    client.publish(orders, [Order(**row) for row in rows(10, 20)])
    wait_until(lambda: "the database is away" in said(gazette_cluster, "notes"))
    assert not said(gazette_cluster, "errors")
    database.error = None
    wait_until(lambda: len(database.rows) >= 20)

    with database.lock:
        database.fences = {shard: fence + 1 for shard, fence in database.fences.items()}
    client.publish(orders, [Order(**row) for row in rows(20, 30)])
    wait_until(lambda: len(database.rows) >= 30)
    assert sorted(order.id for order in database.rows) == list(range(30))
