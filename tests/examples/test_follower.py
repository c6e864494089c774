"""Two real clusters, with nothing between them but a folder."""

import asyncio
import os

import pytest

import gazette
from examples.follower.app import Order, orders
from gazette.journal.client import JournalClient
from gazette.message.catalog import resolve_topic
from gazette.message.publisher import Publisher
from gazette.protocol import broker_pb2 as pb
from tests.support.consumers import ROOT, ConsumerProcess, shards_at
from tests.support.dev import DevProcess
from tests.support.waiting import DEADLINE, eventually

APP = "examples.follower.app:follow_orders"
CUSTOMERS = ("ann", "dee")  # One for each partition.


class Shop:
    """Each customer's committed orders are of 0, 1, 2... cents. Any other is of -1."""

    def __init__(self, client, partitions):
        self.client, self.partitions, self.count = client, partitions, 0

    async def write(self, amounts, *, commit):
        publisher, messages = Publisher(transactional=True), []
        for cents in amounts:
            messages += [Order(customer, cents) for customer in CUSTOMERS]
        for journal, frames in self.partitions.encode_all(messages).items():
            publisher.add_encoded(journal, orders.framing, frames)
        for journal, content in publisher.take().items():
            await self.client.append(journal, content)
            await self.client.append(journal, content)  # As if the reply had been lost.
        for journal, ack in publisher.ack_intents().items() if commit else ():
            await self.client.append(journal, ack)

    async def sell(self, rounds):
        for _ in range(rounds):
            await self.write([-1] * 20, commit=False)
            await self.write(range(self.count, self.count + 50), commit=True)
            self.count += 50


async def with_small_fragments(client):
    partitions = await resolve_topic(client, orders, use="write")
    for journal in await client.list("topic=orders"):
        journal.spec.fragment.length = 1024
        await client.apply([pb.ApplyRequest.Change(expect_mod_revision=-1, upsert=journal.spec)])
    return partitions


async def copied(cluster):
    async with gazette.AsyncClient(cluster.broker, patience=DEADLINE) as client:
        found = [order async for order in client.read(orders)]
    return {name: [each.cents for each in found if each.customer == name] for name in CUSTOMERS}


@pytest.mark.long
async def test_each_committed_order_is_copied_once_through_kills_of_both_clusters(tmp_path):
    environment = os.environ | {"FIRST_STORE": str(tmp_path / "first/fragments")}

    async def has_copied(count):
        return min(map(len, (await copied(second)).values())) >= count

    with (
        DevProcess(tmp_path / "first") as first,
        DevProcess(tmp_path / "second", APP, cwd=ROOT, env=environment) as second,
    ):
        async with JournalClient(first.broker, patience=DEADLINE) as client:
            shop = Shop(client, await with_small_fragments(client))
            for victim in (second, first, second):
                before = shop.count
                await shop.sell(3)
                selling = asyncio.create_task(shop.sell(3))
                await eventually(lambda before=before: has_copied(before + 1), "the copy to grow")
                victim.kill()
                await asyncio.to_thread(victim.start)
                await selling
        assert first.stop() == 0
        await eventually(lambda: has_copied(shop.count), "the copy to catch up")
        assert await copied(second) == {name: list(range(shop.count)) for name in CUSTOMERS}


async def test_it_refuses_to_run_on_the_cluster_that_it_follows(tmp_path, monkeypatch):
    monkeypatch.setenv("FIRST_STORE", str(tmp_path / "first/fragments"))
    with (
        DevProcess(tmp_path / "first") as first,
        ConsumerProcess(APP, first.broker, first.etcd, tmp_path, "follower") as follower,
    ):
        async with gazette.AsyncClient(first.broker) as client:
            await client.publish(orders, Order("ann", 1))
        follower.wait_ready()
        await eventually(lambda: "into itself" in str(shards_at(follower.address)), "its refusal")
        assert await copied(first) == {"ann": [1], "dee": []}
