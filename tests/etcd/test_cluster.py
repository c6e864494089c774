"""Three real etcd nodes, and what a mirror and a broker make of their troubles."""

import asyncio
import contextlib
import itertools

import pytest

from gazette.errors import Unavailable
from gazette.etcd.client import EtcdClient
from gazette.etcd.mirror import Mirror
from gazette.journal.client import JournalClient
from tests.etcd.test_mirror import assert_equals_a_fresh_read
from tests.journal.test_client import creation
from tests.support.brokers import BrokerCluster
from tests.support.etcd import Relay, etcd_cluster, running
from tests.support.waiting import eventually, wait_until


@pytest.fixture(scope="module")
def all_nodes():
    with etcd_cluster() as nodes:
        yield nodes


@pytest.fixture
def nodes(all_nodes):
    """The leader first, which is where clients begin."""
    for node in all_nodes:
        node.wait_healthy()
    leader = wait_until(lambda: next((n for n in all_nodes if n.is_leader()), None), "a leader")
    return sorted(all_nodes, key=lambda node: node is not leader)


def endpoints(nodes):
    return [node.endpoint for node in nodes]


async def put(etcd, key):
    async def succeeds():
        with contextlib.suppress(Unavailable):
            return await etcd.put(key, b"value")

    return await eventually(succeeds, f"etcd to take {key}")


@contextlib.asynccontextmanager
async def away(nodes, how="kill"):
    for node in nodes:
        getattr(node, how)()
    try:
        yield
    finally:
        for node in nodes:
            node.launch() if how == "kill" else node.resume()


@pytest.mark.parametrize("how", ["kill", "freeze"])
async def test_a_watch_and_a_lease_outlive_the_leader(nodes, p, how):
    async with EtcdClient(endpoints(nodes), timeout=2) as etcd:
        mirror = Mirror(etcd, p, lambda changes: None)
        lease, _ = await etcd.grant(120)
        await etcd.put(f"{p}leased", b"", lease)
        async with running(mirror.watch()):
            await assert_equals_a_fresh_read(mirror, etcd, p)
            async with away(nodes[:1], how):
                await put(etcd, f"{p}later")
                await eventually(lambda: f"{p}later" in mirror.values)
                assert await etcd.renew(lease, timeout=30) > 0
                assert mirror.values.keys() == {f"{p}leased", f"{p}later"}


async def test_a_watch_that_moves_to_a_compacted_member_reads_afresh(nodes, p):
    async with (
        Relay(nodes[0].endpoint) as first,
        Relay(nodes[1].endpoint) as second,
        EtcdClient([first.endpoint, second.endpoint]) as watched,
        EtcdClient(endpoints(nodes)) as etcd,
    ):
        lease, _ = await etcd.grant(120)
        await etcd.put(f"{p}doomed", b"", lease)
        mirror = Mirror(watched, p, lambda changes: None)
        async with running(mirror.watch()):
            await eventually(lambda: mirror.values)
            for relay in (first, second):
                relay.refusing = True
                relay.cut()
            await etcd.revoke(lease)
            await etcd.compact(await put(etcd, f"{p}new"))
            second.refusing = False
            await eventually(lambda: mirror.values.keys() == {f"{p}new"})


async def test_a_broker_serves_through_the_loss_of_the_leader_and_of_every_node(nodes, tmp_path):
    names = (f"shop/{number}" for number in itertools.count())

    async def assert_serves_old_and_new_journals(client):
        name = next(names)
        change = creation(name)
        change.expect_mod_revision = -1  # A retry may meet its own first attempt.
        await client.apply([change])
        await client.append(name, b"new")
        await client.append("shop/0", b".")

    async with BrokerCluster(nodes[0].endpoint, tmp_path, lease=120) as cluster:
        broker = await cluster.start(etcd=endpoints(nodes))
        async with JournalClient(broker.endpoint, patience=60) as client:
            await assert_serves_old_and_new_journals(client)
            async with away(nodes[:1]):
                await assert_serves_old_and_new_journals(client)
            async with away(nodes):
                await client.append("shop/0", b"!")
            await assert_serves_old_and_new_journals(client)
            assert b"".join([chunk.data async for chunk in client.read("shop/0")]) == b"new..!."
            await asyncio.to_thread(nodes[0].wait_healthy)
