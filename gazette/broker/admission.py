"""What a primary remembers of recent appends to one journal. No I/O; times are passed in."""

STARTING_CREDIT_SECONDS = 1.0
MOST_CREDIT_SECONDS = 10.0
WRITERS_REMEMBERED = 512


class RateLimit:
    """A token bucket that may go into debt, so that a chunk of any size passes in the end."""

    def __init__(self) -> None:
        self._rate = 0
        self._balance = 0.0
        self._as_of = 0.0

    def charge(self, size: int, rate: int, now: float) -> float:
        """The seconds for which a chunk must wait. A rate of 0 is unlimited."""
        if rate != self._rate:
            self._rate, self._balance, self._as_of = rate, rate * STARTING_CREDIT_SECONDS, now
        if not rate:
            return 0.0
        earned = (now - self._as_of) * rate
        self._balance = min(self._balance + earned, rate * MOST_CREDIT_SECONDS) - size
        self._as_of = now
        return max(-self._balance / rate, 0.0)

    def forgive(self) -> None:
        """The wait was cut short. The next append does not inherit it."""
        self._balance = max(self._balance, 0.0)


def lowest_rate(*rates: int) -> int:
    return min(filter(None, rates), default=0)


class Attempts:
    """An attempt that its writer gave up on must not land after the writer's later ones."""

    def __init__(self) -> None:
        self._highest: dict[int, int] = {}  # The least recently heard first.

    def admit(self, writer: int, attempt: int) -> bool:
        if not writer:
            return True
        highest = self._highest[writer] = max(self._highest.pop(writer, 0), attempt)
        if len(self._highest) > WRITERS_REMEMBERED:
            del self._highest[next(iter(self._highest))]
        return attempt == highest
