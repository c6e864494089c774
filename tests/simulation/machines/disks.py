"""The brokers' disks, and what may have become of one when the power returns."""

import contextlib
import itertools
import random
import shutil
from pathlib import Path
from types import SimpleNamespace

from gazette.broker.spool import folder
from gazette.broker.spool.durable import CONTENT_START, DamagedSpool, DurableFile
from gazette.broker.spool.runs import read_runs
from tests.simulation.cluster import BROKERS
from tests.support import platters


class Disk:
    def __init__(self, path, is_damaged=False):
        self.path = platters.mount(path)
        self.is_lost, self.is_damaged = False, is_damaged


class Disks:
    """Each fault strikes at the host's next power cut."""

    def __init__(self, cluster, history, root):
        self._cluster, self._history = cluster, history
        self._random, self._reached = cluster.world.random, history.reached
        self._paths = (Path(root) / f"disk-{serial}" for serial in itertools.count())
        self._fates = {}
        self._of = cluster.disks
        self._of |= {host: Disk(next(self._paths)) for host in BROKERS}
        platters.install()
        # A dead process of ours would keep its lock.
        folder.fcntl = SimpleNamespace(**vars(folder.fcntl) | {"flock": lambda *_: None})

    def cut(self, hosts):
        for host in hosts:
            # Its own chance, as folder.json holds an inode's number, whose length no seed decides.
            chance = random.Random(self._random.random())
            self._reached["cuts that dropped writes"] += bool(
                platters.cut(self._of[host].path, chance)
            )
        for host in hosts:
            self._fates.pop(host, lambda: None)()

    def lose_disk(self, host):
        def replace():
            if self._give_up(host, "disks lost"):
                self._of[host] = Disk(next(self._paths))

        self._fates[host] = replace

    def copy_disk(self, host):
        """The broker comes back on a copy of the files as they are now."""
        copy, is_damaged = self._copy(host), self._of[host].is_damaged

        def replace():
            if self._give_up(host, "disks replaced by an old copy"):
                self._of[host] = Disk(copy, is_damaged)

        self._fates[host] = replace

    def image_disk(self, host):
        """As copy_disk(), but with the same inodes. One that is too young is a documented limit."""
        image, original = self._copy(host), self._of[host]

        def restore():
            runs, stamps = list(read_runs(image).items())[-1:], self._history.stamps
            is_old = any(stamps[name] > run.stamp for name, run in runs)
            if is_old and self._of[host] is original and self._give_up(host, "disks rolled back"):
                for path in original.path.glob("*.*"):
                    path.unlink()
                shutil.copytree(image, original.path, dirs_exist_ok=True)
                self._of[host] = Disk(original.path, original.is_damaged)

        self._fates[host] = restore

    def damage_disk(self, host):
        """A spool file goes, is emptied, or has a flipped bit before its last commit."""

        def damage():
            disk = self._of[host]
            spools = [pair for pair in _spools(disk) if pair[1].fragment.length]
            if not (spools and self._give_up(host, "disks damaged")):
                return
            path, record = self._random.choice(spools)
            content = bytearray(path.read_bytes())
            agreed = min(record.agreed_end, record.fragment.end) - record.fragment.begin
            if agreed > 0 and self._random.random() < 0.6:
                content[CONTENT_START + self._random.randrange(agreed)] ^= 1
                path.write_bytes(content)
            else:
                self._random.choice([path.unlink, lambda: path.write_bytes(b"")])()
            disk.is_damaged = True
            platters.mount(disk.path)

        self._fates[host] = damage

    def swap_disks(self, host):
        """So that each turns up under another address."""

        def swap():
            off = [each for each in BROKERS if self._cluster.processes[each].dead]
            if (other := self._random.choice(off)) != host:
                self._of[host], self._of[other] = self._of[other], self._of[host]
                self._reached["disks moved"] += 2

        self._fates[host] = swap

    def wipe(self, journal):
        for disk in self._of.values():
            for path, record in _spools(disk):
                if record.fragment.journal == journal:
                    path.unlink()
            platters.mount(disk.path)

    def set_aside(self):
        sound = (disk for disk in self._of.values() if not disk.is_damaged)
        return [path.name for disk in sound for path in disk.path.glob("*.damaged")]

    def _copy(self, host):
        return shutil.copytree(self._of[host].path, next(self._paths))

    def _give_up(self, host, state):
        """Unless it is some replicas' last disk, which no promise covers."""
        if self._history.is_last_disk(self._of[host]):
            return False
        self._of[host].is_lost = True
        self._reached[state] += 1
        return True


def _spools(disk):
    for path in sorted(disk.path.glob("*.spool")):
        with contextlib.suppress(DamagedSpool):
            if record := DurableFile(path, create=False).recover():
                yield path, record
