"""The broker that a client or consumer was given goes away, or is cut off from etcd."""

from types import SimpleNamespace

import pytest

import gazette
from gazette.journal.client import JournalClient
from gazette.message.catalog import resolve_topic
from tests.support.apps import Click, counter
from tests.support.brokers import BrokerCluster
from tests.support.consumers import running, settled
from tests.support.etcd import RealEtcd, Relay


@pytest.fixture
async def cluster(tmp_path):
    with RealEtcd() as etcd:
        async with BrokerCluster(etcd.endpoint, tmp_path, default_replication=2) as cluster:
            cluster.etcd = etcd.endpoint
            for zone in ("east", "west", "west"):
                await cluster.start(zone)
            yield cluster


async def test_a_spare_consumer_takes_over_without_its_broker(cluster):
    application = counter("spare")
    application.standbys = 0
    east, west, _ = (SimpleNamespace(broker=b.endpoint, etcd=cluster.etcd) for b in cluster.brokers)
    busy = running(application, west)
    await settled(await busy.__aenter__())
    async with running(application, east) as spare:
        await cluster.brokers[0].stop()
        await busy.__aexit__(None, None, None)
        async with gazette.AsyncClient(west.broker, consumer=spare.endpoint) as client:
            position = await client.publish(application.clicks, Click("ann"))
            assert await client.query(application.total, user="ann", after=position) == 1


async def test_a_broker_stands_in_though_it_has_restarted_under_a_new_id(cluster):
    east, *western = cluster.brokers
    async with JournalClient(east.endpoint, patience=30) as client:
        (journal,) = (await resolve_topic(client, counter("idle").clicks)).journals
        async with JournalClient(east.endpoint) as writer:
            await writer.append(journal, b"before\n")
        await client.head(journal)
        for broker in western:
            await broker.stop()
            await cluster.start("west", port=broker.broker.port)
        await east.stop()
        assert (await client.append(journal, b"after\n")).commit.begin == len(b"before\n")


async def test_a_client_leaves_a_broker_that_forwards_by_stale_routes(cluster):
    async with Relay(cluster.etcd) as link:
        stale = await cluster.start("north", etcd=[link.endpoint], limit=0)
        async with JournalClient(stale.endpoint, patience=30) as client:
            (journal,) = (await resolve_topic(client, counter("stale").clicks)).journals
            route = (await client.append(journal, b"before\n")).header.route
            link.refusing = True
            link.cut()
            primary = route.members[route.primary].suffix
            await next(broker for broker in cluster.brokers if broker.id == primary).stop()
            assert (await client.append(journal, b"after\n")).commit.begin == len(b"before\n")
