"""Cuts ranges of journals into slices, and packs slices into tasks. It does no I/O."""

import heapq
import itertools
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import replace

from gazette.fragment.names import Fragment
from gazette.message.uuids import clock_at
from gazette.spark.read.slices import Gap, Slice

# How far a publisher's clock may be from the blob store's, in seconds.
CLOCK_SLACK = 3600
# A task costs about as much as reading this many bytes.
MIN_TASK_BYTES = 8 << 20
# A range is cut no further once its tasks would warm up on this many times its size.
MAX_WARM_UP = 3


class Timeline:
    """When the bytes of a journal were stored. Without fragments, it knows nothing."""

    def __init__(self, fragments: Sequence[Fragment] = (), now: int = 0) -> None:
        self._begins = [fragment.begin for fragment in fragments]
        self._ends = [fragment.end for fragment in fragments]
        times = (fragment.mod_time if fragment.store else now for fragment in fragments)
        self._times = list(itertools.accumulate(times, max))

    @property
    def first_offset(self) -> int | None:
        return self._begins[0] if self._begins else None

    def gaps(self, head: int) -> tuple[Gap, ...]:
        edges = zip([0, *self._ends], [*self._begins, head], strict=True)
        return tuple((begin, end) for begin, end in edges if begin < end)

    def stored_before(self, time: float) -> int:
        """An offset before which every byte was in the store by then."""
        count = bisect_left(self._times, time)
        return self._ends[count - 1] if count else 0

    def begins_after(self, time: float) -> list[int]:
        """Where the fragments begin that were stored later."""
        return self._begins[bisect_right(self._times, time) :]

    def time_before(self, offset: int) -> int:
        """When the last fragment that ends by this offset was stored, or 0."""
        count = bisect_right(self._ends, offset)
        return self._times[count - 1] if count else 0

    def fragment_before(self, offset: int) -> int:
        """Where the fragment begins that holds the previous byte."""
        count = bisect_left(self._begins, offset)
        return self._begins[count - 1] if count else 0

    def fragment_around(self, offset: int) -> int:
        """Where the fragment begins that holds this byte, or else the offset itself."""
        index = bisect_right(self._ends, offset)
        return min(offset, self._begins[index]) if index < len(self._begins) else offset

    def narrow(self, whole: Slice, begin: int, end: int, *, committed: bool) -> Slice:
        """A part of a slice, which reads no more around itself than it must."""
        part = replace(whole, begin=begin, end=end)
        if not committed:
            return replace(part, warm_up=max(whole.origin, self.fragment_before(begin)))
        # Twice the slack, so that the slice's own clocks are nearly always above the ceiling.
        warm_up = self.stored_before(self.time_before(begin) - 2 * CLOCK_SLACK)
        if warm_up > whole.origin:
            ceiling = clock_at((self.time_before(warm_up) + CLOCK_SLACK) * 10**9)
            part = replace(part, warm_up=warm_up, ceiling=ceiling)
        return part


def plan_tasks(
    ranges: Sequence[tuple[Slice, Timeline]], *, committed: bool, cores: int, tasks: int | None
) -> list[list[Slice]]:
    """Tasks of about equal size: `tasks` of them, or else as many as pay, up to one per core."""
    total = sum(whole.size for whole, _ in ranges)
    count = tasks or max(1, min(cores, total // MIN_TASK_BYTES))
    parts: list[Slice] = []
    for whole, timeline in ranges:
        if not whole.size:
            continue
        share = min(whole.size, max(1, round(count * whole.size / total)))
        cut = _cut(whole, timeline, share, committed)
        while not tasks and share > 1 and _warm_up(cut) > MAX_WARM_UP * whole.size:
            share = share * 3 // 4
            cut = _cut(whole, timeline, share, committed)
        parts += cut
    return _pack(parts, count)


def _cut(whole: Slice, timeline: Timeline, count: int, committed: bool) -> list[Slice]:
    inner = (whole.offset_after(whole.size * index // count) for index in range(1, count))
    edges = [whole.begin, *inner, whole.end]
    return [
        timeline.narrow(whole, begin, end, committed=committed)
        for begin, end in itertools.pairwise(edges)
    ]


def _warm_up(parts: list[Slice]) -> int:
    return sum(part.held(part.warm_up, part.begin) for part in parts)


def _pack(parts: list[Slice], count: int) -> list[list[Slice]]:
    """Largest first, each into the lightest task."""
    tasks: list[list[Slice]] = [[] for _ in range(min(count, len(parts)))]
    loads = [(0, index) for index in range(len(tasks))]
    for part in sorted(parts, key=lambda part: -part.size):
        load, index = loads[0]
        tasks[index].append(part)
        heapq.heapreplace(loads, (load + part.size, index))
    for task in tasks:
        task.sort(key=_place)
    return sorted(tasks, key=lambda task: [_place(part) for part in task])


def _place(part: Slice) -> tuple[str, int]:
    return part.journal, part.begin
