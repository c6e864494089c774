"""What a scenario may do to the cluster. Each fault ends by itself."""

import errno
from collections import Counter
from typing import NamedTuple

from gazette.broker.replica import JournalReplica
from tests.simulation.appends import Appends
from tests.simulation.applications import FirstWithTaps
from tests.simulation.cluster import BROKERS, CLIENTS, CONSUMERS, ZONES, zone_of
from tests.simulation.handlers import Handlers
from tests.simulation.probes import around

SERVERS = (*BROKERS, *CONSUMERS)
HOSTS = (*SERVERS, *CLIENTS, "etcd")
WRITERS = (*CONSUMERS, *CLIENTS)
SKEWS = (3600, 2 * 86400, 3 * 86400, 400 * 86400)
KINDS = {  # And the hosts that each may strike.
    "kill": SERVERS,
    "kill_at_commit": tuple(CONSUMERS),
    "restart": SERVERS,
    "depose": SERVERS,
    "refuse": (*SERVERS, "etcd"),
    "lose_zone": BROKERS,
    "stall_then_lose_zone": BROKERS,
    "pause": HOSTS,
    "isolate": HOSTS,
    "mute": HOSTS,
    "deafen": HOSTS,
    "cut_from_zone": HOSTS,
    "lossy": HOSTS,
    "slow": HOSTS,
    "lose_replies": WRITERS,
    "delay_requests": WRITERS,
    "delay_across_move": WRITERS,
    "skew": (*BROKERS, *WRITERS, *CLIENTS),
    "full_disk": (*BROKERS, "firsts/part-000", "recovery/first/first-000"),
    "store_outage": ("client",),
    "flip_bits": ("", "records", "clicks/", "firsts/", "recovery/"),
    "add_journal": ("firsts/a", "firsts/z"),
    "add_source": ("client",),
    "raise_in_handler": ("first", "second"),
    "crash_in_handler": ("first", "second"),
}


class Fault(NamedTuple):
    kind: str
    host: str
    start_ms: int
    length_ms: int


class Faults:
    """Each method begins a fault, and returns what ends it."""

    def __init__(self, cluster, blob_store, history, workload):
        self._cluster, self._network = cluster, cluster.network
        self._random, self._workload = cluster.world.random, workload
        appends = Appends(cluster, history, self._move_from)
        self.lose_replies, self.delay_requests = appends.lose_replies, appends.delay
        self.delay_across_move = appends.delay_across_move
        handlers = Handlers(cluster, history, self.kill)
        self.raise_in_handler, self.crash_in_handler = handlers.make_raise, handlers.make_crash
        self._blob_store, self._history = blob_store, history
        self._full = Counter()

        @around(JournalReplica, "write")
        def _(write, replica, *arguments):
            if self._full[cluster.world.current.name] or self._full[replica.journal]:
                raise OSError(errno.ENOSPC, "No space left on device")
            write(replica, *arguments)

    def inject(self, fault):
        self._network.note(f"fault {fault.kind} {fault.host}")
        self._history.reached["faults"] += 1
        self._cluster.world.after(fault.length_ms / 1000, getattr(self, fault.kind)(fault.host))

    def kill(self, *hosts):
        victims = {self._cluster.processes[host] for host in hosts}
        # Without disks, no promise covers the loss of the last copy.
        if not self._cluster.disks and self._history.hold_last_copy(victims):
            return self.pause(hosts[0])
        self._history.reached["kills"] += len(hosts)
        for host in hosts:
            self._network.kill(self._cluster.processes[host])
        return lambda: [self._cluster.boot(host) for host in hosts]

    def kill_at_commit(self, host):
        """Each time that a commit of its has become durable, and before any ACK."""

        def strike():
            self._cluster.world.after(0.1, self.kill(host))

        self._history.on_commit[host] = strike
        return lambda: self._history.on_commit.pop(host, None)

    def lose_zone(self, host):
        return self.kill(*(broker for broker in BROKERS if zone_of(broker) == zone_of(host)))

    def stall_then_lose_zone(self, host):
        """What the other zone sends it meanwhile may die with the senders."""
        doomed = [broker for broker in BROKERS if zone_of(broker) != zone_of(host)]
        world, end_stall = self._cluster.world, self._cut([(each, host) for each in doomed])

        def strike():
            world.after(self._random.uniform(0, 3), self.kill(*doomed))
            end_stall()

        world.after(self._random.uniform(0.2, 2), strike)
        return lambda: None

    def _move_from(self, host):
        oust = self._random.choice([self.kill, self.kill, self.restart, self.depose])
        self._cluster.world.after(self._random.uniform(0, 1.5), oust(host))

    def restart(self, host):
        self._cluster.ask_to_stop(host)
        return lambda: None

    def depose(self, host):
        """etcd ends its lease early, and it does not hear of that: as if its clock had stood."""
        lease = self._history.leases.get(self._cluster.processes[host])
        if lease in self._cluster.etcd._leases:
            self._cluster.etcd._leases[lease].expires_at = 0
        return self._cut([("etcd", host)])

    def refuse(self, host):
        """A firewall resets its connections and rejects new ones, so that it seems dead."""
        self._network.refusing.update([host])
        for socket in list(self._network.connections):
            if socket.process.name == host:
                socket.reset()
        return lambda: self._network.refusing.subtract([host])

    def pause(self, host):
        process = self._cluster.processes[host]
        process.pause()
        return process.resume

    def isolate(self, host):
        return self._cut([link for other in HOSTS for link in ((host, other), (other, host))])

    def mute(self, host):
        return self._cut([(host, other) for other in HOSTS])

    def deafen(self, host):
        return self._cut([(other, host) for other in HOSTS])

    def cut_from_zone(self, host):
        """It keeps its lease, so nobody comes to replace it."""
        zone = self._random.choice(ZONES)
        return self._cut([(host, other) for other in BROKERS if zone_of(other) == zone])

    def lossy(self, host):
        self._network.lossy.update([host])
        return lambda: self._network.lossy.subtract([host])

    def slow(self, host):
        self._network.slow.update([host])
        return lambda: self._network.slow.subtract([host])

    def skew(self, host):
        process = self._cluster.processes[host]
        process.skew = self._random.choice(SKEWS) * self._random.choice([1, 1, -1])
        return lambda: setattr(process, "skew", 0.0)

    def full_disk(self, place):
        """For the spools of one broker, or of one journal."""
        self._full.update([place])
        return lambda: self._full.subtract([place])

    def store_outage(self, host):
        def end():
            self._blob_store.outages -= 1

        self._blob_store.outages += 1
        return end

    def flip_bits(self, prefix):
        """Until an operator restores the fragments."""
        self._blob_store.rotting.update([prefix])
        return lambda: self._blob_store.rotting.subtract([prefix])

    def add_journal(self, prefix):
        """It must get a shard with no restart, and keep that shard through one."""
        self._workload.add_journal(prefix)
        restarted = self._random.sample(["second1", "second2"], self._random.randint(0, 2))
        return lambda: [self.restart(host) for host in restarted]

    def add_source(self, host):
        """A rolling upgrade: the fault lasts while two versions run."""

        def upgrade(consumer):
            self._cluster.applications[consumer] = FirstWithTaps
            self.restart(consumer)

        self._workload.add_source()
        upgrade("first1")
        return lambda: upgrade("first2")

    def _cut(self, links):
        self._network.cuts.update(links)
        return lambda: self._network.heal(links)
