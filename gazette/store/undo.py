"""Savepoints for state that is held in memory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


class UndoLog:
    def __init__(self) -> None:
        self.active = False
        """Whether a savepoint is open. Add steps only then."""
        self._steps: list[Callable[[], object]] = []

    def add(self, step: Callable[[], object]) -> None:
        self._steps.append(step)

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        """If an exception leaves the block, run the steps added in it, newest first."""
        nested, mark = self.active, len(self._steps)
        self.active = True
        try:
            yield
        except BaseException:
            while len(self._steps) > mark:
                self._steps.pop()()
            raise
        finally:
            self.active = nested
            if not nested:
                self._steps.clear()


def undo_log_of(store: Any) -> UndoLog:
    """One that follows the store's savepoints, whoever opens them. Ask once for each store."""
    if isinstance(own := getattr(store, "_undo", None), UndoLog):
        return own
    undo, plain = UndoLog(), store.savepoint

    @contextmanager
    def savepoint() -> Iterator[Any]:
        with undo.savepoint(), plain() as entered:
            yield entered

    store.savepoint = savepoint
    return undo
