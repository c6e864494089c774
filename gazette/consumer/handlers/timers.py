"""Lets the calls of an async `on_timer` overlap.

They overlap only with each other. A timer's key need not be a message's, so nothing says which
messages could safely run beside it.
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

from gazette.consumer.handlers.blocks import forbid_awaits_in_blocks
from gazette.consumer.handlers.dispatcher import Dispatcher
from gazette.consumer.handlers.hooks import Hooks
from gazette.consumer.handlers.pieces import Piece
from gazette.consumer.transaction import Firing, Transaction
from gazette.store.contract import Store


class TimerWaves:
    def __init__(
        self, on_timer: Callable[[Transaction[Any], Any], Any], hooks: Hooks, store: Store
    ) -> None:
        self._on_timer = on_timer
        self._hooks = hooks
        self._store = store
        self._due: list[Firing] = []
        self._txn: Transaction[Any]

    @cached_property
    def _dispatcher(self) -> Dispatcher:
        """Made late, as a store whose `savepoint` has been replaced lets nobody watch its rows."""
        dispatcher = Dispatcher(self._hooks, look_ahead=self._hooks.concurrency)
        if self._hooks.concurrency > 1:
            forbid_awaits_in_blocks(self._store, dispatcher)
        return dispatcher

    def fire(self, txn: Transaction[Any], key: Any) -> None:
        """In place of `on_timer`. Only inside `gathering`."""
        assert txn._context.firing is not None
        self._txn = txn
        self._due.append(txn._context.firing)

    @contextlib.contextmanager
    def gathering(self, go_on: Callable[[], bool]) -> Iterator[Callable[[], bool]]:
        """Around the firing of timers, which must ask what this yields in place of `go_on`."""

        def run_if_full() -> bool:
            if len(self._due) >= self._hooks.concurrency:
                self._finish()
            return go_on()

        yield run_if_full
        self._finish()

    def _finish(self) -> None:
        if not self._due:
            return
        due, self._due, dispatcher = self._due, [], self._dispatcher
        keys = [key for _, key, _ in due]
        self._hooks.run(self._run(Piece(0, self._on_timer, keys, keys, firings=due)))
        if dispatcher.status.failure is not None:
            raise dispatcher.status.failure
        self._txn._context.outputs.add_encoded(dispatcher.outputs)
        dispatcher.outputs.clear()

    async def _run(self, piece: Piece) -> None:
        dispatcher = self._dispatcher
        await dispatcher.resume(self._txn, [piece], math.inf)
        await dispatcher.until(lambda status: not status.busy)
        if dispatcher.status.failure is not None:
            await self._hooks.cancel_all()
