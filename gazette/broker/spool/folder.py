"""A broker's folder: spools that outlive their process.

A run never writes to the files of an earlier one. It finds them as leftovers, and the journal's
epoch decides what they are worth.
"""

import asyncio
import fcntl
import itertools
import logging
import os
import secrets
import time
import weakref
import zlib
from collections import defaultdict
from pathlib import Path

from gazette.broker.spool import disk
from gazette.broker.spool.durable import DamagedSpool, DurableFile, Record
from gazette.broker.spool.files import SpoolFiles, on_disk_thread
from gazette.broker.spool.leftover import Leftover
from gazette.broker.spool.persister import CompletedSpool
from gazette.broker.spool.runs import Run, origin_of, read_runs, write_runs
from gazette.broker.spool.syncer import DurableFiles, Syncer
from gazette.errors import DataError, InvalidInput

log = logging.getLogger(__name__)

FIRST_FORMAT_RUN = "v1"  # Stands for the runs that wrote spools of format 1, which had no tokens.
TRUST_FILE = "trust"
_LAST_STAMP = 2**53  # Past any that etcd holds.

_Found = list[tuple[Record, DurableFile]]


class SpoolFolder:
    def __init__(self, path: Path, *, is_trusted: bool = False) -> None:
        self.path = path
        self.run = secrets.token_hex(6)
        self.is_trusted = is_trusted  # Whether it counts as the original, though it be a copy.
        self.finished_runs: dict[str, int] = {}  # The stamps of those that have left no file.
        self._runs: dict[str, Run] = {}
        self._lock: int | None = None
        self._syncer = Syncer()
        self._serials = itertools.count()
        self._in_use: weakref.WeakValueDictionary[str, DurableFiles] = weakref.WeakValueDictionary()

    def open(self) -> list[Leftover]:
        """Lock the folder, creating it if need be, and read what earlier runs left. Blocks."""
        try:
            origin = self._take_lock()
            self._runs = read_runs(self.path)
            if self.is_trusted or (self.path / TRUST_FILE).exists():
                self.is_trusted = True
                self._trust(origin)
            leftovers = self._recover(origin)
            for name in self._runs.keys() - {leftover.run for leftover in leftovers}:
                if (run := self._runs.pop(name)).origin == origin:
                    self.finished_runs[name] = run.stamp
            self._runs[self.run] = Run(origin)
            disk.remove(self.path / TRUST_FILE)  # Or every later copy would have it too.
            write_runs(self.path, self._runs)
        except OSError as error:
            raise InvalidInput(f"cannot keep spools in {self.path}: {error}") from None
        return leftovers

    def files_of(self, created: int) -> SpoolFiles:
        token = f"{self.run}.{next(self._serials)}"
        files = self._in_use[token] = DurableFiles(self.path, self._syncer, token, created)
        return files

    async def next_stamp(self) -> int:
        """Raise the stamp on disk if anything was synced since the last time, and return it."""
        run = self._runs[self.run]
        for files in list(self._in_use.values()):
            files.record_agreement()
        if self._syncer.has_synced:
            self._syncer.has_synced = False
            raised = Run(run.origin, run.stamp + 1)
            try:
                await on_disk_thread(write_runs, self.path, self._runs | {self.run: raised})
            except OSError as error:
                log.warning("cannot write to %s: %s", self.path, error)
                self._syncer.has_synced = True
            else:
                run = self._runs[self.run] = raised
        return run.stamp

    def set_aside(self, leftover: Leftover) -> None:
        """Keep its files for a person to look at. Blocks."""
        for file in leftover.files:
            if isinstance(file, DurableFile):
                disk.rename(file.path, file.path.with_suffix(".damaged"))

    @property
    def has_failed(self) -> bool:
        return self._syncer.failure is not None

    async def watch(self) -> None:
        """Raise once a sync has failed."""
        await self._syncer.failed.wait()
        raise DataError(
            f"cannot sync the spools in {self.path}: {self._syncer.failure}; "
            "fix the disk and start again"
        )

    async def close(self) -> None:
        try:
            await asyncio.shield(self._syncer.close())
        finally:
            if self._lock is not None:
                os.close(self._lock)

    def _trust(self, origin: str) -> None:
        """Take every run for the original, even one that a lost folder.json no longer names."""
        names = {_token_of(path).partition(".")[0] for path in self.path.glob("*.spool")} - {""}
        unnamed = dict.fromkeys(sorted(names), Run(origin, _LAST_STAMP))
        self._runs = unnamed | {name: Run(origin, run.stamp) for name, run in self._runs.items()}

    def _take_lock(self) -> str:
        missing = [each for each in (self.path, *self.path.parents) if not each.exists()]
        self.path.mkdir(parents=True, exist_ok=True)
        for made in missing:
            disk.sync_folder(made.parent)
        lock = self.path / "lock"
        self._lock = disk.open_file(lock, not lock.exists())
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InvalidInput(
                f"another broker is using {self.path}; give each its own --broker.dir"
            ) from None
        return origin_of(self._lock)

    def _recover(self, origin: str) -> list[Leftover]:
        found: dict[str, _Found] = defaultdict(list)
        for path in sorted(self.path.glob("*.spool")):
            file, token = DurableFile(path, create=False), _token_of(path)
            try:
                record = file.recover()
            except (DamagedSpool, OSError) as error:
                if not token:
                    raise DataError(
                        f"{error}; restore {path}, or delete it to give up its bytes"
                    ) from None
                log.error("%s; %s is set aside, and its replica vouches for nothing", error, path)
                disk.rename(path, path.with_suffix(".damaged"))
                continue
            if record is None:
                file.discard()
                continue
            name = zlib.crc32(record.fragment.journal.encode())
            found[token or f"{FIRST_FORMAT_RUN}.{record.created}.{name}"].append((record, file))
        leftovers = [_leftover(token, files) for token, files in found.items()]
        damaged = {_token_of(path) for path in self.path.glob("*.damaged")}
        copied = False
        for leftover in leftovers:
            run = self._runs.get(leftover.run)
            is_original = run.origin == origin if run else leftover.run == FIRST_FORMAT_RUN
            leftover.stamp, copied = run.stamp if run else 0, copied or not is_original
            leftover.can_vouch &= is_original and leftover.token not in damaged
        if copied:
            log.warning(
                "%s is a copy, which may lack acknowledged bytes, so no journal resumes from it; "
                "if it was made after its broker had stopped, create the file %s and start again",
                *(self.path, self.path / TRUST_FILE),
            )
        return leftovers


def _token_of(path: Path) -> str:
    return path.stem.rpartition("-")[0]


def _leftover(token: str, found: _Found) -> Leftover:
    found.sort(key=lambda pair: (pair[0].fragment.begin, pair[0].fragment.end))
    last = found[-1][0]
    if last.has_successor:
        log.info("the file that followed %s is gone", found[-1][1].path)
    spools = [
        CompletedSpool(r.fragment, file, r.created, r.first_commit_time or time.time(), r.registers)
        for r, file in found
        if r.fragment.length
    ]
    return Leftover(
        last.fragment.journal,
        last.created,
        token,
        last.fragment.end,
        min(max(record.agreed_end for record, _ in found), last.fragment.end),
        last.registers,
        spools,
        [file for _, file in found],
        can_vouch=not last.has_successor,
        run=token.partition(".")[0],
    )
