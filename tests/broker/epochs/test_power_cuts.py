"""Real brokers and a real etcd lose their power under load. What was not synced is dropped or torn.

POWER_CUT_SEEDS=n runs 4n cuts.
"""

import asyncio
import contextlib
import itertools
import json
import os
import random
import shutil
import signal
from collections import Counter
from functools import partial

import grpc
import pytest

from gazette.broker.spool.durable import DamagedSpool, DurableFile
from gazette.broker.spool.runs import read_runs
from gazette.etcd.client import EtcdClient
from gazette.fragment.cover import CoverSet
from gazette.fragment.stores import Stores, list_fragments
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.labels import label_set
from tests.broker.calls import Calls
from tests.broker.load import stored
from tests.chaos.processes import Processes
from tests.support import platters
from tests.support.dev import is_ready
from tests.support.etcd import RealEtcd
from tests.support.ports import free_port
from tests.support.waiting import eventually

JOURNALS = {"rolls/often": 4096, "rolls/never": 1 << 30}  # And the lengths of their fragments.
SEEDS = range(int(os.environ.get("POWER_CUT_SEEDS", "1")))


class Site:
    """Three brokers, each at a new address whenever it starts."""

    def __init__(self, processes, etcd, root, seed, **planted):
        self.counts, self._planted, self._epochs = Counter(), planted, {}
        self.chance, self.root = random.Random(seed), root
        self.acknowledged = {}  # By journal and offset.
        self.authors = dict.fromkeys(JOURNALS, 0)  # The latest whose fence was acknowledged.
        self._processes, self._etcd = processes, etcd
        self._running, self._serials = {}, itertools.count(1)
        self.store = root / "store"
        self.store.mkdir()
        self.disks = [self.new_disk() for _ in range(3)]

    def new_disk(self):
        return platters.mount(self.root / f"disk-{next(self._serials)}")

    async def launch(self, disk):
        port = free_port()
        command = ["gazette", "serve", "--broker.host=127.0.0.1", f"--broker.port={port}"]
        command += [f"--broker.dir={disk}", f"--broker.file-root={self.store}"]
        command += [f"--etcd.address={self._etcd.endpoint}", "--etcd.lease=10m"]
        process = await self._processes.start(
            command, self.root / "brokers.log", may_lose_power=True, **self._planted
        )
        self._running[disk] = process, f"http://127.0.0.1:{port}"

    async def begin(self, journals):
        await self.switch_on()
        async with self.calls() as calls:
            for journal in journals:
                await calls.create(journal, replication=3, length=JOURNALS[journal])
                self.acknowledged[journal] = {}
        await self.check_resumed()

    async def switch_on(self):
        for disk in self.disks:
            await self.launch(disk)

    async def stop(self, disks):
        for disk in disks:
            process, endpoint = self._running.pop(disk)
            await eventually(lambda at=endpoint: asyncio.to_thread(is_ready, at), "a broker")
            process.signal(signal.SIGTERM)
            await process.ended.wait()
            assert process.status == 0

    async def cut(self, **how):
        running = {process: disk for disk, (process, _) in self._running.items()}
        self._running.clear()
        for process in running:
            process.signal(signal.SIGSTOP)  # So that none sees another die.
        self._etcd.kill()
        for process in running:
            process.signal(signal.SIGKILL, helpers_too=True)
        await asyncio.gather(*(process.ended.wait() for process in running))
        dropped = [platters.cut(disk, self.chance, **how) for disk in running.values()]
        await asyncio.to_thread(self._etcd.start)
        async with EtcdClient([self._etcd.endpoint]) as client:  # In place of waiting them out.
            for lease in {held.lease for held in await client.get_prefix("/gazette/")} - {0}:
                await client.revoke(lease)
            epochs = await client.get_prefix("/gazette/epochs-v1/gazette/cluster#journals/")
        before, self._epochs = self._epochs, {e.key: json.loads(e.value)["members"] for e in epochs}
        assert self._epochs
        self.counts["power cuts"] += 1
        self.counts["that dropped writes"] += any(dropped)
        self.counts["during recovery"] += any(self._epochs[key] == before[key] for key in before)

    @contextlib.asynccontextmanager
    async def calls(self):
        _, endpoint = self._running[self.disks[0]]
        await eventually(lambda: asyncio.to_thread(is_ready, endpoint), "a broker to start")
        async with Calls(endpoint) as calls:
            yield calls

    async def check_resumed(self):
        """With no gap, at or past all that was acknowledged, and with the old authors fenced."""
        async with self.calls() as calls:
            for journal, appends in self.acknowledged.items():
                response = await eventually(partial(_try_to_append, calls, journal), journal)
                end = max((begin + len(each) for begin, each in appends.items()), default=0)
                assert end <= response.commit.end < end + (1 << 20), "acknowledged bytes are lost"
                authors = [int(label.value) for label in response.registers.labels]
                assert max(authors, default=0) >= self.authors[journal]
                # A new replica holds only the tail from before it joined.
                for disk in self.disks:
                    is_enough = partial(self._is_enough, disk, journal, response.commit.end)
                    await eventually(is_enough, "uploads")

    async def cut_under_load(self, **how):
        counts = dict.fromkeys(self.acknowledged, 0)

        async def write(journal, fences):
            while self._running:
                with contextlib.suppress(grpc.RpcError):
                    content = os.urandom(self.chance.choice([20, 700, 20_000]))
                    author = next(self._serials)
                    fence = (
                        {"union_registers": label_set({"author": str(author)})} if fences else {}
                    )
                    response = await calls.append(journal, content, **fence)
                    if response.status == pb.OK:
                        assert response.commit.begin not in self.acknowledged[journal]
                        self.acknowledged[journal][response.commit.begin] = content
                        self.authors[journal] = author if fences else self.authors[journal]
                        counts[journal] += 1

        async with self.calls() as calls, asyncio.TaskGroup() as writers:
            for journal, fences in itertools.product(counts, [True, False, False]):
                writers.create_task(write(journal, fences))
            await eventually(lambda: min(counts.values()) > 10, "some load")
            await self.cut(**how)

    def _is_enough(self, disk, journal, end):
        """Whether the store has all that the present replica on this disk lacks."""
        held = list(list_fragments(Stores(self.store).get("file:///"), journal))
        for path in disk.glob(f"{list(read_runs(disk))[-1]}.*.spool"):
            with contextlib.suppress(FileNotFoundError, DamagedSpool):  # Its broker is at work.
                record = DurableFile(path, create=False).recover()
                if record and record.fragment.journal == journal and record.fragment.length:
                    held.append(record.fragment)
        return CoverSet(held).covers(0, end)


