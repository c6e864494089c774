"""One broker's copy of one journal: its spool, its index, and who may write to them."""

import asyncio
import time
from collections import deque

from gazette.broker.persister import CompletedSpool, Persister
from gazette.broker.spool import Content, Spool
from gazette.broker.spool_files import SpoolFile, SpoolFiles
from gazette.errors import Unavailable
from gazette.fragment.index import Index
from gazette.fragment.names import Fragment
from gazette.protocol import broker_pb2 as pb

# Local fragments each hold a file open until a listing shows them persisted.
LOCAL_FRAGMENTS_BEFORE_LISTING = 16


class Replica:
    def __init__(self, journal: str, created: int, files: SpoolFiles, persister: Persister) -> None:
        self.journal = journal
        self.created = created  # The spec's create revision.
        self.files = files
        self.spool = Spool(journal, self, files.end, files.registers)
        self.first_commit_time = 0.0  # Of the open fragment.
        self.persist_delay = 0.0  # For fragments completed from now on.
        self.index: Index[SpoolFile] = Index()
        self.is_listed = False  # Whether the index has ever held a full listing of the stores.
        self.listing_error = ""  # Of the latest listing.
        self.listing_wanted = asyncio.Event()
        self.pulse_wanted = asyncio.Event()
        self.is_closed = False
        self._persister = persister
        self._writer: object = None
        self._unrevealed: deque[tuple[Fragment, SpoolFile]] = deque()
        self._revealed_end = files.end
        self._changed = asyncio.Event()
        while files.unpersisted:
            fragment, file = files.unpersisted.pop(0)
            self.index.add_local(fragment, file)
            self._persist(fragment, file)

    @property
    def write_head(self) -> int:
        return max(self.index.fragments.end, self._revealed_end)

    @property
    def has_writer(self) -> bool:
        return self._writer is not None

    def claim(self, writer: object) -> None:
        """Make a pipeline or a Replicate stream the only writer.

        The latest claim wins, so that a frozen former primary holds nobody up.
        """
        if self.is_closed:
            raise Unavailable(f"journal {self.journal} is no longer assigned to this broker")
        self._writer = writer
        self.spool.roll_back()

    def release(self, writer: object) -> None:
        if self._writer is writer:
            self._writer = None
            self.spool.roll_back()
            self.notify()

    def is_held_by(self, writer: object) -> bool:
        return self._writer is writer

    def reveal(self, end: int) -> None:
        """Show readers what is committed below an offset."""
        while self._unrevealed and self._unrevealed[0][0].end <= end:
            self.index.add_local(*self._unrevealed.popleft())
        if end > self._revealed_end:
            self._revealed_end = end
            self.notify()

    def notify(self) -> None:
        self._changed.set()
        self._changed.clear()

    async def next_change(self) -> None:
        await self._changed.wait()

    async def first_listing(self) -> None:
        """Wait until it has succeeded or failed."""
        while not (self.is_listed or self.listing_error or self.is_closed):
            await self.next_change()

    def close(self) -> None:
        """End reads and writes, and hand the spool to the persister."""
        if not self.is_closed:
            self.is_closed, self._writer, self.persist_delay = True, None, 0
            self.notify()
            self.spool.complete()

    def write(self, position: int, content: Content) -> None:
        self.files.current().write(position, content)

    def committed(self, fragment: Fragment, registers: pb.LabelSet) -> None:
        self.first_commit_time = self.first_commit_time or time.time()
        self._unrevealed.append((fragment, self.files.current()))
        self.files.record(fragment, registers)

    def rolled(self, completed: Fragment, opened: Fragment, registers: pb.LabelSet) -> None:
        file = self.files.advance() if completed.length else None
        self.files.record(opened, registers)
        self.first_commit_time = 0.0
        if file is not None:
            self._persist(completed, file)

    def _persist(self, fragment: Fragment, file: SpoolFile) -> None:
        syncing = self.files.syncing()
        spool = CompletedSpool(fragment, file, self.created, syncing, self._on_persisted)
        self._persister.add(spool, self.persist_delay)

    def _on_persisted(self) -> None:
        if self.index.local_count > LOCAL_FRAGMENTS_BEFORE_LISTING:
            self.listing_wanted.set()
