"""Undecoded frames, with their offsets and UUIDs in columns."""

from collections.abc import Sequence
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from gazette.message.uuids import NO_PRODUCER, build_uuid

# The most that one message may take up in a journal, its UUID and line ending included.
MAX_FRAME_BYTES = 16 << 20
# What is kept of a frame that is larger still, to show in its error.
OVERSIZED_HEAD = 1024
# Frames are split, sequenced and decoded in pieces of about this size.
PIECE_BYTES = 1 << 20
# Below this many frames, numpy's cost per call outweighs its speed per frame.
FEW = 24

# Rows of the table. SIZE is END - BEGIN, except that only the head of an oversized frame is kept.
BEGIN, END, SIZE, CLOCK, PRODUCER, FLAGS = range(6)
ROWS = 6

Row = tuple[int, int, int, int, int, int]
Indexes = list[int] | NDArray[np.intp]


class Frames:
    """Whole frames of one journal. `data` is their bytes, joined; `table` has a column for each."""

    __slots__ = ("_bounds", "data", "journal", "table")

    def __init__(self, journal: str, data: bytes, table: NDArray[np.uint64]) -> None:
        self.journal = journal
        self.data = data
        self.table = table
        self._bounds: NDArray[np.int64] | None = None

    @classmethod
    def from_rows(cls, journal: str, data: bytes, rows: Sequence[Row]) -> "Frames":
        return cls(journal, data, np.array(rows, np.uint64).reshape(-1, ROWS).T)

    @classmethod
    def join(cls, parts: Sequence["Frames"]) -> "Frames":
        if len(parts) == 1:
            return parts[0]
        table = np.concatenate([part.table for part in parts], axis=1)
        return cls(parts[0].journal, b"".join([part.data for part in parts]), table)

    def __len__(self) -> int:
        return int(self.table.shape[1])

    @property
    def begins(self) -> NDArray[np.int64]:
        return self.table[BEGIN].view(np.int64)  # type: ignore[no-any-return]

    @property
    def ends(self) -> NDArray[np.int64]:
        return self.table[END].view(np.int64)  # type: ignore[no-any-return]

    @property
    def clocks(self) -> NDArray[np.uint64]:
        """Zero for a frame without a UUID."""
        return self.table[CLOCK]  # type: ignore[no-any-return]

    @property
    def bounds(self) -> NDArray[np.int64]:
        """Frame i is data[bounds[i]:bounds[i + 1]]."""
        if self._bounds is None:
            self._bounds = np.zeros(len(self) + 1, np.int64)
            self.table[SIZE].view(np.int64).cumsum(out=self._bounds[1:])
        return self._bounds

    def uuid_at(self, index: int) -> UUID | None:
        clock, producer, flags = self.table[CLOCK:, index].tolist()
        return None if producer == NO_PRODUCER else build_uuid(clock, producer, flags)

    def __getitem__(self, span: slice) -> "Frames":
        start, stop, step = span.indices(len(self))
        if step != 1:
            return self.select(np.arange(start, stop, step))
        if stop - start == len(self):
            return self
        data = self.data[self.bounds[start] : self.bounds[stop]]
        # A view would keep the whole table alive for as long as a few of its frames are pending.
        return Frames(self.journal, data, self.table[:, start:stop].copy())

    def select(self, indexes: Indexes) -> "Frames":
        """The frames at `indexes`, in that order."""
        if len(indexes) < 2:
            return self[indexes[0] : indexes[0] + 1] if len(indexes) else self[:0]
        picks = np.asarray(indexes)
        breaks = np.flatnonzero(picks[1:] != picks[:-1] + 1)
        if not len(breaks):
            return self[picks[0] : picks[-1] + 1]
        starts = self.bounds[picks[np.concatenate(([0], breaks + 1))]].tolist()
        stops = self.bounds[picks[np.concatenate((breaks, [-1]))] + 1].tolist()
        data = self.data
        runs = [data[start:stop] for start, stop in zip(starts, stops, strict=True)]
        return Frames(self.journal, b"".join(runs), self.table.take(picks, axis=1))
