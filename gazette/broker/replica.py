"""One broker's copy of one journal: its spool, its index, and who may write to them."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial

from gazette.broker import metrics
from gazette.broker.spool.files import INLINE_BYTES, SpoolFile, SpoolFiles, on_disk_thread
from gazette.broker.spool.leftover import Leftover
from gazette.broker.spool.persister import CompletedSpool, Persister
from gazette.broker.spool.spool import Content, Spool
from gazette.errors import Unavailable
from gazette.fragment.index import Index
from gazette.fragment.names import Fragment
from gazette.protocol import broker_pb2 as pb

# Local fragments each hold a file open until the next listing after their upload.
LOCAL_FRAGMENTS_BEFORE_LISTING = 16


class JournalReplica:
    def __init__(self, journal: str, created: int, files: SpoolFiles, persister: Persister) -> None:
        self.journal = journal
        self.created = created  # The spec's create revision.
        self.files = files
        self.spool = Spool(journal, self)
        self.first_commit_time = 0.0  # Of the open fragment.
        self.persist_delay = 0.0  # For fragments completed from now on.
        self.index: Index[SpoolFile] = Index()
        self.is_listed = False  # Whether the index has ever held a full listing of the stores.
        self.listing_error = ""  # Of the latest listing.
        self.listed_at = 0.0  # When the latest one that succeeded began, on the monotonic clock.
        # Where and when the spool last moved on without the bytes. See gaps.py.
        self.unsure_below, self.joined_time = 0, 0.0
        self.agreed_end = 0  # Every replica has reached it, and readers see up to it.
        self.waiting_readers = 0
        self.is_full = False  # Whether the latest content was refused for want of room.
        self.listings_begun = self.listings_ended = 0
        self.listing_wanted = asyncio.Event()
        self.pulse_wanted = asyncio.Event()
        self.is_closed = False
        self.persister = persister
        self._writer: object = None
        self._unrevealed: deque[tuple[Fragment, SpoolFile]] = deque()
        self._delays: dict[int, float] = {}  # Of completed fragments that await agreement, by end.
        self._counted_length = 0
        self._changed = asyncio.Event()
        # A replica that lacks their last bytes may outlive us, and give those offsets to others.
        self._unagreed: deque[CompletedSpool] = deque()
        self._uploads: set[asyncio.Task[bool]] = set()  # Those that have yet to succeed.
        self._is_recorded = False
        self._writing: asyncio.Future[None] | None = None
        # What an earlier replica here still owes the store: its offsets are taken.
        for owed in persister.owed(journal):
            if owed.created == created:
                self.index.add_local(owed.fragment, owed.file)

    @property
    def write_head(self) -> int:
        return max(self.index.fragments.end, self.agreed_end)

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
        self._delays.clear()  # The broker that was to upload these may be gone.
        self.spool.roll_back()

    def note_existence(self) -> None:
        """Before an epoch may name it: even a replica that holds nothing can vouch for that."""
        if not self._is_recorded:
            self._record(self.spool.fragment, self.spool.registers, 0)

    def release(self, writer: object) -> None:
        if self._writer is writer:
            self._writer = None
            self.spool.roll_back()
            self.notify()

    def is_held_by(self, writer: object) -> bool:
        return self._writer is writer

    async def add(
        self, writer: object, content: Content, delta: int, also: Callable[[Content], None] | None
    ) -> None:
        """Spool content, unless the writer loses its claim. `also` gets it too, on any thread."""
        # A write that its append abandoned must land before another goes to the same place.
        while self._writing and not self._writing.done():
            await asyncio.wait([self._writing])
        if self.is_held_by(writer):
            try:
                await self._add(writer, content, delta, also)
            except OSError:
                self.is_full = True
                raise
            self.is_full = False

    async def _add(
        self, writer: object, content: Content, delta: int, also: Callable[[Content], None] | None
    ) -> None:
        if len(content) <= INLINE_BYTES:
            self.spool.add(content, delta)
            return also(content) if also else None
        (position, digest), file = self.spool.reserve(delta), self.files.current()

        def write() -> None:
            file.write(position, content)
            if also:
                also(content)

        self._writing = on_disk_thread(write)
        await asyncio.gather(asyncio.shield(self._writing), on_disk_thread(digest.update, content))
        if self.is_held_by(writer):
            self.spool.added(len(content), digest)

    def pending_content(self) -> Iterator[bytes]:
        """The iterator blocks, and is valid until the next add()."""
        begin = self.spool.fragment.length
        return self.files.current().chunks(begin + self.spool.pending, begin)

    async def spooled(self, offset: int, most: int) -> bytes:
        """Committed content, revealed or not, for a replica that lacks it. Empty if none is here.

        A replica at offset 0 is new, and needs none, unless no append has ever been completed.
        """
        if not offset and self.agreed_end:
            return b""
        held = list(self._unrevealed)
        if (shown := self.index.fragments.at_or_after(offset)) and not shown.store:
            held.insert(0, (shown, self.index.file_of(shown)))
        for fragment, file in reversed(held):
            if fragment.begin <= offset < fragment.end:
                size = min(most, fragment.end - offset)
                return await on_disk_thread(file.read, offset - fragment.begin, size)
        return b""

    def reveal(self, end: int) -> None:
        """Every replica has reached this offset: show readers, and the store, what is below it."""
        end = min(end, self.spool.fragment.end)
        if end > self.files.synced_end and (syncing := self.files.syncing()):
            syncing.add_done_callback(partial(self._reveal_synced, end))
            end = self.files.synced_end
        if end <= self.agreed_end or self.is_closed:
            return
        while self._unrevealed and self._unrevealed[0][0].end <= end:
            self.index.add_local(*self._unrevealed.popleft())
        self.agreed_end = self.files.agreed_end = end
        self._persist_agreed()
        self.notify()

    def _reveal_synced(self, end: int, _: object) -> None:
        self.reveal(end)

    def notify(self) -> None:
        self._changed.set()
        self._changed.clear()

    async def next_change(self) -> None:
        await self._changed.wait()

    async def more_to_read(self) -> None:
        """As next_change(), but the primary hears of the wait, and hurries its news."""
        self.waiting_readers += 1
        try:
            await self._changed.wait()
        finally:
            self.waiting_readers -= 1

    async def first_listing(self) -> None:
        """Wait until it has succeeded or failed."""
        while not (self.is_listed or self.listing_error or self.is_closed):
            await self.next_change()

    async def fresh_listing(self) -> None:
        """Wait for one that begins after now to succeed or fail."""
        wanted = self.listings_begun + 1
        self.listing_wanted.set()
        while self.listings_ended < wanted and not self.is_closed:
            await self.next_change()

    def close(self) -> Leftover:
        """End reads and writes, and give up what the persister does not have yet."""
        self.is_closed, self._writer = True, None
        self.notify()
        self.persister.hurry(self.journal)
        files, fragment = [spool.file for spool in self._unagreed], self.spool.fragment
        if file := self.files.close():
            files.append(file)
            if fragment.length:
                self._complete(fragment, file)
        return Leftover(
            self.journal,
            self.created,
            self.files.token,
            fragment.end,
            self.agreed_end,
            self.spool.registers,
            list(self._unagreed),
            files,
            self.files.syncing(),
            list(self._uploads),
        )

    def write(self, position: int, content: Content) -> None:
        self.files.current().write(position, content)

    def committed(self, fragment: Fragment, registers: pb.LabelSet) -> None:
        self.first_commit_time = self.first_commit_time or time.time()
        self._unrevealed.append((fragment, self.files.current()))
        self._record(fragment, registers, self.first_commit_time)
        metrics.COMMITS.inc()
        metrics.COMMIT_BYTES.inc(fragment.length - self._counted_length)
        self._counted_length = fragment.length

    def rolled(self, completed: Fragment, opened: Fragment, registers: pb.LabelSet) -> None:
        file = self.files.advance() if completed.length else None
        self._record(opened, registers, 0)
        if opened.begin > completed.end:
            self.unsure_below, self.joined_time = opened.begin, time.monotonic()
        if file is not None:
            self._complete(completed, file)
            self._persist_agreed()
        self.first_commit_time, self._counted_length = 0.0, 0

    def _record(self, fragment: Fragment, registers: pb.LabelSet, first_commit_time: float) -> None:
        self.files.record(fragment, registers, first_commit_time)
        self._is_recorded = True

    def _complete(self, fragment: Fragment, file: SpoolFile) -> None:
        spool = CompletedSpool(
            fragment,
            file,
            self.created,
            self.first_commit_time or time.time(),
            self.spool.registers,
            self.files.syncing(),
            partial(self._on_persisted, fragment),
        )
        self._delays[fragment.end] = self.persist_delay
        self._unagreed.append(spool)

    def _persist_agreed(self) -> None:
        while self._unagreed and (end := self._unagreed[0].fragment.end) <= self.agreed_end:
            upload = self.persister.add(self._unagreed.popleft(), self._delays.pop(end, 0))
            self._uploads.add(upload)
            upload.add_done_callback(self._on_upload_ended)

    def _on_upload_ended(self, upload: asyncio.Task[bool]) -> None:
        if not (upload.cancelled() or upload.exception()) and upload.result():
            self._uploads.remove(upload)

    def _on_persisted(self, fragment: Fragment) -> None:
        self.index.uploaded.add((fragment.begin, fragment.end))
        if self.index.local_count > LOCAL_FRAGMENTS_BEFORE_LISTING:
            self.listing_wanted.set()
