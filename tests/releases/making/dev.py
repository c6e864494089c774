"""A `gazette dev` folder that was stopped once, and then killed.

The counters have timers set, windows open and a transaction uncommitted. The shop has been split,
and has dead letters and more producers than a checkpoint holds.
"""

import asyncio
import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from pathlib import Path
from unittest import mock

import msgspec

import gazette
from gazette.broker.dev import DevCluster
from gazette.consumer.deaths import record
from gazette.consumer.txn.processor import Processor
from gazette.journal.client import JournalClient
from gazette.store import RocksDBStore, SQLiteStore
from tests.releases import shop
from tests.releases.apps import APPLICATIONS, COMMITTED, USERS, Click, clicks, gazctl
from tests.releases.making.archives import archive
from tests.releases.shop import BUYERS, Order, Shop
from tests.support.waiting import eventually

_IN_2020 = 1_600_000_000_000_000


@contextlib.asynccontextmanager
async def running(folder):
    async with DevCluster(folder, port=0, etcd_port=0) as dev, contextlib.AsyncExitStack() as stack:
        broker, clients = dev.broker_endpoint, {}
        for application in APPLICATIONS:
            serving = gazette.serve(application, broker=broker, etcd=dev.etcd_endpoint, port=0)
            client = gazette.AsyncClient(broker, consumer=await stack.enter_async_context(serving))
            clients[application] = await stack.enter_async_context(client)
        yield dev, clients


async def count(clients, seconds):
    for second in seconds:
        position = await clients[APPLICATIONS[0]].publish(clicks, [Click(u, second) for u in USERS])
        for application, client in clients.items():
            for user in USERS:
                assert await client.query(application.count, user=user, after=position) == second


async def go_shopping(broker, etcd):
    failing = [Order(BUYERS[0], "odd", 0), Order(BUYERS[1], "new", 0)]
    for order in failing + [Order(user, "tea", 1) for user in BUYERS * 50]:
        async with gazette.AsyncClient(broker) as client:  # Each is a producer.
            position = await client.publish(shop.orders, order)
    Shop.unfoldable = "odd"
    async with (
        gazette.serve(Shop, broker=broker, etcd=etcd, port=0) as address,
        gazette.AsyncClient(broker, consumer=address) as client,
    ):
        await client.query(Shop.spent, user=BUYERS[0], after=position)
        command = ["-m", "gazette.cli.gazctl", "shards", "split", "-l", "id"]
        command.append(f"--consumer.address={address}")
        await asyncio.to_thread(subprocess.check_call, [sys.executable, *command])
        for user in BUYERS:
            await client.query(Shop.spent, user=user, after=position)
    assert (await gazctl(broker, "dead-letters list shop")).count("waiting") == 2


async def read_names(broker, etcd, folder):
    async def are_read():
        return len([row async for row in client.read(shop.names)]) == 2

    folder.mkdir()
    (folder / "a.csv").write_text(shop.NAMES)
    async with (
        gazette.serve(shop.name_files(folder), broker=broker, etcd=etcd, port=0),
        gazette.AsyncClient(broker) as client,
    ):
        await eventually(are_read, "the file's rows")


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
    async with running(folder) as (dev, clients):
        await count(clients, [1, 2])
        await shop.load_prices(dev.broker_endpoint, folder.parent)
    async with running(folder) as (dev, clients):
        await go_shopping(dev.broker_endpoint, dev.etcd_endpoint)
        await read_names(dev.broker_endpoint, dev.etcd_endpoint, folder.parent / "names")
        await count(clients, range(3, COMMITTED + 1))
        await leave_open(dev.broker_endpoint, clients[APPLICATIONS[0]])
        os.kill(os.getpid(), signal.SIGKILL)


def write(folder):
    class Term(record.Term, frozen=True):
        def __post_init__(self):
            msgspec.structs.force_setattr(self, "whereabouts", "nowhere")

    with (
        mock.patch.object(Processor, "_now", lambda self: _IN_2020),
        # These two would store paths of this machine.
        mock.patch.object(record, "Term", Term),
        mock.patch("traceback.format_exception", traceback.format_exception_only),
    ):
        asyncio.run(live_and_die(folder))


def make(into):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "dev"
        writer = multiprocessing.get_context("spawn").Process(target=write, args=[folder])
        writer.start()
        writer.join()
        assert writer.exitcode == -signal.SIGKILL
        archive(folder, into)
