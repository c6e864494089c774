"""A pipeline's proposals that await their peers and the disk. They are answered in order."""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from gazette.protocol import broker_pb2 as pb


@dataclass(slots=True)
class Barrier:
    end: int
    missing: int
    proposed_at: float
    mismatches: list[pb.ReplicateResponse] | None  # A list while mismatches are to be expected.
    is_answered: bool = False
    error: Exception | None = None
    waiter: asyncio.Future[None] | None = None

    def answer(self, error: Exception | None = None) -> None:
        self.is_answered, self.error = True, error
        if self.waiter and not self.waiter.done():
            self.waiter.set_result(None)


class Barriers:
    """Calls `on_stall` once the oldest has waited `patience` seconds; with None, never."""

    def __init__(
        self, patience: float | None, on_agreed: Callable[[int], None], on_stall: Callable[[], None]
    ) -> None:
        self._patience = patience
        self._on_agreed = on_agreed
        self._on_stall = on_stall
        self._loop = asyncio.get_running_loop()
        self._waiting: deque[Barrier] = deque()
        self._timer: asyncio.TimerHandle | None = None

    def add(self, end: int, missing: int, mismatches: list[pb.ReplicateResponse] | None) -> Barrier:
        self._waiting.append(barrier := Barrier(end, missing, self._loop.time(), mismatches))
        if not self._timer:
            self._watch()
        return barrier

    def count(self, barrier: Barrier) -> None:
        """One more of those that it waits for has answered."""
        barrier.missing -= 1
        while self._waiting and not self._waiting[0].missing:
            done = self._waiting.popleft()
            if not done.mismatches:
                self._on_agreed(done.end)
            done.answer()

    def fail(self, error: Exception) -> None:
        if self._timer:
            self._timer.cancel()
        while self._waiting:
            self._waiting.popleft().answer(error)

    def _watch(self) -> None:
        self._timer = None
        if self._patience is None or not self._waiting:
            return
        if (left := self._waiting[0].proposed_at + self._patience - self._loop.time()) > 0:
            self._timer = self._loop.call_later(left, self._watch)
        else:
            self._on_stall()
