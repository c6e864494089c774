import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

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


def test_threads_share_a_client_and_a_journal(client):
    topic = new_topic()

    def publish(user):
        for start in range(0, 12_500, 500):
            clicks = [Click(user, n) for n in range(start, start + 500)]
            client.publish(topic, clicks if start % 1000 else iter(clicks))

    users = [str(n) for n in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(publish, users))
    seen = {user: [] for user in users}
    for click in client.read(topic):
        seen[click.user].append(click.n)
    assert seen == {user: list(range(12_500)) for user in users}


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
    for wrong in ({"user": "ann"}, "ann", None, [Click("ann")] * 1000 + [5]):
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
