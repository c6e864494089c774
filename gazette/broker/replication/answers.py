"""A follower's responses. Each waits for the disk, while the requests behind it are spooled."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable


class Answers:
    def __init__(self, send: Callable[[bytes], Awaitable[None]]) -> None:
        self._send = send
        self._queue: deque[tuple[bytes, asyncio.Future[None] | None]] = deque()
        self._sending: asyncio.Task[None] | None = None

    async def send(self, response: bytes, after: asyncio.Future[None] | None) -> None:
        """In order. Raises what an earlier one raised."""
        if self._sending and self._sending.done():
            sent, self._sending = self._sending, None
            sent.result()
        if after is None and self._sending is None:
            return await self._send(response)
        self._queue.append((response, after))
        self._sending = self._sending or asyncio.create_task(self._send_all())

    async def flush(self) -> None:
        if self._sending:
            await self._sending

    def abandon(self) -> None:
        if self._sending and not self._sending.cancel() and not self._sending.cancelled():
            self._sending.exception()  # The stream has ended for another reason.

    async def _send_all(self) -> None:
        while self._queue:
            response, after = self._queue.popleft()
            if after and not after.done():
                await asyncio.shield(after)
            await self._send(response)
