import asyncio
import io
import json
import re

import aiohttp
import pytest

from gazette.protocol import broker_pb2 as pb
from gazette.protocol.labels import label_set
from tests.broker.calls import Calls
from tests.support.ports import free_port
from tests.support.vectors import vector_cases
from tests.support.waiting import eventually

GO_ENDPOINT = "http://127.0.0.1:21001"
NDJSON = "application/x-ndjson"


@pytest.fixture
async def http(cluster):
    async with aiohttp.ClientSession(cluster.broker_endpoint) as session:
        yield session


async def exchange(cluster, request, *, half_close=False):
    """The raw reply, since aiohttp's client hides trailers."""
    reader, writer = await asyncio.open_connection("127.0.0.1", cluster.broker_port)
    writer.write(request.encode())
    if half_close:
        writer.write_eof()
    try:
        return (await reader.read()).decode()
    finally:
        writer.close()


async def test_what_is_put_can_be_got(cluster, calls, http, name):
    await calls.create(name)
    put = await http.put(f"/{name}", data=b"hello\n")
    assert (put.status, put.headers["X-Commit-End"]) == (204, "6")
    for _ in range(2):  # The second reuses the connection.
        got = await http.get(f"/{name}?offset=1")
        assert (got.status, await got.read()) == (206, b"ello\n")
    reply = await exchange(cluster, f"GET /{name} HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n")
    assert reply.endswith("6\r\nhello\n\r\n0\r\nX-Close-Error: OFFSET_NOT_YET_AVAILABLE\r\n\r\n")


async def test_a_blocking_get_follows_puts(calls, http, name):
    await calls.create(name)
    await http.put(f"/{name}", data=b"one\n")
    async with http.get(f"/{name}?block=true") as response:
        assert await response.content.readline() == b"one\n"
        await http.put(f"/{name}", data=b"two\n")
        assert await response.content.readline() == b"two\n"


@pytest.mark.parametrize(
    "rest", ["Content-Length: 9\r\n\r\nhalf", "Transfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n"]
)
async def test_a_truncated_put_rolls_back(cluster, calls, name, rest):
    await calls.create(name)
    reply = await exchange(cluster, f"PUT /{name} HTTP/1.1\r\nHost: x\r\n{rest}", half_close=True)
    assert " 204 " not in reply
    await calls.append(name, b"whole")
    assert await calls.content(name) == b"whole"


@pytest.mark.parametrize(
    ("target", "status", "text"),
    [
        ("/no/such", 404, "JOURNAL_NOT_FOUND\n"),
        ("/clicks", 404, "JOURNAL_NOT_FOUND: a topic's journals are <topic>/part-000"),
        ("/", 400, "/debug/status"),
        ("/query/total?user=ann", 400, "a consumer's port"),
        ("/no/such?offset=99999999999999999999", 400, "offset"),
        ("/no/such?colour=red", 400, "colour"),
        ("/line%0Abreak", 400, "journal"),
        ("/v1/journals/list", 501, "Not Implemented"),
    ],
)
async def test_a_refusal_names_its_cause(http, target, status, text):
    response = await http.get(target)
    assert response.status == status
    assert text in await response.text()


async def test_a_post_is_told_to_use_put(http, name):
    response = await http.post(f"/{name}", data=b"x")
    assert response.status == 400
    assert "append with PUT" in await response.text()


async def test_the_json_routes_stream_results_and_name_what_is_wrong(calls, http, name):
    await calls.append(await calls.create(name), b"hello")
    read = await http.post("/v1/journals/read", json={"journal": name, "offset": "1"})
    results = [json.loads(line)["result"] for line in (await read.text()).splitlines()]
    assert [each["content"] for each in results] == [None, "ZWxsbw==", None]
    for body, cause in [
        (b'{"journal": "x"}', "journal"),
        (b'{"colour": 1}', "colour"),
        (b"\xff", "not a ReadRequest"),
        (b"[]", "must be an object"),
        (bytes(1 << 20 | 1), "the limit is 1048576"),
    ]:
        refused = await http.post("/v1/journals/read", data=io.BytesIO(body))
        assert refused.status == 400
        assert cause in (await refused.json())["error"]["message"]


