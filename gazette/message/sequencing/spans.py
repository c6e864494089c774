"""Pending messages, kept within a bound. Of those that do not fit, only the place is kept."""

from collections import OrderedDict
from typing import NamedTuple

from gazette.message.frames import Frames

_OBJECT_BYTES = 400  # What a Frames costs beyond its data and its table.
_MAX_EXTENTS = 1024


class Extent(NamedTuple):
    """A range of whole frames, of any producers, that has to be read again."""

    begin: int
    end: int

    @classmethod
    def around(cls, frames: Frames) -> "Extent":
        return cls(int(frames.begins[0]), int(frames.ends[-1]))


class Span:
    """One producer's pending frames in one journal: some in memory, the others within extents."""

    __slots__ = ("extents", "held", "held_bytes", "held_count", "restored")

    def __init__(self, *, restored: bool = False) -> None:
        self.held: list[Frames] = []
        self.held_bytes = self.held_count = 0
        self.extents: list[Extent] = []
        # It was open at a restart, so `held` may be incomplete, unordered or hold duplicates.
        self.restored = restored

    def evict(self) -> None:
        self.extents += map(Extent.around, self.held)
        self.held = []
        self.held_bytes = self.held_count = 0
        if len(self.extents) > _MAX_EXTENTS:
            self.extents = _merged(self.extents, _MAX_EXTENTS // 2)


def _merged(extents: list[Extent], limit: int) -> list[Extent]:
    """At most `limit` extents that cover the given ones, by closing the narrowest gaps."""
    gaps = []
    (begin, end), *others = sorted(extents)
    for extent in others:
        if extent.begin > end:
            gaps.append((end, extent.begin))
        end = max(end, extent.end)
    gaps.sort(key=lambda gap: gap[0] - gap[1])
    edges = [begin, *(edge for gap in sorted(gaps[: limit - 1]) for edge in gap), end]
    return list(map(Extent, edges[::2], edges[1::2]))


class Ring:
    """The memory that all spans share. Its size changes what is read again, never the result."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.used = 0
        self._holders: OrderedDict[Span, None] = OrderedDict()  # Longest holder first.

    def hold(self, span: Span, frames: Frames) -> None:
        size = len(frames.data) + frames.table.nbytes + _OBJECT_BYTES
        span.held.append(frames)
        span.held_bytes += size
        span.held_count += len(frames)
        self.used += size
        self._holders[span] = None

    def release(self, span: Span) -> None:
        self.used -= span.held_bytes
        self._holders.pop(span, None)

    def trim(self) -> None:
        while self.used > self.capacity:
            span = next(iter(self._holders))
            self.release(span)
            span.evict()
