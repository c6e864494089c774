"""POST /v1/topics/<name>, as curl would use it."""

import asyncio
import gzip
import json
import uuid
import zlib

import aiohttp
import pytest

import gazette
from gazette import Capability
from gazette.broker.api.topic_requests import MAX_BODY_BYTES
from gazette.journal.client import JournalClient
from gazette.message.catalog import resolve_topic
from gazette.protocol.labels import CSV
from tests.api.conftest import Click, broker, new_topic
from tests.support.brokers import BrokerCluster
from tests.support.dev import in_process_dev
from tests.support.tls import KEYS

__all__ = ["broker"]

OPEN = gazette.Security()
CLICKS = [Click(f"{n:03}", n) for n in range(30)]
OBJECTS = [{"user": click.user, "n": click.n} for click in CLICKS]
LINES = "".join(json.dumps(each) + "\n" for each in OBJECTS).encode()
ROWS = ("N,User\r\n" + "".join(f"{click.n},{click.user}\r\n" for click in CLICKS)).encode()


async def send(url, body, headers=None, method="POST"):
    async with (
        aiohttp.ClientSession() as session,
        session.request(method, url, data=body, headers=headers) as response,
    ):
        is_json = response.content_type == "application/json"
        return response.status, await (response.json() if is_json else response.text())


async def read(broker, topic, security=OPEN, **options):
    async with gazette.AsyncClient(broker, security=security) as client:
        return [message async for message in client.read(topic, **options)]


async def created(broker, topic, security=OPEN):
    async with gazette.AsyncClient(broker, security=security) as client:
        await client.publish(topic, [])
    return f"{broker}/v1/topics/{topic.name}"


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (LINES, {"Content-Type": "application/x-www-form-urlencoded"}),
        (json.dumps(OBJECTS), {"Content-Type": "application/json"}),
        (ROWS, {"Content-Type": "text/csv", "Idempotency-Key": "a"}),
        (gzip.compress(ROWS), {"Content-Encoding": "gzip"}),
        (zlib.compress(LINES), {"Content-Encoding": "deflate"}),
    ],
    ids=lambda _: "",
)
async def test_records_go_where_a_client_puts_them(broker, body, headers):
    topic = new_topic(4)
    status, answer = await send(await created(broker, topic), body, headers)
    assert (status, answer["records"]) == (200, 30)
    found = await read(broker, topic)
    async with gazette.AsyncClient(broker) as client:
        await client.publish(topic, CLICKS)
    assert await read(broker, topic, after=gazette.Position.parse(answer["position"])) == found
    assert sorted(found, key=lambda click: click.n) == CLICKS


async def test_a_bad_request_is_named_and_appends_nothing(broker):
    topic = new_topic(4)
    url = await created(broker, topic)
    status, answer = await send(url, b"\n" + LINES + b'{"user": "x", "n": "1"}')
    assert (status, answer["record"], answer["field"]) == (400, 31, "n")
    assert (await send(url, '[{"user": "a"}, {}]'))[1]["field"] == "user"

    async def endless():
        for _ in range(20):
            yield LINES * 2000

    for suffix, body, headers, expected, cause in [
        ("", 'user,n\na,"1,500"', {}, 400, "?thousands=,"),
        ("", b"", {}, 400, "empty"),
        ("", "user,nann,2bob,3", {}, 400, "removed their line ends"),
        ("?colour=1", LINES, {}, 400, "unknown parameter"),
        ("-typo", LINES, {}, 404, "no topic"),
        ("", LINES, {"Origin": "http://localhost:1"}, 403, "allow-origin"),
        ("", LINES, {"Content-Encoding": "br"}, 415, "gzip"),
        ("", gzip.compress(LINES)[:-5], {}, 400, "cut short"),
        ("", gzip.compress(b" " * (MAX_BODY_BYTES + 1), 1), {}, 413, "16 MiB"),
        ("", endless(), {}, 413, "16 MiB"),
    ]:
        status, answer = await send(url + suffix, body, headers)
        assert status == expected and cause in answer["error"], answer
    assert await read(broker, topic) == []


