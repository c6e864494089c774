"""The way from a shard to its journals in memory. Nothing lands until the harness says so."""

import asyncio
from collections.abc import Iterator, Sequence

from gazette.journal.appending import Writer
from gazette.protocol import broker_pb2 as pb
from gazette.recoverylog.memory import MemoryLog
from gazette.testing.journals import Journals


class Network:
    """An AppendClient, for writers that have one append in flight for each journal."""

    def __init__(self, journals: Journals, log: MemoryLog) -> None:
        self._journals = journals
        self._log = log
        self.in_flight: dict[str, tuple[Sequence[bytes], asyncio.Future[int]]] = {}

    async def append(
        self,
        journal: str,
        content: bytes | Sequence[bytes] = b"",
        *,
        check_registers: pb.LabelSelector | None = None,
        writer: Writer | None = None,
    ) -> pb.AppendResponse:
        end: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self.in_flight[journal] = [content] if isinstance(content, bytes) else content, end
        try:
            return pb.AppendResponse(commit=pb.Fragment(end=await end))
        finally:
            self.in_flight.pop(journal, None)

    def land(self, journal: str) -> Iterator[None]:
        """Yields after each coalesced part: with other timing, a crash could come between them."""
        parts, end = self.in_flight.pop(journal)
        is_log = journal == self._log.name
        for part in parts:
            if is_log:
                self._log.append(part)
            else:
                self._journals.append({journal: part})
            yield
        end.set_result(len(self._log.content if is_log else self._journals[journal]))

    def land_all(self) -> bool:
        """False if nothing was in flight."""
        journals = sorted(self.in_flight)
        for journal in journals:
            for _ in self.land(journal):
                pass
        return bool(journals)
