"""Copies of a client's appends reach a broker that does not remember their retries."""

import pytest

import gazette
from gazette.journal.client import JournalClient
from tests.api.conftest import Click, new_topic


async def test_late_copies_of_published_messages_are_dropped(broker, monkeypatch):
    topic, append, copies = new_topic(), JournalClient.append, []

    async def after_earlier_copies(client, journal, content=b"", *, writer=None, **options):
        if not content:
            return await append(client, journal, **options)
        for copy in copies[::-1]:
            await append(client, journal, copy)
        copies.append(b"".join(content))
        if b"given up" in copies[-1]:
            raise gazette.Unavailable("no reply")
        return await append(client, journal, content, **options)

    monkeypatch.setattr(JournalClient, "append", after_earlier_copies)
    async with gazette.AsyncClient(broker) as client:
        await client.publish(topic, [Click("ann", 1), Click("ann", 2)])
        with pytest.raises(gazette.Unavailable):
            await client.publish(topic, Click("given up", 3))
        for n in (4, 5):
            await client.publish(topic, Click("ann", n))

        assert [click.n async for click in client.read(topic)] == [1, 2, 3, 4, 5]