async def test_a_body_that_says_it_is_too_large_is_refused_before_it_comes(broker):
    url = await created(broker, topic := new_topic())
    reader, writer = await asyncio.open_connection(
        "127.0.0.1", int(url.split(":")[2].split("/")[0])
    )
    head = f"POST /v1/topics/{topic.name} HTTP/1.1\r\nHost: a\r\nContent-Length: {1 << 30}\r\n\r\n"
    writer.write(head.encode())
    assert b" 413 " in await reader.readline()
    writer.close()


async def test_a_topic_whose_key_is_unknown_takes_nothing(broker):
    by_function = gazette.Topic("by-function", Click, partitions=2, key=lambda click: click.user)
    status, answer = await send(await created(broker, by_function), LINES)
    assert status == 400 and "cannot place records" in answer["error"]
    async with JournalClient(broker) as client:
        await resolve_topic(client, topic := new_topic(2))
    status, answer = await send(f"{broker}/v1/topics/{topic.name}", LINES)
    assert status == 400 and "not on record" in answer["error"]


async def test_records_with_uuids_of_their_own_arrive_whole_or_are_refused(broker):
    rows = [{"uuid": str(uuid.uuid1(7, 3 + n)), "n": n} for n in range(1000)][::-1]
    body = "".join(json.dumps(row) + "\n" for row in rows)
    plain, moved = gazette.Topic("ids", dict), gazette.Topic("own-ids", dict, uuid_field="_uuid")
    status, answer = await send(await created(broker, plain), body)
    assert status == 400 and "uuid_field" in answer["error"]
    await send(await created(broker, moved), body)
    await send(f"{broker}/ids/part-000", body, method="PUT")
    assert await read(broker, moved) == await read(broker, plain) == rows


async def test_a_raw_append_takes_no_encoding_and_leaves_no_row_open(broker):
    topic = gazette.Topic("rows", Click, content_type=CSV)
    await created(broker, topic)
    url = f"{broker}/rows/part-000"
    status, text = await send(url, gzip.compress(b",a,1\n"), {"Content-Encoding": "gzip"}, "PUT")
    assert status == 415 and "/v1/topics/" in text
    for row in (f"{uuid.uuid4()},ann,1", ",bob,2", ",cy,3\n"):
        await send(url, row, method="PUT")
    assert await read(broker, topic) == [Click("ann", 1), Click("bob", 2), Click("cy", 3)]


async def test_a_key_counts_once_across_brokers_and_restarts_and_tokens_apply(tmp_path):
    security, topic = gazette.Security(auth_keys=KEYS), new_topic(3)

    def headers(key="k", capability=Capability.APPEND, selector=f"topic={topic.name}"):
        token = security.sign(capability, selector)
        return {"Authorization": f"Bearer {token}", "Idempotency-Key": key}

    (root := tmp_path / "files").mkdir()
    async with (
        in_process_dev(tmp_path) as dev,
        BrokerCluster(dev.etcd_endpoint, root, security=security, default_replication=1) as cluster,
    ):
        brokers = [await cluster.start(), await cluster.start()]
        urls = [await created(each.endpoint, topic, security) for each in brokers]
        assert (await send(urls[0], LINES))[0] == 401
        assert (await send(urls[0], LINES, headers(capability=Capability.READ)))[0] == 401
        assert (await send(urls[0], LINES, headers(selector="topic=other")))[0] == 404

        answers = await asyncio.gather(*(send(url, LINES, headers()) for url in urls * 3))
        assert [status for status, _ in answers] == [200] * 6
        assert sum("repeat" in answer for _, answer in answers) == 5
        assert (await send(urls[1], ROWS, headers()))[0] == 422

        for each in brokers:
            await each.stop()
        endpoint = (await cluster.start()).endpoint
        url = await created(endpoint, topic, security)
        assert (await send(url, gzip.compress(LINES), headers()))[1]["repeat"]
        assert len(await read(endpoint, topic, security)) == 30
        assert "repeat" not in (await send(url, LINES, headers("another")))[1]
        assert len(await read(endpoint, topic, security)) == 60
