"""The harness's loop for async handlers, on which a sleep takes no time."""

import asyncio
import atexit
import contextlib
import itertools
import selectors
import threading
import time
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from gazette.consumer.handlers.loop import HandlerLoop

T = TypeVar("T")

_turns = itertools.count()
_of_thread = threading.local()


class _Moment(float):
    """Of two timers for one time, the one that was set first comes first, in every run."""

    turn: int

    def __lt__(self, other: Any) -> bool:
        is_tie = self == other and isinstance(other, _Moment)
        return self.turn < other.turn if is_tie else float(self) < float(other)


class _Jumping(selectors.DefaultSelector):  # type: ignore[misc,valid-type,unused-ignore]
    """Moves the clock to the next timer, unless a socket or a thread could answer before it."""

    micros = 0
    threads = 0
    ignores_the_world = False

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        events: list[tuple[selectors.SelectorKey, int]] = super().select(0)
        if events or timeout == 0:
            return events
        # One descriptor is the loop's own.
        is_real = (self.threads or len(self.get_map()) > 1) and not self.ignores_the_world
        if timeout is None or is_real:
            began = time.monotonic()
            if (events := super().select(timeout)) or timeout is None:
                timeout = time.monotonic() - began
        self.micros += max(1, round(timeout * 1e6))
        return events


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self.selector = _Jumping()
        super().__init__(self.selector)
        self._clock_resolution = 5e-7

    def time(self) -> float:
        return self.selector.micros / 1e6

    def call_at(self, when: float, *arguments: Any, **options: Any) -> Any:  # type: ignore[override]
        moment = _Moment(round(when, 6))
        moment.turn = next(_turns)
        return super().call_at(moment, *arguments, **options)

    def run_in_executor(self, *arguments: Any) -> Any:  # type: ignore[override]
        def count_down(_: object) -> None:
            self.selector.threads -= 1

        future = super().run_in_executor(*arguments)
        self.selector.threads += 1
        future.add_done_callback(count_down)
        return future


class _VirtualLoop(HandlerLoop):
    """It turns only while a test's thread waits for it."""

    def __init__(self) -> None:
        loop = _Loop()
        super().__init__(loop, loop.time)
        self.selector = loop.selector
        self.users = 0
        atexit.register(loop.close)

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        if asyncio._get_running_loop() is None:
            return self.loop.run_until_complete(coroutine)
        with ThreadPoolExecutor(1) as spare:  # A thread runs only one loop at a time.
            return spare.submit(self.loop.run_until_complete, coroutine).result()


class VirtualTime:
    """One simulation's use of the loop. All share one, as what a module holds is bound to it."""

    def __init__(self) -> None:
        self._loop: _VirtualLoop | None = None
        self._began = 0

    def loop(self) -> HandlerLoop:
        if self._loop is None:
            self._loop = _of_thread.loop = getattr(_of_thread, "loop", None) or _VirtualLoop()
            self._loop.users += 1
            self._began = self._loop.selector.micros
        return self._loop

    def stopwatch(self) -> Callable[[], int]:
        """Gives the microseconds that have passed on the loop since this call."""
        began = self._micros()
        return lambda: self._micros() - began

    def pass_time(self, micros: int) -> None:
        """For the tasks that an application keeps in the background."""
        if self._loop is not None and asyncio.all_tasks(self._loop.loop):
            self._loop.selector.ignores_the_world = True
            try:
                self._loop.run(asyncio.sleep(micros / 1e6))
            finally:
                self._loop.selector.ignores_the_world = False

    def close(self) -> None:
        loop, self._loop = self._loop, None
        if loop is not None:
            loop.users -= 1
            if not loop.users and (tasks := asyncio.all_tasks(loop.loop)):
                for task in tasks:
                    task.cancel()
                loop.run(asyncio.wait(tasks, timeout=1))

    def _micros(self) -> int:
        return 0 if self._loop is None else self._loop.selector.micros - self._began


class ShardClock:
    """A simulation's clock, plus the time that one shard's handlers have slept since it last moved.

    So shards sleep side by side, although they are run in turn.
    """

    def __init__(
        self, common: Callable[[], int], stopwatch: Callable[[], Callable[[], int]]
    ) -> None:
        self._common = common
        self._stopwatch = stopwatch
        self._ahead = self._reached = 0
        self._slept: Callable[[], int] = int

    def __call__(self) -> float:
        return (self._common() + self._ahead + self._slept()) / 1e6

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """After a crash, the next one starts at the same time, so that it can end the same way."""
        self._slept = self._stopwatch()
        try:
            yield
        finally:
            self._reached, self._slept = max(self._reached, self._ahead + self._slept()), int
        self._ahead = self._reached

    def catch_up(self) -> int:
        """Returns how far the common clock must move for it."""
        reached, self._ahead, self._reached = self._reached, 0, 0
        return reached
