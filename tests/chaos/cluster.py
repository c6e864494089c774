"""Three etcd nodes, S3, four brokers in two zones, and the consumers of three applications."""

import asyncio
import contextlib
import secrets
import shutil
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import psutil

from gazette.allocator.view import ClusterView
from gazette.broker.scheme import JournalScheme
from gazette.consumer.setup.provision import etcd_root
from gazette.consumer.setup.scheme import ShardScheme
from gazette.etcd.client import EtcdClient
from gazette.etcd.operations import Delete
from gazette.journal.client import JournalClient
from gazette.protocol import broker_pb2 as pb
from gazette.protocol import labels
from gazette.protocol.consumer_pb2 import ReplicaStatus
from gazette.protocol.durations import from_seconds
from tests.chaos.apps import APPLICATIONS, EVENTS, GATHERED, LEDGER, RATES, STAGES, TALLIES, TAPS
from tests.chaos.members import Member
from tests.chaos.network import Network
from tests.chaos.processes import Processes
from tests.support.etcd import etcd_cluster
from tests.support.outside.s3 import BUCKET, S3Server
from tests.support.waiting import eventually

BROKERS = {"broker-0": "east", "broker-1": "east", "broker-2": "west", "broker-3": "west"}
CONSUMERS = {
    f"{stage.name}-{n}": stage for stage, count in APPLICATIONS.items() for n in range(count)
}
_CONSUMER_ZONES = ("east", "west", "north")  # Those near a follower read from it.
ETCD_NODES = ("etcd-0", "etcd-1", "etcd-2")
STORE = "store"
RAW_JOURNALS = ("raw/a", "raw/b")
FIRST_FEED = "feeds/m"
_TOPICS = (EVENTS, TAPS, TALLIES, LEDGER, GATHERED)
TOPIC_JOURNALS = (FIRST_FEED, *(j for topic in _TOPICS for j in topic.journal_names()))
LOGS = tuple(f"recovery/{stage.name}/{stage.name}-{n:03}" for stage in STAGES for n in range(2))
JOURNALS = RAW_JOURNALS + TOPIC_JOURNALS + LOGS  # At the start.
# Nothing but its sum tells that a fragment of these is damaged, and brokers soon read it back.
EXPOSED = (RAW_JOURNALS[1], EVENTS.journal_names()[0])
LEASE = 3


@dataclass
class Services:
    """What one cluster after another can use."""

    etcd_nodes: list
    s3: S3Server
    processes: Processes


