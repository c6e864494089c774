"""What a scenario may do to the cluster. Each fault ends by itself."""

import errno
from collections import Counter
from typing import NamedTuple

from gazette.broker.replica import JournalReplica
from tests.simulation.cluster import BROKERS, CONSUMERS, zone_of
from tests.simulation.probes import around

SERVERS = (*BROKERS, *CONSUMERS)
HOSTS = (*SERVERS, "client", "etcd")
KINDS = {  # And the hosts that each may strike.
    "kill": SERVERS,
    "kill_at_commit": tuple(CONSUMERS),
    "restart": SERVERS,
    "depose": SERVERS,
    "refuse": SERVERS,
    "lose_zone": BROKERS,
    "pause": HOSTS,
    "isolate": HOSTS,
    "mute": HOSTS,
    "deafen": HOSTS,
    "cut_from_zone": HOSTS,
    "lossy": HOSTS,
    "slow": HOSTS,
    "skew": SERVERS,
    "full_disk": (*BROKERS, "firsts/part-000", "recovery/first/first-000"),
    "store_outage": ("client",),
}


class Fault(NamedTuple):
    kind: str
    host: str
    start_ms: int
    length_ms: int


class Faults:
    """Each method begins a fault, and returns what ends it."""

    def __init__(self, cluster, blob_store, history):
        self._cluster, self._network = cluster, cluster.network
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
        if self._history.hold_last_copy(victims):  # No promise covers that.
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
        return self._cut([(host, other) for other in BROKERS if zone_of(other) == "west"])

    def lossy(self, host):
        self._network.lossy.update([host])
        return lambda: self._network.lossy.subtract([host])

    def slow(self, host):
        self._network.slow.update([host])
        return lambda: self._network.slow.subtract([host])

    def skew(self, host):
        process = self._cluster.processes[host]
        process.skew = self._cluster.world.random.uniform(-3600, 3600)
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

    def _cut(self, links):
        self._network.cuts.update(links)
        return lambda: self._network.heal(links)
