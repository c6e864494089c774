"""Event loops: one for a command's main thread, or one beside blocking code."""

import asyncio
import concurrent.futures
import contextlib
import os
import sys
import threading
from collections.abc import Coroutine
from typing import Any, TypeVar

from gazette.errors import InvalidInput

_SIGNAL_SECONDS = 0.5
_RECYCLED_BYTES = 4 << 20

T = TypeVar("T")


def run(coroutine: Coroutine[Any, Any, T]) -> T:
    with asyncio.Runner(loop_factory=_new_loop) as runner:
        return runner.run(coroutine)


def _new_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        return asyncio.new_event_loop()
    import uvloop

    # Until it has freed a block this large, glibc hands each chunk's memory back to the kernel,
    # and the page faults of taking it again cost more than the chunk's transfer.
    bytes(_RECYCLED_BYTES)
    return uvloop.new_event_loop()


class LoopThread:
    """An event loop on its own thread, which any number of other threads may call into."""

    def __init__(self) -> None:
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._closed = False
        self._closing = asyncio.Event()
        started: concurrent.futures.Future[asyncio.AbstractEventLoop] = concurrent.futures.Future()
        self._thread = threading.Thread(
            target=self._serve, args=(started,), name="gazette-io", daemon=True
        )
        self._thread.start()
        self._loop = started.result()

    def call(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Run a coroutine and wait for its result. Ctrl-C cancels it."""
        try:
            future = self._submit(coroutine)
        except InvalidInput:
            coroutine.close()
            raise
        try:
            # In short waits, since a signal no longer ends one once Polars is imported.
            while not future.done():
                with contextlib.suppress(TimeoutError):
                    future.exception(_SIGNAL_SECONDS)
            return future.result()
        except concurrent.futures.CancelledError:
            if self._closed:
                raise InvalidInput("the client was closed during this call") from None
            raise
        finally:
            future.cancel()

    def close(self) -> None:
        """Cancel whatever still runs, and end the thread."""
        if os.getpid() != self._pid:
            return
        with self._lock:
            if not self._closed:
                self._closed = True
                self._loop.call_soon_threadsafe(self._closing.set)
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _submit(self, coroutine: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
        # In each of these cases, nothing would ever run the coroutine.
        if os.getpid() != self._pid:
            raise InvalidInput("a read cannot go on across a fork; begin it again in the child")
        if threading.current_thread() is self._thread:
            raise InvalidInput("a blocking client cannot be called from its own event loop")
        with self._lock:
            if self._closed:
                raise InvalidInput("the client is closed")
            return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    def _serve(self, started: concurrent.futures.Future[asyncio.AbstractEventLoop]) -> None:
        async def until_closed() -> None:
            started.set_result(asyncio.get_running_loop())
            await self._closing.wait()

        try:
            run(until_closed())
        except Exception as error:
            if started.done():
                raise
            started.set_exception(error)
