import asyncio
import itertools

import pytest

from gazette.api.async_client import AsyncClient
from gazette.errors import DataError, InvalidInput, Unavailable
from gazette.journal.client import JournalClient
from tests.api.conftest import Click, new_topic
from tests.support.waiting import eventually


@pytest.fixture
async def client(broker):
    async with AsyncClient(broker) as client:
        yield client


async def read_all(client, topic, **options):
    return [click async for click in client.read(topic, **options)]


async def test_tasks_share_a_client_and_a_journal(client):
    topic = new_topic()

    async def publish(user):
        for start in range(0, 2000, 400):
            await client.publish(topic, [Click(user, n) for n in range(start, start + 400)])

    users = [str(n) for n in range(50)]
    await asyncio.gather(*map(publish, users))
    seen = {user: [] for user in users}
    for click in await read_all(client, topic):
        seen[click.user].append(click.n)
    assert seen == {user: list(range(2000)) for user in users}


async def test_a_blocking_read_follows_a_stream_and_ends_at_break(client, open_reads):
    topic = new_topic(partitions=2)
    echoed = asyncio.Queue()

    async def stream():
        for n in range(4):
            yield Click(str(n), n)
            assert await echoed.get() == n

    publishing = asyncio.create_task(client.publish(topic, stream()))
    async for click in client.read(topic, block=True):
        echoed.put_nowait(click.n)
        if click.n == 3:
            break
    assert len(await publishing) == 2
    await eventually(lambda: not open_reads)


async def test_a_cancelled_publish_does_not_disturb_its_neighbour(client):
    topic = new_topic()
    await client.publish(topic, [])
    first, second = (asyncio.create_task(client.publish(topic, Click(user))) for user in "ab")
    await asyncio.sleep(0)
    first.cancel()
    await second
    assert Click("b") in await read_all(client, topic)


async def test_a_failed_publish_leaves_no_hole_and_does_not_poison_the_client(client, monkeypatch):
    topic = new_topic()
    append, calls = JournalClient.append, itertools.count()

    async def fail_the_second(self, *args, **options):
        if next(calls) == 1:
            raise Unavailable("the broker is away")
        return await append(self, *args, **options)

    monkeypatch.setattr(JournalClient, "append", fail_the_second)
    with pytest.raises(Unavailable, match="away"):
        await client.publish(topic, (Click("x" * 1000, n) for n in itertools.count()))
    await client.publish(topic, Click("later", -1))
    *before, last = [click.n for click in await read_all(client, topic)]
    assert (before, last) == (list(range(len(before))), -1)
    assert before


async def test_an_endless_iterable_waits_for_a_stalled_broker(client, monkeypatch):
    stalled = asyncio.Event()

    async def stall(*args, **options):
        stalled.set()
        await asyncio.Event().wait()

    monkeypatch.setattr(JournalClient, "append", stall)
    taken = itertools.count()
    endless = (Click("x" * 100_000, n) for n in taken)
    publishing = asyncio.create_task(client.publish(new_topic(), endless))
    await stalled.wait()
    for _ in range(200):  # Unchecked, it would take a MiB at each turn of the loop.
        await asyncio.sleep(0)
    publishing.cancel()
    assert next(taken) * 100_000 < 20 << 20


async def test_a_last_line_without_a_newline_is_not_skipped(client, broker):
    topic = new_topic()
    await client.publish(topic, [])
    async with JournalClient(broker) as journals:
        await journals.append(topic.journal_names()[0], b'{"user":"ann"}')
        assert await read_all(client, topic) == [Click("ann")]
        await journals.append(topic.journal_names()[0], b'{"user":')
    with pytest.raises(DataError, match="offset 14"):
        await read_all(client, topic)


async def test_closing_fails_a_blocked_read(client, open_reads):
    reading = asyncio.create_task(read_all(client, new_topic(), block=True))
    await eventually(lambda: open_reads)
    await client.close()
    with pytest.raises(InvalidInput, match="closed"):
        await reading
    assert not open_reads
