"""A shard comes back by itself from a failure of the machine, and not from one of its code."""

import asyncio
import errno
import os
import sqlite3

import aiohttp
import httpx
import pytest

from gazette.consumer.replica.failures import is_disk_full, may_pass
from gazette.errors import DataError
from tests.consumer.replica.test_recovery import count
from tests.support.apps import Click, counter
from tests.support.consumers import assert_each_total_once, failure_of, running, settled
from tests.support.waiting import eventually

FULL = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def sqlite_error(*statements):
    database = sqlite3.connect(":memory:")
    with pytest.raises(sqlite3.Error) as raised:
        database.executescript(";".join(statements))
    database.close()
    return raised.value


def caused_by(cause):
    error = RuntimeError("a library's own")
    error.__cause__ = cause
    return error


def test_only_failures_of_the_machine_or_the_network_may_pass():
    full = sqlite_error("pragma max_page_count=2", "create table t as select zeroblob(99999)")
    rocks = Exception(f"IO error: While appending to file: 000004.log: {FULL.strerror}")
    assert all(may_pass(each) and is_disk_full(each) for each in (FULL, full, rocks))
    assert may_pass(refused := caused_by(ConnectionRefusedError())) and not is_disk_full(refused)
    lasting = KeyError("user"), DataError("gone"), sqlite_error("select * from absent")
    assert not any(map(may_pass, lasting))


@pytest.mark.parametrize("reply", [b"", b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf"])
async def test_a_service_that_hangs_up_may_come_back(reply):
    async def hang_up(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(reply)
        writer.close()

    async with await asyncio.start_server(hang_up, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        async with aiohttp.ClientSession() as session, httpx.AsyncClient(trust_env=False) as client:
            with pytest.raises(aiohttp.ClientError) as first:
                await (await session.post(url)).read()
            with pytest.raises(httpx.TransportError) as second:
                await client.post(url)
    assert may_pass(first.value) and may_pass(second.value)


def filling(name, is_full):
    class Filling(counter(name)):
        def finalize(self, txn):
            if is_full():
                raise FULL

    return Filling


async def test_a_shard_comes_back_once_its_disk_has_room(dev):
    is_full = False
    application = filling("filled", lambda: is_full)
    async with running(application, dev) as client:
        assert await count(client, application) == 1
        is_full = True
        await client.publish(application.clicks, Click("ann"))
        assert FULL.strerror in await failure_of(client)
        is_full = False
        await settled(client)
        assert await count(client, application) == 3
        assert_each_total_once([t async for t in client.read(application.totals)], {"ann": 3})


async def test_a_primary_whose_disk_stays_full_gives_way_to_its_standby(dev):
    cramped, roomy = filling("cramped", lambda: True), filling("cramped", lambda: False)
    async with running(cramped, dev, zone="east") as first:
        await settled(first)
        async with running(roomy, dev, zone="west") as second:
            await settled(second, replicas=2)
            await second.publish(roomy.clicks, Click("ann"))

            async def published():
                return [each.total async for each in second.read(roomy.totals)]

            assert await eventually(published, "the standby to take over") == [1]
