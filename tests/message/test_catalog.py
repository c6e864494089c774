"""Topic creation and committed reads, on a real broker."""

import asyncio

import pytest

from gazette.errors import DataError, InvalidInput, NotFound, Unavailable
from gazette.journal.client import JournalClient
from gazette.message.catalog import ensure_journals, resolve_topic
from gazette.message.reading import read_committed
from gazette.message.sequencing import sequencer
from gazette.message.topic import Topic
from gazette.message.uuids import ACK, CONTINUE
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.extension_pb2 import DefaultsResponse
from gazette.protocol.labels import CSV, label_set, value_of
from tests.message.helpers import numbered
from tests.support.dev import in_process_dev


@pytest.fixture
async def client(tmp_path):
    async with (
        in_process_dev(tmp_path) as cluster,
        JournalClient(cluster.broker_endpoint) as client,
    ):
        yield client


def topic(partitions, name="clicks"):
    return Topic(name, dict, partitions=partitions)


async def test_a_topic_is_created_once_and_never_resized(client):
    with pytest.raises(NotFound, match="clicks/part-000"):
        await resolve_topic(client, topic(3), create=False)
    with pytest.raises(NotFound, match="topic=clicks"):
        await resolve_topic(client, Topic.from_selector("topic=clicks", dict))
    await resolve_topic(client, topic(1, "clicks/nested"))
    results = await asyncio.gather(*(resolve_topic(client, topic(3)) for _ in range(5)))
    assert {tuple(p.journals) for p in results} == {tuple(f"clicks/part-00{n}" for n in range(3))}

    for count in (2, 4):
        with pytest.raises(
            InvalidInput, match=f"partitions={count}, but the cluster has it with 3"
        ):
            await resolve_topic(client, topic(count))
    listed = await client.list("topic=clicks")
    assert [value_of(j.spec.labels, "content-type") for j in listed] == ["application/x-ndjson"] * 3
    selected = await resolve_topic(client, Topic.from_selector("topic=clicks", dict))
    assert selected.journals == results[0].journals


async def test_of_creators_who_disagree_one_wins(client):
    attempts = (resolve_topic(client, topic(count)) for count in (2, 3, 5))
    results = await asyncio.gather(*attempts, return_exceptions=True)
    (winner,) = [result for result in results if not isinstance(result, InvalidInput)]
    assert [j.spec.name for j in await client.list("topic=clicks")] == winner.journals


async def test_a_half_made_topic_is_completed_and_never_used_as_it_is(client, monkeypatch):
    apply = client.apply

    async def die_after_one(changes):
        await apply(changes)
        raise ConnectionAbortedError

    with monkeypatch.context() as patch, pytest.raises(ConnectionAbortedError):
        patch.setattr(client, "apply", die_after_one)
        await resolve_topic(client, topic(130))
    assert len(await client.list("topic=clicks")) == 128
    with pytest.raises(InvalidInput, match="has it with 130"):
        await resolve_topic(client, topic(128))
    with pytest.raises(Unavailable, match="128 of the 130"):
        await resolve_topic(client, Topic.from_selector("topic=clicks", dict))
    assert len((await resolve_topic(client, topic(130))).journals) == 130
    assert len(await client.list("topic=clicks")) == 130


async def test_journals_made_by_hand_are_used_but_not_altered(client):
    await ensure_journals(client, ["clicks/part-000"], labels=pb.LabelSet(), codec=pb.SNAPPY)
    await ensure_journals(client, ["clicks/part-000", "clicks/part-001"], labels=pb.LabelSet())
    codecs = [j.spec.fragment.compression_codec for j in await client.list("prefix=clicks/")]
    assert codecs == [pb.SNAPPY, pb.GZIP]
    assert len((await resolve_topic(client, topic(2))).journals) == 2
    with pytest.raises(InvalidInput, match="has it with 2"):
        await resolve_topic(client, topic(3))

    await ensure_journals(client, ["table/part-000"], labels=label_set({"content-type": CSV}))
    with pytest.raises(InvalidInput, match="holds text/csv"):
        await resolve_topic(client, topic(1, "table"))


async def test_creation_needs_a_store(client, monkeypatch):
    async def no_defaults():
        return DefaultsResponse()

    monkeypatch.setattr(client, "defaults", no_defaults)
    with pytest.raises(InvalidInput, match="without a fragment store"):
        await resolve_topic(client, topic(1))


@pytest.mark.parametrize("block", [False, True])
async def test_a_read_replays_what_commits_and_stops_at_a_bad_line(client, monkeypatch, block):
    monkeypatch.setitem(sequencer.Sequencer.__init__.__kwdefaults__, "ring_bytes", 0)
    partitions = await resolve_topic(client, topic(1))
    events = [(1 + n % 2, 1 + n, CONTINUE) for n in range(30_000)]
    content = b"".join(numbered([*events, (1, 40_000, ACK)]))
    await client.append(partitions.journals[0], content + b"oops\n")

    numbers = []
    with pytest.raises(DataError, match=f"clicks/part-000, offset {len(content)}"):
        async for batch in read_committed(client, partitions, block=block):
            numbers += [message["n"] for message in batch.messages]
    assert numbers == list(range(0, 30_000, 2))
