"""The proxies do what the faults' names say."""

import asyncio
import contextlib
import os
import sys

import pytest

from tests.chaos.network import Network, Spoiler
from tests.support.waiting import eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="callers are found in /proc")

US, THEM = frozenset(["us"]), frozenset(["echo"])


@pytest.fixture
async def network():
    async def echo(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(1 << 16):
                network.received += data
                writer.write(data)
                await writer.drain()

    network = Network()
    network.received, network.pids = bytearray(), lambda: {os.getpid(): "us"}
    async with await asyncio.start_server(echo, "127.0.0.1", 0) as server:
        await network.add_door("echo", server.sockets[0].getsockname()[1])
        yield network
        network.close()


@pytest.fixture
async def link(network):
    reader, writer = await asyncio.open_connection("127.0.0.1", network.doors["echo"].port)
    with contextlib.closing(writer):
        yield reader, writer


@pytest.mark.parametrize(("ends", "received"), [((US, THEM), b""), ((THEM, US), b"hello")])
async def test_a_cut_holds_one_direction_and_delivers_it_late(network, link, ends, received):
    reader, writer = link
    with network.spoiling(spoiler := Spoiler(*ends)):
        writer.write(b"hello")
        await eventually(lambda: spoiler.bytes_hit == 5)
        assert network.received == received
    assert await reader.readexactly(5) == b"hello"


async def test_a_cut_spares_other_callers(network, link):
    reader, writer = link
    data = os.urandom(8 << 20)
    with network.spoiling(spoiler := Spoiler(frozenset(["another"]), THEM)):
        writer.write(data)
        assert await reader.readexactly(len(data)) == data
    assert not spoiler.bytes_hit


async def test_a_request_arrives_though_its_reply_is_lost(network, link):
    reader, writer = link
    with network.spoiling(Spoiler(THEM, US, loses_replies=True)):
        writer.write(b"hello")
        with contextlib.suppress(ConnectionResetError):
            assert await reader.read() == b""
    assert network.received == b"hello"


async def test_a_request_arrives_after_its_caller_has_gone_and_its_retry_has_passed(network, link):
    reader, writer = link
    with network.spoiling(spoiler := Spoiler(US, THEM, hangs_up=True)):
        writer.write(b"first")
        with contextlib.suppress(ConnectionResetError):
            assert await reader.read() == b""
    reader, writer = await asyncio.open_connection("127.0.0.1", network.doors["echo"].port)
    with contextlib.closing(writer):
        writer.write(b"retry")
        assert await reader.readexactly(5) == b"retry"
    spoiler.deliver_late()
    await eventually(lambda: network.received == b"retryfirst")


async def test_a_closed_door_refuses(network):
    network.doors["echo"].close()
    with pytest.raises(ConnectionRefusedError):
        await asyncio.open_connection("127.0.0.1", network.doors["echo"].port)
