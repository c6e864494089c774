"""Hands a shard's messages to its async `consume`, and takes in what comes of them.

It is used on the shard's thread, which it blocks only briefly: handlers go on between its calls.
"""

import asyncio
import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gazette.consumer.dead_letters.delivery import DeadLettering
from gazette.consumer.deaths.guard import Guard, place_of
from gazette.consumer.handlers.blocks import forbid_awaits_in_blocks
from gazette.consumer.handlers.casualties import Casualties
from gazette.consumer.handlers.dispatcher import Dispatcher
from gazette.consumer.handlers.hooks import Hooks
from gazette.consumer.handlers.pieces import Piece
from gazette.consumer.timers.scheduler import Scheduler
from gazette.consumer.transaction import Transaction
from gazette.consumer.txn.backlog import MOST_BYTES, Backlog, Run
from gazette.errors import Unavailable
from gazette.message.frames import Frames
from gazette.store.contract import Store

_LOOK_AHEAD = 16384
_MOST_PIECES = 1024
_SMALLEST_PIECE, _LARGEST_PIECE = 64, 4096


class Overlap:
    """`on_change` is called from the handlers' loop when `step` may have something to do."""

    def __init__(
        self,
        hooks: Hooks,
        decode: Callable[[Run], list[Piece]],
        store: Store,
        scheduler: Scheduler,
        backlog: Backlog,
        lettering: DeadLettering | None,
        guard: Guard,
    ) -> None:
        self._hooks = hooks
        self._decode = decode
        self._backlog = backlog
        self._lettering = lettering
        self._guard = guard
        self._casualties = None if lettering is None else Casualties(store, scheduler)
        self.on_change: Callable[[], object] = lambda: None
        # A commit must wait for the messages that it cannot store, and for those that a watermark
        # has overtaken. So then it is kept from running far ahead of a hot key.
        is_free = backlog.can_be_stored and not any(layer._ordered for layer in scheduler.layers)
        look_ahead = _LOOK_AHEAD if is_free else hooks.concurrency
        self._dispatcher = Dispatcher(hooks, look_ahead, self._casualties, lambda: self.on_change())
        if hooks.concurrency > 1:
            forbid_awaits_in_blocks(store, self._dispatcher)
        self._smallest = min(max(_SMALLEST_PIECE, hooks.concurrency), _LARGEST_PIECE)
        self.piece_size = self._smallest
        self._txn: Transaction[Any] | None = None  # Set while results are still to be taken in.
        self._is_full = self._awaits_the_rest = False

    # Any thread may ask these.

    @property
    def is_busy(self) -> bool:
        return self._dispatcher.status.busy

    @property
    def has_room(self) -> bool:
        return self._dispatcher.status.has_room and not (self._is_full or self._awaits_the_rest)

    @property
    def has_failed(self) -> bool:
        return self._dispatcher.status.failure is not None

    @property
    def can_step(self) -> bool:
        if self.is_busy:
            return self.has_failed or (self.has_room and bool(self._backlog.runs))
        return self._txn is not None or bool(self._dispatcher.pieces or self._backlog.runs)

    @property
    def is_worth_waiting_for(self) -> bool:
        """A commit now would hold up calls that could start, or have nothing to show."""
        status = self._dispatcher.status
        return status.busy and (status.has_unstarted or not status.has_results)

    @property
    def has_unstarted(self) -> bool:
        status = self._dispatcher.status
        return bool(self._backlog.runs) or (status.busy and status.has_unstarted)

    def floors(self) -> Iterator[tuple[str, int]]:
        return (piece.floor() for piece in list(self._dispatcher.pieces.values()))

    def pause(self) -> None:
        """Have the handlers come to rest."""
        if self.is_busy and self._backlog.can_be_stored:
            self._hooks.loop.loop.call_soon_threadsafe(self._dispatcher.pause)

    # The rest is for the shard's thread.

    def step(self, begin: Callable[[], Transaction[Any]]) -> bool:
        """Give the handlers something more to do, if they can take it."""
        if self.rest() and self._dispatcher.pieces:
            self._resume(begin(), [])
        elif self._backlog.runs and self.has_room:
            self._hand_over(begin(), self._backlog.take(self.piece_size))
        else:
            return False
        return True

    def rest(self) -> bool:
        """If no handler is running, take in their results. The store is then this thread's."""
        dispatcher, status = self._dispatcher, self._dispatcher.status
        if status.failure is not None:
            raise status.failure
        if status.busy:
            return False
        txn, self._txn = self._txn, None
        if txn is not None:
            self._guard.show_in_flight([])
            self._take_results(txn)
            self._awaits_the_rest &= bool(dispatcher.pieces)
            self._is_full &= bool(dispatcher.pieces)
        return True

    def wait(self, *, for_room: bool) -> None:
        """Until `step` has something to do, or would have with more input."""
        if self.is_busy:
            self._hooks.run(
                self._dispatcher.until(lambda _: self.can_step or (for_room and self.has_room))
            )

    def stop(self) -> None:
        """Wait for the handlers that are running, and start no others if it can be helped."""
        self.pause()
        self._wait_for_rest()

    def unfinished(self, txn: Transaction[Any]) -> list[Run]:
        """For a commit: what has been taken from the backlog, and must be stored with it."""
        self.stop()
        while not self._backlog.can_be_stored and self.step(lambda: txn):
            self._wait_for_rest()
        return self.held()

    def held(self) -> list[Run]:
        """While no handler is running: what has been taken from the backlog, and not handled."""
        return [run for piece in self._dispatcher.pieces.values() if (run := piece.unfinished())]

    def close(self) -> None:
        async def abandon() -> None:
            self._dispatcher.fail(Unavailable("the shard has stopped"))
            await self._hooks.cancel_all()
            await asyncio.sleep(0)

        self.on_change = lambda: None
        self._hooks.run(abandon())
        if self._casualties is not None:
            with contextlib.suppress(Exception):  # The store is about to drop it all anyway.
                self._casualties.roll_back()

    def _wait_for_rest(self) -> None:
        while not self.rest():
            self._hooks.run(self._dispatcher.until(lambda status: not status.busy))

    def _take_results(self, txn: Transaction[Any]) -> None:
        dispatcher, outputs = self._dispatcher, self._dispatcher.outputs
        dispatcher.outputs = []
        if self._casualties is not None and self._lettering is not None:
            is_spoilt = self._casualties.is_spoilt
            failures, again = self._casualties.close(dispatcher.started)
            dispatcher.started = 0
            if is_spoilt:
                outputs = []
                dispatcher.forget()
                self._backlog.put_back(again)
            for run, error in failures:
                self._lettering.post(txn, run.frames, run.attempt, error)
        txn._context.outputs.add_encoded(outputs)

    def _hand_over(self, txn: Transaction[Any], run: Run) -> None:
        alone = self._guard.accused(run.frames)
        if self._casualties is not None:
            alone |= self._casualties.doubted(run.frames)
        if alone[0] and (self._dispatcher.pieces or self._txn is not None):
            self._awaits_the_rest = True
            return self._backlog.put_back([run])
        if alone.any() and (count := max(1, int(np.argmax(alone)))) < len(run.frames):
            self._backlog.put_back([run.part(count)])
            run = run.part(0, count)
        if alone[0]:
            return self._try_alone(txn, run)
        self._show(run)
        self._resume(txn, self._decode(run))
        self.piece_size = (
            self._smallest if self.is_busy else min(_LARGEST_PIECE, 2 * self.piece_size)
        )

    def _try_alone(self, txn: Transaction[Any], run: Run) -> None:
        def consume(txn: Transaction[Any], frame: Frames) -> None:
            self._resume(txn, self._decode(run), wait=True)

        def set_aside(txn: Transaction[Any], frame: Frames, error: Exception) -> None:
            assert self._lettering is not None
            self._lettering.post(txn, frame, run.attempt, error)

        self._guard.deliver(txn, run.frames, consume, set_aside if self._lettering else None)
        if self._casualties is not None:
            self._casualties.clear_of_doubt(run.frames)
        self.rest()

    def _resume(self, txn: Transaction[Any], pieces: list[Piece], *, wait: bool = False) -> None:
        dispatcher, span = self._dispatcher, math.inf
        is_first = self._txn is None
        if is_first and not pieces:
            self._show()
        if self._casualties is not None:
            self._casualties.include([*dispatcher.pieces.values(), *pieces] if is_first else pieces)
            span = self._casualties.span
        self._txn = txn

        async def resume() -> None:
            await dispatcher.resume(txn, pieces, span)
            await dispatcher.until(lambda status: not (wait and status.busy))

        self._hooks.run(resume())

    def _show(self, *new: Run) -> None:
        """Tell the guard what is in flight, and see whether that is as much as may be."""
        pieces = list(self._dispatcher.pieces.values())
        spans = [piece.span for piece in pieces] + [place_of(run.frames) for run in new]
        self._guard.show_in_flight(spans)
        frames = [run.frames for run in (*(piece.run for piece in pieces), *new) if run]
        too_many = len(frames) >= max(_MOST_PIECES, 2 * self._hooks.concurrency)
        self._is_full = too_many or sum(len(each.data) for each in frames) > MOST_BYTES
