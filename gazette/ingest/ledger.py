"""A journal with an entry for each named write, by which it counts once.

An entry is the write's commit point. It says how far its author had read without finding the name,
and it counts unless an entry of that name that counts lies between there and itself. So rivals
need no lock or clock, and everybody who reads the journal comes to the same verdict.
"""

import asyncio
import hashlib
import time
from collections import OrderedDict
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import NamedTuple

import msgspec
from msgspec.structs import astuple, replace

from gazette.errors import DataError, NotFound, Unavailable
from gazette.fragment.resets import is_reset_gap
from gazette.journal.client import JournalClient
from gazette.message.catalog import ensure_journals
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.labels import CONTENT_TYPE, JSON_LINES, label_set

VERSION = 1


class Entry(msgspec.Struct, frozen=True, array_like=True):
    version: int
    name: str
    content: str
    """A digest, which tells a retry from another write with the same name."""
    since: int
    at: int
    records: int
    producer: int
    clock: int
    """Of its ACK."""
    partitions: str
    """A bit for each that it wrote to, in hexadecimal."""
    may_retire: bool
    awaits_receipt: bool = False
    """Whoever has appended all its ACKs says so in a further entry, which has no records."""


class Window(NamedTuple):
    seconds: int
    ledger_bytes: int


class Ledger:
    """With a window, older entries are forgotten."""

    def __init__(
        self,
        client: JournalClient,
        topic: str,
        first: pb.ListResponse.Journal,
        kind: str,
        window: Window | None = None,
        *,
        has_receipts: bool = False,
    ) -> None:
        self.journal = f"topic-writes/{topic}/{kind}"
        self._client, self._first, self._window = client, first, window
        self._has_receipts = has_receipts
        self._counted: OrderedDict[str, tuple[int, int]] = OrderedDict()  # Where each entry lies.
        self._horizon = self._through = 0  # What lies between them has been read.
        self._reading = asyncio.Lock()

    def name_of(self, text: str) -> str:
        """A topic that is deleted and made again has had none of its writes."""
        named = f"{self._first.create_revision} {text}".encode(errors="surrogateescape")
        return hashlib.sha256(named).hexdigest()[:32]

    async def look_up(self, name: str) -> tuple[Entry | None, int]:
        """The entry that counts, if any, and how far the journal has been read."""
        seen = self._through
        try:
            head = (await self._client.append(self.journal)).commit.end
        except NotFound:
            await self._create()
            head = (await self._client.append(self.journal)).commit.end
        if head < seen:  # It has been deleted, and made again.
            await self._start_over()
        try:
            entry, through = await self._find(name, head)
        except DataError:
            if not self._window:
                raise
            await self._start_over()  # Retention may have taken the entries since our last look.
            entry, through = await self._find(name, head)
        if entry and self._window and time.time() - entry.at > self._window.seconds:
            entry = None
        return entry, through

    async def entries(self) -> list[Entry]:
        """All that count."""
        _, through = await self.look_up("")
        places = set(self._counted.values())
        return [e async for begin, end, e in self._entries(0, through) if (begin, end) in places]

    async def lines(self) -> list[Entry]:
        """Also those that do not count. It only reads, so it raises NotFound if there are none."""
        head = await self._client.head(self.journal)
        return [entry async for _, _, entry in self._entries(0, head)]

    async def decide(self, proposal: Entry) -> Entry:
        """The entry that counts, which is the proposal unless a rival came first."""
        proposal = replace(proposal, awaits_receipt=self._has_receipts and proposal.records > 0)
        entry, _ = await self._find(proposal.name, await self._append(proposal))
        if entry is None or proposal.since < self._horizon:
            raise Unavailable(f"too many writes overtook this one in {self.journal}; try again")
        return entry

    async def add_receipt(self, entry: Entry) -> None:
        await self._append(
            replace(entry, name=_receipt_of(entry), records=0, partitions="0", awaits_receipt=False)
        )

    async def _append(self, entry: Entry) -> int:
        fields = astuple(entry)  # A window is measured in bytes, so the default is left out.
        line = msgspec.json.encode(fields if entry.awaits_receipt else fields[:-1]) + b"\n"
        return (await self._client.append(self.journal, line)).commit.end

    async def _start_over(self) -> None:
        async with self._reading:
            self._counted.clear()
            self._horizon = self._through = 0

    async def _create(self) -> None:
        model = self._first.spec
        await ensure_journals(
            self._client,
            [self.journal],
            labels=label_set({CONTENT_TYPE: JSON_LINES}),
            stores=model.fragment.stores,
            replication=model.replication,
            retention=7 * self._window.seconds if self._window else 0,
        )

    async def _find(self, name: str, head: int) -> tuple[Entry | None, int]:
        async with self._reading:
            await self._catch_up(head)
            place, through = self._counted.get(name), self._through
        found = [entry async for _, _, entry in self._entries(*place)] if place else [None]
        return found[0], through

    async def _catch_up(self, head: int) -> None:
        is_mid_line = False
        if self._window:
            self._horizon = max(self._horizon, head - self._window.ledger_bytes)
            if self._through < head and self._through <= self._horizon:  # Some may be pruned.
                listed = await self._client.fragments(self.journal)
                begins = (f.spec.begin for f in listed if f.spec.end > self._horizon)
                oldest = min(begins, default=head)
                self._through, is_mid_line = max(oldest, self._horizon), oldest < self._horizon
        async with aclosing(self._entries(self._through, head, is_mid_line)) as entries:
            async for begin, end, entry in entries:
                rival = self._counted.get(entry.name)
                # A rival of one that began before the horizon could be out of sight.
                if entry.since >= self._horizon and not (rival and rival[0] >= entry.since):
                    self._counted[entry.name] = begin, end
                    self._counted.move_to_end(entry.name)
                self._through = end
        self._through = max(self._through, head)
        while self._counted and next(iter(self._counted.values()))[0] < self._horizon:
            self._counted.popitem(last=False)

    async def _entries(
        self, begin: int, end: int, is_mid_line: bool = False
    ) -> AsyncGenerator[tuple[int, int, Entry], None]:
        rest = b""
        async with aclosing(self._client.read_range(self.journal, begin, end, lost=_lost)) as read:
            async for chunk in read:
                offset = chunk.offset - len(rest)
                *lines, rest = (rest + chunk.data).split(b"\n")
                for line in lines:
                    if not is_mid_line:
                        yield offset, offset + len(line) + 1, self._decode(line, offset)
                    offset, is_mid_line = offset + len(line) + 1, False

    def _decode(self, line: bytes, offset: int) -> Entry:
        try:
            if (entry := msgspec.json.decode(line, type=Entry)).version != VERSION:
                raise msgspec.DecodeError(f"it has version {entry.version}; upgrade Gazette")
        except msgspec.DecodeError as error:
            raise DataError(f"journal {self.journal}, offset {offset}: {error}") from None
        return entry


def unfinished(entries: list[Entry]) -> list[Entry]:
    """Those that may have committed in only some partitions, as no receipt is among them."""
    names = {entry.name for entry in entries}
    return [each for each in entries if each.awaits_receipt and _receipt_of(each) not in names]


def _receipt_of(entry: Entry) -> str:
    return f"{entry.name}.done"


def _lost(journal: str, begin: int, end: int) -> DataError | None:
    if is_reset_gap(begin, end):  # An operator has accepted that loss.
        return None
    return DataError(
        f"journal {journal} has lost offsets {begin} to {end}, so it is unknown which writes "
        "have counted; restore its fragments"
    )
