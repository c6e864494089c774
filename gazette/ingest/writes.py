"""A write that counts once: pending messages, then an entry in a ledger, then the ACKs."""

import asyncio
import time
from collections.abc import Mapping, Sequence

from gazette.errors import Conflict
from gazette.ingest.ledger import VERSION, Entry, Ledger
from gazette.journal.appending import Writer
from gazette.journal.client import JournalClient
from gazette.message.framing.base import Framing
from gazette.message.position import Position
from gazette.message.publisher import Publisher
from gazette.message.sequencing.source import YARDSTICK, YARDSTICK_CLOCK
from gazette.message.uuids import RETIRED, TICK

_APPENDS_AT_ONCE = 32


class Write:
    """Call its methods one at a time, and `has_counted` before the first `append`."""

    def __init__(
        self,
        client: JournalClient,
        ledger: Ledger,
        journals: Sequence[str],
        framing: Framing,
        name: str,
        content: str,
    ) -> None:
        self.entry: Entry | None = None
        """The write of this name that counts, once that is known."""
        self._client, self._ledger = client, ledger
        self._journals, self._framing = journals, framing
        self._name, self._content = ledger.name_of(name), content
        self._publisher = Publisher(transactional=True)
        self._writer = Writer()
        self._written: set[str] = set()
        self._since = 0
        self._may_count = False

    @property
    def is_repeat(self) -> bool:
        return self.entry is not None and self.entry.producer != self._publisher.producer

    async def has_counted(self) -> bool:
        """Whether an earlier write had the name. If so, go straight to `commit`."""
        self.entry, self._since = await self._ledger.look_up(self._name)
        return self.entry is not None

    def stamp(self, frames: Mapping[str, bytes]) -> dict[str, bytes]:
        """For `append`, in this order. Another thread may do it while an append is under way."""
        self._publisher.update_clock(time.time_ns())
        for journal, data in frames.items():
            self._publisher.add_frames(journal, self._framing, data)
        return self._publisher.take()

    async def append(self, stamped: Mapping[str, bytes]) -> None:
        self._written.update(stamped)
        await self._append_each(stamped)

    async def commit(self, records: int) -> Position:
        """Let readers see the write that counts, which an earlier run may have left half done.

        Raises Conflict if that has other content.
        """
        if self.entry is None:
            self._may_count = True  # Even if the append fails, it may have landed.
            self.entry = await self._ledger.decide(self._proposal(records))
            self._may_count = not self.is_repeat
            await self.roll_back()
        entry = self.entry
        acks = self._framing.ack(entry.clock, entry.producer)
        acks += self._retirement(entry.producer) if entry.may_retire else b""
        bits = int(entry.partitions, 16)
        journals = [journal for at, journal in enumerate(self._journals) if bits >> at & 1]
        position = await self._append_each(dict.fromkeys(journals, acks))
        if entry.content != self._content:
            raise Conflict(f"it has named {entry.records:,} other records already")
        return position

    async def roll_back(self) -> None:
        """Spare readers the pending messages, unless an entry may commit them."""
        if not self._may_count:
            written, self._written = self._written, set()
            retirement = self._retirement(self._publisher.producer)
            await self._append_each(dict.fromkeys(written, retirement))

    def _proposal(self, records: int) -> Entry:
        bits = sum(1 << at for at, each in enumerate(self._journals) if each in self._written)
        return Entry(
            version=VERSION,
            name=self._name,
            content=self._content,
            since=self._since,
            at=int(time.time()),
            records=records,
            producer=self._publisher.producer,
            clock=self._publisher.clock + TICK,
            partitions=f"{bits:x}",
            # Only a reader that remembers the producer could tell a late copy from new messages.
            may_retire=not self._writer.retried,
        )

    def _retirement(self, producer: int) -> bytes:
        """Readers would otherwise keep the producer in their checkpoints for a day."""
        return self._framing.ack(YARDSTICK_CLOCK, YARDSTICK) + self._framing.ack(RETIRED, producer)

    async def _append_each(self, content: Mapping[str, bytes]) -> Position:
        """Tries every journal before it raises, so that nothing is still under way."""
        turns = asyncio.Semaphore(_APPENDS_AT_ONCE)

        async def append(journal: str, data: bytes) -> int:
            async with turns:
                return (await self._client.append(journal, data, writer=self._writer)).commit.end

        appends = (append(journal, data) for journal, data in content.items())
        results = await asyncio.gather(*appends, return_exceptions=True)
        ends = {}
        for journal, result in zip(content, results, strict=True):
            if isinstance(result, BaseException):
                raise result
            ends[journal] = result
        return Position(ends)
