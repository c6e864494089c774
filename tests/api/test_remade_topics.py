"""A writer or a reader that outlives its topic, and meets another of the same name."""

import asyncio
import json

import pytest

import gazette
from gazette.broker.api import topics_api
from gazette.journal.client import JournalClient
from gazette.message.catalog import ensure_journals, resolve_topic
from gazette.protocol.broker_pb2 import ApplyRequest, LabelSet
from tests.api.conftest import Click, new_topic
from tests.broker.api.test_topics import created, read, send

CLICKS = [Click(f"user-{n}") for n in range(20)]


async def remade(broker, topic, partitions):
    new = gazette.Topic(topic.name, Click, partitions=partitions, key="user")
    async with JournalClient(broker) as journals:
        names = topic.journal_names()
        await journals.apply([ApplyRequest.Change(delete=n, expect_mod_revision=-1) for n in names])
        await resolve_topic(journals, new, use="write")
    return new


@pytest.mark.parametrize("count", [2, 5])
async def test_a_client_does_not_go_on_with_the_old_count(broker, count):
    old = new_topic(3)
    selected = gazette.Topic.from_selector(f"topic={old.name}", Click)
    async with gazette.AsyncClient(broker) as client:
        await client.publish(old, [])
        await client.publish(selected, [])
        assert [click async for click in client.read(old)] == []
        new = await remade(broker, old, count)
        for stale in (old, selected):
            with pytest.raises((gazette.InvalidInput, gazette.NotFound)) as refusal:
                await client.publish(stale, CLICKS)
            assert count < 3 or "made again with partitions=5" in str(refusal.value)
        with pytest.raises(gazette.InvalidInput, match=f"use partitions={count}"):
            await anext(client.read(old))
        assert await read(broker, new) == []
    async with gazette.AsyncClient(broker) as client:
        await client.publish(new, [])
        await client.publish(newest := await remade(broker, new, 4), CLICKS)
        with pytest.raises(gazette.InvalidInput, match="use partitions=4"):
            await client.publish(new, CLICKS)
    assert len(await read(broker, newest)) == len(CLICKS)


async def test_a_client_goes_on_with_a_topic_of_the_same_count(broker):
    async with gazette.AsyncClient(broker) as client:
        await client.publish(topic := new_topic(3), [])
        await remade(broker, topic, 3)
        await client.publish(topic, CLICKS)
    assert len(await read(broker, topic)) == len(CLICKS)


async def test_readers_of_a_journal_that_was_never_stored_do_not_go_on_in_the_next(broker):
    async with gazette.AsyncClient(broker) as client, JournalClient(broker) as journals:
        await client.publish(topic := new_topic(), [])
        spec = (await journals.get(*topic.journal_names())).spec
        spec.fragment.ClearField("stores")
        await journals.apply([ApplyRequest.Change(upsert=spec, expect_mod_revision=-1)])
        position = await client.publish(topic, CLICKS[0])
        following = client.read(topic, block=True)
        assert await anext(following) == CLICKS[0]

        await journals.apply([ApplyRequest.Change(delete=spec.name, expect_mod_revision=-1)])
        await journals.apply([ApplyRequest.Change(upsert=spec)])
        newcomer = asyncio.ensure_future(anext(afresh := client.read(topic, block=True)))
        await client.publish(topic, CLICKS[1:])
        assert await newcomer == CLICKS[1]
        await afresh.aclose()
        with pytest.raises((gazette.DataError, gazette.NotFound)):
            await anext(following)
        with pytest.raises(gazette.DataError, match="deleted and made again"):
            await anext(client.read(topic, after=position))
        assert [c async for c in client.read(topic, after=position, allow_gaps=True)] == CLICKS[1:]


async def test_a_topic_that_was_extended_by_hand_takes_messages(broker):
    await created(broker, small := new_topic(2))
    grown = gazette.Topic(small.name, Click, partitions=3, key="user")
    async with JournalClient(broker) as journals, gazette.AsyncClient(broker) as client:
        await ensure_journals(journals, grown.journal_names(), labels=LabelSet())
        assert len(await client.publish(grown, CLICKS)) == 3


async def test_a_request_is_placed_by_the_topic_as_it_is_after_its_body(broker, monkeypatch):
    url = await created(broker, old := new_topic(2))
    read_body = topics_api.read_body

    async def slowly(*arguments):
        await remade(broker, old, 5)
        return await read_body(*arguments)

    monkeypatch.setattr(topics_api, "read_body", slowly)
    _, answer = await send(url, json.dumps([{"user": click.user} for click in CLICKS]))
    new = gazette.Topic(old.name, Click, partitions=5, key="user")
    found = await read(broker, new)
    async with gazette.AsyncClient(broker) as client:
        await client.publish(new, CLICKS)
    assert await read(broker, new, after=gazette.Position.parse(answer["position"])) == found
