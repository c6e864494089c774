"""Which of a replica's commits may be persisted. No I/O.

A commit is confirmed once every replica has it. Until then, one that lacks it may outlive all the
others and give the same offsets to other bytes, and ours must never reach the store.
"""

from collections import deque
from typing import Generic, TypeVar

from gazette.fragment.names import Fragment

Spool = TypeVar("Spool")


class Confirmations(Generic[Spool]):
    def __init__(self, end: int) -> None:
        self._end = end  # Every replica has moved past every offset below this.
        self._latest: Fragment | None = None  # The last commit that is confirmed.
        self._commits: deque[Fragment] = deque()
        self._completed: deque[tuple[Fragment, Spool]] = deque()

    def committed(self, fragment: Fragment) -> None:
        self._commits.append(fragment)

    def completed(self, fragment: Fragment, spool: Spool) -> list[tuple[Fragment, Spool]]:
        """This and confirm() return what may be persisted now."""
        self._completed.append((fragment, spool))
        return self.confirm(self._end)

    def confirm(self, end: int) -> list[tuple[Fragment, Spool]]:
        self._end = max(self._end, end)
        while self._commits and self._commits[0].end <= self._end:
            self._latest = self._commits.popleft()
        ready = []
        while self._completed and self._completed[0][0].end <= self._end:
            ready.append(self._completed.popleft())
        return ready

    def give_up(self) -> list[tuple[Fragment, Spool]]:
        """No more will be confirmed. Returns the confirmed beginning of a spool, if any has one."""
        doubted, self._completed = self._completed, deque()
        latest = self._latest
        return [
            (latest, spool) for whole, spool in doubted if latest and latest.begin == whole.begin
        ]

    @property
    def doubted_bytes(self) -> int:
        return self._commits[-1].end - self._end if self._commits else 0
