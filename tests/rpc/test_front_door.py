"""The front door between plain sockets, on the loop that servers really use."""

import asyncio
import contextlib
import os
import stat

import pytest

from gazette.rpc.front_door import FrontDoor
from gazette.rpc.loops import run
from gazette.rpc.private_socket import PrivateSocket

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"


@contextlib.asynccontextmanager
async def visit(*pieces):
    """Send the pieces. Yield the kind of server reached, and the streams of both ends."""
    arrivals = asyncio.Queue()

    def http_protocol():
        return asyncio.StreamReaderProtocol(
            asyncio.StreamReader(), lambda *streams: arrivals.put_nowait(("http", streams))
        )

    private = PrivateSocket()
    inner = await asyncio.start_unix_server(
        lambda *streams: arrivals.put_nowait(("grpc", streams)), private.path
    )
    private.hide()
    door = FrontDoor(private.path, http_protocol)
    public = await asyncio.get_running_loop().create_server(door.accept, "127.0.0.1", 0)
    client = await asyncio.open_connection(*public.sockets[0].getsockname())
    for piece in pieces:
        client[1].write(piece)
        await asyncio.sleep(0.001)  # Only makes a separate read likely; nothing depends on it.
    kind, server = await arrivals.get()
    try:
        yield kind, client, server
    finally:
        for _, writer in (client, server):
            writer.transport.abort()
        public.close()
        inner.close()
        await door.close()
        private.close()


@pytest.mark.parametrize(
    ("opening", "expected"),
    [(PREFACE, "grpc"), (b"PUT /a HTTP/1.1\r\n", "http"), (b"PRI * HTTP/1.1\r\n", "http")],
)
@pytest.mark.parametrize("size", [1, 100])
def test_first_bytes_choose_the_server_and_reach_it_however_they_are_cut(opening, expected, size):
    async def scenario():
        pieces = [opening[at : at + size] for at in range(0, len(opening), size)]
        async with visit(*pieces) as (kind, _, (reader, _)):
            return kind, await reader.readexactly(len(opening))

    assert run(scenario()) == (expected, opening)


@pytest.mark.parametrize("upload", [True, False])
def test_a_stalled_reader_stops_the_writer_and_then_gets_every_byte(upload):
    block = os.urandom(1 << 20)

    async def scenario():
        async with visit(PREFACE) as (_, client, server):
            await server[0].readexactly(len(PREFACE))
            (_, writer), (reader, _) = (client, server) if upload else (server, client)
            blocks = 0
            with pytest.raises(TimeoutError):
                while blocks < 200:
                    writer.write(block)
                    blocks += 1
                    await asyncio.wait_for(writer.drain(), 0.2)
            writer.close()
            assert await reader.read() == block * blocks

    run(scenario())


def test_the_private_socket_is_born_where_only_its_owner_may_look():
    private = PrivateSocket()
    directory = os.path.dirname(private.path)
    assert stat.S_IMODE(os.stat(directory).st_mode) == 0o700
    private.close()
    assert not os.path.exists(directory)
