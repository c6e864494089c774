"""Spools that outlive their process, for a broker that is alone.

In a cluster this would be unsafe: other brokers may have reused the offsets meanwhile.
"""

import asyncio
import logging
import secrets
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gazette.broker.spool.durable import DurableFile, Record
from gazette.broker.spool.files import SpoolFiles
from gazette.errors import DataError
from gazette.fragment.folder import sync_folder
from gazette.fragment.names import Fragment
from gazette.protocol import broker_pb2 as pb

log = logging.getLogger(__name__)


class SpoolFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._syncers = ThreadPoolExecutor(8, "gazette-sync")
        self._syncs: set[asyncio.Future[None]] = set()
        self._failure: DataError | None = None
        self._failed = asyncio.Event()
        self._found: dict[tuple[str, int], list[tuple[Record, DurableFile]]] = defaultdict(list)

    def recover(self) -> list[tuple[str, int]]:
        """Read what the last run left. Returns each journal with its create revision. Blocks."""
        for path in self.path.glob("*.spool"):
            file = DurableFile(path, create=False)
            if record := file.recover():
                self._found[record.fragment.journal, record.created].append((record, file))
            else:
                file.discard()
        sync_folder(self.path)
        return list(self._found)

    def files_of(self, journal: str, created: int) -> SpoolFiles:
        return _DurableFiles(self, created, self._found.pop((journal, created), []))

    def forget(self, journal: str, created: int) -> None:
        log.warning("dropping the spools of journal %s, which was deleted", journal)
        for _, file in self._found.pop((journal, created)):
            file.discard()

    def sync(self, work: Callable[[], None], then: Callable[[], None]) -> None:
        """Do the work on a thread. If it fails the broker stops, and acknowledges nothing."""

        def finish(sync: asyncio.Future[None]) -> None:
            self._syncs.discard(sync)
            if error := sync.exception():
                self._fail(error)
            else:
                then()

        sync = asyncio.get_running_loop().run_in_executor(self._syncers, work)
        self._syncs.add(sync)
        sync.add_done_callback(finish)

    async def close(self) -> None:
        while self._syncs:
            await asyncio.wait(self._syncs)
        self._syncers.shutdown()

    def _fail(self, error: BaseException) -> None:
        self._failure = DataError(
            f"cannot sync the spools in {self.path}: {error}; fix the disk and start again"
        )
        self._failed.set()

    async def watch(self) -> None:
        """Raise once a sync has failed. After that, nothing says what the disk holds."""
        await self._failed.wait()
        assert self._failure is not None
        raise self._failure


class _DurableFiles(SpoolFiles):
    """Commits that arrive during one sync share the next."""

    def __init__(
        self, folder: SpoolFolder, created: int, found: list[tuple[Record, DurableFile]]
    ) -> None:
        super().__init__()
        self._folder = folder
        self._created = created
        self._file: DurableFile | None = None
        self._queued: dict[DurableFile, Record] = {}  # Oldest file first, so a crash leaves no gap.
        self._latest: asyncio.Future[None] | None = None  # Of the group queued or else in flight.
        if found:
            self._resume(sorted(found, key=lambda pair: pair[0].fragment[1:3]))

    def _resume(self, found: list[tuple[Record, DurableFile]]) -> None:
        last, last_file = found[-1]
        self.end, self.registers = last.fragment.end, last.registers
        if last.fragment.length:
            self.record(Fragment(last.fragment.journal, self.end, self.end), self.registers)
        else:
            self._file = last_file
        for record, file in found:
            if record.fragment.length:
                self.unpersisted.append((record.fragment, file))
            elif file is not last_file:
                file.discard()

    def current(self) -> DurableFile:
        if self._file is None:
            self._file = self._create()
        return self._file

    def advance(self) -> DurableFile:
        # The next file carries the end and the registers once this one is persisted and gone.
        file, self._file = self.current(), self._create()
        return file

    def record(self, fragment: Fragment, registers: pb.LabelSet) -> None:
        file, is_idle = self.current(), self._latest is None
        if not self._queued:
            self._latest = asyncio.get_running_loop().create_future()
        self._queued[file] = Record(self._created, fragment, registers)
        if is_idle:
            self._sync_queued()

    def syncing(self) -> asyncio.Future[None] | None:
        return self._latest

    def discard(self) -> None:
        if self._file is not None:
            self._file.discard()

    def _create(self) -> DurableFile:
        return DurableFile(self._folder.path / f"{secrets.token_hex(12)}.spool", create=True)

    def _sync_queued(self) -> None:
        group, durable, self._queued = self._queued, self._latest, {}
        assert durable is not None

        def commit_all() -> None:
            for file, record in group.items():
                file.commit(record)

        def finish() -> None:
            durable.set_result(None)
            if self._queued:
                self._sync_queued()
            else:
                self._latest = None

        self._folder.sync(commit_all, finish)
