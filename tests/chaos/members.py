"""A broker or consumer: its place in the network, and a supervisor that keeps it running."""

import asyncio
import contextlib
import resource
import signal

from tests.chaos.adaptations import CLOCK_OFFSET
from tests.chaos.apps import POISONS
from tests.support.ports import free_port


class Member:
    def __init__(self, cluster, name, zone, view, command):
        self.name, self.zone, self.view = name, zone, view
        self.role = name.partition("-")[0]  # "broker", or the name of its application.
        self.port = free_port()  # Its own, behind the door that it advertises.
        self.directory = cluster.directory / "disks" / name
        self.log = cluster.directory / f"{name}.log"
        self.door = self.process = None
        self.id = name
        self.has_full_disk = False
        self.may_have_failed_shards = False
        self._cluster = cluster
        self._command = command
        self._clock_file = self.directory / "clock"
        self._lives = 0
        self._wanted = asyncio.Event()
        self._has_joined = self._vanished = False
        self.directory.mkdir(parents=True)
        self._clock_file.write_bytes(CLOCK_OFFSET.pack(0))
        self._wanted.set()
        view.observe(self._note_joining)

    @property
    def registration(self):
        """This process's member key, as etcd has it now."""
        member = self.view.members.get((self.zone, self.id))
        is_ours = member and self.is_running and member.create_revision > self._started_at_revision
        return member if is_ours else None

    @property
    def is_running(self):
        return self.process is not None and self.process.status is None

    async def supervise(self):
        """As a service manager would. One that cannot reach its cluster at the start may exit."""
        try:
            while True:
                await self._wanted.wait()
                await self._start()
                await self.process.ended.wait()
                self._note_exit()
                if self._wanted.is_set() and not self._was_told:
                    await asyncio.sleep(0.3)
        finally:
            if self.process:
                self.process.signal(signal.SIGKILL, helpers_too=True)

    @contextlib.asynccontextmanager
    async def ended_by(self, number, *, whole_machine=False, silently=False):
        """It is started again after the block. A silent end leaves its address unanswered."""
        while not self.is_running:
            await asyncio.sleep(0.02)
        process = self.process
        self._wanted.clear()
        self._was_told, self._vanished = number, silently
        process.signal(number, helpers_too=whole_machine)
        if number == signal.SIGKILL and not silently:
            self.door.close(gently=True)  # At once, so that whoever sees a reset is then refused.
        try:
            await process.ended.wait()
            yield
        finally:
            self._wanted.set()

    def skew_clock(self, seconds):
        with open(self._clock_file, "r+b") as file:
            file.write(CLOCK_OFFSET.pack(seconds))

    def fill_disk(self, is_full):
        """The kernel refuses every write to a file, be it Python's, RocksDB's or SQLite's."""
        self.has_full_disk = is_full
        self.may_have_failed_shards = True
        hard = resource.getrlimit(resource.RLIMIT_FSIZE)[1]
        with contextlib.suppress(ProcessLookupError):
            if self.is_running:
                limits = 0 if is_full else hard, hard
                resource.prlimit(self.process.pid, resource.RLIMIT_FSIZE, limits)

    async def _start(self):
        self._lives += 1
        # Half of the members keep their id, and so must wait for their former self's lease.
        self.id = self.name if self.name[-1] in "02" else f"{self.name}.{self._lives}"
        self._has_joined, self._was_told = False, None
        self._started_at_revision = self.view.revision
        if self._vanished:
            self.door.close()  # A machine that comes back resets its old connections.
        self._vanished = False
        await self.door.open()
        self.process = await self._cluster.processes.start(
            self._command(self),
            self.log,
            {"TMPDIR": str(self.directory), POISONS: str(self._cluster.directory)},
            advertised_port=self.door.port,
            clock_file=str(self._clock_file),
            bug=self._cluster.bug,
        )
        self._cluster.history.record("started", member=self.name, pid=self.process.pid)

    def _note_joining(self, _):
        self._has_joined = self._has_joined or self.registration is not None

    def _note_exit(self):
        history, status = self._cluster.history, self.process.status
        history.record("exited", member=self.name, status=status)
        if not self._vanished:
            self.door.close(gently=True)
        is_expected = status == 0 if self._was_told == signal.SIGTERM else self._was_told
        if status == -signal.SIGSEGV and self.role in self._cluster.poisoned:
            history.record("handler crashed", member=self.name, stage=self.role)
        elif self._has_joined and not is_expected:
            history.raise_alarm("crashed", member=self.name, status=status)
