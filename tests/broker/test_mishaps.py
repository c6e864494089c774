"""Rare orders of events, none of which may cost an acknowledged byte."""

import asyncio
import shutil

import pytest

from gazette.errors import InvariantError
from gazette.journal.client import JournalClient
from gazette.protocol import broker_pb2 as pb
from tests.broker.calls import Calls
from tests.broker.load import stored
from tests.support.brokers import BrokerCluster
from tests.support.etcd import RealEtcd
from tests.support.waiting import DEADLINE, eventually

NAME = "some/journal"


async def store_one_and_spool_two(calls, root):
    await calls.append(await calls.create(NAME), b"one ")
    await eventually(lambda: stored(root, NAME) == b"one ", "the first write to be stored")
    assert (await calls.append(NAME, b"two")).status == pb.OK


async def test_spools_are_persisted_when_etcd_comes_back_without_its_data(tmp_path):
    with RealEtcd() as etcd:
        async with BrokerCluster(etcd.endpoint, tmp_path) as brokers:
            async with Calls((await brokers.start()).endpoint) as calls:
                await store_one_and_spool_two(calls, tmp_path)
            etcd.kill()
            shutil.rmtree(etcd._directory / "data")
            await asyncio.to_thread(etcd.start)
            await eventually(lambda: stored(tmp_path, NAME) == b"one two", "the spool")


async def test_a_broker_that_fails_persists_its_spools_first(brokers, tmp_path):
    def fail(journals):
        raise InvariantError("a defect")

    broker = await brokers.start()
    async with Calls(broker.endpoint) as calls:
        await store_one_and_spool_two(calls, tmp_path)
    brokers.brokers.remove(broker)
    broker.broker._view.observe(fail)
    await brokers.start()
    with pytest.raises(InvariantError):
        await broker.running
    assert stored(tmp_path, NAME) == b"one two"


async def test_the_first_write_after_a_suspension_is_stored_at_once(brokers, tmp_path):
    """Or a broker that replaced all replicas would resume at the same offset again."""
    endpoint = (await brokers.start()).endpoint
    async with Calls(endpoint) as calls, JournalClient(endpoint, patience=DEADLINE) as client:
        await store_one_and_spool_two(calls, tmp_path)
        assert await client.suspend(NAME, force=True)
        await client.append(NAME, b" three")
        await eventually(lambda: stored(tmp_path, NAME) == b"one two three", "the write")


async def test_an_abandoned_suspension_cannot_land_after_a_later_append(brokers, monkeypatch):
    broker = await brokers.start()
    etcd, delayed = broker.broker._etcd, asyncio.get_running_loop().create_future()
    txn = etcd.txn

    async def delay(*arguments):
        monkeypatch.undo()
        delayed.set_result(arguments)
        await asyncio.Event().wait()

    async with Calls(broker.endpoint) as calls:
        await calls.append(await calls.create(NAME))
        monkeypatch.setattr(etcd, "txn", delay)
        suspending = asyncio.create_task(calls.append(NAME, suspend=pb.AppendRequest.SUSPEND_NOW))
        arguments = await delayed
        suspending.cancel()
        assert (await calls.append(NAME, b"acknowledged")).status == pb.OK
        assert not (await txn(*arguments)).succeeded
        assert await calls.content(NAME) == b"acknowledged"
