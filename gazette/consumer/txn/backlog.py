"""Input that has been read but not yet handled: it waits for its key, or for its batch to fill.

The checkpoint is already past it, so what is left at a commit is stored with that checkpoint. That
is why neither a hot key nor a batch that is slow to fill holds a commit up.
"""

from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

import msgspec
import numpy as np

from gazette.consumer.tables import VersionedTable
from gazette.errors import DataError
from gazette.message.frames import ROWS, Frames
from gazette.store.contract import Store

MOST_BYTES = 32 << 20

_COLUMN = np.dtype("<u8")
_decode = msgspec.msgpack.Decoder(tuple[str, int, bytes, bytes]).decode
_decode_due = msgspec.msgpack.Decoder(dict[str, int]).decode


class Run(NamedTuple):
    first: int
    """Orders it among the others. Each of its frames takes up one number."""
    frames: Frames
    attempt: int = 1

    def part(self, start: int, stop: int | None = None) -> "Run":
        return Run(self.first + start, self.frames[start:stop], self.attempt)


class Backlog:
    """A row under `r` holds a run, and is named for its number. The row `d` holds `due`."""

    def __init__(
        self, store: Store, shard_id: str, journals: Collection[str], floors: Mapping[str, int]
    ) -> None:
        """Drops what lies below a journal's floor."""
        self.can_be_stored = type(store).table is not Store.table
        self._table = VersionedTable(store, shard_id, "backlog", "backlog 1")
        self._stored: dict[int, int] = {}  # The size of each row. A run only ever loses frames.
        self._next = 0
        self.runs: deque[Run] = deque()
        """Oldest first."""
        self.counts: Counter[str] = Counter()
        self.bytes = 0
        self._stored_due = _decode_due(self._table.rows.get(b"d") or msgspec.msgpack.encode({}))
        self.due = dict(self._stored_due)
        """For each journal, when the batch that is being gathered has waited long enough."""
        for key, row in self._table.rows.scan(b"r", b"s"):
            journal, attempt, data, table = _decode(row)
            if journal not in journals:
                raise DataError(
                    f"shard {shard_id} has read messages of {journal} that it has yet to handle, "
                    "but that is no longer its source; put the source back until it has"
                )
            columns = np.frombuffer(table, _COLUMN).astype(np.uint64).reshape(ROWS, -1)
            first, frames = int.from_bytes(key[1:]), Frames(journal, data, columns)
            self._stored[first], self._next = len(frames), first + len(frames)
            floor = floors.get(journal, 0) if attempt == 1 else 0
            if kept := frames.select(np.flatnonzero(frames.begins >= floor)):
                self._append(Run(first, kept, attempt))

    def add(self, frames: Frames, attempt: int = 1) -> None:
        self._append(Run(self._next, frames, attempt))
        self._next += len(frames)

    def take(self, limit: int) -> Run:
        run = self.runs.popleft()
        self._count(run, -1)
        if len(run.frames) > limit:
            self.put_back([run.part(limit)])
        return run.part(0, limit)

    def take_batch(self, journal: str, limit: int) -> Run:
        """The journal's oldest messages, from as many runs as it takes."""
        taken: list[Run] = []
        passed: list[Run] = []
        while self.counts[journal] and limit:
            if self.runs[0].frames.journal != journal:
                passed.append(self.take(len(self.runs[0].frames)))
            elif taken and self.runs[0].attempt != taken[0].attempt:
                break
            else:
                taken.append(self.take(limit))
                limit -= len(taken[-1].frames)
        self.put_back(passed)
        return taken[0]._replace(frames=Frames.join([run.frames for run in taken]))

    def put_back(self, runs: list[Run]) -> None:
        """They are older than all that are here."""
        for run in reversed(runs):
            self.runs.appendleft(run)
            self._count(run, 1)

    def keep(self, own: Callable[[Frames, int], Frames]) -> None:
        """Before anything is taken: cut each run down to what `own` keeps of its frames."""
        for _ in range(len(self.runs)):
            run = self.take(len(self.runs[0].frames))
            if frames := own(run.frames, run.attempt):
                self._append(run._replace(frames=frames))

    def floors(self) -> Iterator[tuple[str, int]]:
        """The journal and the least offset of each run."""
        return ((run.frames.journal, int(run.frames.begins.min())) for run in self.runs)

    @property
    def has_new_due(self) -> bool:
        """A commit must store it, or a restart would begin the wait afresh."""
        return self.can_be_stored and not self.due.items() <= self._stored_due.items()

    def save(self, taken: Iterable[Run]) -> None:
        """Before each commit, with all that has been taken and is still not handled."""
        runs = {run.first: run for run in (*taken, *self.runs)}
        for first in self._stored.keys() - runs.keys():
            self._table.rows.delete(_key(first))
        for first, (_, frames, attempt) in runs.items():
            if self._stored.get(first) != len(frames):
                row = frames.journal, attempt, frames.data, frames.table.astype(_COLUMN).tobytes()
                self._table.stamp()
                self._table.rows.put(_key(first), msgspec.msgpack.encode(row))
        self._stored = {first: len(run.frames) for first, run in runs.items()}
        self.due = {journal: at for journal, at in self.due.items() if self.counts[journal]}
        if self.can_be_stored and self.due != self._stored_due:
            self._table.rows.put(b"d", msgspec.msgpack.encode(self.due))
            self._stored_due = dict(self.due)

    def _append(self, run: Run) -> None:
        self.runs.append(run)
        self._count(run, 1)

    def _count(self, run: Run, sign: int) -> None:
        self.counts[run.frames.journal] += sign * len(run.frames)
        self.bytes += sign * len(run.frames.data)


def _key(first: int) -> bytes:
    return b"r" + first.to_bytes(8)
