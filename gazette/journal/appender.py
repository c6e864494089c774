"""Ordered, coalesced appends that may wait for one another."""

import asyncio
from collections import deque
from collections.abc import Iterable
from typing import Any

from gazette.errors import Unavailable
from gazette.journal.appending import AppendClient, Writer
from gazette.protocol import broker_pb2 as pb

MAX_QUEUED_BYTES = 16 << 20
# Coalescing stops here, since an RPC keeps the journal's other writers waiting.
MAX_COALESCED_BYTES = 4 << 20


class _Batch:
    """The appends that one RPC will carry."""

    def __init__(self, after: set[asyncio.Future[Any]], registers: pb.LabelSelector | None) -> None:
        self.after = after
        self.registers = registers
        self.parts: list[bytes] = []
        self.size = 0
        self.sent = False
        self._end: asyncio.Future[int] = asyncio.get_running_loop().create_future()

    @property
    def end(self) -> asyncio.Future[int]:
        # A waiter's cancellation withdraws no append, so later askers need a future that works.
        if self._end.cancelled():
            self._end = asyncio.get_running_loop().create_future()
        return self._end

    def can_take(
        self, size: int, after: set[asyncio.Future[Any]], registers: pb.LabelSelector | None
    ) -> bool:
        # A new dependency may itself be waiting for this batch: taking it on would deadlock.
        return (
            not self.sent
            and after <= self.after
            and registers == self.registers
            and (not size or self.size + size <= MAX_COALESCED_BYTES)
        )

    def fail(self, error: BaseException) -> None:
        self.parts.clear()
        self.end.set_exception(error)
        # Nobody need await each future, as later appends report the error too.
        self.end.exception()


class _Queue:
    """One journal's unfinished batches, the first of which may be in flight."""

    sender: asyncio.Task[None]

    def __init__(self) -> None:
        self.batches: deque[_Batch] = deque()
        self.size = 0


class Appender:
    """Keeps one RPC in flight for each journal, and coalesces what queues meanwhile.

    Use it from the event loop only. Producers call `room()` to keep the queues bounded.
    """

    def __init__(self, client: AppendClient, *, max_queued_bytes: int = MAX_QUEUED_BYTES) -> None:
        self._client = client
        self._writer = Writer()
        self._max_queued_bytes = max_queued_bytes
        self._queues: dict[str, _Queue] = {}
        self._failed: dict[str, asyncio.Future[int]] = {}
        self._shrunk = asyncio.Event()
        self._closed = False

    def append(
        self,
        journal: str,
        data: bytes = b"",
        *,
        after: Iterable[asyncio.Future[Any]] = (),
        check_registers: pb.LabelSelector | None = None,
    ) -> asyncio.Future[int]:
        """Queue data, to be sent whole once all of `after` have succeeded. No data is a barrier.

        The future gives the end offset of the RPC. Coalesced appends share it, so shield it if you
        may be cancelled. After a failure, the journal's later appends fail too, until `reset()`.
        """
        if journal in self._failed:
            return self._failed[journal]
        data = bytes(data)
        unmet = {future for future in after if not _succeeded(future)}
        if self._closed:
            refused = _Batch(unmet, check_registers)
            refused.fail(_closed_error(journal))
            return refused.end
        queue = self._queues.get(journal)
        if queue is None:
            queue = self._queues[journal] = _Queue()
            queue.sender = asyncio.create_task(self._send_all(journal, queue))
        if not (queue.batches and queue.batches[-1].can_take(len(data), unmet, check_registers)):
            queue.batches.append(_Batch(unmet, check_registers))
        batch = queue.batches[-1]
        if data:
            batch.parts.append(data)
            batch.size += len(data)
            queue.size += len(data)
        return batch.end

    def outstanding(self, *, excluding: str = "") -> list[asyncio.Future[int]]:
        """The last future of each journal that is unfinished or has failed."""
        last = {journal: queue.batches[-1].end for journal, queue in self._queues.items()}
        return [future for journal, future in (last | self._failed).items() if journal != excluding]

    def take_retried(self) -> set[str]:
        """The journals with a retry since the last call. A late copy may yet land in each."""
        retried, self._writer.retried = self._writer.retried, set()
        return retried

    async def room(self, journal: str | None = None) -> None:
        """Wait until a journal's queue, or every queue, is under its bound. Failure empties one."""
        while any(map(self._is_full, self._queues if journal is None else [journal])):
            self._shrunk.clear()
            await self._shrunk.wait()

    def reset(self, journal: str) -> None:
        """Accept appends again after a failure."""
        self._failed.pop(journal, None)

    async def close(self) -> None:
        """Fail what is unfinished. An RPC that was in flight may still commit."""
        self._closed = True
        senders = [queue.sender for queue in self._queues.values()]
        for sender in senders:
            sender.cancel()
        for journal in list(self._queues):
            self._fail(journal, _closed_error(journal))
        await asyncio.gather(*senders, return_exceptions=True)

    def _is_full(self, journal: str) -> bool:
        return journal in self._queues and self._queues[journal].size >= self._max_queued_bytes

    async def _send_all(self, journal: str, queue: _Queue) -> None:
        while queue.batches:
            batch = queue.batches[0]
            try:
                await _await_dependencies(batch.after, journal)
                batch.sent = True
                response = await self._client.append(
                    journal, batch.parts, check_registers=batch.registers, writer=self._writer
                )
            except Exception as error:
                if not self._closed:
                    self._fail(journal, error)
                return
            if self._closed:
                return
            queue.batches.popleft()
            queue.size -= batch.size
            batch.end.set_result(response.commit.end)
            self._shrunk.set()
        del self._queues[journal]

    def _fail(self, journal: str, error: BaseException) -> None:
        # Nothing behind a failed append may be written, or the journal would have a hole.
        batches = self._queues.pop(journal).batches
        for batch in batches:
            batch.fail(error)
        self._failed[journal] = batches[-1].end
        self._shrunk.set()


def _succeeded(future: asyncio.Future[Any]) -> bool:
    return future.done() and not future.cancelled() and future.exception() is None


async def _await_dependencies(futures: set[asyncio.Future[Any]], journal: str) -> None:
    pending = {future for future in futures if not _succeeded(future)}
    while pending:
        done, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
        for future in done:
            if future.cancelled():
                raise Unavailable(f"cannot append to {journal}: what it waited for was cancelled")
            future.result()


def _closed_error(journal: str) -> Unavailable:
    return Unavailable(f"cannot append to {journal}: the appender was closed")
