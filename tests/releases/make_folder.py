"""Archives a `gazette dev` folder that this version wrote and was killed in.

    unshare -r --uts sh -c 'hostname localhost && python -m tests.releases.make_folder'

Run it once for each release that changes a stored format, and keep the earlier archives. It needs
the namespace to hide the machine's name, which RocksDB writes into its tables.
"""

import asyncio
import contextlib
import gzip
import importlib.metadata
import multiprocessing
import os
import signal
import socket
import sys
import tarfile
import tempfile
import threading
from pathlib import Path
from unittest import mock

import gazette
from gazette.broker.dev import DevCluster
from gazette.consumer.txn.processor import Processor
from gazette.journal.client import JournalClient
from gazette.store import RocksDBStore, SQLiteStore
from tests.releases.apps import APPLICATIONS, COMMITTED, USERS, Click, clicks
from tests.support.waiting import eventually

HERE = Path(__file__).parent
_IN_2020 = 1_600_000_000_000_000


@contextlib.asynccontextmanager
async def running(folder):
    async with DevCluster(folder, port=0, etcd_port=0) as dev, contextlib.AsyncExitStack() as stack:
        broker, clients = dev.broker_endpoint, {}
        for application in APPLICATIONS:
            serving = gazette.serve(application, broker=broker, etcd=dev.etcd_endpoint, port=0)
            client = gazette.AsyncClient(broker, consumer=await stack.enter_async_context(serving))
            clients[application] = await stack.enter_async_context(client)
        yield broker, clients


async def count(clients, seconds):
    for second in seconds:
        position = await clients[APPLICATIONS[0]].publish(clicks, [Click(u, second) for u in USERS])
        for application, client in clients.items():
            for user in USERS:
                assert await client.query(application.count, user=user, after=position) == second


async def leave_open(broker, client):
    """Stop every shard between writing its outputs and committing its store."""
    RocksDBStore.commit = SQLiteStore.commit = lambda *_: threading.Event().wait()
    await client.publish(clicks, [Click(user, COMMITTED + 1) for user in USERS])
    async with JournalClient(broker) as journals:

        async def are_pending():
            names = [application.outputs[0].journal_names()[0] for application in APPLICATIONS]
            content = b"".join(
                [chunk.data for name in names async for chunk in journals.read(name)]
            )
            return content.count(b'"n":%d' % (COMMITTED + 1)) == len(USERS) * len(APPLICATIONS)

        await eventually(are_pending, "the open transactions' outputs")


async def live_and_die(folder):
    # A clean stop leaves fragments and hints. The kill leaves spools.
    async with running(folder) as (_, clients):
        await count(clients, [1, 2])
    async with running(folder) as (broker, clients):
        await count(clients, range(3, COMMITTED + 1))
        await leave_open(broker, clients[APPLICATIONS[0]])
        os.kill(os.getpid(), signal.SIGKILL)


def write(folder):
    with mock.patch.object(Processor, "_now", lambda self: _IN_2020):
        asyncio.run(live_and_die(folder))


def check_is_anonymous(folder):
    for path in filter(Path.is_file, folder.rglob("*")):
        content = path.read_bytes()
        content = gzip.decompress(content) if path.suffix == ".gz" else content
        for place in (folder.parent, HERE.parents[1], sys.prefix, f"{tempfile.gettempdir()}/"):
            assert os.fsencode(place) not in content, f"{path} mentions {place}"


def without_owner(entry):
    return entry.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main():
    if socket.gethostname() != "localhost":
        sys.exit(__doc__)
    archive = HERE / f"dev-{importlib.metadata.version('gazette-streams')}.tar.xz"
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TMPDIR"] = scratch
        folder = Path(scratch) / "dev"
        writer = multiprocessing.get_context("spawn").Process(target=write, args=[folder])
        writer.start()
        writer.join()
        assert writer.exitcode == -signal.SIGKILL
        check_is_anonymous(folder)
        with tarfile.open(archive, "x:xz") as tar:
            tar.add(folder, "dev", filter=without_owner)
    print(f"Wrote {archive.name}")


if __name__ == "__main__":
    main()
