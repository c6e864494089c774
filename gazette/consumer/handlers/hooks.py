"""Runs one shard's coroutines on the handlers' loop, while the shard's thread waits."""

import asyncio
import contextlib
import math
import sys
from collections.abc import Callable, Coroutine, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from gazette.consumer.callbacks import awaiter
from gazette.consumer.dead_letters.attempts import NOT_THE_MESSAGES_FAULT
from gazette.consumer.deaths.guard import Guard
from gazette.consumer.handlers.loop import HandlerLoop, process_loop
from gazette.consumer.handlers.settings import concurrency_of, timeout_of
from gazette.consumer.handlers.stragglers import CANCEL_SECONDS, outlast, started
from gazette.consumer.handlers.watchdog import Watchdog

T = TypeVar("T")

_on_trial: ContextVar[object] = ContextVar("on_trial", default=None)


@dataclass(frozen=True)
class Venue:
    """Where handlers run. The test harness has a loop of its own, and varies their order."""

    loop: Callable[[], HandlerLoop] = process_loop
    one_at_a_time: bool = False
    stagger: Callable[[], float] | None = None
    """Gives the seconds for which to put off the next call."""


class Hooks:
    """For an application with no coroutines, it starts no loop and reads no setting."""

    def __init__(self, application: object, venue: Venue, guard: Guard) -> None:
        self.application = application
        self._venue = venue
        self._guard = guard
        self._watchdog: Watchdog | None = None
        self.stagger = venue.stagger

    @cached_property
    def loop(self) -> HandlerLoop:
        self._guard.calls_run_elsewhere()
        return self._venue.loop()

    @property
    def watchdog(self) -> Watchdog:
        if self._watchdog is None:
            self._watchdog = Watchdog(self.loop)
        return self._watchdog

    @cached_property
    def concurrency(self) -> int:
        return 1 if self._venue.one_at_a_time else concurrency_of(self.application)

    @property
    def overlaps(self) -> bool:
        """Whether several calls may be in flight."""
        return "concurrency" in vars(self) and self.concurrency > 1

    @cached_property
    def timeout(self) -> float:
        return timeout_of(self.application)

    @contextlib.contextmanager
    def awaiting(self) -> Iterator[None]:
        """In the block, a coroutine that a hook or a layer's callback returns is run to its end."""
        token = awaiter.set(self.finish)
        try:
            yield
        finally:
            awaiter.reset(token)

    def finish(
        self, coroutine: Coroutine[Any, Any, T], what: str, timeout: float | None = None
    ) -> T:
        seconds, watchdog = timeout or self.timeout, self.watchdog

        async def call() -> tuple[Any, Exception | None]:
            flight = watchdog.enter(seconds)
            flight.call, flight.since = what, self.loop.clock()
            if timeout is None and getattr(self.application, "dead_letters", False):
                started.set(set())
            try:
                return await coroutine, None
            except BaseException as error:
                if not isinstance(failure := flight.failure(error), NOT_THE_MESSAGES_FAULT):
                    await outlast(self.application, has_time=not flight.expired)
                return None, failure  # A future would not keep it as it is.
            finally:
                watchdog.leave(flight)

        result, error = self.run(call())
        if error is not None:
            raise error
        return result  # type: ignore[no-any-return]

    def finish_opening(self, result: Any, what: str) -> Any:
        """For what `open_store` and `on_start` return, which may take any time."""
        return self.finish(result, what, math.inf) if asyncio.iscoroutine(result) else result

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return self.loop.run(_run(coroutine, self._guard.exit_watch))

    def interrupt(self) -> None:
        """Cancel all calls. Any thread may."""
        if self._watchdog is not None:
            self.loop.loop.call_soon_threadsafe(self._watchdog.cancel_all)

    async def cancel_all(self) -> None:
        if tasks := self.watchdog.cancel_all():
            await asyncio.wait(tasks, timeout=CANCEL_SECONDS)

    def explain(self, seconds: float) -> str:
        return "" if self._watchdog is None else self._watchdog.explain(seconds)


async def _run(coroutine: Coroutine[Any, Any, T], watch: Callable[..., None] | None) -> T:
    awaiter.set(None)  # On the loop, nothing may wait for the loop.
    if watch is None:
        return await coroutine
    # Other shards' handlers run on this thread too, and are not on trial.
    _on_trial.set(watch)
    sys.setprofile(lambda *event: watch(*event) if _on_trial.get() is watch else None)
    try:
        return await coroutine
    finally:
        sys.setprofile(None)
