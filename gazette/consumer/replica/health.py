"""How well a primary keeps up with its input, also once it has stopped."""

from collections.abc import Mapping

import msgspec

_MOST_MARKS = 256


class Health(msgspec.Struct):
    """What the process that holds a shard's primary knows of it."""

    read_through: dict[str, int]
    """Empty until the store has opened."""
    lag_bytes: int
    """Of the input that the primary has heard of, which is not all of it unless it keeps up."""
    lag_seconds: float
    rate: float
    """Messages a second."""
    dead_letters: int | None
    """Those that wait, counted only up to a bound."""
    busy: float = 0.0
    """The share of the last few seconds that went to its input."""


class LagClock:
    """For how long the oldest input that is not yet committed has waited. Times are Unix times."""

    def __init__(self) -> None:
        self._marks: dict[str, list[tuple[int, float]]] = {}  # Heads, and when each was first seen.
        self._written_at: float | None = None
        self._blind_since: float | None = None

    def observe(
        self,
        now: float,
        offsets: Mapping[str, int],
        heads: Mapping[str, int],
        written_at: float | None,
    ) -> None:
        """`written_at` is of a message in hand. It dates a backlog from before the first look."""
        was_behind = False
        for journal, offset in offsets.items():
            marks = [mark for mark in self._marks.get(journal, ()) if mark[0] > offset]
            was_behind |= bool(marks)
            if (head := heads.get(journal, 0)) > (marks[-1][0] if marks else offset):
                marks.append((head, now))
            if len(marks) >= _MOST_MARKS:  # A merged pair errs towards more lag.
                marks = [(b[0], a[1]) for a, b in zip(marks[::2], marks[1::2], strict=True)]
            self._marks[journal] = marks
        # A shard that keeps up is never judged by a producer's clock.
        self._written_at = (written_at or self._written_at) if was_behind else None

    def set_reading(self, now: float, is_reading: bool) -> None:
        """While a shard hears nothing of its sources, input may be waiting from that moment on."""
        self._blind_since = None if is_reading else self._blind_since or now

    def seconds(self, now: float) -> float:
        seen = [marks[0][1] for marks in self._marks.values() if marks]
        return now - min([now, *seen, *filter(None, (self._written_at, self._blind_since))])
