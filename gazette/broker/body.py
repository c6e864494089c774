"""The content of an append as it arrives, with a limit on how slowly it may."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable

from gazette.broker.spool import Content
from gazette.errors import Unavailable

READ_AHEAD_BYTES = 256 << 10
READ_AHEAD_CHUNKS = 256
MIN_BYTES_PER_SECOND = 64 << 10

# Gives a non-empty chunk, or None once the caller has asked to commit. Any other ending raises.
Receive = Callable[[], Awaitable[Content | None]]


class Body:
    """Waiting for the caller spends a credit of time, which bytes earn back at the minimum rate."""

    def __init__(self, journal: str, receive: Receive | None = None, patience: float = 0) -> None:
        self.chunks = 0
        self._journal = journal
        self._receive = receive  # None once the content is whole.
        self._patience = self._credit = patience
        self._ahead: deque[Content] = deque()
        self._ahead_bytes = 0

    async def read_ahead(self) -> None:
        """Take in a small append whole, so that it holds its journal without waiting on anyone."""
        while self._ahead_bytes < READ_AHEAD_BYTES and len(self._ahead) < READ_AHEAD_CHUNKS:
            if (chunk := await self._receive_in_time()) is None:
                return
            self._ahead.append(chunk)
            self._ahead_bytes += len(chunk)

    async def next(self) -> Content | None:
        return self._ahead.popleft() if self._ahead else await self._receive_in_time()

    async def _receive_in_time(self) -> Content | None:
        if self._receive is None:
            return None
        now = asyncio.get_running_loop().time
        deadline = now() + self._credit
        try:
            async with asyncio.timeout_at(deadline):
                chunk = await self._receive()
        except TimeoutError:
            raise Unavailable(
                f"journal {self._journal}: the append was rolled back, as its content fell "
                f"{self._patience:g} s behind {MIN_BYTES_PER_SECOND} bytes a second; "
                "gather the content before sending it"
            ) from None
        if chunk is None:
            self._receive = None
        else:
            self.chunks += 1
            earned = len(chunk) / MIN_BYTES_PER_SECOND
            self._credit = min(deadline - now() + earned, self._patience)
        return chunk
