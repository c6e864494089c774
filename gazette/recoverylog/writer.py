"""Carries a recorder's operations from the shard's thread to its journal."""

import asyncio
import threading
from collections.abc import Iterable
from functools import partial
from typing import Any

from gazette.errors import Unavailable
from gazette.journal.appender import Appender
from gazette.recoverylog.fence import held_by

MAX_UNFINISHED_BYTES = 8 << 20


class LogWriter:
    """The LogSink of a primary. Build it on the event loop.

    Every append, barriers included, requires that the author still holds the log's fence.
    """

    def __init__(
        self,
        appender: Appender,
        log: str,
        author: int,
        offset_floor: int,
        *,
        max_unfinished_bytes: int = MAX_UNFINISHED_BYTES,
    ) -> None:
        self.name = log
        self.offset_floor = offset_floor
        self._appender = appender
        self._fence = held_by(author)
        self._max_unfinished = max_unfinished_bytes
        self._loop = asyncio.get_running_loop()
        self._awaited: list[asyncio.Future[Any]] = []  # By whatever is queued next.
        self._last: asyncio.Future[int] | None = None
        self._changed = threading.Condition()  # Guards the three below.
        self._handed_over: list[bytes] = []
        self._unfinished = 0
        self._failure: BaseException | None = None

    def append(self, data: bytes) -> None:
        """Queue one atomic group. Blocks while the queue is full, so never call it on the loop."""
        with self._changed:
            while self._failure is None and self._unfinished >= self._max_unfinished:
                self._changed.wait()
            if self._failure is not None:
                raise self._failure
            self._unfinished += len(data)
            self._handed_over.append(data)
            if len(self._handed_over) == 1:
                self._loop.call_soon_threadsafe(self._queue_handed_over)

    @property
    def is_backed_up(self) -> bool:
        """Whether a commit would wait noticeably behind what is queued. Any thread may ask."""
        return self._unfinished >= self._max_unfinished // 4

    def hold_until(self, futures: Iterable[asyncio.Future[Any]]) -> None:
        """Later operations and barriers wait for all of these, and fail if one does."""
        self._queue_handed_over()
        self._awaited += futures

    def barrier(self, *, fresh: bool = False) -> asyncio.Future[int]:
        """Resolve once all earlier operations are durable.

        A `fresh` one also proves that the fence was ours at some time after this call.
        """
        # The loop may not have run the callback of an append that has already returned.
        self._queue_handed_over()
        if self._failure is None:
            # An unfinished append proves as much as an empty one behind it, a round trip sooner.
            last = self._last
            if fresh or last is None or last.done() or self._awaited:
                last = self._queue(b"")
            # Shielded, as a query that gives up must not cancel the append that it shares.
            passed = asyncio.shield(last)
        else:
            passed = self._loop.create_future()
            passed.set_exception(self._failure)
        # Nobody need await a barrier: the next one reports its failure too.
        passed.add_done_callback(lambda done: done.cancelled() or done.exception())
        return passed

    def close(self) -> None:
        """Refuse further operations, and release a thread that waits for room."""
        self._fail(Unavailable(f"recovery log {self.name!r} is closed: its shard has stopped"))

    def _queue_handed_over(self) -> None:
        with self._changed:
            groups, self._handed_over = self._handed_over, []
        try:
            for group in groups:
                if self._failure is None:
                    self._queue(group)
        except Exception as error:  # A group is missing, so no later barrier may pass.
            self._fail(error)

    def _queue(self, data: bytes) -> asyncio.Future[int]:
        future = self._last = self._appender.append(
            self.name, data, after=self._awaited, check_registers=self._fence
        )
        self._awaited = []
        future.add_done_callback(partial(self._on_finished, len(data)))
        return future

    def _on_finished(self, size: int, future: asyncio.Future[int]) -> None:
        if future.cancelled():
            self._fail(Unavailable(f"an append to recovery log {self.name!r} was cancelled"))
        elif error := future.exception():
            self._fail(error)
        else:
            self.offset_floor = max(self.offset_floor, future.result())
            with self._changed:
                self._unfinished -= size
                self._changed.notify_all()

    def _fail(self, error: BaseException) -> None:
        with self._changed:
            if self._failure is None:
                self._failure = error
            self._changed.notify_all()
