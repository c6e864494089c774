"""Uploads completed spools, retrying for as long as it takes."""

import asyncio
import contextlib
import logging
import time
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

from gazette.broker import metrics
from gazette.broker.scheme import JournalView
from gazette.broker.spool.describer import Describer
from gazette.broker.spool.files import FilePart, SpoolFile, on_disk_thread
from gazette.broker.spool.known_specs import KnownSpecs
from gazette.broker.spool.storage import Storage
from gazette.broker.spool.upload_delay import UploadDelay
from gazette.broker.tasks import Tasks
from gazette.errors import GazetteError, InvalidInput
from gazette.fragment import templates
from gazette.fragment.blobs import BlobStore, StoreRefused
from gazette.fragment.names import Fragment
from gazette.fragment.stores import write_fragment
from gazette.fragment.urls import service_of, shown_url
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.labels import is_being_deleted

log = logging.getLogger(__name__)

LONGEST_RETRY_SECONDS = 10.0
MAX_BACKLOG_SPOOLS = 4096  # Each holds a file open.


@dataclass(frozen=True, eq=False)
class CompletedSpool:
    fragment: Fragment
    file: SpoolFile
    created: int  # The spec's create revision.
    first_commit_time: float
    registers: pb.LabelSet
    syncing: asyncio.Future[None] | None = None
    on_persisted: Callable[[], None] = field(default=lambda: None)
    hurried: asyncio.Event = field(default_factory=asyncio.Event)


