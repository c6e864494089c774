"""What a store holds of one journal: whether a gap may yet fill, and whether it is still the same.

Nobody is there to say that an upload is owed, so the age of what follows a gap has to tell.
"""

import hashlib
import time
from collections.abc import Generator, Iterable

from gazette.bucket.stores import Bucket
from gazette.errors import DataError
from gazette.fragment.index import Index
from gazette.fragment.manifests import Manifest
from gazette.fragment.names import Fragment, parse_path
from gazette.fragment.resets import is_reset_gap
from gazette.fragment.stores import read_any_copy
from gazette.fragment.verifying import HELD_IN_MEMORY

LATE_SECONDS = 600.0
"""How long after a fragment an earlier one may still land."""


class Listing:
    def __init__(
        self, bucket: Bucket, journal: str, listed: Iterable[Fragment], manifest: Manifest | None
    ) -> None:
        self.journal = journal
        self.listed = frozenset(listed)
        self.manifest = manifest
        self.made = time.monotonic()
        self._bucket = bucket
        self._index = Index[None]()
        self._index.replace_persisted(self.listed)
        self.cover = self._index.fragments
        # A gap that is half as old as the retention may as well be pruning.
        self.late_seconds = min(LATE_SECONDS, manifest.retention / 2 if manifest else 0)
        self.late_seconds = self.late_seconds or LATE_SECONDS

    @property
    def identity(self) -> str:
        return self.manifest.identity if self.manifest else ""

    @property
    def mark(self) -> str:
        """Text by which a later listing can tell this journal from a namesake, if it has bytes."""
        last = self.cover.at_or_after(self.cover.end - 1)
        return f"{self.identity}/{last.name}" if last else ""

    def may_fill(self, offset: int, following: Fragment, now: float) -> bool:
        is_young = now - following.mod_time < self.late_seconds
        return is_young and not is_reset_gap(offset, following.begin)

    def content(
        self, fragment: Fragment, offset: int, end: int, memory: int = HELD_IN_MEMORY
    ) -> Generator[bytes, None, None]:
        """Blocks. Checked bytes, from another copy where this one is damaged or missing."""
        copies = self._index.copies_of(fragment)
        return read_any_copy(self._bucket.stores.__getitem__, copies, offset, end, memory)

    def check_follows(self, mark: str) -> None:
        """Blocks. Raises DataError unless this is the journal of which the mark was made."""
        identity, _, name = mark.rpartition("/")
        if not self._continues(identity, parse_path(self.journal, name)):
            raise self.made_anew()

    def made_anew(self) -> DataError:
        return DataError(
            f"journal {self.journal} in {self._bucket.title} is not the one that was being read: "
            "it was deleted, and perhaps made anew, or its newest fragments were removed; restore "
            "them, or start its readers afresh, each with a new checkpoint"
        )

    def _continues(self, identity: str, last: Fragment) -> bool:
        """The bytes decide where they can, since a restored etcd changes identities."""
        if any(each[:4] == last[:4] for each in self.listed):
            return True
        if self.cover.covers(last.begin, last.end):
            return self._sum(last.begin, last.end) == last.sum
        if self.cover and self.cover.begin < last.end:
            # Pruning goes by age, so it can leave an overlapping fragment, but no earlier one.
            is_overlap = self.cover.begin > last.begin and self.cover.end > last.end
            return is_overlap and identity == self.identity
        if identity and self.identity:
            return identity == self.identity
        return bool(self.cover or self.manifest)

    def _sum(self, begin: int, end: int) -> bytes:
        digest = hashlib.sha1()
        for fragment in self.cover.overlapping(begin, end):
            for piece in self.content(fragment, begin, min(end, fragment.end)):
                digest.update(piece)
                begin += len(piece)
        return digest.digest()
