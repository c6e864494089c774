"""Calls handlers so that one which fails leaves nothing in the store or among the outputs."""

from collections.abc import Callable, Iterator
from operator import length_hint
from types import SimpleNamespace
from typing import Any

from gazette.consumer.callbacks import Misuse, check_ran
from gazette.consumer.transaction import Context, Transaction
from gazette.consumer.txn.outputs import MAX_BUFFERED_BYTES, Outputs
from gazette.errors import Fenced, InvariantError, Unavailable
from gazette.store.contract import Store

NOT_THE_MESSAGES_FAULT = (Unavailable, Fenced, InvariantError, MemoryError, Misuse)

Handler = Callable[[Transaction[Any], Any], object]


class Attempts:
    """No call is ever repeated, as a handler may have effects outside the store."""

    def __init__(self, store: Store, outputs: Outputs) -> None:
        self._store = store
        self._outputs = outputs
        self._undo = store._whole_undo_log()

    def attempt(self, handler: Callable[..., object], *arguments: object) -> Exception | None:
        """Call the handler. If it is to blame for a failure, undo it and return the error."""
        blamed = None
        self._outputs.hold()
        try:
            with self._store.savepoint():
                try:
                    if (result := handler(*arguments)) is not None:
                        check_ran(result, _name_of(handler))
                except Exception as error:
                    blamed = error
                    raise
        except Exception as error:
            # Any other error is the store's, and then the handler's writes may not be undone.
            if error is not blamed or isinstance(error, NOT_THE_MESSAGES_FAULT):
                raise
            self._outputs.roll_back()
        self._outputs.release()
        return blamed

    def attempt_each(
        self,
        handler: Handler,
        txn: Transaction[Any],
        items: list[Any],
        context: Context | None = None,
    ) -> Iterator[tuple[int, Exception]]:
        """As `attempt(handler, txn, item)` for each item. Yields the index of each that failed.

        No savepoint is open at a yield. A `context` is told of each item before its call.
        """
        told = context or SimpleNamespace()
        if self._undo is None or self._undo.active:
            for index, item in enumerate(items):
                told.message = item
                if (error := self.attempt(handler, txn, item)) is not None:
                    yield index, error
            return
        rest = iter(items)
        while length_hint(rest):
            if (error := self.attempt(self._call_each, handler, txn, rest, told)) is not None:
                yield len(items) - length_hint(rest) - 1, error

    def _call_each(
        self, handler: Handler, txn: Transaction[Any], items: Iterator[Any], told: Any
    ) -> None:
        """One savepoint serves them all, as it is moved past each call that returns."""
        assert self._undo is not None
        steps, publisher = self._undo.steps, self._outputs.publisher
        published = publisher.pending_bytes
        try:
            for item in items:
                told.message = item
                if (result := handler(txn, item)) is not None:
                    check_ran(result, _name_of(handler))
                steps.clear()
                # They are sent outside the attempt, where a failure is blamed on no message.
                if (published := publisher.pending_bytes) > MAX_BUFFERED_BYTES:
                    return
        finally:
            self._outputs.keep(published)


def _name_of(handler: object) -> str:
    return getattr(handler, "__name__", "a handler")
