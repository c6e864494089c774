"""The client and the appender against a real broker."""

import asyncio
import contextlib
import os

import pytest

from gazette.errors import Conflict, Fenced, NotFound
from gazette.journal.appender import Appender
from gazette.journal.client import JournalClient
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.durations import from_seconds
from gazette.protocol.labels import label_set
from gazette.protocol.selectors import parse_selector
from tests.support.dev import in_process_dev
from tests.support.waiting import eventually

JOURNAL = "shop/orders"


def creation(name):
    fragment = pb.JournalSpec.Fragment(
        length=1 << 20,
        compression_codec=pb.NONE,
        stores=["file:///"],
        refresh_interval=from_seconds(1),
    )
    return pb.ApplyRequest.Change(
        upsert=pb.JournalSpec(name=name, replication=1, fragment=fragment)
    )


@pytest.fixture
async def client(tmp_path):
    async with (
        in_process_dev(tmp_path) as cluster,
        JournalClient(cluster.broker_endpoint) as client,
    ):
        await client.apply([creation(JOURNAL)])
        yield client


async def read_all(client, *args, **kwargs):
    return b"".join([chunk.data async for chunk in client.read(JOURNAL, *args, **kwargs)])


async def test_applies_and_lists_over_several_pages(client):
    names = [f"many/{number:02}" for number in range(30)]
    revision = await client.apply([creation(name) for name in names])
    assert [journal.spec.name for journal in await client.list("prefix=many/")] == names
    assert (await client.get("many/07;meta")).mod_revision == revision
    with pytest.raises(Conflict):
        await client.apply([creation(JOURNAL)])
    assert (await client.defaults()).stores == ["file:///"]


async def test_every_call_names_a_journal_that_is_absent(client):
    calls = [client.get, client.head, client.fragments, client.append]
    for call in [*calls, lambda name: anext(client.read(name, block=True))]:
        with pytest.raises(NotFound, match="shop/absent"):
            await call("shop/absent")


async def test_reads_back_any_range_across_fragments(client):
    assert (await client.head(JOURNAL), await read_all(client)) == (0, b"")
    data = os.urandom(3 << 20)
    await client.append(JOURNAL, data[:-100])
    commit = (await client.append(JOURNAL, [data[-100:-1], data[-1:]])).commit
    assert (commit.begin, commit.end) == (len(data) - 100, len(data))
    assert await client.head(JOURNAL) == len(data)
    assert await read_all(client) == data
    assert await read_all(client, 5, end_offset=len(data) - 50) == data[5:-50]
    assert await read_all(client, -1) == b""

    async def persisted():
        return [each for each in await client.fragments(JOURNAL, signed_for=60) if each.signed_url]

    assert (await eventually(persisted))[0].spec.end == len(data) - 100


async def test_a_blocking_read_follows_appends(client):
    await client.append(JOURNAL, b"old")
    async with contextlib.aclosing(client.read(JOURNAL, block=True)) as chunks:
        assert (await anext(chunks))[:3] == (0, b"old", 3)
        following = asyncio.ensure_future(anext(chunks))
        assert not (await asyncio.wait([following], timeout=0.05))[0]
        await client.append(JOURNAL, b"new")
        assert (await following)[:3] == (3, b"new", 6)


async def test_registers_and_offsets_fence_a_stale_writer(client):
    await client.append(JOURNAL, b"mine", union_registers=label_set({"author": "2"}))
    with pytest.raises(Conflict):
        await client.append(JOURNAL, b"stale", offset=1)
    appender = Appender(client)
    with pytest.raises(Fenced):
        await appender.append(JOURNAL, bytes(3 << 20), check_registers=parse_selector("author=1"))
    await client.append(JOURNAL, b"!", offset=4, check_registers=parse_selector("author=2"))
    assert await read_all(client) == b"mine!"


async def test_many_tasks_share_an_appender_and_none_is_overtaken(client):
    appender = Appender(client, max_queued_bytes=2000)
    queued = []

    async def produce(task):
        for number in range(50):
            await appender.room()
            queued.append(b"%d %d\n" % (task, number))
            appender.append(JOURNAL, queued[-1])

    await asyncio.gather(*map(produce, range(50)))
    assert await appender.append(JOURNAL) == sum(map(len, queued))
    assert await read_all(client) == b"".join(queued)
