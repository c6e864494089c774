import asyncio
import contextlib
import subprocess
import sys
import zlib

import pytest

import gazette
from examples.stream_sum.app import Chunk, InRocksDB, InSQLite, Sum, chunks, sums
from examples.stream_sum.generator import Generator, WrongSum
from gazette.fragment.cover import CoverSet
from gazette.fragment.stores import Stores, list_fragments
from gazette.journal.client import JournalClient
from tests.support.brokers import BrokerProcess
from tests.support.consumers import ROOT, ConsumerProcess, failure_of, running
from tests.support.dev import DevProcess
from tests.support.etcd import RealEtcd
from tests.support.waiting import eventually


def test_one_command_runs_it():
    command = [sys.executable, "-m", "examples.stream_sum", "--streams=20", "--store=rocksdb"]
    printed = subprocess.check_output(command, cwd=ROOT, text=True, timeout=200)
    assert "All 20 sums are right." in printed


async def test_gap_or_repeat_fails_the_shard(tmp_path):
    with DevProcess(tmp_path) as dev:
        async with running(InSQLite, dev) as client:
            await client.publish(chunks, [Chunk("gap", 1, b"a"), Chunk("gap", 3, b"c")])
            assert "stream gap: chunk 3 after 1" in await failure_of(client)
    with DevProcess(tmp_path / "second") as dev:
        async with running(InRocksDB, dev) as client:
            await client.publish(chunks, [Chunk("repeat", 1, b"a")] * 2)
            assert "stream repeat: chunk 1 after 1" in await failure_of(client)


@pytest.mark.parametrize("fault", ["wrong", "repeated"])
def test_generator_rejects_a_wrong_or_repeated_sum(fault):
    generator = Generator(client=None, chunks_per_stream=1)
    first, _ = generator.interleave(1)
    right = Sum(first.stream, 1, zlib.crc32(first.data))
    if fault == "repeated":
        generator.check(right)
    with pytest.raises(WrongSum):
        generator.check(Sum(first.stream, 1, right.checksum ^ (fault == "wrong")))


@pytest.mark.long
async def test_sums_stay_exact_while_brokers_and_consumers_are_killed(tmp_path):
    flags = "--broker.default-store=file:///", "--broker.default-replication=2", "--etcd.lease=60s"
    with contextlib.ExitStack() as stack:
        etcd = stack.enter_context(RealEtcd()).endpoint
        brokers = [BrokerProcess(etcd, tmp_path, *flags, zone=zone).launch() for zone in "abc"]
        for broker in brokers:
            stack.callback(broker.kill)
        for broker in brokers:
            stack.enter_context(broker)

        def start_consumer(name):
            application = "examples.stream_sum.app:InSQLite"
            return stack.enter_context(
                ConsumerProcess(application, brokers[0].endpoint, etcd, tmp_path, name, flags[2])
            )

        consumers = [start_consumer(f"consumer-{n}") for n in range(3)]
        for consumer in consumers:
            consumer.wait_ready()
        consumers[0].wait_settled(2)

        async def kill_broker(broker):
            broker.kill()
            await asyncio.to_thread(broker.start)

        async def kill_consumer(index):
            consumers[index].kill()
            consumers[index] = start_consumer(f"consumer-{index}-again")

        faults = [
            lambda: kill_consumer(0),
            lambda: kill_broker(brokers[1]),
            lambda: asyncio.gather(kill_broker(brokers[0]), kill_consumer(1)),
        ]
        async with (
            gazette.AsyncClient(brokers[0].endpoint, patience=None) as client,
            JournalClient(brokers[2].endpoint, patience=None) as journals,
        ):
            await run_under(faults, client, journals, Stores(tmp_path).get("file:///"))


async def run_under(faults, client, journals, store):
    generator, done, published = Generator(client, chunks_per_stream=20), asyncio.Event(), 0

    async def publish():
        nonlocal published
        while not done.is_set():
            await generator.publish(10)
            published += 10
            await eventually(lambda n=published: n - generator.verified < 100, "sums", timeout=200)

    async def recovered():
        """Two copies survive one loss at a time, so all but the open spools must be stored."""
        for journal in await journals.list(""):
            await journals.append(journal.spec.name)  # Needs every replica.
            last = (await journals.fragments(journal.spec.name))[-1:]
            stored = CoverSet(list_fragments(store, journal.spec.name))
            if last and not stored.covers(0, last[0].spec.begin):
                return False
        return True

    async with asyncio.TaskGroup() as tasks:
        publishing = tasks.create_task(publish())
        verifying = tasks.create_task(generator.verify(10**9, patience=200))
        for fault in faults:
            await eventually(recovered, "every journal to be whole", timeout=200)
            await fault()
            target = published + 20
            await eventually(lambda t=target: generator.verified >= t, "progress", timeout=200)
        done.set()
        await publishing
        await eventually(lambda: generator.verified == published, "every sum")
        verifying.cancel()
    assert len([total async for total in client.read(sums)]) == published
