"""The fewest fragments that cover all the bytes of many."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from operator import attrgetter

from gazette.fragment.names import Fragment

_BEGIN = attrgetter("begin")
_END = attrgetter("end")


class CoverSet:
    """No fragment contains another, so begins and ends both ascend strictly."""

    def __init__(self, fragments: Iterable[Fragment] = ()) -> None:
        self._fragments: list[Fragment] = []
        for fragment in sorted(fragments, key=_BEGIN):
            self.add(fragment)

    def __iter__(self) -> Iterator[Fragment]:
        return iter(self._fragments)

    def __len__(self) -> int:
        return len(self._fragments)

    @property
    def begin(self) -> int:
        return self._fragments[0].begin if self._fragments else 0

    @property
    def end(self) -> int:
        return self._fragments[-1].end if self._fragments else 0

    def add(self, new: Fragment) -> None:
        """Ignore an empty or contained fragment; else evict all it contains, equals included."""
        if new.begin == new.end:
            return
        fragments = self._fragments
        first = bisect_left(fragments, new.begin, key=_BEGIN)
        for old in fragments[max(first - 1, 0) : first + 1]:
            if old.begin <= new.begin and new.end <= old.end and old.length > new.length:
                return
        fragments[first : bisect_right(fragments, new.end, key=_END)] = [new]

    def at_or_after(self, offset: int) -> Fragment | None:
        """The fragment that holds the offset and reaches furthest, or else the next one."""
        fragments = self._fragments
        following = bisect_right(fragments, offset, key=_BEGIN)
        if following and fragments[following - 1].end > offset:
            return fragments[following - 1]
        return fragments[following] if following < len(fragments) else None

    def beginning_from(self, offset: int) -> list[Fragment]:
        return self._fragments[bisect_left(self._fragments, offset, key=_BEGIN) :]

    def overlapping(self, begin: int, end: int) -> list[Fragment]:
        fragments = self._fragments
        first = bisect_right(fragments, begin, key=_END)
        return fragments[first : bisect_left(fragments, end, key=_BEGIN)]

    def covers(self, begin: int, end: int) -> bool:
        while begin < end:
            fragment = self.at_or_after(begin)
            if fragment is None or fragment.begin > begin:
                return False
            begin = fragment.end
        return True
