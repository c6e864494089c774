"""Where each byte of one journal can be read: in a blob store, or in a local spool file."""

from collections.abc import Iterable, Set
from typing import Generic, TypeVar

from gazette.fragment.cover import CoverSet
from gazette.fragment.names import Fragment
from gazette.fragment.resets import is_reset_gap

File = TypeVar("File")

# A younger gap may still be filled by a replica's upload.
GAP_IS_PERMANENT_AFTER = 6 * 3600


class Index(Generic[File]):
    def __init__(self) -> None:
        self.fragments = CoverSet()
        self._spare: list[Fragment] = []  # Listed, but others hold their bytes too.
        self._seen_to: int | None = None  # What is missing below this was lost or pruned.
        self._awaited: dict[int, float] = {}  # When we first met each gap above it, by its end.
        self._promised = range(0)  # Others were to store these bytes, and no listing has the first.
        self._local: dict[int, tuple[Fragment, File]] = {}  # By begin: a spool grows in place.
        self.uploaded: set[tuple[int, int]] = set()
        """The ranges of local fragments that are known to have reached a store."""

    @property
    def local_count(self) -> int:
        return len(self._local)

    @property
    def unstored_from(self) -> int | None:
        """The earliest offset that a broker still owes the store, for all that we know."""
        owed = [f.begin for f, _ in self._local.values() if (f.begin, f.end) not in self.uploaded]
        return min([*owed, *self._promised[:1]], default=None)

    def expect(self, begin: int, end: int) -> None:
        """Other brokers are yet to store these bytes, so their absence is not pruning."""
        if earlier := self._promised:
            begin, end = min(begin, earlier.start), max(end, earlier.stop)
        self._promised = range(self._stored_through(begin), end)

    def add_local(self, fragment: Fragment, file: File) -> None:
        # An earlier replica's file may begin where the open spool does, and end sooner.
        if (held := self._local.get(fragment.begin)) and held[0].end > fragment.end:
            return
        self._local[fragment.begin] = (fragment, file)
        self.fragments.add(fragment)

    def file_of(self, fragment: Fragment) -> File:
        return self._local[fragment.begin][1]

    def copies_of(self, fragment: Fragment) -> list[Fragment]:
        """A stored fragment, and then the others in any store that hold some of its bytes."""
        near = self.fragments.overlapping(fragment.begin, fragment.end)
        near += [f for f in self._spare if f.begin < fragment.end and fragment.begin < f.end]
        return [fragment, *(each for each in near if each.store and each != fragment)]

    def replace_persisted(
        self, listed: Iterable[Fragment], uploaded_before: Set[tuple[int, int]] = frozenset()
    ) -> None:
        """Take a full listing. A local fragment is dropped once the listing covers it.

        One that was uploaded before the listing began goes too: if absent, it has been pruned.
        """
        before, self.fragments = self.fragments, CoverSet(listed := list(listed))
        if promised := self._promised:
            # Pruning that has taken later bytes would have taken the promised ones too.
            later = before.at_or_after(promised.start)
            is_pruned = later and later.store and later.end <= self.fragments.begin
            begin = self.fragments.begin if is_pruned else promised.start
            self._promised = range(self._stored_through(begin), promised.stop)
        self._spare = sorted({*listed} - {*self.fragments})
        self._local = {
            begin: (fragment, file)
            for begin, (fragment, file) in self._local.items()
            if not self.fragments.covers(begin, fragment.end)
            and (begin, fragment.end) not in uploaded_before
        }
        self.uploaded -= uploaded_before
        for fragment, _ in self._local.values():
            self.fragments.add(fragment)
        seen_to = self.fragments.end if self._seen_to is None else self._seen_to
        seen_to = max(seen_to, self.fragments.begin)
        while (following := self.fragments.at_or_after(seen_to)) and following.begin <= seen_to:
            seen_to = following.end
        self._seen_to = seen_to
        self._awaited = {end: since for end, since in self._awaited.items() if end > seen_to}

    def find(self, offset: int, now: float, begin_mod_time: int = 0) -> tuple[int, Fragment | None]:
        """Where a read at the offset proceeds, which may be further on, and from what fragment."""
        while fragment := self.fragments.at_or_after(offset):
            if fragment.begin > offset and not self._may_jump(offset, fragment, now):
                break
            if not fragment.store or fragment.mod_time >= begin_mod_time:
                return max(offset, fragment.begin), fragment
            offset = fragment.end
        return offset, None

    def _stored_through(self, offset: int) -> int:
        while (held := self.fragments.at_or_after(offset)) and held.store and held.begin <= offset:
            offset = held.end
        return offset

    def _may_jump(self, offset: int, fragment: Fragment, now: float) -> bool:
        if is_reset_gap(offset, fragment.begin):
            return True
        is_oldest = fragment.begin == self.fragments.begin and not self._promised
        if not fragment.store or is_oldest:
            return bool(fragment.store)
        since: float = fragment.mod_time
        if fragment.begin > (self._seen_to or 0):
            # It opened in our time, so we can tell its age without trusting two clocks to agree.
            since = self._awaited.setdefault(fragment.begin, now)
        return now - since > GAP_IS_PERMANENT_AFTER
