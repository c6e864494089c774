"""Savepoints for state that is held in memory."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

Step = Callable[[], object] | tuple[Any, Any, Any]
"""A call, or at a quarter of the cost (container, key, value), for `container[key] = value`."""

Watch = Callable[[Callable[[Any], None]], dict[Any, Any]]
"""Makes a dict that notes who uses each row. It is given what undoes a row's first write."""


class UndoLog:
    def __init__(self) -> None:
        self.active = False
        """Whether a savepoint is open. Add steps only then."""
        self.steps: list[Step] = []
        """Always the same list. To clear it in the outermost savepoint keeps what has been done."""
        self.add = self.steps.append
        self._marks: list[int] = []

    def savepoint(self) -> AbstractContextManager[None]:
        """If an exception leaves the block, run the steps added in it, newest first."""
        return self

    def __enter__(self) -> None:
        self._marks.append(len(self.steps))
        self.active = True

    def __exit__(self, failure: object, error: object, traceback: object) -> None:
        steps, mark = self.steps, self._marks.pop()
        try:
            while failure is not None and len(steps) > mark:
                if isinstance(step := steps.pop(), tuple):
                    container, key, value = step
                    container[key] = value
                else:
                    step()
        finally:
            if not self._marks:
                self.active = False
                steps.clear()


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
