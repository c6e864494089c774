"""When a transaction consumes, waits and commits. No I/O and no clock."""

import enum
from dataclasses import dataclass


class Step(enum.Enum):
    CONSUME = enum.auto()
    COMMIT = enum.auto()
    WAIT = enum.auto()


@dataclass(frozen=True, slots=True)
class OpenTransaction:
    """What is known of the transaction that is under way. Times are seconds."""

    age: float
    min_duration: float
    max_duration: float
    previous_complete: bool
    """The last commit is durable and all its ACKs are written."""
    input_ready: bool
    """Input is at hand."""
    input_coming: bool
    """More input exists, or an upstream transaction that began in this one is still open."""
    query_waiting: bool
    queries_took: float = 0.0
    """Just before it. Input gets as long, or a slow query that is polled would starve it."""

    @property
    def step(self) -> Step:
        overdue = self.age >= self.max_duration
        quiet = not (self.input_ready or self.input_coming)
        # A commit overwrites the stored ACKs of the one before, so those must be written first.
        may_commit = self.previous_complete and self.age >= self.min_duration
        had_turn = self.age >= self.queries_took or not self.input_ready
        if may_commit and (overdue or quiet or (self.query_waiting and had_turn)):
            return Step.COMMIT
        if self.input_ready and not overdue:
            return Step.CONSUME
        return Step.WAIT

    @property
    def next_deadline(self) -> float | None:
        """Seconds until time alone could change the step."""
        ahead = [d - self.age for d in (self.min_duration, self.max_duration) if d > self.age]
        return min(ahead, default=None)
