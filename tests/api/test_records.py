"""Clients keep a topic's record, and are held to it."""

import asyncio
import json
import uuid
from datetime import UTC, datetime

import msgspec
import pytest

import gazette
from gazette.journal.client import JournalClient
from gazette.message.catalog import list_partitions, resolve_topic
from gazette.message.record.document import record_in
from tests.api.conftest import Click, new_topic


@pytest.fixture
def client(broker):
    with gazette.Client(broker) as client:
        yield client


def ask(broker, work):
    async def run():
        async with JournalClient(broker) as journals:
            return await work(journals)

    return asyncio.run(run())


def recorded(broker, topic):
    return record_in(ask(broker, lambda journals: list_partitions(journals, topic.name)))


def like(topic, kind, **options):
    return gazette.Topic(topic.name, kind, partitions=topic.partitions, **options)


@pytest.mark.parametrize("use", ["publish", "read"])
def test_a_topic_without_a_record_gains_it_on_its_next_use(broker, client, use):
    topic = new_topic(3)
    ask(broker, lambda journals: resolve_topic(journals, topic))
    assert recorded(broker, topic) is None
    client.publish(topic, Click("ann")) if use == "publish" else list(client.read(topic))
    record = recorded(broker, topic)
    assert (record.key, record.mapping, record.version) == (("user",), "modulo", 1)
    assert json.loads(record.encode())["versions"][0]["schema"]["required"] == ["user"]


def test_a_writer_that_names_no_key_uses_the_topics(client):
    topic = new_topic(8)
    selected = gazette.Topic.from_selector(f"topic={topic.name}", dict)
    for user in "abcdef":
        journals = set(client.publish(topic, Click(user)))
        assert set(client.publish(like(topic, Click), [Click(user)] * 30)) == journals
        assert set(client.publish(like(topic, dict), iter([{"user": user}] * 5))) == journals
        assert set(client.publish(selected, [{"user": user}] * 5)) == journals


@pytest.mark.parametrize("key", ["id", "at", "pair", ("id", "at")], ids=str)
def test_a_key_has_one_partition_however_it_is_spelt(client, key):
    fields = [("id", uuid.UUID), ("at", datetime), ("pair", tuple[int, uuid.UUID])]
    typed = msgspec.defstruct("Visit", fields)
    topic = gazette.Topic(new_topic().name, typed, partitions=5, key=key)
    keyed = like(topic, dict, key=key)
    writers = [keyed, like(topic, dict), like(topic, dict, key=keyed.key_of)]
    for n in range(6):
        id = uuid.uuid5(uuid.NAMESPACE_OID, str(n))
        journals = set(
            client.publish(topic, typed(id, datetime(2024, 1, 1, n, 0, 0, 0, UTC), (n, id)))
        )
        at = f"2024-01-01T{n + 2:02}:00:00+02:00"
        spelt = [{"id": text, "at": at, "pair": (n, text)} for text in (str(id).upper(), id.hex)]
        for writer in writers:
            assert set(client.publish(writer, spelt)) == journals
        assert set(client.publish(topic, typed(**spelt[0]))) == journals
    with pytest.raises(gazette.InvalidInput, match="Invalid UUID"):
        client.publish(keyed, spelt[0] | {"id": "none"})


def test_what_would_do_harm_is_refused_before_it_is_written(client):
    topic = new_topic(4)
    client.publish(topic, Click("ann"))
    textual = msgspec.defstruct("Click", [("user", str), ("n", str)])
    for other, message, cause in [
        (like(topic, Click, key="n"), Click("bob"), "is keyed by 'user'"),
        (like(topic, Click, key=lambda c: c.user.upper()), Click("bob"), "function gives 'BOB'"),
        (like(topic, textual, key="user"), textual("bob", "1"), "'n' is written as text"),
        (like(topic, dict), {"user": "bob", "n": None}, r"got `null` - at `\$.n`"),
        (like(topic, dict), [{"n": 1}], "missing required field `user`"),
    ]:
        with pytest.raises(gazette.InvalidInput, match=cause):
            client.publish(other, message)
    client.publish(like(topic, Click, key=lambda c: c.user), Click("ann", 2))
    assert list(client.read(like(topic, Click, key="n"))) == [Click("ann"), Click("ann", 2)]


def test_a_topic_that_was_mixed_before_it_had_a_record_stays_usable(broker, client, caplog):
    topic = new_topic(2)
    ask(broker, lambda journals: resolve_topic(journals, topic))
    client.publish(topic, Click("ann"))
    client.publish(like(topic, dict), [{"heartbeat": 1}, {"heartbeat": 2}])
    assert len(list(client.read(like(topic, dict)))) == 3
    assert caplog.text.count("would fail on this one") == 1


async def test_rival_writers_lose_no_version(broker):
    topic = new_topic(2)
    kinds = [msgspec.defstruct("Click", [("user", str), (f"f{n}", int, 0)]) for n in range(4)]
    async with JournalClient(broker) as journals:
        uses = (resolve_topic(journals, like(topic, k, key="user"), use="write") for k in kinds)
        await asyncio.gather(*uses)
        record = record_in(await list_partitions(journals, topic.name))
    assert (record.version, len(record.schema["properties"])) == (4, 5)
