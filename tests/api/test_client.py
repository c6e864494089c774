import asyncio
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from gazette.api.async_client import AsyncClient
from gazette.api.client import Client
from gazette.errors import InvalidInput, Unavailable
from gazette.message.topic import Topic
from tests.api.conftest import Click, new_topic
from tests.support.waiting import wait_until


@pytest.fixture
def client(broker):
    with Client(broker) as client:
        yield client


def test_what_is_published_is_read_in_each_keys_order(client):
    topic = new_topic(partitions=3)
    clicks = [Click(f"user-{n % 10}", n) for n in range(1000)]
    position = client.publish(topic, clicks[0]) | client.publish(topic, clicks[1:500])
    assert list(position) == topic.journal_names()
    client.publish(topic, iter(clicks[500:]))
    assert client.publish(topic, []) == {}

    def by_user(messages):
        return sorted(messages, key=lambda click: click.user)

    assert by_user(client.read(topic)) == by_user(clicks)
    assert by_user(client.read(topic, after=position)) == by_user(clicks[500:])


def test_dicts_can_be_republished_while_they_are_read(client):
    topic = Topic("plain", dict)
    client.publish(topic, {"n": 1})
    client.publish(topic, client.read(topic))
    assert list(client.read(topic)) == [{"n": 1}] * 2


def test_50_tasks_and_8_threads_share_a_publisher_and_none_is_overtaken(client):
    topic, connection = new_topic(), client._connection
    counts = {f"task-{n}": 1000 for n in range(50)} | {f"thread-{n}": 6250 for n in range(8)}
    # Each public client serves either tasks or threads, so give both the same insides.
    twin = AsyncClient()
    twin._connection = connection

    def batches(user):
        for start in range(0, counts[user], size := counts[user] // 10):
            clicks = [Click(user, n) for n in range(start, start + size)]
            yield clicks if start % (2 * size) else iter(clicks)

    def thread(user):
        for batch in batches(user):
            client.publish(topic, batch)

    async def task(user):
        for batch in batches(user):
            await twin.publish(topic, batch)

    async def tasks():
        await asyncio.gather(*map(task, list(counts)[:50]))

    with ThreadPoolExecutor(8) as pool:
        threads = pool.map(thread, list(counts)[50:])
        client._loop.call(tasks())
        list(threads)
    seen = {user: [] for user in counts}
    for click in client.read(topic):
        seen[click.user].append(click.n)
    assert seen == {user: list(range(count)) for user, count in counts.items()}
    assert sum(counts.values()) == 100_000


def test_a_stream_that_stalls_has_its_messages_sent(client):
    topic = new_topic()

    def stream():
        for n in range(3):
            yield Click("ann", n)
            wait_until(lambda n=n: len(list(client.read(topic))) == n + 1)

    client.publish(topic, stream())
    assert [click.n for click in client.read(topic)] == [0, 1, 2]


def test_a_message_of_the_wrong_type_is_refused(client):
    topic = new_topic()
    for wrong in ((("user", "ann"),), "ann", None, [Click("ann")] * 1000 + [5]):
        with pytest.raises(InvalidInput, match="holds Click messages, not"):
            client.publish(topic, wrong)
    assert list(client.read(topic)) == []
    with pytest.raises(InvalidInput, match="not int"):
        client.publish(topic, iter([Click("bob"), 5, Click("cat")]))
    assert list(client.read(topic)) == [Click("bob")]


def test_breaking_out_of_a_read_ends_its_streams(client, open_reads):
    topic = new_topic(partitions=2)
    client.publish(topic, Click("ann"))
    for _ in client.read(topic, block=True):
        wait_until(lambda: len(open_reads) == 2)
        break
    wait_until(lambda: not open_reads)


def test_closing_wakes_a_blocked_reader_and_ends_the_thread(broker, open_reads):
    before = {t for t in threading.enumerate() if t.name == "gazette-io"}
    client = Client(broker)
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(list, client.read(new_topic(), block=True))
        wait_until(lambda: open_reads)
        client.close()
        with pytest.raises(InvalidInput, match="closed"):
            reading.result()
    with pytest.raises(InvalidInput, match="closed"):
        client.publish(new_topic(), Click("ann"))
    assert {t for t in threading.enumerate() if t.name == "gazette-io"} == before


def test_an_unreachable_broker_is_named():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{reserved.getsockname()[1]}"
        with Client(address, patience=0.1) as client:
            with pytest.raises(Unavailable, match=address):
                client.publish(new_topic(), Click("ann"))
            with pytest.raises(Unavailable, match=address):
                list(client.read(new_topic()))


def test_a_query_needs_a_consumer(client):
    with pytest.raises(InvalidInput, match="consumer="):
        client.query(print, user="ann")


def test_each_read_of_a_selector_has_the_journals_that_match_it_then(client):
    first, second = new_topic(), new_topic()
    both = Topic.from_selector(f"topic in ({first.name},{second.name})", Click)
    client.publish(first, Click("ann"))
    assert list(client.read(both)) == [Click("ann")]

    client.publish(second, Click("bob"))

    assert sorted(click.user for click in client.read(both)) == ["ann", "bob"]
