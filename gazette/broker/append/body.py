"""The content of an append as it arrives, with a limit on how slowly it may."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterable

from gazette.broker.spool.files import SpoolFile, on_disk_thread, scratch_file
from gazette.broker.spool.spool import Content
from gazette.errors import Unavailable
from gazette.fragment.codecs import CHUNK_SIZE

READ_AHEAD_BYTES = 256 << 10
READ_AHEAD_CHUNKS = 256

# Gives a non-empty chunk, or None once the caller has asked to commit. Any other ending raises.
Receive = Callable[[], Awaitable[Content | None]]


class Dawdling(Exception):
    """The caller has kept its journal waiting for as long as it may."""


class Body:
    """Waiting for the caller spends a credit of time, which bytes earn back at the minimum rate.

    Close it after use.
    """

    def __init__(
        self, journal: str, receive: Receive | None = None, patience: float = 0, min_rate: int = 0
    ) -> None:
        self.chunks = 0
        self.size = 0
        self.seconds_waited = 0.0
        self._journal = journal
        self._receive = receive  # None once the content is whole.
        self._patience = self._credit = patience
        self._min_rate = min_rate
        self._ahead: deque[Content] = deque()
        self._arriving: asyncio.Task[Content | None] | None = None
        self._aside: SpoolFile | None = None
        self._aside_taken = self._aside_size = 0

    def close(self) -> None:
        if self._arriving and not self._arriving.cancel() and not self._arriving.cancelled():
            self._arriving.exception()  # Nobody else will look at it.

    async def read_ahead(self) -> None:
        """Take in a small append whole, so that it holds its journal without waiting on anyone."""
        while self.size < READ_AHEAD_BYTES and self.chunks < READ_AHEAD_CHUNKS:
            if (chunk := await self._receive_in_time()) is None:
                return
            self._ahead.append(chunk)

    async def next(self, within: float | None = None) -> Content | None:
        """Raises Dawdling, and loses nothing, if the caller sends nothing `within` seconds."""
        if self._ahead:
            return self._ahead.popleft()
        if self._receive is None and self._arriving is None:
            return await self._next_from_aside()
        if self._arriving is None:
            self._arriving = asyncio.create_task(self._receive_in_time())
        now = asyncio.get_running_loop().time
        began = now()
        await asyncio.wait([self._arriving], timeout=within)
        self.seconds_waited += now() - began
        if not self._arriving.done():
            raise Dawdling
        arrived, self._arriving = self._arriving, None
        return arrived.result()

    async def take_back(self, content: Iterable[bytes]) -> None:
        """Keep what next() has given so far in a file. `content` may block."""
        self._aside = scratch_file()
        await on_disk_thread(self._set_aside, content)

    async def gather_rest(self) -> None:
        """After take_back(). Then next() gives the whole content again, without waiting."""
        while self._receive or self._arriving:
            if (chunk := await self.next()) is not None:
                await on_disk_thread(self._set_aside, [chunk])

    def _set_aside(self, chunks: Iterable[Content]) -> None:
        assert self._aside is not None
        for chunk in chunks:
            self._aside.write(self._aside_size, chunk)
            self._aside_size += len(chunk)

    async def _next_from_aside(self) -> bytes | None:
        position, size = self._aside_taken, min(CHUNK_SIZE, self._aside_size - self._aside_taken)
        if self._aside is None or not size:
            return None
        self._aside_taken += size
        return await on_disk_thread(self._aside.read, position, size)

    async def _receive_in_time(self) -> Content | None:
        if self._receive is None:
            return None
        chunk = await (self._on_credit(self._receive) if self._min_rate else self._receive())
        if chunk is None:
            self._receive = None
        else:
            self.chunks += 1
            self.size += len(chunk)
        return chunk

    async def _on_credit(self, receive: Receive) -> Content | None:
        now = asyncio.get_running_loop().time
        deadline = now() + self._credit
        try:
            async with asyncio.timeout_at(deadline):
                chunk = await receive()
        except TimeoutError:
            raise Unavailable(
                f"journal {self._journal}: the append was rolled back, as its content fell "
                f"{self._patience:g} s behind {self._min_rate} bytes a second; "
                "gather the content before sending it"
            ) from None
        earned = len(chunk or b"") / self._min_rate
        self._credit = min(deadline - now() + earned, self._patience)
        return chunk
