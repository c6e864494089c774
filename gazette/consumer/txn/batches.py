"""How many messages go to the application at once."""

from collections import deque
from collections.abc import Callable
from datetime import timedelta
from typing import Any, NamedTuple, TypeVar

from gazette.consumer.timers.microseconds import micros_in
from gazette.consumer.txn.backlog import MOST_BYTES, Backlog, Run
from gazette.errors import InvalidInput
from gazette.message.frames import PIECE_BYTES

F = TypeVar("F", bound=Callable[..., Any])

LARGEST_BATCH = 16384

_FIRST_BATCH = 16
_LARGEST_SETTING = 1_000_000
_QUICK_SECONDS, _SLOW_SECONDS = 0.01, 0.04
_CALLS_BETWEEN_TRIALS = 16
_MARK = "__gazette_batched__"


class Batching(NamedTuple):
    size: int
    wait: int
    """In microseconds."""


def batched(*, size: int, wait: timedelta = timedelta()) -> Callable[[F], F]:
    """Have `consume_batch` called with `size` messages, or fewer once one has waited `wait`."""
    if type(size) is not int or not 1 <= size <= _LARGEST_SETTING:
        raise InvalidInput(f"a batch's size must be from 1 to {_LARGEST_SETTING:,}, not {size!r}")
    batching = Batching(size, micros_in(wait, "the wait for a batch", zero=True))

    def mark(method: F) -> F:
        if getattr(method, "__name__", "") == "consume":
            raise InvalidInput("@gazette.batched goes on consume_batch, not on consume")
        setattr(method, _MARK, batching)
        return method

    return mark


def batching_of(method: object) -> Batching | None:
    found = getattr(method, _MARK, None)
    return found if isinstance(found, Batching) else None


def join_following(
    journal: str, offset: int, data: bytes, chunks: deque[tuple[str, int, bytes]]
) -> bytes:
    """A chunk with those that continue it, which it takes. Else each append would be a batch."""
    parts, end, others = [data], offset + len(data), []
    while chunks and end - offset < PIECE_BYTES:
        if chunks[0][:2] == (journal, end):
            parts.append(chunks.popleft()[2])
            end += len(parts[-1])
        else:
            others.append(chunks.popleft())
    chunks.extendleft(reversed(others))
    return b"".join(parts)


class Gatherer:
    """Fills batches in the backlog. Times are in microseconds."""

    def __init__(self, batching: Batching, backlog: Backlog) -> None:
        self.size, self._wait = batching
        self._backlog = backlog

    @property
    def wake_at(self) -> int | None:
        waiting, due = +self._backlog.counts, self._backlog.due
        return 0 if self._full() else min((due.get(j, 0) for j in waiting), default=None)

    def take(self, now: int, *, starved: bool) -> Run | None:
        """A batch that is full, or one that has waited, if no more input is at hand for it."""
        backlog, latest = self._backlog, now + self._wait
        backlog.due = {j: min(backlog.due.get(j, latest), latest) for j in +backlog.counts}
        waited = [journal for journal, due in backlog.due.items() if starved and due <= now]
        if not (ready := self._full() or waited):
            return None
        run = backlog.take_batch(journal := ready[0], self.size)
        if not backlog.counts[journal]:
            del backlog.due[journal]
        elif len(run.frames) == self.size:
            backlog.due[journal] = latest
        return run

    def _full(self) -> list[str]:
        least = 1 if self._backlog.bytes > MOST_BYTES else self.size
        return [journal for journal, count in self._backlog.counts.items() if count >= least]


class Pace:
    """Keeps calls short, so that a slow application still commits and answers on time.

    That is of no use if a call costs much the same whatever its size. So for a `consume_batch` of
    the application's own it compares calls of different sizes, and grows them while that pays.
    """

    def __init__(self, *, may_cost_per_call: bool) -> None:
        self.size = _FIRST_BATCH
        self._may_cost_per_call = may_cost_per_call
        self._costs_per_call = False
        self._last = (0, 0.0)
        self._until_trial = 0

    def note(self, delivered: int, seconds: float) -> None:
        was_full, larger = delivered >= self.size, delivered
        if self._may_cost_per_call:
            (few, quick), (larger, slow) = sorted([self._last, (delivered, seconds)])
            self._last = delivered, seconds
            if few and larger >= 2 * few:
                self._costs_per_call = slow < quick * (larger / few) ** 0.66
        if seconds < _QUICK_SECONDS:
            size = 2 * delivered if was_full else self.size
        elif self._costs_per_call:
            size = 4 * larger if was_full else self.size
        elif seconds > _SLOW_SECONDS and delivered > 1:
            size = delivered // (4 if self._may_cost_per_call else 2)
        else:
            size = 4 * delivered if was_full and self._is_time_for_trial() else self.size
        self.size = min(max(1, size), LARGEST_BATCH)

    def _is_time_for_trial(self) -> bool:
        self._until_trial = (self._until_trial - 1) % _CALLS_BETWEEN_TRIALS
        return self._may_cost_per_call and self._until_trial == _CALLS_BETWEEN_TRIALS - 1