@contextlib.asynccontextmanager
async def services():
    async with contextlib.AsyncExitStack() as stack:
        s3 = S3Server(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gazette-s3-"))))
        processes = await stack.enter_async_context(Processes(s3.environment))  # Loads meanwhile.
        nodes = stack.enter_context(etcd_cluster())
        yield Services(nodes, stack.enter_context(s3), processes)


class Cluster:
    """`async with Cluster(...).running()` ends with every member killed. Logs go to `directory`."""

    def __init__(self, services, directory, history, *, replication=2, lease=LEASE, bug=None):
        self.etcd_nodes = dict(zip(ETCD_NODES, services.etcd_nodes, strict=True))
        self.s3, self.processes = services.s3, services.processes
        self.directory, self.history = directory, history
        self.replication, self.lease, self.bug = replication, lease, bug
        self.store_prefix = f"chaos-{secrets.token_hex(4)}/"
        self.versions = {stage: stage for stage in APPLICATIONS}  # What consumers next start as.
        self.poisoned = set()  # The applications, by name, whose handlers crash in this episode.
        self.unmended = set()  # Those of them that would still crash.
        self.blamed = set()  # Those of them with a shard that has failed for it.
        self.damaged = Counter()  # By the path of each fragment that ever was: errors that name it.
        self.network = Network()
        self.network.pids = self._pids
        self.etcd = EtcdClient([node.endpoint for node in services.etcd_nodes])
        self.journal_view = ClusterView(self.etcd, "/gazette/cluster", JournalScheme(9))
        self.shard_views = {
            stage: ClusterView(self.etcd, etcd_root(stage.name), ShardScheme())
            for stage in APPLICATIONS
        }
        self.members = {
            name: Member(self, name, zone, self.journal_view, self._broker_command)
            for name, zone in BROKERS.items()
        } | {
            name: Member(
                self,
                name,
                _CONSUMER_ZONES[int(name[-1])],
                self.shard_views[stage],
                self._run_command,
            )
            for name, stage in CONSUMERS.items()
        }
        self.brokers = [self.members[name] for name in BROKERS]
        self.consumers = [self.members[name] for name in CONSUMERS]

    @contextlib.asynccontextmanager
    async def running(self):
        try:
            async with asyncio.TaskGroup() as self._tasks:
                self._background = []
                try:
                    await self._start()
                    yield self
                finally:
                    for task in self._background:
                        task.cancel()
        finally:
            self.network.close()
            await self.etcd.close()
            for member in self.members.values():
                if member.process:
                    await member.process.ended.wait()
            shutil.rmtree(self.directory / "disks", ignore_errors=True)

    def run_beside(self, coroutine):
        self._background.append(self._tasks.create_task(coroutine))

    @property
    def journals(self):
        return list(self.journal_view.items)

    async def create(self, *journals):
        async with JournalClient(secrets.choice(self.brokers).door.url, patience=5) as client:
            await client.apply([pb.ApplyRequest.Change(upsert=self._spec(j)) for j in journals])

    def is_damage(self, error):
        """Whether the error names a fragment that we have damaged."""
        named = [path for path in self.damaged if path in str(error)]
        self.damaged.update(named)
        return bool(named)

    def unsettled(self):
        """What keeps the cluster from being whole, or nothing."""
        absent = [m.name for m in self.members.values() if not m.registration]
        return absent or [
            *filter(self._is_journal_unsettled, self.journals),
            *(
                shard
                for view in self.shard_views.values()
                for shard in view.items
                if self._is_shard_unsettled(view, shard)
            ),
        ]

    @property
    def has_primaries(self):
        return all(
            any(a.value.code == ReplicaStatus.PRIMARY for a in view.assignments_of(shard))
            for view in self.shard_views.values()
            for shard in view.items
        )

    def holders(self, item):
        """The names of the members that hold a journal or a shard, the primary first."""
        views = (self.journal_view, *self.shard_views.values())
        held = sorted((a.slot, a.suffix) for view in views for a in view.assignments_of(item))
        return [suffix.partition(".")[0] for _, suffix in held]

    async def gazctl(self, *arguments):
        process = await self.processes.start(["gazctl", *arguments], self.directory / "gazctl.log")
        await process.ended.wait()

    async def _start(self):
        for left_over in await self.etcd.get_prefix("/gazette/"):
            await self.etcd.txn([], [Delete(left_over.key)])
        for view in (self.journal_view, *self.shard_views.values()):
            await view.load()
            self.run_beside(view.watch())
        for name, node in self.etcd_nodes.items():
            await self.network.add_door(name, node.port)
        store = await self.network.add_door(STORE, self.s3.port)
        self.store_url = f"s3://{BUCKET}/{self.store_prefix}?endpoint={store.url}&region=us-east-1"
        for member in self.members.values():
            member.door = await self.network.add_door(member.name, member.port)
        for member in self.brokers:
            self.run_beside(member.supervise())
        await eventually(lambda: all(m.registration for m in self.brokers), "the brokers")
        await self.create(*JOURNALS, *RATES.journal_names())
        for member in self.consumers:
            self.run_beside(member.supervise())
        await eventually(lambda: not self.unsettled(), f"the cluster in {self.directory}", 120)

    def _spec(self, journal):
        content_type = labels.RECOVERY_LOG if journal.startswith("recovery/") else labels.JSON_LINES
        fragment = pb.JournalSpec.Fragment(
            length=256 << 10 if journal.startswith("recovery/ledger") else 8 << 10,  # Seconds.
            compression_codec=pb.NONE if journal in EXPOSED else pb.GZIP,
            stores=[self.store_url],
            refresh_interval=from_seconds(3 if journal in EXPOSED else 60),
        )
        return pb.JournalSpec(
            name=journal,
            replication=self.replication,
            labels=labels.label_set({labels.CONTENT_TYPE: content_type}),
            fragment=fragment,
        )

    def _common_flags(self, member, role):
        # Each begins with another etcd node, so that the loss of any one is felt.
        urls = [self.network.doors[name].url for name in ETCD_NODES]
        first = int(member.name[-1]) % len(urls)
        return [
            f"--etcd.address={','.join(urls[first:] + urls[:first])}",
            f"--etcd.lease={self.lease}s",
            "--log.level=info",
            f"--{role}.host=127.0.0.1",
            f"--{role}.port={member.port}",
            f"--{role}.id={member.id}",
            f"--{role}.zone={member.zone}",
        ]

    def _broker_command(self, member):
        return [
            *("gazette", "serve", f"--broker.default-store={self.store_url}"),
            f"--broker.default-replication={self.replication}",
            *self._common_flags(member, "broker"),
        ]

    def _run_command(self, member):
        broker = self.brokers[self.consumers.index(member) % len(self.brokers)]
        return [
            *(
                "gazette",
                "run",
                f"tests.chaos.apps:{self.versions[CONSUMERS[member.name]].__name__}",
            ),
            f"--broker.address={broker.door.url}",
            f"--consumer.dir={member.directory}",
            "--consumer.prune-interval=3s",
            *self._common_flags(member, "consumer"),
        ]

    def _pids(self):
        """One scan for all, as this runs for each new connection during a fault."""
        names = {m.process.pid: m.name for m in self.members.values() if m.is_running}
        for process in psutil.Process().children(recursive=True):  # Parents come first.
            with contextlib.suppress(psutil.NoSuchProcess):
                if (parent := process.ppid()) in names:
                    names[process.pid] = names[parent]
        return names

    def _is_journal_unsettled(self, journal):
        held = self.journal_view.assignments_of(journal)
        return not (
            len(held) == self.replication
            and len({assignment.zone for assignment in held}) == 2
            and self.journal_view.scheme.is_consistent(held[0], held)
        )

    def _is_shard_unsettled(self, view, shard):
        codes = [a.value.code for a in sorted(view.assignments_of(shard), key=lambda a: a.slot)]
        return codes != [ReplicaStatus.PRIMARY, ReplicaStatus.STANDBY]
