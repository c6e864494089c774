"""The event loop on which a process runs its applications' coroutines.

It is not the loop that holds the lease, so a handler that blocks costs none. There is one for all
shards, because an asyncio client, pool or semaphore works on only one loop.
"""

import asyncio
import contextlib
import functools
import logging
import os
import threading
import time
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from gazette.consumer.handlers.stragglers import create_task
from gazette.consumer.txn.threads import place_of_thread

_log = logging.getLogger(__name__)

T = TypeVar("T")

_starting = threading.Lock()


class HandlerLoop:
    def __init__(self, loop: asyncio.AbstractEventLoop, clock: Callable[[], float]) -> None:
        self.loop = loop
        loop.set_task_factory(create_task)
        self.clock = clock
        """The loop's time."""
        self._thread: threading.Thread | None = None
        self._pinged_at: float | None = None

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """From another thread, which waits for the result."""
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result()

    def blocked_at(self, seconds: float) -> str:
        """Where the loop is, if it has not turned for that long. It must be asked repeatedly."""
        if (pinged_at := self._pinged_at) is None:
            self._pinged_at = time.monotonic()
            self.loop.call_soon_threadsafe(setattr, self, "_pinged_at", None)
        elif self._thread is not None and time.monotonic() - pinged_at > seconds:
            return place_of_thread(self._thread)
        return ""

    def start(self) -> None:
        # A daemon, so that a handler which is stuck cannot block the exit.
        self._thread = threading.Thread(target=self._serve, name="async handlers", daemon=True)
        self._thread.start()

    def _serve(self) -> None:
        while True:
            with contextlib.suppress(SystemExit, KeyboardInterrupt):
                self.loop.run_forever()
            _log.error("a task of the application stopped the handlers' loop, which now goes on")


def process_loop() -> HandlerLoop:
    """Starts it on first use."""
    with _starting:
        return _loop_of(os.getpid())


@functools.cache
def _loop_of(pid: int) -> HandlerLoop:
    loop = HandlerLoop(asyncio.new_event_loop(), time.monotonic)
    loop.start()
    return loop
