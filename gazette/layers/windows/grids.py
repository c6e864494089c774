"""Where fixed windows begin and end: at even steps since 1970, or by a zone's calendar."""

import math
from abc import ABC, abstractmethod
from datetime import UTC, datetime, timedelta, tzinfo

from gazette.consumer.timers.microseconds import datetime_of, micros_of

Bounds = tuple[int, int]

_HOUR = 3600 * 10**6
DAY = 24 * _HOUR
_CACHED_WINDOWS = 20_000


class Grid(ABC):
    def __init__(self, quantum: int, overlap: int) -> None:
        self.quantum = quantum
        """Nearly always, times with the same `at // quantum` are in the same windows."""
        self.overlap = overlap
        """The most windows that one time is in."""

    @abstractmethod
    def windows(self, at: int) -> list[Bounds]:
        """Those that include the time, earliest first."""

    @abstractmethod
    def following(self, start: int, end: int) -> Bounds: ...

    def is_uniform(self, cell: int) -> bool:
        """Whether it holds of this `at // quantum`."""
        return True

    @property
    def cells_to_cache(self) -> int:
        return _CACHED_WINDOWS // self.overlap


class EvenGrid(Grid):
    def __init__(self, size: int, step: int) -> None:
        super().__init__(math.gcd(size, step), -(-size // step))
        self._size, self._step = size, step

    def windows(self, at: int) -> list[Bounds]:
        starts = range(at - at % self._step, at - self._size, -self._step)
        return [(start, start + self._size) for start in reversed(starts)]

    def following(self, start: int, end: int) -> Bounds:
        return start + self._step, end + self._step


class CalendarGrid(Grid):
    """A window is `overlap` steps long. A step is so many `months`, or `micros` on the wall clock.

    When clocks go back, a step of up to an hour happens twice, and a longer one grows.
    """

    def __init__(self, zone: tzinfo, overlap: int, *, micros: int = 0, months: int = 0) -> None:
        super().__init__(math.gcd(micros, _HOUR // 4), overlap)
        self._zone, self._micros, self._months = zone, micros, months
        self._origin = 4 * DAY if micros % (7 * DAY) == 0 else 0  # Weeks start on Monday.
        self._last: Bounds = 0, 0

    def windows(self, at: int) -> list[Bounds]:
        edges = list(self._step_at(at))
        for _ in range(self.overlap - 1):
            edges = [self._step_at(edges[0] - 1)[0], *edges, self._step_at(edges[-1])[1]]
        return list(zip(edges, edges[self.overlap :], strict=False))

    def following(self, start: int, end: int) -> Bounds:
        return self._step_at(start)[1], self._step_at(end)[1]

    def is_uniform(self, cell: int) -> bool:
        return self._step_at(cell * self.quantum)[1] >= (cell + 1) * self.quantum

    def _step_at(self, at: int) -> Bounds:
        if not self._last[0] <= at < self._last[1]:
            # Near a change of the clocks, the edges on either side go by different offsets.
            offsets = {self._offset(at + shift) for shift in (-DAY, 0, DAY)}
            indexes = {self._index(at + o) + near for o in offsets for near in (-1, 0, 1, 2)}
            edges = [edge for index in indexes for edge in self._edges(index)]
            self._last = max(e for e in edges if e <= at), min(e for e in edges if e > at)
        return self._last

    def _offset(self, at: int) -> int:
        offset = datetime_of(at).astimezone(self._zone).utcoffset() or timedelta()
        return offset // timedelta(microseconds=1)

    def _index(self, wall: int) -> int:
        if not self._months:
            return (wall - self._origin) // self._micros
        date = datetime_of(wall)
        return (date.year * 12 + date.month - 1) // self._months

    def _edges(self, index: int) -> list[int]:
        if self._months:
            year, month = divmod(index * self._months, 12)
            wall = datetime(year, month + 1, 1, tzinfo=UTC)
        else:
            wall = datetime_of(self._origin + index * self._micros)
        first, second = (micros_of(wall.replace(tzinfo=self._zone, fold=n), "") for n in (0, 1))
        return [first, second] if first < second and 0 < self._micros <= _HOUR else [first]
