"""etcd, three brokers and two processes of each application, which are restarted when they die."""

import asyncio
import contextlib
import signal

from gazette.allocator.view import ClusterView
from gazette.broker.scheme import JournalScheme
from gazette.consumer.setup.provision import etcd_root
from gazette.consumer.setup.scheme import ShardScheme
from gazette.etcd.client import EtcdClient
from gazette.protocol.consumer_pb2 import ReplicaStatus
from tests.chaos.processes import Processes
from tests.connectors.chaos import pausing
from tests.support.etcd import RealEtcd
from tests.support.ports import free_port
from tests.support.waiting import eventually

BROKERS = "brokers"
LEASE = 3
_REPLICAS = 2


class Member:
    def __init__(self, site, name, role, command):
        self.name, self.port = name, free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.pause_request = site.directory / f"{name}.pause"
        self.process = self.id = None
        self.is_doomed = False
        self._site, self._role, self._command = site, role, command

    async def supervise(self):
        site, role = self._site, self._role
        for life in range(1_000_000):
            self.id, self.is_doomed = f"{self.name}.{life}", False
            command = [*self._command, f"--etcd.address={site.etcd}", f"--etcd.lease={LEASE}s"]
            command += [f"--{role}.host=127.0.0.1", f"--{role}.port={self.port}"]
            command += [f"--{role}.id={self.id}", f"--{role}.zone={self.name}", "--log.level=info"]
            variables = {pausing.REQUEST: str(self.pause_request), "TMPDIR": str(site.directory)}
            log = site.directory / f"{self.name}.log"
            self.process = await site.processes.start(command, log, site.environment | variables)
            await self.process.ended.wait()
            if not self.is_doomed:
                site.crashes.append(f"{self.id} exited with status {self.process.status}")
            await asyncio.sleep(0.5)

    async def kill(self, *, helpers_too):
        process, self.is_doomed = self.process, True
        process.signal(signal.SIGKILL, helpers_too=helpers_too)
        await process.ended.wait()


class Site:
    def __init__(self, directory, applications, environment):
        self.directory, self.environment = directory, environment
        self.crashes = []
        (directory / "fragments").mkdir()
        serve = ["gazette", "serve", f"--broker.file-root={directory / 'fragments'}"]
        serve += ["--broker.default-store=file:///", f"--broker.default-replication={_REPLICAS}"]
        brokers = [Member(self, f"broker-{n}", "broker", serve) for n in range(3)]
        self.groups = {BROKERS: brokers}
        for name, reference in applications.items():
            run = ["gazette", "run", reference, f"--consumer.dir={directory}"]
            self.groups[name] = [
                Member(self, f"{name}-{n}", "consumer", [*run, f"--broker.address={broker.url}"])
                for n, broker in enumerate(brokers[:_REPLICAS])
            ]

    @contextlib.asynccontextmanager
    async def running(self):
        async with contextlib.AsyncExitStack() as stack:
            self.processes = await stack.enter_async_context(Processes({}, nice=5))
            self.etcd = stack.enter_context(RealEtcd()).endpoint
            stack.push_async_callback((etcd := EtcdClient([self.etcd])).close)
            self._views = {
                name: ClusterView(etcd, "/gazette/cluster", JournalScheme(9))
                if name == BROKERS
                else ClusterView(etcd, etcd_root(name), ShardScheme())
                for name in self.groups
            }
            tasks = await stack.enter_async_context(asyncio.TaskGroup())
            for name, view in self._views.items():
                await view.load()
                for chore in (view.watch(), *(member.supervise() for member in self.groups[name])):
                    stack.callback(tasks.create_task(chore).cancel)
                if name == BROKERS:
                    await eventually(lambda: not self._absent(BROKERS), "the brokers", 120)
            await eventually(lambda: not self.unsettled(), f"the cluster in {self.directory}", 120)
            yield self

    def primaries(self, group):
        """A member for each of the group's journals or shards that has a primary."""
        view, members = self._views[group], {member.id: member for member in self.groups[group]}
        held = (each for item in sorted(view.items) for each in view.assignments_of(item))
        return [members[each.suffix] for each in held if each.slot == 0 and each.suffix in members]

    def has_primaries(self, application):
        view = self._views[application]
        return all(
            any(each.value.code == ReplicaStatus.PRIMARY for each in view.assignments_of(shard))
            for shard in view.items
        )

    def has_left(self, group, member):
        return (member.name, member.id) not in self._views[group].members

    def unsettled(self):
        """What keeps the cluster from being whole."""
        return [
            name
            for group, view in self._views.items()
            for name in self._absent(group)
            or [item for item in view.items if not self._is_settled(group, item)]
            or [group] * (not view.items)
        ]

    def failures(self):
        return self.crashes + [
            f"{item} failed: {' '.join(each.value.errors)}"
            for group, view in self._views.items()
            if group != BROKERS
            for item in view.items
            for each in view.assignments_of(item)
            if each.value.code == ReplicaStatus.FAILED
        ]

    def _absent(self, group):
        members = self.groups[group]
        return [each.name for each in members if each.is_doomed or self.has_left(group, each)]

    def _is_settled(self, group, item):
        view, ids = self._views[group], {member.id for member in self.groups[group]}
        held = view.assignments_of(item)
        if len(held) != _REPLICAS or not all(each.suffix in ids for each in held):
            return False
        if group == BROKERS:
            return view.scheme.is_consistent(held[0], held)
        codes = [each.value.code for each in sorted(held, key=lambda each: each.slot)]
        return codes == [ReplicaStatus.PRIMARY, ReplicaStatus.STANDBY]
