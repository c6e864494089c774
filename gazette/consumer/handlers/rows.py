"""Notes which call reads and writes which row, so that one call can be undone among many.

That is sound unless another call has read or overwritten one of its rows in the meantime.
"""

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from gazette.consumer.handlers.calls import Call
from gazette.consumer.transaction import ENDED

calling: ContextVar[Call | None] = ContextVar("calling", default=None)
"""Tasks that a handler starts inherit it."""

ABSENT: Any = object()


class Ledger:
    def __init__(self) -> None:
        self._all: list[WatchedRows] = []
        self.written: dict[Call, list[tuple[WatchedRows, object, object]]] = {}
        """What each row was before the call wrote it."""
        self.depended_on: set[Call] = set()
        self.has_strays = False
        """Whether a write came from no known call, as one through `run_in_executor` does."""

    def watch(self, revert: Callable[[Any], None]) -> dict[Any, Any]:
        """A dict for a store's uncommitted rows. `revert` takes a row back to its last commit."""
        self._all.append(rows := WatchedRows(self, revert))
        return rows

    def undo(self, call: Call) -> bool:
        """While it is still the one that is `calling`."""
        if call in self.depended_on or self.has_strays:
            return False
        for rows, key, before in reversed(self.written.pop(call, [])):
            if key not in rows:  # A savepoint took it back, and a rollback would not expect it.
                continue
            if before is ABSENT:
                rows.revert(key)
            else:
                rows[key] = before
        return True

    def clear(self) -> None:
        self.written.clear()
        self.depended_on.clear()
        self.has_strays = False
        for rows in self._all:
            rows.writers.clear()


class WatchedRows(dict[Any, Any]):
    """Only an uncommitted row can be an unfinished call's, so no other read matters."""

    def __init__(self, ledger: Ledger, revert: Callable[[Any], None]) -> None:
        self._ledger = ledger
        self.revert = revert
        self.writers: dict[object, Call] = {}

    def get(self, key: Any, default: Any = None) -> Any:
        self._note_read(key)
        return super().get(key, default)

    def __getitem__(self, key: Any) -> Any:
        self._note_read(key)
        return super().__getitem__(key)

    def __contains__(self, key: Any) -> bool:
        self._note_read(key)
        return super().__contains__(key)

    def __iter__(self) -> Iterator[Any]:
        self._note_read_of_all()
        return super().__iter__()

    def items(self) -> Any:
        self._note_read_of_all()
        return super().items()

    def __setitem__(self, key: Any, value: Any) -> None:
        if (call := calling.get()) is not None:
            if call.store is ENDED:
                ENDED.refuse()
            before = self.get(key, ABSENT)
            self._ledger.written.setdefault(call, []).append((self, key, before))
            self.writers[key] = call
        else:
            self._ledger.has_strays = True
        super().__setitem__(key, value)

    def _note_read(self, key: object) -> None:
        writer = self.writers.get(key)
        if writer is not None and writer.store is not ENDED and writer is not calling.get():
            self._ledger.depended_on.add(writer)

    def _note_read_of_all(self) -> None:
        for key in self.writers:
            self._note_read(key)
