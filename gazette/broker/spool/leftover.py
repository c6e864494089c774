"""What remains of a replica that has lost its assignment or its process. It never changes."""

import asyncio
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from gazette.broker.spool.files import FilePart, SpoolFile, reading
from gazette.broker.spool.persister import CompletedSpool
from gazette.protocol import broker_pb2 as pb


@dataclass(eq=False)
class Leftover:
    journal: str
    created: int  # The spec's create revision.
    token: str
    end: int
    agreed_end: int  # Every replica is known to have reached it.
    registers: pb.LabelSet
    spools: list[CompletedSpool]  # In order.
    files: list[SpoolFile]  # Those of the spools, and any that holds only the end and registers.
    syncing: asyncio.Future[None] | None = None
    uploads: list[asyncio.Task[bool]] = field(default_factory=list)  # Of its earlier spools.
    can_vouch: bool = True  # False if it may end short of what its replica acknowledged.
    run: str = ""  # With the stamp, for one that was found on disk.
    stamp: int = 0
    passed_on: int = field(default=0, init=False)  # The persister has all below this.

    @property
    def tail_begin(self) -> int:
        """From here to the end are the bytes that it holds, and that another replica may lack."""
        begin = self.end
        for spool in reversed(self.spools):
            if spool.fragment.end == begin:
                begin = spool.fragment.begin
        return max(begin, self.agreed_end)

    @property
    def has_doubts(self) -> bool:
        return any(spool.fragment.end > self.agreed_end for spool in self.spools)

    def chunks(self, begin: int, end: int) -> Iterator[bytes]:
        """Blocks."""
        for fragment, file in ((spool.fragment, spool.file) for spool in self.spools):
            first, last = max(begin, fragment.begin), min(end, fragment.end)
            yield from file.chunks(last - fragment.begin, first - fragment.begin)

    def sum_of(self, begin: int, end: int) -> bytes:
        """Blocks."""
        digest = hashlib.sha1()
        for chunk in self.chunks(begin, end):
            digest.update(chunk)
        return digest.digest()

    async def take_up_to(self, offset: int) -> list[CompletedSpool]:
        """The bytes below an offset that were not taken before. The files stay ours."""
        parts = []
        for spool in self.spools:
            whole = part = spool.fragment
            begin, end = max(whole.begin, self.passed_on), min(whole.end, offset)
            if begin >= end:
                continue
            if end - begin < whole.length:
                total = await reading(end - begin, self.sum_of, begin, end)
                part = whole._replace(begin=begin, end=end, sum=total)
            file = FilePart(spool.file, begin - whole.begin)
            parts.append(replace(spool, fragment=part, file=file, hurried=asyncio.Event()))
        self.passed_on = max(self.passed_on, offset)
        return parts

    def discard(self) -> None:
        """Blocks. The oldest goes first, so that what a crash leaves still shows the end."""
        for file in self.files:
            file.discard()
