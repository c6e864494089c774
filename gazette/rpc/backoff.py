"""Growing pauses between retries."""

import asyncio
import random


class Backoff:
    def __init__(self, first: float = 0.02, longest: float = 1.0, growth: float = 2.0) -> None:
        self._growth = growth
        self._first = first
        self._longest = longest
        self._next = first

    async def wait(self) -> None:
        pause, self._next = self._next, min(self._next * self._growth, self._longest)
        # Jitter keeps the clients of a failed server from all returning at the same instant.
        await asyncio.sleep(pause * random.uniform(0.8, 1.0))

    def reset(self) -> None:
        self._next = self._first
