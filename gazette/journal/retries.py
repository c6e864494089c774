"""Failures that may pass, and how long we keep trying through them."""

import logging
import time
from collections.abc import Callable

from gazette.errors import Unavailable
from gazette.rpc.backoff import Backoff

_log = logging.getLogger(__name__)

_FIRST_WARNING_SECONDS = 3.0
_WARNING_INTERVAL_SECONDS = 30.0
_LONGEST_ATTEMPT_SECONDS = 7.0


class Setback(Exception):
    """A failure that may pass. It had already `lasted` some seconds when we noticed it.

    It is `unanswered` if the broker that we dialled could not be reached at all. That broker
    `is_down` if nothing listens at its address, so that it is not merely slow or cut off.
    """

    def __init__(
        self, cause: str, lasted: float = 0.0, *, unanswered: bool = False, is_down: bool = False
    ) -> None:
        super().__init__(cause)
        self.lasted = lasted
        self.unanswered = unanswered
        self.is_down = is_down


class Stalls:
    """Why journals are being retried just now, for whoever must explain a wait."""

    def __init__(self) -> None:
        self._latest: dict[str, tuple[float, str]] = {}

    def note(self, journal: str, text: str) -> None:
        if text:
            self._latest[journal] = (time.monotonic(), text)
        else:
            self._latest.pop(journal, None)

    def of(self, journal: str) -> str:
        noted_at, text = self._latest.get(journal, (0.0, ""))
        return text if time.monotonic() - noted_at < _LONGEST_ATTEMPT_SECONDS else ""


class Retries:
    """Paces one operation's attempts. With no `patience` it never gives up, but warns."""

    def __init__(self, what: str, patience: float | None, on_stall: Callable[[str], None]) -> None:
        self._what = what
        self._on_stall = on_stall
        self._patience = patience
        # Slow growth: a journal moves within a second, and a long pause would double the wait.
        self._backoff = Backoff(growth=1.25)
        self._failing_since: float | None = None
        self._warn_after = _FIRST_WARNING_SECONDS

    async def wait_after(self, setback: Setback) -> None:
        """Pause before the next attempt, or raise Unavailable if patience has run out."""
        if self._failing_since is None:
            self._failing_since = time.monotonic() - setback.lasted
        failing_for = time.monotonic() - self._failing_since
        if self._patience is not None and failing_for >= self._patience:
            raise Unavailable(f"{self._what}: {setback}") from None
        if self._patience is None and failing_for >= self._warn_after:
            self._warn_after = failing_for + _WARNING_INTERVAL_SECONDS
            _log.warning("%s: %s; still trying after %.0f s", self._what, setback, failing_for)
        if failing_for >= _FIRST_WARNING_SECONDS:
            self._on_stall(f"{self._what}: {setback}")
        await self._backoff.wait()

    def made_progress(self) -> None:
        if self._failing_since is None:
            return
        self._on_stall("")
        self._failing_since = None
        self._warn_after = _FIRST_WARNING_SECONDS
        self._backoff.reset()
