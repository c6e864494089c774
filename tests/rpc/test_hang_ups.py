"""A caller that leaves is no fault of the server's."""

import asyncio
import logging

from aiohttp import web

from gazette.rpc.server import Server
from tests.support.consumers import http_get


async def test_a_reader_that_hangs_up_leaves_no_traceback_but_a_fault_does(caplog):
    ended = asyncio.Event()

    async def stream(request):
        response = web.StreamResponse()
        await response.prepare(request)
        request.transport.abort()  # As a reset that the loop has yet to pass on to the handler.
        try:
            await response.write(b"more")
        finally:
            ended.set()

    async def fail(request):
        raise ConnectionResetError("of another connection")

    server = Server("127.0.0.1", 0)
    server.http.add_routes([web.get("/stream", stream), web.get("/fail", fail)])
    await server.start()
    try:
        _, writer = await asyncio.open_connection("127.0.0.1", server.port)
        writer.write(b"GET /stream HTTP/1.1\r\nHost: here\r\n\r\n")
        await ended.wait()
        writer.close()
        assert (await asyncio.to_thread(http_get, f"{server.endpoint}/fail"))[0] == 500
    finally:
        await server.stop(1)
    errors = [str(each.exc_info[1]) for each in caplog.records if each.levelno >= logging.ERROR]
    assert errors == ["of another connection"]
