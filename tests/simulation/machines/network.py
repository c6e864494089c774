"""A network between named hosts, which carries the messages of calls in order, or breaks them.

As over TCP, a cut link holds messages back until it heals. A broken call fails at the caller, but
what the caller had sent may reach the server long after; the caller's retry is then a repeat.
"""

import hashlib
from collections import Counter, deque


class Network:
    def __init__(self, world, *, has_links):
        self.world = world
        self.has_links = has_links  # Without them, every call goes by gRPC.
        self.servers = {}  # By host.
        self.calls, self.connections = {}, {}  # Used as ordered sets.
        self.cuts = Counter()  # By (from, to).
        self.lossy = Counter()  # By host.
        self.slow = Counter()
        self.refusing = Counter()
        self.digest = hashlib.sha256()
        self.messages = self.broken = 0
        self.on_event = None
        self._blocked = []

    def note(self, text):
        line = f"{self.world.now:.6f} {text}"
        self.digest.update(line.encode())
        if self.on_event:
            self.on_event(line)

    def listener_at(self, host):
        return None if self.refusing[host] else self.servers.get(host)

    def latency(self, hosts):
        mean = 0.15 if any(self.slow[host] for host in hosts) else 0.001
        return 0.0002 + self.world.random.expovariate(1 / mean)

    def drops(self, hosts):
        return any(self.lossy[host] for host in hosts) and self.world.random.random() < 0.04

    def block(self, pipe):
        self._blocked.append(pipe)

    def heal(self, links):
        self.cuts.subtract(links)
        blocked, self._blocked = self._blocked, []
        for pipe in blocked:
            pipe.schedule()

    def kill(self, process):
        process.dead = True
        if (server := self.servers.get(process.name)) and server.process is process:
            del self.servers[process.name]
        for each in [*self.calls, *self.connections]:
            each.on_death_of(process)


def _lost():
    pass


class Pipe:
    """One direction of one call or connection."""

    def __init__(self, network, source, target, label, on_drop):
        self._network = network
        self._link = (source, target)
        self._label = f"{source} > {target} {label}"
        self._on_drop = on_drop
        self._queue = deque()
        self._held_until = 0.0

    def send(self, deliver, *payload):
        due = self._network.world.now + self._network.latency(self._link)
        self._queue.append((due, deliver, payload))
        if len(self._queue) == 1:
            self.schedule()

    def hold(self):
        world = self._network.world
        self._held_until = world.now + world.random.choice([0, 0.05, 1.5])

    def lose_sender(self):
        """What a dead process had written may be on its way, or may have died with the machine."""
        if self._network.world.random.random() < 0.5:
            self._queue = deque((due, _lost, ()) for due, _, _ in self._queue)

    def schedule(self):
        world = self._network.world
        world.at(max(world.now, self._queue[0][0], self._held_until), self._arrive)

    def _arrive(self):
        network = self._network
        if network.cuts[self._link]:
            return network.block(self)
        if network.drops(self._link):
            self._on_drop()
        if network.world.now < self._held_until:
            return self.schedule()
        _, deliver, payload = self._queue.popleft()
        if self._queue:
            self.schedule()
        network.messages += 1
        sizes = [len(part) if isinstance(part, bytes) else part for part in payload]
        network.note(f"{self._label} {deliver.__name__} {sizes}")
        deliver(*payload)
