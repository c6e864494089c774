"""Brokers that hold as many journals as they may."""

import asyncio

import pytest

from gazette.errors import Unavailable
from gazette.journal.client import JournalClient
from gazette.message.catalog import ensure_journals
from gazette.protocol.broker_pb2 import LabelSet
from tests.support.consumers import http_get


async def test_a_journal_without_room_names_the_limit(brokers, monkeypatch):
    monkeypatch.setattr("gazette.broker.resolver.ASSIGNMENT_PATIENCE_SECONDS", 0.05)
    broker = await brokers.start(limit=1)
    async with JournalClient(broker.endpoint, patience=60) as client:
        await ensure_journals(client, ["room/a"], labels=LabelSet(), replication=1)
        await client.append("room/a", b"a")
        await ensure_journals(client, ["room/b"], labels=LabelSet(), replication=1)
    cause = "at its --broker.limit of 1 journals"
    async with JournalClient(broker.endpoint, patience=0.1) as client:
        for call in (client.append, client.head, client.fragments, lambda j: anext(client.read(j))):
            with pytest.raises(Unavailable, match=cause):
                await call("room/b")
    assert cause in (await asyncio.to_thread(http_get, f"{broker.endpoint}/room/b"))[1]


async def test_too_few_brokers_are_not_blamed_on_the_limit(brokers):
    broker = await brokers.start(limit=1)
    async with JournalClient(broker.endpoint, patience=0.1) as client:
        await ensure_journals(client, ["room/a"], labels=LabelSet(), replication=2)
        with pytest.raises(Unavailable) as refusal:
            await client.append("room/a", b"a")
    assert "--broker.limit" not in str(refusal.value)