class Persister:
    def __init__(self, view: JournalView, storage: Storage, *, spools_survive: bool) -> None:
        self.spools_survive = spools_survive
        self.backlog_bytes = 0
        self.storage = storage
        self.specs = KnownSpecs(view)
        self.describer = Describer(view, storage)
        self._owed: dict[str, list[CompletedSpool]] = {}
        self._tasks = Tasks()
        # By bucket: the spools whose upload is due, unlike those that a peer keeps just in case.
        self._due_spools: Counter[str] = Counter()
        self._due_bytes: Counter[str] = Counter()
        self._is_draining = False
        self._uploading: set[CompletedSpool] = set()  # Of those, the ones that have a store.
        self._upload_delay = UploadDelay(view)
        self._unwanted: weakref.WeakSet[CompletedSpool] = weakref.WeakSet()
        view.observe(self._note_deletions)

    async def close(self) -> None:
        await self._tasks.close()
        await self.describer.close()

    def add(self, spool: CompletedSpool, delay: float = 0) -> asyncio.Task[bool]:
        """The task gives False if the broker stops while the file is still needed."""
        metrics.SPOOLS_COMPLETED.inc()
        self.backlog_bytes += spool.fragment.length
        self._owed.setdefault(spool.fragment.journal, []).append(spool)
        task = self._tasks.start(self._persist(spool, delay))
        task.add_done_callback(lambda _: self._settle(spool))
        return task

    def owed(self, journal: str) -> list[CompletedSpool]:
        return self._owed.get(journal, [])

    def hurry(self, journal: str) -> None:
        """End the delays, as the broker that was to upload these may be gone."""
        for spool in self.owed(journal):
            spool.hurried.set()

    def overflow(self, spec: pb.JournalSpec, max_bytes: int) -> str:
        """Why a journal must take no more for now, if its store has fallen too far behind."""
        if self.backlog_bytes <= max_bytes and len(self._tasks) <= MAX_BACKLOG_SPOOLS:
            return ""
        if not spec.fragment.stores:
            return ""
        bucket = service_of(url := spec.fragment.stores[0])
        cause = self.storage.write_error(url)
        if self._due_bytes[bucket] > max_bytes or self._due_spools[bucket] > MAX_BACKLOG_SPOOLS:
            cause = cause or f"store {shown_url(url)} takes them more slowly than they come"
        return cause and f"{self.backlog_bytes} bytes are waiting to be persisted: {cause}"

    def oldest_commit_time(self) -> float:
        """Of the spools whose upload is due, or else now."""
        return min((spool.first_commit_time for spool in self._uploading), default=time.time())

    def samples(self) -> Iterator[metrics.Sample]:
        yield "gazette_spool_backlog", (), len(self._tasks)
        yield "gazette_spool_backlog_bytes", (), self.backlog_bytes

    def begin_draining(self) -> None:
        self._is_draining = True
        for journal in self._owed:
            self.hurry(journal)

    async def drain(self) -> None:
        """Persist everything now. Waits out a failing store unless the spools survive an exit."""
        self.begin_draining()
        await self._tasks.drain()
        await self.describer.drain()

    def _note_deletions(self, journals: set[str]) -> None:
        """The mark says that a journal's fragments go too, and it is gone once they have."""
        for spool in (spool for journal in journals for spool in self.owed(journal)):
            spec = self.specs.get(spool.fragment.journal, spool.created)
            if spec and is_being_deleted(spec):
                self._unwanted.add(spool)

    def _settle(self, spool: CompletedSpool) -> None:
        self.backlog_bytes -= spool.fragment.length
        owed = self._owed[spool.fragment.journal]
        owed.remove(spool)
        if not owed:
            del self._owed[spool.fragment.journal]

    async def _persist(self, spool: CompletedSpool, delay: float) -> bool:
        # A store that got ahead of the synced record would demand a reset-head after a crash.
        if spool.syncing is not None:
            await asyncio.shield(spool.syncing)
        if delay:
            await self._pause(spool, delay)
        await self._upload_delay.before_upload(spool.fragment.length)
        spec = self.specs.get(spool.fragment.journal, spool.created)
        bucket = service_of(spec.fragment.stores[0]) if spec and spec.fragment.stores else ""
        self._due_spools[bucket] += 1
        self._due_bytes[bucket] += spool.fragment.length
        if spec and spec.fragment.stores:
            self._uploading.add(spool)
        try:
            return await self._keep_trying(spool)
        finally:
            self._uploading.discard(spool)
            self._due_spools -= Counter({bucket: 1})
            self._due_bytes -= Counter({bucket: spool.fragment.length})

    async def _keep_trying(self, spool: CompletedSpool) -> bool:
        retry, told = 0.1, ""
        at_exit = "; it stays on disk" if self.spools_survive else "; the exit waits for it"
        while True:
            is_last_chance = self._is_draining
            spool.hurried.clear()
            try:
                if (is_done := await self._upload(spool)) or is_last_chance:
                    return is_done
                retry = 3600.0  # Naming a store changes the spec, which hurries us.
            except (GazetteError, OSError) as error:
                if told != (news := f"{at_exit * is_last_chance}: {error}"):
                    log.warning("cannot persist %s yet%s", spool.fragment.path, told := news)
                if is_last_chance and self.spools_survive:
                    return False
                retry = min(retry * 2, LONGEST_RETRY_SECONDS)
            await (asyncio.sleep(1) if is_last_chance else self._pause(spool, retry))

    async def _upload(self, spool: CompletedSpool) -> bool:
        """False if the journal has no store at present."""
        if (spec := self.specs.get(spool.fragment.journal, spool.created)) is None:
            log.warning(
                "dropping offsets %d to %d of journal %s, which was deleted",
                *(spool.fragment.begin, spool.fragment.end, spool.fragment.journal),
            )
        elif spec.fragment.stores:
            await self._write(spec, spool)
            metrics.SPOOLS_PERSISTED.inc()
            spool.on_persisted()
        else:
            return False
        if not isinstance(spool.file, FilePart):  # Whose owner discards the whole.
            await on_disk_thread(spool.file.discard)
        return True

    async def _write(self, spec: pb.JournalSpec, spool: CompletedSpool) -> None:
        fragment = spool.fragment._replace(postfix=_postfix(spec, spool))
        urls = spec.fragment.stores if self._is_draining else spec.fragment.stores[:1]

        def write(url: str, store: BlobStore) -> None:
            # First, so that a reader who finds the fragment also finds how to decode it.
            self.describer.describe(store, url, spec.name)
            write_fragment(store, fragment, spool.file.chunks(fragment.length))

        for url in urls:
            try:
                await self.storage.call("write", url, partial(write, url))
            except StoreRefused:
                # Waiting does not cure a refusal, so an exiting broker tries the next store.
                if url == urls[-1]:
                    raise
            else:
                if spool in self._unwanted:
                    await self._take_back(url, fragment)
                return

    async def _take_back(self, url: str, fragment: Fragment) -> None:
        """An upload that outlasts a deletion would pass for the content of a new journal."""
        try:
            await self.storage.run(lambda: self.storage.open(url).remove(fragment.path))
        except (GazetteError, OSError) as error:
            log.warning("%s outlives its deleted journal; delete it: %s", fragment.path, error)

    async def _pause(self, spool: CompletedSpool, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(0 if self._is_draining else seconds):
                await spool.hurried.wait()


def _postfix(spec: pb.JournalSpec, spool: CompletedSpool) -> str:
    if not spec.fragment.path_postfix_template:
        return ""
    try:
        return templates.postfix_for(spec, spool.fragment, spool.first_commit_time, spool.registers)
    except InvalidInput as error:  # The bytes matter more than their folder.
        log.warning("persisting %s without a path postfix: %s", spool.fragment.path, error)
        return ""
