"""The commit journal: one record for each committed write, holding its ACKs.

The first record of a write is its commit point. The register keeps a rival's record out, and says
where the last record lies. Brokers can lose registers, so the verdict always comes from reading
the journal back.
"""

import contextlib
from collections.abc import AsyncGenerator, Sequence

import msgspec

from gazette.errors import DataError, Fenced, NotFound
from gazette.journal.client import JournalClient
from gazette.message.catalog import ensure_journals
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.labels import CONTENT_TYPE, JSON_LINES, label_set, value_of
from gazette.spark.write.attempts import Tally

VERSION = 1

_REGISTER = "last-record"


class Record(msgspec.Struct, kw_only=True):
    version: int = VERSION
    write: str | int
    """A batch write's transaction id, or the number of a stream's batch."""
    producers: list[int]
    intents: dict[str, bytes]
    tally: Tally | None = None
    """The first release neither writes nor reads it."""


class _Heading(msgspec.Struct):
    version: int
    write: object = None


class CommitJournal:
    """Of one stream, or of one topic's batch writes."""

    def __init__(self, client: JournalClient, name: str) -> None:
        self._client = client
        self.name = name

    async def create_like(self, journals: Sequence[str]) -> None:
        """Create it if absent, as durable as the journals that it speaks for."""
        try:
            await self._client.get(self.name)
        except NotFound:
            model = (await self._client.get(journals[0])).spec
            await ensure_journals(
                self._client,
                [self.name],
                labels=label_set({CONTENT_TYPE: JSON_LINES}),
                stores=model.fragment.stores,
                replication=model.replication,
            )

    async def look_up(self, write: str) -> tuple[Record | None, int]:
        """A transaction's record if it has one, and the offset before which it has none."""
        head = (await self._client.append(self.name)).commit.end
        found = await self._first(write, 0, head)
        return found, 0 if found else head

    async def decide(self, proposal: Record, since: int = 0) -> Record:
        """The record that counts: an earlier one of the same write, or else the proposal."""
        # Only an append learns the true head and the registers.
        probe = await self._client.append(self.name)
        if isinstance(proposal.write, int):
            # Batches are recorded in order, so this one cannot precede the last.
            since = int(value_of(probe.registers, _REGISTER) or 0)
        while not (found := await self._first(proposal.write, since, probe.commit.end)):
            since = probe.commit.end
            try:
                probe = await self._client.append(
                    self.name,
                    msgspec.json.encode(proposal) + b"\n",
                    check_registers=_unchanged_from(probe.registers),
                    union_registers=label_set({_REGISTER: str(since)}),
                )
            except Fenced:  # By another write, or by this one's first try.
                probe = await self._client.append(self.name)
        return found

    async def _first(self, write: str | int, begin: int, end: int) -> Record | None:
        found = None
        async with contextlib.aclosing(self._lines(begin, end)) as lines:
            async for offset, line in lines:
                try:
                    heading = msgspec.json.decode(line, type=_Heading)
                    self._check(heading, write, offset)
                    if heading.write == write and found is None:
                        found = msgspec.json.decode(line, type=Record)
                except msgspec.DecodeError as error:
                    raise DataError(
                        f"journal {self.name}, offset {offset}: not a commit record: {error}"
                    ) from None
        return found

    def _check(self, heading: _Heading, write: str | int, offset: int) -> None:
        if heading.version != VERSION:
            raise DataError(
                f"journal {self.name}, offset {offset}: the commit record has format version "
                f"{heading.version}, and this release knows only {VERSION}; upgrade it"
            )
        if isinstance(write, int) and isinstance(heading.write, int) and heading.write > write:
            raise Fenced(
                f"this query is at batch {write}, but journal {self.name} has its batch "
                f"{heading.write} already; another driver has taken it over, or its checkpoint "
                "folder was replaced by an older copy"
            )

    async def _lines(self, begin: int, end: int) -> AsyncGenerator[tuple[int, bytes], None]:
        if begin >= end:
            return
        offset, unfinished = begin, bytearray()
        chunks = self._client.read_range(self.name, begin or None, end, lost=_lost_records)
        async with contextlib.aclosing(chunks):
            async for chunk in chunks:
                offset = chunk.offset - len(unfinished)  # The oldest records may have been pruned.
                unfinished += chunk.data
                if b"\n" in chunk.data:
                    *lines, unfinished = unfinished.split(b"\n")
                    for line in lines:
                        yield offset, bytes(line)
                        offset += len(line) + 1
        if unfinished:  # The next record would run on from it.
            yield offset, bytes(unfinished)


def _lost_records(journal: str, begin: int, end: int) -> DataError:
    return DataError(
        f"journal {journal} has lost offsets {begin} to {end}, so it is unknown which writes "
        "were committed; restore its fragments"
    )


def _unchanged_from(registers: pb.LabelSet) -> pb.LabelSelector:
    if last := value_of(registers, _REGISTER):
        return pb.LabelSelector(include=label_set({_REGISTER: last}))
    return pb.LabelSelector(exclude=label_set({_REGISTER: ""}))
