"""Cancels the calls that outlast their timeout, and says where a slow one is waiting."""

import asyncio
import math
from typing import Any

from gazette.consumer.dead_letters.attempts import NOT_THE_MESSAGES_FAULT
from gazette.consumer.handlers.loop import HandlerLoop
from gazette.consumer.handlers.stragglers import frames_of
from gazette.consumer.tasks import first_cause
from gazette.errors import Unavailable

_TICK_SECONDS = 0.5


class Flight:
    """A task, which makes one call into the application after another."""

    __slots__ = ("abandoned", "call", "excused", "expired", "since", "task", "timeout")

    def __init__(self, timeout: float) -> None:
        task = asyncio.current_task()
        assert task is not None
        self.task: asyncio.Task[Any] = task
        self.timeout = timeout
        self.call: object = None
        """Its text names the call. None between calls."""
        self.since = 0.0
        self.excused = -math.inf
        """The timeout counts from this, if it is later than `since`."""
        self.expired = self.abandoned = False

    @property
    def deadline(self) -> float:
        return max(self.since, self.excused) + self.timeout

    def failure(self, error: BaseException) -> Exception:
        """What the call raised, as something that asyncio will not take for a signal."""
        if self.abandoned:
            return Unavailable("the shard is stopping")
        if isinstance(error, ExceptionGroup) and (part := error.subgroup(NOT_THE_MESSAGES_FAULT)):
            error = first_cause(part)  # Or a task group would make a dead letter of an outage.
        if isinstance(error, Exception):
            return error
        failure: Exception = RuntimeError(f"application code raised {error!r}")
        if self.expired and isinstance(error, asyncio.CancelledError):
            failure = TimeoutError(f"it ran for over {self.timeout:g} s, its handler_timeout")
        failure.__cause__ = error
        return failure


class Watchdog:
    """Of one shard. One timer serves all its calls, so a call that never waits costs none."""

    def __init__(self, loop: HandlerLoop) -> None:
        self._loop = loop
        self._flights: set[Flight] = set()
        self._tick: asyncio.TimerHandle | None = None

    def enter(self, timeout: float) -> Flight:
        self._flights.add(flight := Flight(timeout))
        if self._tick is None:
            self._tick_after(timeout)
        return flight

    def leave(self, flight: Flight) -> None:
        self._flights.remove(flight)
        if not self._flights and self._tick is not None:
            self._tick.cancel()
            self._tick = None

    def cancel_all(self) -> list[asyncio.Task[Any]]:
        """Whatever they then raise is no fault of their messages."""
        for flight in self._flights:
            flight.abandoned = True
            flight.task.cancel()
        return [flight.task for flight in self._flights]

    def explain(self, seconds: float) -> str:
        """What has held the shard up for that long, if anything. Any thread may ask."""
        calls = [(f.since, call, f.task) for f in list(self._flights) if (call := f.call)]
        if place := self._loop.blocked_at(seconds):
            running = asyncio.current_task(self._loop.loop)
            who = next((call for _, call, task in calls if task is running), "async code")
            return (
                f"{who} has blocked all async handlers of this process for over {seconds:g}s, in "
                f"{place}; await the call, or move it to asyncio.to_thread"
            )
        slow = [entry for entry in calls if self._loop.clock() - entry[0] > seconds]
        if not slow:
            return ""
        _, call, task = min(slow, key=lambda entry: entry[0])
        return f"{call} has been waiting{_awaiting(task)} for over {seconds:g}s"

    def _tick_after(self, seconds: float) -> None:
        due = self._loop.clock() + min(seconds, _TICK_SECONDS)
        self._tick = self._loop.loop.call_at(due, self._look, due)

    def _look(self, due: float) -> None:
        now = max(due, self._loop.clock())
        flights = [flight for flight in self._flights if flight.call is not None]
        for flight in sorted(flights, key=lambda flight: flight.since):
            # Time for which the loop was blocked is no fault of those that were waiting.
            flight.excused = min(now, max(flight.since, flight.excused) + now - due)
            if flight.deadline <= now:
                flight.expired, flight.excused = True, now
                flight.task.cancel()
        self._tick_after(min([flight.deadline - now for flight in flights], default=math.inf))


def _awaiting(task: asyncio.Task[Any]) -> str:
    """The application's own frame says the most."""
    for frame in frames_of(task):
        return f" in {frame.f_code.co_name} ({frame.f_code.co_filename}, line {frame.f_lineno})"
    return ""
