"""A shard with a hot standby takes a steady trickle of messages, and loses its primary.

Each message adds one to a total, which is published. The clock stops when a reader of committed
messages sees it, and that reader checks that every total comes once and in order.
"""

import asyncio
import contextlib
import itertools
import time
from collections.abc import Sequence
from functools import partial

import gazette
from bench import brokers, go, harness, losses, report
from bench.losses import Loss
from bench.take_over.app import ROW_BYTES, Addition, InRocksDB, additions, totals
from gazette.allocator.view import ClusterView
from gazette.consumer.setup.provision import etcd_root
from gazette.consumer.setup.scheme import ShardScheme
from gazette.etcd.client import EtcdClient
from gazette.protocol.consumer_pb2 import ReplicaStatus

BLOCKS_IN_1_GB = 10_000
_ROWS_PER_BLOCK = 100
_KEY = "written"


def main(repeats: int) -> None:
    large = harness.scaled(BLOCKS_IN_1_GB)
    # A gigabyte is written once for each system, which then loses one primary after another.
    rounds = [Loss.KILLED, Loss.STOPPED] * repeats
    series = report.in_turn(
        1,
        {
            report.OURS: partial(outages, "RocksDB", large, rounds),
            go.NAME: partial(outages, go.NAME, large, rounds),
        },
    )
    killed, stopped = (
        {name: run[0][at::2] if isinstance(run, list) else run for name, run in series.items()}
        for at in (0, 1)
    )
    frozen = losses.all_at_once(
        repeats,
        {
            report.OURS: lambda: outages("RocksDB", 0, [Loss.FROZEN])[0],
            go.NAME: lambda: outages(go.NAME, 0, [Loss.FROZEN])[0],
        },
    )
    note = "Until the standby's first commit is read. Default leases: ours 10 s, Go's 20 s."
    losses.record("A shard with 1 GB in RocksDB", killed, stopped, frozen, note)

    record_by_size("RocksDB", killed[report.OURS], repeats)


def record_by_size(store: str, large: list[float] | harness.Absent, repeats: int) -> None:
    small = outages(store, harness.scaled(BLOCKS_IN_1_GB // 100), [Loss.KILLED] * repeats)
    report.record(
        f"A shard in {store}: SIGKILL of every process, by its size",
        "s",
        {"1 GB": large, "10 MB": small},
        report.at_most(2, system="1 GB", of="10 MB"),
    )


def outages(kind: str, blocks: int, rounds: Sequence[Loss], disks: bool = False) -> list[float]:
    with contextlib.ExitStack() as stack:
        site = stack.enter_context(brokers.site())
        if kind == go.NAME:
            broker = stack.enter_context(go.broker(site))
            go.create_journals(broker.address)
        else:
            defaults = ["--broker.default-store=file:///", "--broker.default-replication=1"]
            broker = stack.enter_context(site.broker(*defaults, *[site.disk()] * disks))
        return asyncio.run(_Shard(kind, site.cluster(broker), stack).lose(blocks, rounds))


class _Shard:
    def __init__(self, kind: str, cluster: harness.Cluster, stack: contextlib.ExitStack) -> None:
        self._kind = kind
        self._cluster = cluster
        self._stack = stack
        self._zones = itertools.count()
        self._consumers: dict[str, harness.Served] = {}  # The living, by zone.
        self._timeline = losses.Timeline()
        root = "/go/consumers" if kind == go.NAME else etcd_root(InRocksDB.name)
        self._view = ClusterView(EtcdClient([cluster.etcd]), root, ShardScheme())

    async def lose(self, blocks: int, rounds: Sequence[Loss]) -> list[float]:
        client, seconds = gazette.AsyncClient(self._cluster.broker), []
        async with client, self._view.etcd, asyncio.TaskGroup() as tasks:
            await client.publish(totals, [])
            await client.publish(additions, [])
            first = await self._start_consumer()
            if self._kind == go.NAME:
                await asyncio.to_thread(go.create_shard, first, "additions/part-000", standbys=1)
            duties = [tasks.create_task(c) for c in (self._view.watch(), self._check(client))]
            rows = blocks * _ROWS_PER_BLOCK
            starts = range(0, rows, _ROWS_PER_BLOCK)
            self._timeline.begun += [time.monotonic()] * blocks
            await client.publish(additions, (Addition(_KEY, 1, s, _ROWS_PER_BLOCK) for s in starts))
            await losses.until(lambda: len(self._timeline.committed) == blocks)
            duties.append(tasks.create_task(self._trickle(client)))
            for loss in rounds:
                # Go's primary leaves only once a third process has replaced it as a standby.
                while len(self._consumers) < (3 if loss is Loss.STOPPED else 2):
                    await self._start_consumer()
                await losses.until(self._primary_with_standby)
                primary = self._consumers.pop(self._primary_with_standby())
                seconds.append(await losses.inflict(loss, [primary], [self._timeline]))
            for duty in duties:
                duty.cancel()
        if self._kind != go.NAME:
            await self._check_ballast(rows)
        for served in self._consumers.values():
            served.process.terminate()  # All at once, so that none waits to hand over.
        return seconds

    async def _start_consumer(self) -> harness.Served:
        zone = f"zone-{next(self._zones)}"
        server: contextlib.AbstractContextManager[harness.Served]
        if self._kind == go.NAME:
            flags = ["--count.store=rocksdb", "--count.output=totals/part-000"]
            server = go.consumer(self._cluster, f"--consumer.zone={zone}", *flags)
        else:
            application = f"bench.take_over.app:In{self._kind}"
            server = harness.consumer(self._cluster, application, f"--consumer.zone={zone}")
        self._consumers[zone] = await asyncio.to_thread(self._stack.enter_context, server)
        return self._consumers[zone]

    def _primary_with_standby(self) -> str:
        """The primary's zone, once it has a hot standby."""
        view = self._view
        replicas = {a.value.code: a.zone for i in view.items for a in view.assignments_of(i)}
        is_hot = replicas.keys() == {ReplicaStatus.PRIMARY, ReplicaStatus.STANDBY}
        return replicas[ReplicaStatus.PRIMARY] if is_hot else ""

    async def _trickle(self, client: gazette.AsyncClient) -> None:
        while True:
            self._timeline.begun.append(time.monotonic())
            await client.publish(additions, Addition(_KEY, 1))
            await asyncio.sleep(losses.TICK_SECONDS)

    async def _check(self, client: gazette.AsyncClient) -> None:
        committed = self._timeline.committed
        async for output in client.read(totals, block=True):
            committed.append(time.monotonic())
            if output.total != len(committed):
                raise harness.WrongResult(f"output {len(committed)} has a total of {output.total}")

    async def _check_ballast(self, rows: int) -> None:
        address = next(iter(self._consumers.values())).address
        async with gazette.AsyncClient(self._cluster.broker, consumer=address) as client:
            (found,) = await client.query(InRocksDB.ballast_bytes, rows=rows, _timeout=300)
        if found != rows * ROW_BYTES:
            raise harness.WrongResult(f"{found} bytes of ballast are left of {rows * ROW_BYTES}")
