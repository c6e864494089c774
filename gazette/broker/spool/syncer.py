"""Group commit: the records that arrive during one sync, of any journal, share the next."""

import asyncio
import itertools
import math
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from gazette.broker.spool import durable
from gazette.broker.spool.durable import DurableFile, Record
from gazette.broker.spool.files import SpoolFiles
from gazette.fragment.names import Fragment
from gazette.protocol import broker_pb2 as pb

GROUPS_AT_ONCE = 8

_Records = list[tuple[DurableFile, Record]]


class Syncer:
    """After a failure nothing says what the disk holds, so no sync resolves ever again."""

    def __init__(self) -> None:
        self.failure: OSError | None = None
        self.failed = asyncio.Event()
        self.has_synced = False  # Since its owner last cleared this.
        self._threads = ThreadPoolExecutor(GROUPS_AT_ONCE, "gazette-sync")
        self._waiting: list[DurableFiles] = []
        self._running: set[asyncio.Future[None]] = set()

    def request(self, files: "DurableFiles") -> None:
        if not self._waiting:
            asyncio.get_running_loop().call_soon(self._start)  # This turn's commits go together.
        self._waiting.append(files)

    async def close(self) -> None:
        while self._running or (self._waiting and not self.failure):
            await (asyncio.wait(self._running) if self._running else asyncio.sleep(0))
        self._threads.shutdown()

    def _start(self) -> None:
        while self._waiting and not self.failure and (free := GROUPS_AT_ONCE - len(self._running)):
            size = math.ceil(len(self._waiting) / free)
            group, self._waiting = self._waiting[:size], self._waiting[size:]
            work = partial(_commit_in_order, [files.take_records() for files in group])
            sync = asyncio.get_running_loop().run_in_executor(self._threads, work)
            self._running.add(sync)
            sync.add_done_callback(partial(self._finish, group))

    def _finish(self, group: list["DurableFiles"], sync: asyncio.Future[None]) -> None:
        self._running.discard(sync)
        if error := sync.exception():
            self.failure = self.failure or OSError(error)
            self.failed.set()
        if not self.failure:
            self.has_synced = True
            for files in group:
                files.on_synced()
            self._start()


def _commit_in_order(journals: list[_Records]) -> None:
    """A journal's older file is durable before its newer one, so that a crash leaves no gap."""
    for layer in itertools.zip_longest(*journals):
        durable.commit(dict(filter(None, layer)))


class DurableFiles(SpoolFiles):
    """One replica's files in a folder, each named for its token."""

    def __init__(self, folder: Path, syncer: Syncer, token: str, created: int) -> None:
        super().__init__()
        self.token = token
        self._folder = folder
        self._syncer = syncer
        self._created = created
        self._serials = itertools.count()
        self._file: DurableFile | None = None
        self._queued: dict[DurableFile, tuple[Fragment, pb.LabelSet, float]] = {}  # Oldest first.
        self._next: asyncio.Future[None] | None = None  # Of the records that are queued.
        self._running: asyncio.Future[None] | None = None
        self._last: Record | None = None  # The latest that was given to the syncer.

    def current(self) -> DurableFile:
        if self._file is None:
            self._file = self._create()
        return self._file

    def advance(self) -> DurableFile:
        # The next file carries the end and the registers once this one is persisted and gone.
        file, self._file = self.current(), self._create()
        self._file.predecessor = weakref.ref(file)
        return file

    def record(self, fragment: Fragment, registers: pb.LabelSet, first_commit_time: float) -> None:
        self._queued[self.current()] = fragment, registers, first_commit_time
        if self._next is None:
            self._next = asyncio.get_running_loop().create_future()
            if self._running is None:
                self._syncer.request(self)

    def record_agreement(self) -> None:
        """A record cannot say that its own commit is agreed, so an idle journal needs one more."""
        last = self._last
        if self._file and last and last.agreed_end < self.agreed_end and not self._queued:
            self.record(last.fragment, last.registers, last.first_commit_time)

    def syncing(self) -> asyncio.Future[None] | None:
        return self._next or self._running

    def close(self) -> DurableFile | None:
        self.record_agreement()
        file, self._file = self._file, None
        return file

    def take_records(self) -> _Records:
        records = [
            (file, Record(self._created, fragment, registers, self.agreed_end, int(time)))
            for file, (fragment, registers, time) in self._queued.items()
        ]
        self._queued, self._running, self._next, self._last = {}, self._next, None, records[-1][1]
        return records

    def on_synced(self) -> None:
        assert self._running and self._last
        self.synced_end = self._last.fragment.end
        self._running.set_result(None)
        self._running = None
        if self._queued:
            self._syncer.request(self)

    def _create(self) -> DurableFile:
        return DurableFile(self._folder / f"{self.token}-{next(self._serials)}.spool", create=True)