async def _try_to_append(calls, journal):
    with contextlib.suppress(grpc.RpcError):
        response = await calls.append(journal)
        return response.status == pb.OK and response


async def cut_power(site):
    await site.begin(JOURNALS)
    await site.cut_under_load()
    await site.switch_on()
    # Past those with which each broker opens its folder, and so while the journals resume.
    syncs = 6 + site.chance.randint(1, 12)
    await eventually(lambda: sum(map(platters.count_syncs, site.disks)) >= syncs, "the recovery")
    await site.cut()
    await site.switch_on()

    for are_late in (False, True):
        await site.check_resumed()
        await site.cut_under_load()
        kept, *away = site.chance.sample(site.disks, 3)
        site.disks = [kept, site.new_disk(), site.new_disk()]
        await site.switch_on()
        site.counts["with two disks late" if are_late else "with two disks lost"] += 1
        if are_late:
            await site.check_resumed()
            for disk in away:
                await site.launch(disk)
            await site.stop(away)
        else:
            for disk in away:
                shutil.rmtree(disk)

    await site.check_resumed()
    await site.stop(site.disks)


@pytest.mark.timeout(60 + 240 * len(SEEDS))
async def test_power_cuts_lose_no_acknowledged_byte_or_fence(tmp_path):
    counts = Counter()
    async with Processes({}, nice=0) as processes:
        for seed in SEEDS:
            (root := tmp_path / f"seed-{seed}").mkdir()
            with RealEtcd() as etcd:
                await cut_power(site := Site(processes, etcd, root, seed))
            assert not list(root.glob("*/*.damaged"))
            for journal, appends in site.acknowledged.items():
                content = stored(site.store, journal)
                assert all(content[at : at + len(each)] == each for at, each in appends.items())
            counts.update(site.counts, appends=sum(map(len, site.acknowledged.values())))
            print(f"after seed {seed}: {dict(counts)}")


async def test_a_missing_sync_is_caught(tmp_path):
    async with Processes({}, nice=0) as processes:
        with RealEtcd() as etcd:
            site = Site(processes, etcd, tmp_path, 0, skips_syncs=True)
            await site.begin(["rolls/never"])
            await site.cut_under_load(kept=[0])
            await site.switch_on()
            with pytest.raises(AssertionError, match="acknowledged bytes are lost"):
                await site.check_resumed()