async def test_only_listed_origins_are_allowed_and_only_on_the_json_routes(brokers):
    broker = await brokers.start(allowed_origins=["http://good.example"])
    async with aiohttp.ClientSession(broker.endpoint) as http:
        for method, path, origin, is_allowed in [
            ("OPTIONS", "/v1/journals/list", "http://good.example", True),
            ("POST", "/v1/journals/list", "http://good.example", True),
            ("POST", "/v1/journals/list", "http://good.example.evil", False),
            ("GET", "/some/journal", "http://good.example", False),
        ]:
            response = await http.request(method, path, headers={"Origin": origin})
            allowed = response.headers.get("Access-Control-Allow-Origin")
            assert allowed == (origin if is_allowed else None)


async def test_debug_routes_can_be_kept_to_their_own_port(brokers):
    port = free_port()
    broker = await brokers.start(debug_port=port, debug_private=True)
    for endpoint, status in [(broker.endpoint, 404), (f"http://127.0.0.1:{port}", 200)]:
        for route in ("ready", "metrics", "status", "status/overview"):
            async with aiohttp.request("GET", f"{endpoint}/debug/{route}") as response:
                assert response.status == status


def steady_lines(text):
    """JSON lines, less what varies from run to run."""
    varying = "clusterId|memberId|revision|raftTerm|modRevision|createRevision"
    text = re.sub(rf'"({varying})":"\d+"', r'"\1":""', text)
    return [json.loads(re.sub(r"127.0.0.1:\d+", "", line)) for line in text.splitlines()]


async def test_go_s_exchanges_hold(brokers):
    cases = vector_cases("http.jsonl")
    broker = await brokers.start(id="broker-1")
    async with Calls(broker.endpoint) as calls, aiohttp.ClientSession(broker.endpoint) as http:
        await replay(cases, calls, http)


async def replay(cases, calls, http):
    flags = {"readonly": pb.JournalSpec.O_RDONLY, "writeonly": pb.JournalSpec.O_WRONLY}
    shared = {"stores": ["file:///frags/"], "labels": label_set({"content-type": NDJSON})}
    plain = shared | {"codec": pb.NONE, "length": 64 << 20}
    for name in ("empty", "notes", *flags):
        await calls.create(f"web/{name}", flags=flags.get(name, 0), **plain)
    await calls.create("web/short", replication=3, **plain)
    await calls.create("web/rolled", length=1024, **shared)

    for case in cases:
        if "X-Fragment-Location" in case["headers"]:
            await eventually(lambda: calls.persisted("web/rolled"), "the fragment to be stored")
        response = await http.request(case["method"], case["target"], data=case.get("request_body"))
        if case["status"] == 500:  # We give these refusals a more telling status.
            assert response.status in (400, 403, 404, 503), case
        else:
            assert response.status == case["status"], case
        for header, value in case["headers"].items():
            if re.match("X-Commit|X-Write|X-Fragment-(Name|Location)|Content-Range", header):
                assert response.headers[header] == value, case
            elif header in ("X-Route-Token", "Location"):
                assert response.headers[header] == value.replace(GO_ENDPOINT, calls.endpoint), case
            elif case["status"] < 400 and not header.startswith("Grpc-"):
                assert header in response.headers, case
        if case.get("left_open"):
            await http.put("/web/notes", data=b'{"c":3}\n')
            assert await response.content.readexactly(len(case["body"])) == case["body"].encode()
            response.close()
        elif case["target"].startswith("/v1/") and response.status != 400:
            assert steady_lines(await response.text()) == steady_lines(case["body"])
        elif response.status != 400:
            assert await response.text() == case["body"], case
