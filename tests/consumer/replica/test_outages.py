"""After an outage that lost nothing, a shard carries on with no operator and no disks."""

import asyncio
from collections import Counter
from types import SimpleNamespace

import pytest

from tests.support.apps import Click, counter
from tests.support.brokers import BrokerCluster
from tests.support.consumers import assert_each_total_once, running
from tests.support.etcd import RealEtcd
from tests.support.waiting import DEADLINE, eventually

Counting = counter("outage")


@pytest.fixture
async def cluster(tmp_path):
    with RealEtcd() as etcd:
        options = {"default_replication": 2, "lease": 3, "seal_patience": DEADLINE}
        async with BrokerCluster(etcd.endpoint, tmp_path, **options) as cluster:
            east, _ = [await cluster.start(zone) for zone in ("east", "west")]
            cluster.etcd = etcd
            cluster.place = SimpleNamespace(broker=east.endpoint, etcd=etcd.endpoint)
            yield cluster


async def count_up_to(client, *totals):
    for total in totals:
        position = await client.publish(Counting.clicks, Click("ann"))
        found = await client.query(Counting.total, user="ann", after=position, _timeout=DEADLINE)
        assert found == total

    async def all_outputs():
        outputs = [output async for output in client.read(Counting.totals)]
        return len(outputs) >= totals[-1] and outputs

    assert_each_total_once(await eventually(all_outputs, "the outputs"), Counter(ann=totals[-1]))


async def test_etcd_is_away_until_every_lease_is_lost(cluster, caplog):
    async with running(Counting, cluster.place, lease=3, id="counting") as client:
        await count_up_to(client, 1, 2, 3)
        caplog.clear()
        cluster.etcd.kill()

        def all_have_lost():
            lost = "".join(line for line in caplog.messages if "lost its lease" in line)
            return all(name in lost for name in ("broker-0", "broker-1", "counting"))

        await eventually(all_have_lost, "every lease to be lost")
        await asyncio.to_thread(cluster.etcd.start)
        await count_up_to(client, 4, 5)


async def test_the_brokers_stop_before_their_consumer_and_all_are_replaced(cluster):
    async with running(Counting, cluster.place) as client:
        await count_up_to(client, 1, 2, 3)
        await asyncio.gather(*(broker.stop() for broker in cluster.brokers))
    north, _ = [await cluster.start(zone) for zone in ("north", "south")]
    cluster.place.broker = north.endpoint
    async with running(Counting, cluster.place) as client:
        await count_up_to(client, 4, 5)
