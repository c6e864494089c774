"""Runs blocking application code off the event loop, serially for each shard."""

import asyncio
import contextlib
import queue
import sys
import sysconfig
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_BUSY_SHARDS = 2
_PROBE_SECONDS = 0.01
_MOST_PROBES = 100


class Turns:
    """Keeps few shards busy at once, as each busy thread delays the loop's share of the GIL."""

    def __init__(self) -> None:
        self._busy = self._waiting = 0
        self._line = asyncio.Lock()
        self._outer_line = asyncio.Lock()  # Lets one at a time into the other.
        self._freed = asyncio.Event()

    async def take(self, *, ahead: bool) -> None:
        """A shard that goes `ahead` waits behind at most one that does not."""
        if self._busy >= _BUSY_SHARDS or self._waiting:
            self._waiting += 1
            try:
                async with contextlib.nullcontext() if ahead else self._outer_line, self._line:
                    await self._wait_for_room()
            finally:
                self._waiting -= 1
        self._busy += 1

    def give_back(self) -> None:
        self._busy -= 1
        self._freed.set()

    async def _wait_for_room(self) -> None:
        # The limit is soft: shards that block on I/O, or never return, must not starve the rest.
        for _ in range(_MOST_PROBES):
            if self._busy < _BUSY_SHARDS:
                return
            self._freed.clear()
            cpu_before = time.process_time()
            try:
                async with asyncio.timeout(_PROBE_SECONDS):
                    await self._freed.wait()
            except TimeoutError:
                if time.process_time() - cpu_before < _PROBE_SECONDS / 4:
                    return


class _Reply(Generic[T]):
    """What a thread needs of a `concurrent.futures.Future`, at a fraction of its cost."""

    def __init__(self) -> None:
        self.future: asyncio.Future[T] = asyncio.get_running_loop().create_future()

    def set_running_or_notify_cancel(self) -> bool:
        return not self.future.cancelled()

    def set_result(self, result: T) -> None:
        self._send(self.future.set_result, result)

    def set_exception(self, error: BaseException) -> None:
        self._send(self.future.set_exception, error)

    def _send(self, setter: Callable[[Any], None], outcome: object) -> None:
        def deliver() -> None:
            if not self.future.cancelled():
                setter(outcome)

        loop = self.future.get_loop()
        if not loop.is_closed():
            loop.call_soon_threadsafe(deliver)


class ShardThread:
    """One thread, whose calls run in order. A call that has begun outlives a cancelled caller."""

    def __init__(self, name: str, turns: Turns) -> None:
        self._turns = turns
        self._calls: queue.SimpleQueue[tuple[_Reply[Any], Callable[[], Any]] | None]
        self._calls = queue.SimpleQueue()
        # A daemon, unlike an executor's thread: stuck application code cannot block the exit.
        self._thread = threading.Thread(target=self._serve, name=f"shard {name}", daemon=True)
        self._busy_since: float | None = None
        self._thread.start()

    async def run(self, call: Callable[[], T], *, frees_memory: bool = False) -> T:
        """What frees memory goes first, or all shards would fill theirs before any did."""
        await self._turns.take(ahead=frees_memory)
        try:
            reply: _Reply[T] = _Reply()
            self._calls.put((reply, call))
            return await reply.future
        finally:
            self._turns.give_back()

    @property
    def ident(self) -> tuple[int, int]:
        """As Python knows the thread, and as the system does."""
        return self._thread.ident or 0, self._thread.native_id or 0

    def close(self) -> None:
        self._calls.put(None)

    def stuck_at(self, seconds: float) -> str:
        """Where the thread is, if its present call began more than that long ago."""
        since = self._busy_since
        if since is None or time.monotonic() - since < seconds:
            return ""
        return place_of_thread(self._thread)

    def _serve(self) -> None:
        while (entry := self._calls.get()) is not None:
            self._busy_since = time.monotonic()
            _settle(*entry)
            self._busy_since = None


def place_of_thread(thread: threading.Thread) -> str:
    if (frame := sys._current_frames().get(thread.ident or 0)) is None:
        return ""
    frames = traceback.extract_stack(frame)
    # The innermost frame outside the standard library says the most.
    place = next((f for f in frames[::-1] if not is_standard(f.filename)), frames[-1])
    return f"{place.name} ({place.filename}, line {place.lineno})"


def is_standard(filename: str) -> bool:
    return filename.startswith(sysconfig.get_path("stdlib")) and "-packages" not in filename


def _settle(future: _Reply[T], call: Callable[[], T]) -> None:
    if not future.set_running_or_notify_cancel():
        return
    try:
        future.set_result(call())
    except BaseException as error:
        if isinstance(error, Exception) and not isinstance(error, StopIteration):
            future.set_exception(error)
            return
        # asyncio would take these for its own signals, and stop the process or hang.
        wrapped = RuntimeError(f"application code raised {error!r}")
        wrapped.__cause__ = error
        future.set_exception(wrapped)
