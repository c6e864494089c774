"""A writer that outlives its topic, and meets a namesake with as many partitions."""

import pytest

import gazette
from gazette.journal.client import JournalClient
from gazette.message.catalog import resolve_topic
from gazette.protocol.broker_pb2 import ApplyRequest
from gazette.protocol.labels import AVRO
from tests.api.conftest import new_topic


class Sale(gazette.Message):
    shop: str
    item: str


SALES = [Sale(f"shop-{n}", f"item-{n % 3}") for n in range(12)]


def declared(name, **settings):
    return gazette.Topic(name, Sale, partitions=2, **settings)


async def remake(broker, topic):
    async with JournalClient(broker) as journals:
        names = topic.journal_names()
        await journals.apply([ApplyRequest.Change(delete=n, expect_mod_revision=-1) for n in names])
        await resolve_topic(journals, topic, use="write")


@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        ({"key": "shop"}, {"key": "item"}, "made again, keyed by 'item'"),
        ({}, {"key": "item"}, "places messages by nothing"),
        ({"key": "shop"}, {"key": "shop", "mapping": "rendezvous"}, "rendezvous mapping"),
        ({"key": "shop"}, {"key": "shop", "content_type": AVRO}, f"holds {AVRO}"),
    ],
)
async def test_it_is_refused(broker, before, after, cause):
    name = new_topic(2).name
    old, new = declared(name, **before), declared(name, **after)
    async with gazette.AsyncClient(broker) as client:
        await client.publish(old, [])
        await remake(broker, new)
        with pytest.raises(gazette.InvalidInput, match=cause.replace("+", r"\+")):
            await client.publish(old, SALES)
        assert [sale async for sale in client.read(new)] == []


async def test_the_new_declaration_does_not_let_the_old_one_in(broker):
    name = new_topic(2).name
    old, new = declared(name, key="shop"), declared(name, key="item")
    selected = gazette.Topic.from_selector(f"topic={name}", Sale, key="shop")
    async with gazette.AsyncClient(broker) as client:
        for topic in (old, selected):
            await client.publish(topic, [])
        await remake(broker, new)
        await client.publish(new, SALES)
        for stale in (old, selected):
            with pytest.raises(gazette.InvalidInput, match="item"):
                await client.publish(stale, SALES)
        assert len([sale async for sale in client.read(new)]) == len(SALES)
