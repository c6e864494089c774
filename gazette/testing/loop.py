"""An event loop that runs only when told to, so that the order of events is always the same."""

import asyncio
import selectors
from collections import deque
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from gazette.errors import InvariantError

T = TypeVar("T")


class _StopWhenIdle(selectors.SelectSelector):
    """Nothing here does I/O, so a loop that would wait for some has nothing left to do."""

    loop: asyncio.AbstractEventLoop

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout is None:
            self.loop.stop()
        return []


class SteppedLoop:
    """The test's own thread stands in for the shards' threads, and takes turns with the loop.

    So application code runs off the loop, as in production, and yet where a debugger expects it.
    """

    def __init__(self) -> None:
        selector = _StopWhenIdle()
        self._loop = selector.loop = asyncio.SelectorEventLoop(selector)
        self._calls: deque[tuple[Callable[[], Any], asyncio.Future[Any]]] = deque()
        self._spare_thread = ThreadPoolExecutor(1, "gazette harness")

    def close(self) -> None:
        self._spare_thread.shutdown()
        self._loop.close()

    async def run(self, call: Callable[[], T], *, frees_memory: bool = False) -> T:
        """As ShardThread.run, except that an exception comes straight out of `complete`."""
        result: asyncio.Future[T] = self._loop.create_future()
        self._calls.append((call, result))
        return await result

    def complete(
        self, work: Coroutine[Any, Any, T], when_idle: Callable[[], bool] = lambda: False
    ) -> T:
        """Run `work`. Whenever all is waiting, `when_idle` must let something go on, or say no."""
        task = self._loop.create_task(work)
        try:
            self.run_until_idle()
            while not task.done():
                if self._calls:
                    call, result = self._calls.popleft()
                    result.set_result(call())
                elif not when_idle():
                    raise InvariantError("a commit waits for something that can never happen")
                self.run_until_idle()
        except BaseException:
            self._calls.clear()
            task.cancel()
            self.run_until_idle()
            raise
        return task.result()

    def run_until_idle(self) -> None:
        if _is_in_a_loop():  # A thread runs only one loop at a time.
            self._spare_thread.submit(self._loop.run_forever).result()
        else:
            self._loop.run_forever()


def _is_in_a_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
