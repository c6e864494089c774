"""The product's own servers, one to a host, each under a supervisor that starts it again."""

import asyncio
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gazette.broker.service import Broker, BrokerConfig
from gazette.consumer.config import ConsumerConfig
from gazette.consumer.service import Consumer
from gazette.errors import GazetteError, Unavailable
from gazette.etcd.embedded.services import Services, _Lease
from gazette.etcd.embedded.store import Store
from gazette.etcd.stubs import rpc
from tests.simulation.applications import First, Second
from tests.simulation.machines.transport import Server
from tests.simulation.machines.world import Process

BROKERS = ("east1", "east2", "west1", "west2")
CONSUMERS = {"first1": First, "first2": First, "second1": Second, "second2": Second}
CLIENTS = ("client", "client2")
ZONES = ("east", "west")
ETCD = "http://etcd:2379"
LEASE_SECONDS = 3
SYNC_FAILURE = "the disk was made to fail"


def zone_of(broker):
    return broker[:-1]


def address(host):
    return f"http://{host}:8080"


class _Listeners(dict):
    """A set of functions that keeps their order."""

    add = dict.setdefault

    def discard(self, listener):
        self.pop(listener, None)


class Cluster:
    def __init__(self, network, replication):
        self.network, self.world = network, network.world
        self.replication = replication
        self.processes = {}  # The latest of each host.
        self.applications = dict(CONSUMERS)  # What each host runs when it next starts.
        self.etcd = None
        self.disks = {}  # By host, if brokers have any.
        self.held = Counter()  # The hosts that stay off.
        self._store = None  # It outlives etcd, which syncs whatever it answers.
        self._brokers = {}
        self._everyone = []
        self._stops = {}
        self.spawn("etcd").start(self._run_etcd())

    def spawn(self, host):
        self._everyone.append(process := Process(self.world, host))
        self.processes[host], process.disk = process, self.disks.get(host)
        return process

    def boot(self, host):
        if self.held[host] or (host in self.processes and not self.processes[host].dead):
            return
        stop = self._stops[host] = asyncio.Event()
        self.spawn(host).start(self._run_etcd() if host == "etcd" else self._supervise(host, stop))

    def release(self, host):
        self.held.subtract([host])
        self.boot(host)

    def are_brokers_ready(self):
        running = (self._brokers.get(self.processes[host]) for host in BROKERS)
        return all(broker and broker.ready.is_set() for broker in running)

    def ask_to_stop(self, host):
        self._stops[host].set()

    async def _run_etcd(self):
        # Its history is short, so that a paused watcher is left behind.
        store = self._store = self._store or Store(Path(":memory:"), history=40)
        self.etcd = Services(store, ThreadPoolExecutor(1), store.header())
        for lease in sorted(store._leases):  # As the real one does, it begins them again.
            self.etcd._leases[lease] = _Lease(LEASE_SECONDS, self.world.now + LEASE_SECONDS)
        server = Server(self.network, "etcd", 2379)
        rpc.add_KVServicer_to_server(self.etcd, server)
        rpc.add_LeaseServicer_to_server(self.etcd, server)
        rpc.add_WatchServicer_to_server(self.etcd, server)
        await server.start()
        await self.etcd.expire_leases()

    async def _supervise(self, host, stop):
        service = self._broker(host) if host in BROKERS else self._consumer(host)
        try:
            await service.run(stop)
        except Unavailable:
            if service.ready.is_set():  # Only at its start may a server give up on the others.
                raise
        except GazetteError as error:
            if SYNC_FAILURE not in str(error):
                raise
        self.world.after(0, self.network.kill, self.world.current)
        self.world.after(0.5, self.boot, host)

    def _broker(self, host):
        config = BrokerConfig(
            [ETCD],
            host,
            zone=zone_of(host),
            host=host,
            port=8080,
            lease=LEASE_SECONDS,
            default_replication=self.replication,
            default_stores=["file:///"],
            spool_folder=self.disks[host].path if self.disks else None,
            stamp_seconds=0.5,
        )
        broker = self._brokers[self.world.current] = Broker(config)
        broker._resolver.listeners = _Listeners()
        return broker

    def _consumer(self, host):
        config = ConsumerConfig(
            broker=address(self.world.random.choice(BROKERS)),
            etcd=ETCD,
            lease=LEASE_SECONDS,
            host=host,
            port=8080,
            id=f"{host}-{len(self._everyone)}",
            zone=ZONES[int(host[-1]) - 1],  # So that it reads from a follower, if that is nearer.
            hint_interval=1.0,
            prune_interval=2.0,
        )
        return Consumer(self.applications[host], config)
