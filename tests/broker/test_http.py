import asyncio
import re

import aiohttp
import pytest

from gazette.protocol import broker_pb2 as pb
from tests.support.vectors import vector_cases
from tests.support.waiting import eventually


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
        ("/no/such", 404, "JOURNAL_NOT_FOUND"),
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


async def test_go_s_exchanges_hold(calls, http):
    cases = vector_cases("http.jsonl")
    flags = {"readonly": pb.JournalSpec.O_RDONLY, "writeonly": pb.JournalSpec.O_WRONLY}
    stores = ["file:///frags/"]
    for name in ("empty", "notes", *flags):
        await calls.create(f"web/{name}", stores=stores, codec=pb.NONE, flags=flags.get(name, 0))
    await calls.create("web/rolled", stores=stores, length=1024)

    # This broker caps replication, so no journal of its own is short of brokers.
    for case in (c for c in cases if not c["target"].startswith(("/v1/", "/web/short"))):
        if "X-Fragment-Location" in case["headers"]:
            await eventually(lambda: calls.persisted("web/rolled"), "the fragment to be stored")
        response = await http.request(case["method"], case["target"], data=case.get("request_body"))
        if case["status"] == 500:  # We give these refusals a more telling status.
            assert response.status in (403, 404), case
        else:
            assert response.status == case["status"], case
        for header, value in case["headers"].items():
            if re.match("X-Commit|X-Write|X-Fragment-(Name|Location)|Content-Range", header):
                assert response.headers[header] == value, case
            elif case["status"] < 400:
                assert header in response.headers, case
        if case.get("left_open"):
            await http.put("/web/notes", data=b'{"c":3}\n')
            assert await response.content.readexactly(len(case["body"])) == case["body"].encode()
            response.close()
        elif case["status"] != 400:
            assert await response.text() == case["body"], case
