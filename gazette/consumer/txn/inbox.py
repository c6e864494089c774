"""Reads a shard's source journals ahead of its transactions, up to a bound."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from gazette.consumer.lookups import is_alias
from gazette.errors import DataError, NotFound, Unavailable
from gazette.fragment.resets import Gap, is_reset_gap
from gazette.journal.client import JournalClient
from gazette.journal.gaps import describe
from gazette.journal.reading import Chunk

_log = logging.getLogger(__name__)

_ABSENCE_SECONDS = 2.0
_MAX_BYTES = 1 << 20
_PROCESS_BYTES = 8 << 20


class LostInput(DataError):
    def __init__(self, journal: str, begin: int, end: int) -> None:
        by_spec = f", or set the source's min_offset to {end} in the shard's spec"
        super().__init__(
            f"input {describe(journal, begin, end)}skip them: run `gazctl shards accept-loss`"
            + (", and the lookup will lack them" if is_alias(journal) else by_spec)
        )
        self.needed = {journal: begin}

    def __reduce__(self) -> tuple[type[DataError], tuple[str]]:
        return DataError, (str(self),)  # A backfill's task hands its error to the driver.


class Inbox:
    """The inboxes of one process share a budget. Each may go over by a chunk for each source."""

    _reads = 0  # In the whole process.

    def __init__(
        self,
        client: JournalClient,
        on_input: Callable[[], None],
        until: Mapping[str, int] | None = None,
        selected: Collection[str] = (),
        accepted: Mapping[str, Sequence[Gap]] | None = None,
    ) -> None:
        """The `selected` journals are a selector's, so it is no failure if one is deleted.

        The `accepted` gaps are passed over.
        """
        self._accepted = accepted or {}
        self._selected = selected
        self._deleted: set[str] = set()
        self._client = client
        self._until = until
        self._unread: set[str] = set()
        self._on_input = on_input
        self._chunks: list[tuple[str, int, bytes]] = []
        self._bytes = 0
        self._room = asyncio.Event()
        self._behind: set[str] = set()
        self.heads: dict[str, int] = {}
        """Where each source ended when it was last heard from."""

    @property
    def ready(self) -> bool:
        return bool(self._chunks)

    @property
    def behind(self) -> bool:
        """A broker holds input that has not arrived here yet."""
        return bool(self._behind)

    @property
    def ended(self) -> bool:
        """All up to `until` has arrived, and nothing more will."""
        return self._until is not None and not self._unread

    @property
    def absence(self) -> str:
        return "; ".join(
            f"its journal {journal} is deleted, and will be read again if it returns"
            for journal in sorted(self._deleted)
        )

    def take(self) -> list[tuple[str, int, bytes]]:
        """Everything read so far, as (journal, offset, bytes)."""
        chunks, self._chunks, self._bytes = self._chunks, [], 0
        self._room.set()
        return chunks

    async def check_reaches(self, journal: str, consumed: int) -> None:
        """Before `follow`. A journal that was deleted and made again would be skipped."""
        self._unread.add(journal)
        head = consumed
        with self._noting_deletion(journal):
            head = self.heads[journal] = await self._client.head(journal, expected=consumed)
        if consumed > head:
            raise DataError(
                f"journal {journal} ends at {head}, but this shard has consumed up to {consumed}; "
                "restore its fragments, or give the application a new name to start afresh"
            )

    async def follow(self, journal: str, offset: int) -> None:
        if self._until is not None:
            if offset < (end := self._until.get(journal, 0)):
                await self._read(journal, offset, end)
        elif journal not in self._deleted:
            with self._noting_deletion(journal):
                await self._read(journal, offset, None)
        self._unread.discard(journal)
        self._behind.discard(journal)
        self._on_input()
        while self._until is None:
            await asyncio.sleep(_ABSENCE_SECONDS)
            with contextlib.suppress(NotFound):
                await self._client.get(journal)
                # The shard starts over, and so checks that the journal is still the same.
                raise Unavailable(f"journal {journal} was deleted, and is back")

    @contextlib.contextmanager
    def _noting_deletion(self, journal: str) -> Iterator[None]:
        try:
            yield
        except NotFound:
            if journal not in self._selected:
                raise
            self._deleted.add(journal)

    async def _read(self, journal: str, offset: int, end: int | None) -> None:
        def judge(journal: str, begin: int, end: int) -> LostInput | None:
            if begin or is_reset_gap(begin, end) or is_alias(journal):
                return LostInput(journal, begin, end)
            _log.warning("%s now begins at %d; starting there", journal, end)
            return None

        skip = self._accepted.get(journal, ())
        chunks = self._client.read_range(journal, offset, end, lost=judge, skip=skip)
        Inbox._reads += 1
        try:
            async for chunk in chunks:
                self._put(journal, chunk)
                while self._bytes >= self._share:
                    self._room.clear()
                    await self._room.wait()
        finally:
            Inbox._reads -= 1
            await chunks.aclose()

    @property
    def _share(self) -> int:
        return min(_MAX_BYTES, _PROCESS_BYTES // max(1, Inbox._reads))

    def _put(self, journal: str, chunk: Chunk) -> None:
        self._chunks.append((journal, chunk.offset, chunk.data))
        self._bytes += len(chunk.data)
        self.heads[journal] = chunk.write_head
        if chunk.offset + len(chunk.data) < chunk.write_head:
            self._behind.add(journal)
        else:
            self._behind.discard(journal)
        self._on_input()
