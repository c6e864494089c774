import asyncio
import contextlib
import sqlite3
import subprocess
import sys

import pytest

from gazette.errors import DataError, InvalidInput, Unavailable
from gazette.etcd.client import EtcdClient
from gazette.etcd.embedded.server import EmbeddedEtcd
from gazette.etcd.endpoints import HistoryLost
from gazette.etcd.operations import Put
from tests.support.waiting import eventually

SERVE = """
import asyncio, pathlib, sys
from gazette.etcd.embedded.server import EmbeddedEtcd
async def main():
    server = EmbeddedEtcd(pathlib.Path(sys.argv[1]))
    await server.start()
    print(server.endpoint, flush=True)
    await asyncio.sleep(300)
asyncio.run(main())
"""


@contextlib.asynccontextmanager
async def serving(path, **options):
    server = EmbeddedEtcd(path, **options)
    await server.start()
    try:
        async with EtcdClient([server.endpoint]) as etcd:
            yield server, etcd
    finally:
        await server.stop()


async def test_a_kill_loses_no_acknowledged_write_and_ends_every_lease(tmp_path):
    path, acknowledged = tmp_path / "etcd.db", []

    async def write_pairs(etcd):
        with pytest.raises(Unavailable):
            for n in range(100_000):
                await etcd.txn([], [Put(f"/a/{n}", b""), Put(f"/b/{n}", b"")])
                acknowledged.append(n)

    with subprocess.Popen([sys.executable, "-c", SERVE, path], stdout=subprocess.PIPE) as process:
        try:
            etcd = EtcdClient([process.stdout.readline().decode().strip()], timeout=2)
            lease, _ = await etcd.grant(600)
            await etcd.put("/member", b"", lease)
            origin = (await etcd.snapshot("/")).origin
            writing = asyncio.create_task(write_pairs(etcd))
            await eventually(lambda: len(acknowledged) > 20)
        finally:
            process.kill()
    await writing
    await etcd.close()

    async with serving(path) as (_, etcd):
        assert len(await etcd.get_prefix("/a/")) == len(await etcd.get_prefix("/b/"))
        assert await etcd.get(f"/b/{acknowledged[-1]}")
        assert (await etcd.snapshot("/")).origin == origin
        assert await etcd.get("/member") is None and await etcd.renew(lease) == 0


async def test_history_is_bounded(tmp_path):
    async with serving(tmp_path / "etcd.db", history=8) as (_, etcd):
        old = await etcd.put("/old", b"kept")
        revisions = [await etcd.put("/k", b"") for _ in range(50)]
        with pytest.raises(HistoryLost):
            await anext(etcd.watch("/", old))
        async with contextlib.aclosing(etcd.watch("/", revisions[-8])) as commits:
            assert (await anext(commits)).revision == revisions[-7]
        assert (await etcd.get("/old")).value == b"kept"
    with contextlib.closing(sqlite3.connect(tmp_path / "etcd.db")) as db:
        assert db.execute("SELECT count(*) FROM versions").fetchone()[0] <= 13


async def test_a_port_or_file_in_use_is_named(tmp_path):
    async with serving(tmp_path / "etcd.db") as (server, _):
        with pytest.raises(InvalidInput, match=f"127.0.0.1:{server.port}.*in use.*--etcd-port"):
            await EmbeddedEtcd(tmp_path / "other.db", port=server.port).start()
        with pytest.raises(InvalidInput, match=r"etcd\.db is in use"):
            await EmbeddedEtcd(tmp_path / "etcd.db").start()


async def test_a_newer_or_foreign_file_is_refused_and_left_alone(tmp_path):
    async with serving(tmp_path / "newer.db"):
        pass
    with contextlib.closing(sqlite3.connect(tmp_path / "newer.db")) as db:
        db.execute("PRAGMA user_version = 2")
    with pytest.raises(DataError, match="format version 2"):
        await EmbeddedEtcd(tmp_path / "newer.db").start()

    (tmp_path / "notes").write_text("not a database\n" * 100)
    with pytest.raises(DataError, match="notes"):
        await EmbeddedEtcd(tmp_path / "notes").start()
    assert (tmp_path / "notes").read_text() == "not a database\n" * 100


def test_only_loopback_is_accepted(tmp_path):
    with pytest.raises(InvalidInput, match="loopback only"):
        EmbeddedEtcd(tmp_path / "etcd.db", host="0.0.0.0")
