"""Faults that stop every broker at once. They strike in turn, each once the last is overcome."""

import errno
import itertools
from collections import Counter

from gazette.broker.spool import disk
from tests.simulation.cluster import BROKERS, CONSUMERS, LEASE_SECONDS, SYNC_FAILURE
from tests.simulation.probes import around
from tests.simulation.readers import RAW

FATES = ("lose_disk", "copy_disk", "image_disk", "damage_disk", "swap_disks")
_STOPPING_SECONDS = 40


class Outages:
    """A fault's start counts from the step before it. Its host is "all" or "brokers"."""

    def __init__(self, cluster, history, workload, disks, faults, expect):
        self._cluster, self._history, self._workload = cluster, history, workload
        self._world, self._random = cluster.world, cluster.world.random
        self._disks, self._faults, self._expect = disks, faults, expect
        self._consumers = [host for host in CONSUMERS if host in cluster.processes]
        self._lateness = Counter()
        self._progress = None  # At the last outage.
        self._on_sync = None
        self._failing = set()  # The hosts whose next sync fails.

        @around(disk, "sync")
        def _(sync, descriptor):
            if self._on_sync:
                self._on_sync()
            if self._world.current.dead:
                raise SystemExit  # Nothing of a dead process runs, so this only ends the call.
            if (host := self._world.current.name) in self._failing:
                self._failing.remove(host)
                history.reached["syncs failed"] += 1
                raise OSError(errno.EIO, SYNC_FAILURE)
            sync(descriptor)

    def run(self, faults):
        for fault in faults:
            if fault.kind != "cut_in_recovery":
                self._expect("resuming", self._has_resumed)
                self._world.run(fault.start_ms / 1000)
            if self._world.anomalies:
                return
            if fault.kind in FATES:
                getattr(self._disks, fault.kind)(fault.host)
            elif hasattr(self, fault.kind):
                self._cluster.network.note(f"fault {fault.kind} {fault.host}")
                getattr(self, fault.kind)(fault)
            else:
                self._faults.inject(fault)
        self._expect("resuming", self._has_resumed)

    def stop_for_good(self):
        """Afterwards the store must hold every acknowledged byte."""
        self._failing.clear()
        self._expect("the last disks", lambda: not +self._cluster.held)
        self._expect("the last brokers", self._cluster.are_brokers_ready)
        self._stop(BROKERS, 0)
        self._history.check_all_stored()
        if self._disks and (names := self._disks.set_aside()):
            self._world.anomaly("taken for damaged", names[0])

    def late_disk(self, fault):
        """Its machine stays off for longer after the next power cut."""
        self._lateness[fault.host] = LEASE_SECONDS + 2 * fault.length_ms / 1000

    def cut_one(self, fault):
        self._cut_at_sync(1, [fault.host])
        self._switch_on([fault.host], fault.length_ms / 1000)

    def stop_one(self, fault):
        self._stop([fault.host], 0)
        self._switch_on([fault.host], fault.length_ms / 1000)

    def fail_sync(self, fault):
        """Its broker starts again, and finds in the page cache what never reached the disk."""
        self._failing.add(fault.host)

    def suspend(self, fault):
        self._workload.suspend(fault.host)

    def power_cut(self, fault, syncs=None):
        hosts = self._hosts(fault)
        self._cut_at_sync(self._random.randint(0, 3) if syncs is None else syncs, hosts)
        self._count("power cuts")
        self._switch_on(hosts, fault.length_ms / 1000)

    def cut_in_recovery(self, fault):
        """Its start is a number of syncs, which come with each step of a recovery."""
        self.power_cut(fault, 1 + fault.start_ms // 100 * (3 if self._consumers else 1))

    def lose_journal(self, fault):
        """A power cut after which no disk has the raw journal, so that its head must be reset."""
        history, hosts = self._history, self._hosts(fault)
        self._expect("an append", history.has_only_its_tail_unstored(RAW))
        self._cut(hosts)
        self._disks.wipe(RAW)
        history.lose_tail(RAW)
        self._count("power cuts with a real loss")
        self._switch_on(hosts, fault.length_ms / 1000)
        self._workload.reset_once_waiting(RAW)

    def stop_everything(self, fault):
        """In any order. If etcd goes first, the seals go to the store."""
        hosts = self._hosts(fault)
        self._stop(hosts, self._random.choice([0, 1, 4]))
        self._count("clean stops")
        self._switch_on(hosts, fault.length_ms / 1000)

    def etcd_outage(self, fault):
        self._cut(["etcd"])
        self._world.run(LEASE_SECONDS + fault.length_ms / 1000)
        self._count("etcd outages")
        self._switch_on(["etcd"], 0)

    def _hosts(self, fault):
        return [*BROKERS, *self._consumers, "etcd"] if fault.host == "all" else BROKERS

    def _count(self, kind):
        reached = self._history.reached
        reached.update(["total outages", kind])
        reached["outages during recovery"] += not self._has_resumed()
        reached["outages with consumers"] += bool(self._consumers)
        self._progress = self._workload.progress()

    def _has_resumed(self):
        return self._progress is None or all(
            now > then for now, then in zip(self._workload.progress(), self._progress, strict=True)
        )

    def _cut_at_sync(self, count, hosts):
        """In the middle of that sync, or just after it."""
        counter, is_done = itertools.count(1), []
        delay = self._random.choice([0, self._random.uniform(0, 0.005)])

        def strike():
            if not is_done:
                self._on_sync = None
                is_done.append(self._cut(hosts))

        def on_sync():
            if next(counter) == count:
                self._world.after(delay, strike) if delay else strike()

        self._on_sync = on_sync
        self._world.run(10 if count else 0, lambda: is_done)
        strike()

    def _cut(self, hosts):
        self._cluster.held.update(hosts)
        for process in (self._cluster.processes[host] for host in hosts):
            if not process.dead:
                self._cluster.network.kill(process)
        if self._disks:
            self._disks.cut([host for host in hosts if host in BROKERS])

    def _stop(self, hosts, spread):
        cluster = self._cluster
        for host in self._random.sample(hosts, len(hosts)):
            if host == "etcd":
                self._cut([host])
            else:
                cluster.held.update([host])
                cluster.ask_to_stop(host)
            self._world.run(self._random.uniform(0, spread / len(hosts)))
        stopping = [cluster.processes[host] for host in hosts]
        self._expect("stopping", lambda: all(each.dead for each in stopping), _STOPPING_SECONDS)

    def _switch_on(self, hosts, seconds):
        spread = self._random.choice([0.05, 1.5])
        for host in hosts:
            late = self._lateness.pop(host, 0)
            self._history.reached["disks late"] += bool(late)
            delay = seconds + late + self._random.uniform(0, spread)
            self._world.after(delay, self._cluster.release, host)
