"""Puts the records of several partitions in order of their timestamps. No I/O.

Kafka hands a backlog over in long runs of one partition. Published so, each run would move the
watermarks of windows far ahead, and the other partitions' records would be late.
"""

from collections.abc import Collection, Mapping
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np

_OVERHEAD = 200  # What a record takes in memory beside its value.


class _Lane:
    """One partition's records that wait for the others. Their times never fall."""

    def __init__(self) -> None:
        self.records: list[Any] = []
        self.times = np.empty(0, np.int64)
        self.size = 0

    def extend(self, records: list[Any], now: int) -> None:
        stamps = map(itemgetter(1), map(type(records[0]).timestamp, records))
        # A record dated in the future would hold its partition back while any other is busy.
        times = np.minimum(np.fromiter(stamps, np.int64, len(records)), now)
        self.times = np.maximum.accumulate(np.concatenate([self.times, times]))
        self.records += records
        self.size += _size_of(records)

    def remove(self, count: int) -> None:
        self.size -= _size_of(self.records[:count])
        del self.records[:count]
        self.times = self.times[count:]


class Merge:
    """Each partition keeps its own order, whatever its timestamps are."""

    def __init__(self) -> None:
        self._lanes: dict[int, _Lane] = {}
        self._ready: list[Any] = []
        self._ends: dict[int, int] = {}
        self.reached: dict[int, int] = {}
        """For each partition, the offset after all that has been added."""
        self.at_end: set[int] = set()
        """The partitions of which the last news was that Kafka had no more."""
        self.awaited: list[int] = []
        """Those that the waiting records need to hear from."""

    @property
    def is_ready(self) -> bool:
        return bool(self._ready)

    def size(self, partition: int) -> int:
        return lane.size if (lane := self._lanes.get(partition)) else 0

    def last(self, partition: int) -> Any:
        return self._lanes[partition].records[-1]

    def add(self, records: list[Any], ends: Mapping[int, int], now: int) -> None:
        """`now` is in milliseconds, as timestamps are."""
        runs: dict[int, list[Any]] = {}
        for number, run in groupby(records, type(records[0]).partition) if records else ():
            runs.setdefault(number, []).extend(run)
        for number, added in runs.items():
            self._lanes.setdefault(number, _Lane()).extend(added, now)
            self.reached[number] = added[-1].offset() + 1
            self.at_end.discard(number)
        for number, end in ends.items():
            if end >= self.reached.get(number, 0):
                self.reached[number] = self._ends[number] = end
                self.at_end.add(number)

    def release(self, behind: Collection[int]) -> None:
        """Make ready what no partition can precede. Kafka has more of those that are `behind`."""
        lanes = self._lanes
        self.awaited = sorted(n for n in behind if n not in lanes) if lanes else []
        if self.awaited or not lanes:
            return
        horizon = min((lanes[n].times[-1] for n in behind), default=np.iinfo(np.int64).max)
        records, times = list[Any](), []
        for number, lane in list(lanes.items()):
            if count := int(lane.times.searchsorted(horizon, "right")):
                records += lane.records[:count]
                times.append(lane.times[:count])
                lane.remove(count)
            if not lane.records:
                del lanes[number]
        order = np.concatenate(times).argsort(kind="stable")
        self._ready += map(records.__getitem__, order.tolist())

    def take(self, most: int) -> tuple[list[Any], dict[int, int]]:
        """Records that are ready, and the ends of partitions that have none left here."""
        records = self._ready[:most]
        del self._ready[:most]
        passed = [] if self._ready else [n for n in self._ends if n not in self._lanes]
        return records, {number: self._ends.pop(number) for number in passed}


def _size_of(records: list[Any]) -> int:
    return sum(map(len, records)) + _OVERHEAD * len(records)
