"""Sources that change under an application's name."""

import sqlite3

import pytest

import gazette
from gazette.consumer.setup.partitioning import Partitioning, moved_keys
from gazette.consumer.setup.provision import etcd_root
from gazette.etcd.client import EtcdClient
from gazette.etcd.operations import Delete
from gazette.store import JSONFileStore, RocksDBStore, SQLStore
from tests.support.apps import Click, Total, counter
from tests.support.consumers import failure_of, running
from tests.support.waiting import eventually

USERS = [f"user-{index}" for index in range(12)]


def reading(application, partitions):
    topic = gazette.Topic(f"{application.name}-next", Click, partitions=partitions, key="user")
    return type("Moved", (application,), {"sources": (topic,), "clicks": topic})


async def count(application, dev):
    async with running(application, dev) as client:
        position = await client.publish(application.clicks, map(Click, USERS))
        return {await client.query(application.total, user=u, after=position) for u in USERS}


async def test_topic_of_other_partitions_is_refused_before_any_shard_is_made(dev):
    application = counter("regrown", partitions=2)
    assert await count(application, dev) == {1}
    with pytest.raises(
        gazette.InvalidInput, match=r"2 partitions, but regrown-next has 8.*new name"
    ):
        await count(reading(application, 8), dev)
    async with EtcdClient([dev.etcd]) as etcd:
        assert len(await etcd.get_prefix(f"{etcd_root(application.name)}/items/")) == 2
    assert await count(application, dev) == {2}


async def test_topic_that_is_partitioned_alike_takes_over(dev):
    application = counter("alike", partitions=2)
    assert await count(application, dev) == {1}
    assert await count(reading(application, 2), dev) == {2}


async def test_store_refuses_by_itself_where_etcd_has_forgotten(dev):
    application = counter("forgotten", partitions=2)
    await count(application, dev)
    async with EtcdClient([dev.etcd]) as etcd:
        await etcd.txn([], [Delete(f"{etcd_root(application.name)}/sources")])
    async with running(reading(application, 3), dev) as client:
        assert "2 partitions, but forgotten-next has 3" in await failure_of(client)


@pytest.mark.parametrize("store_class", [JSONFileStore, RocksDBStore])
async def test_application_without_state_may_change_its_partitions(dev, store_class):
    class Relay(counter(f"stateless-{store_class.__name__}", partitions=2)):
        def open_store(self, shard):
            return store_class(shard)

        def consume(self, txn, click):
            txn.publish(self.totals, Total(click.user, 1))

    for rounds, application in enumerate([Relay, reading(Relay, 3)], 1):
        async with running(application, dev) as client:
            await client.publish(application.clicks, map(Click, USERS))

            async def relayed(expected=sorted(USERS * rounds)):  # noqa: B008
                return sorted([total.user async for total in client.read(Relay.totals)]) == expected

            await eventually(relayed, "the outputs")


async def test_shards_that_share_a_database_may_change_their_partitions(dev, tmp_path, caplog):
    def connect():
        return sqlite3.connect(tmp_path / "shared.db", timeout=60)

    class Sink(counter("shared-rows", partitions=2)):
        def open_store(self, shard):
            return SQLStore(shard, connect, migrations=["CREATE TABLE clicks (user TEXT)"])

        def consume(self, txn, click):
            txn.store.execute("INSERT INTO clicks VALUES (?)", [click.user])

        @gazette.query(key="user")
        def total(self, store, user: str) -> int:
            return store.execute("SELECT count(*) FROM clicks WHERE user = ?", [user]).fetchone()[0]

    assert await count(Sink, dev) == {1}
    assert await count(reading(Sink, 3), dev) == {2}
    assert "right only if all shards share" in caplog.text


def spread(partitions, key="user", mapping="modulo", selector=False):
    return Partitioning(partitions, mapping, key, selector)


def unkeyed(partitions):
    return spread(partitions, None, "random")


@pytest.mark.parametrize(
    ("before", "now", "reason"),
    [
        ({"a": spread(8)}, {"b": spread(2)}, "8 partitions, but b has 2"),
        ({"a": spread(2)}, {"b": unkeyed(8)}, "2 partitions, but b has 8"),
        ({"a": unkeyed(1)}, {"b": spread(8)}, "1 partitions, but b has 8"),
        ({"a": spread(2)}, {"b": spread(8, selector=True)}, "2 partitions, but b has 8"),
        ({"a": spread(2)}, {"a": spread(2, mapping="rendezvous")}, "the modulo mapping"),
        ({"a": spread(2)}, {"a": spread(2, "page")}, "keyed by 'user', but a is keyed by 'page'"),
        ({"a": spread(2)}, {"b": spread(2, "page")}, "keyed by 'user', but b is keyed by 'page'"),
        ({}, {"a": spread(8)}, None),
        ({"a": spread(2)}, {"a": spread(2, None)}, None),
        ({"a": spread(2)}, {"a": spread(2), "b": spread(2, "member")}, None),
        ({"a": spread(2), "b": spread(2, "id")}, {"c": spread(2), "d": spread(2, "id")}, None),
        ({"a": spread(1)}, {"a": spread(1, "page", "rendezvous")}, None),
        ({"a": unkeyed(2)}, {"b": unkeyed(8)}, None),
        ({"a": spread(2, selector=True)}, {"a": spread(3, selector=True)}, None),
    ],
)
def test_only_a_change_that_moves_keys_is_refused(before, now, reason):
    found = moved_keys(before, now)
    assert found is None if reason is None else reason in found
