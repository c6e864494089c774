"""Makes a failed async handler leave no trace, so that its message can be a dead letter.

Calls run in groups, each inside one savepoint of the store. Where the store shows which rows a
call has touched, a failed call is undone alone. Otherwise its group is rolled back and run again.
"""

import contextlib
import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from gazette.consumer.dead_letters.attempts import NOT_THE_MESSAGES_FAULT
from gazette.consumer.handlers.calls import Call
from gazette.consumer.handlers.pieces import Piece
from gazette.consumer.handlers.rows import Ledger, calling
from gazette.consumer.timers.scheduler import Scheduler
from gazette.consumer.txn.backlog import Run
from gazette.message.frames import Frames
from gazette.store.contract import Store


class _Spoilt(Exception):
    """Rolls a group back."""


class Casualties:
    """Groups open and close on the shard's thread, while no handler runs."""

    def __init__(self, store: Store, scheduler: Scheduler) -> None:
        self._store = store
        self._ledger = Ledger()
        self._sees_rows = store._watch_rows(self._ledger.watch)
        if self._sees_rows:
            for work in scheduler.works.values():
                work.watch_rows(self._ledger.watch)
        self._savepoint = contextlib.ExitStack()
        self._before: dict[Piece, bytes] = {}  # Which calls had finished before the group.
        self._failed: list[tuple[Call, Exception]] = []
        self._doubted: set[tuple[str, int]] = set()
        self.is_spoilt = False
        self.span = math.inf
        """How many calls the next group may have. It shrinks with each group that is lost."""

    def include(self, pieces: list[Piece]) -> None:
        """Before their calls start. The first opens a group."""
        if pieces and not self._before:
            self._ledger.clear()
            self._savepoint.enter_context(self._store.savepoint())
        for piece in pieces:
            self._before.setdefault(piece, bytes(piece.done))

    def may_blame(self, error: Exception) -> bool:
        return not isinstance(error, NOT_THE_MESSAGES_FAULT)

    @contextlib.contextmanager
    def applying(self, call: Call) -> Iterator[None]:
        calling.set(call)
        with self._store.savepoint() if self._sees_rows else contextlib.nullcontext():
            yield

    def add(self, call: Call, error: Exception) -> bool:
        """Whether the call has been undone. If not, its group must end."""
        self._failed.append((call, error))
        is_undone = call._piece.leaves_no_trace or (self._sees_rows and self._ledger.undo(call))
        self.is_spoilt |= not is_undone
        return is_undone

    def close(self, started: int) -> tuple[list[tuple[Run, Exception]], list[Run]]:
        """End the group. Returns the dead letters, and if it was spoilt, all that is left to do."""
        failed, before = self._failed, self._before
        self._failed, self._before = [], {}
        again: list[Run] = []
        if not self.is_spoilt:
            self._savepoint.close()
            self.span *= 2 if started and self.span < 1 << 20 else 1
        else:
            self.roll_back()
            self.span = max(1, started // 2)
            # A statement that fails in a remote database makes its neighbours' fail too.
            if self._store.external and started > 1:
                self._doubted.update(_place_of(_run_of(call).frames) for call, _ in failed)
                failed = []
            for piece, done in before.items():
                piece.done[:] = done
            for call, _ in failed:
                call._piece.done[call._index] = 1
            again = [run for piece in before if (run := piece.unfinished())]
        self._ledger.clear()
        return [(_run_of(call), error) for call, error in failed], again

    def roll_back(self) -> None:
        self.is_spoilt = False
        with contextlib.suppress(_Spoilt), self._savepoint:
            raise _Spoilt

    def doubted(self, frames: Frames) -> NDArray[np.bool_]:
        """Which of them failed in company, and must be tried alone before they are blamed."""
        return np.isin(frames.begins, [at for name, at in self._doubted if name == frames.journal])

    def clear_of_doubt(self, frame: Frames) -> None:
        self._doubted.discard(_place_of(frame))


def _run_of(call: Call) -> Run:
    assert call._piece.run is not None
    return call._piece.run.part(call._index, call._index + 1)


def _place_of(frame: Frames) -> tuple[str, int]:
    return frame.journal, int(frame.begins[0])
