"""The product's own servers, one to a host, each under a supervisor that starts it again."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gazette.broker.service import Broker, BrokerConfig
from gazette.consumer.config import ConsumerConfig
from gazette.consumer.service import Consumer
from gazette.errors import Unavailable
from gazette.etcd.embedded.services import Services
from gazette.etcd.embedded.store import Store
from gazette.etcd.stubs import rpc
from tests.simulation.applications import First, Second
from tests.simulation.transport import Server
from tests.simulation.world import Process

BROKERS = ("east1", "east2", "west1", "west2")
CONSUMERS = {"first1": First, "first2": First, "second1": Second, "second2": Second}
CLIENTS = ("client", "client2")
ZONES = ("east", "west")
ETCD = "http://etcd:2379"
LEASE_SECONDS = 3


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
        self._everyone = []
        self._stops = {}
        self.spawn("etcd").start(self._run_etcd())

    def spawn(self, host):
        self._everyone.append(process := Process(self.world, host))
        self.processes[host] = process
        return process

    def boot(self, host):
        if host not in self.processes or self.processes[host].dead:
            self._stops[host] = asyncio.Event()
            self.spawn(host).start(self._supervise(host, self._stops[host]))

    def ask_to_stop(self, host):
        self._stops[host].set()

    async def _run_etcd(self):
        store = Store(Path(":memory:"), history=40)  # So that a paused watcher is left behind.
        self.etcd = Services(store, ThreadPoolExecutor(1), store.header())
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
        )
        broker = Broker(config)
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
