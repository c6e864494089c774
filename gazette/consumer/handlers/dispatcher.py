"""Decides which call starts next, and makes it. It lives on the handlers' loop.

A call holds its key from its start until its effects have been applied. Of the calls whose key is
free the oldest starts first, and one that waits for its key takes up no worker.
"""

import asyncio
import contextlib
import heapq
import math
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from gazette.consumer.handlers.calls import Call
from gazette.consumer.handlers.casualties import Casualties
from gazette.consumer.handlers.hooks import Hooks
from gazette.consumer.handlers.pieces import Piece
from gazette.consumer.handlers.rows import calling
from gazette.consumer.handlers.stragglers import outlast, started
from gazette.consumer.transaction import ENDED, Transaction

# Calls that never wait give the loop back this often.
_TURN_SECONDS = 0.02
_NO_TURN = -math.inf


class Status(NamedTuple):
    """For other threads. Once it is not busy, nothing changes until the next `resume`."""

    busy: bool = False
    has_room: bool = True
    has_unstarted: bool = False
    has_results: bool = False
    failure: Exception | None = None


class Dispatcher:
    """At most `look_ahead` calls wait for their keys. Without `casualties`, a failure is final."""

    def __init__(
        self,
        hooks: Hooks,
        look_ahead: int,
        casualties: Casualties | None = None,
        on_change: Callable[[], object] = lambda: None,
    ) -> None:
        self._hooks = hooks
        self._concurrency = hooks.concurrency
        self._timeout = hooks.timeout
        self._loop = hooks.loop
        self._look_ahead = look_ahead
        self._casualties = casualties
        self._on_change = on_change
        self.status = Status()
        self.pieces: dict[int, Piece] = {}
        """Those with unfinished calls, oldest first."""
        self.outputs: list[Any] = []
        """Of the calls that have succeeded."""
        self.started = 0
        self._txn: Any = None
        self._incoming: deque[Piece] = deque()
        self._lanes: dict[object, deque[Call] | None] = {}  # Who waits for each key that is held.
        self._ready: list[tuple[int, Call]] = []  # A heap of those that were handed their key.
        self._held: dict[int, Call] = {}  # They have returned, and wait for all earlier ones.
        self._waiting = 0
        self._bound: float = 0  # Only calls with lower numbers may start.
        self._workers: set[asyncio.Task[None]] = set()
        self._turn_ends = _NO_TURN
        self._has_results = self._halted = False
        self._failure: Exception | None = None
        self._changed = asyncio.Event()

    async def resume(self, txn: Transaction[Any], pieces: Iterable[Piece], span: float) -> None:
        """Take more calls, and give all one turn. From idle, it goes no further than `span`."""
        for piece in pieces:
            self.pieces[piece.first] = piece
            self._incoming.append(piece)
        if self.pieces and not (self.status.busy or self._halted):
            self._bound = self._oldest() + span
            self._has_results &= txn is self._txn
        self._txn = txn
        self._hire()
        # Until all are hired, or a commit that follows at once would find few calls in flight.
        before = -1
        while before < (before := len(self._workers)):
            for _ in range(2):
                await asyncio.sleep(0)

    def pause(self) -> None:
        """Start only the calls without which those that have started could not end."""
        if not self._halted:
            self._bound = min(self._bound, max(self._held, default=0))

    async def until(self, condition: Callable[[Status], object]) -> None:
        while not (condition(self.status) or self._failure):
            self._changed.clear()
            await self._changed.wait()

    def fail(self, error: Exception) -> None:
        self._failure = self._failure or error
        self._halted, self._bound = True, 0
        self._report()

    def forget(self) -> None:
        """Drop all unfinished calls. Only while it is not busy."""
        for call in self._held.values():
            _end(call)
        for each in (self.pieces, self._incoming, self._lanes, self._ready, self._held):
            each.clear()
        self._waiting, self._halted, self.status = 0, False, Status()

    def _hire(self) -> None:
        """Twice as many at most, since one worker makes any number of calls that never wait."""
        busy, new = len(self._workers), self._count_incoming()
        if self._ready:
            wanted = len(self._ready) + new if self._ready[0][0] < self._bound else 0
        else:
            may_start = new and self._incoming[0].first + self._incoming[0].cursor < self._bound
            wanted = new if may_start and self._waiting < self._look_ahead else 0
        for _ in range(min(wanted, max(1, busy), self._concurrency - busy)):
            # Not through the task factory, which would take it for a task of the last call's.
            self._workers.add(asyncio.Task(self._work(), loop=self._loop.loop))
        self._report()

    def _count_incoming(self) -> int:
        return sum(len(piece.items) - piece.cursor for piece in self._incoming)

    def _report(self) -> None:
        new = self._count_incoming()
        has_room = new <= self._concurrency and self._waiting < self._look_ahead
        status = Status(
            bool(self._workers),
            has_room and not self._halted,
            bool(new or self._waiting or self._ready),
            self._has_results,
            self._failure,
        )
        if status != self.status:
            self.status = status
            self._changed.set()
            self._on_change()

    def _begin_turn(self, now: float) -> bool:
        """A turn ends when the loop next turns, by when a worker may have begun to wait."""
        if self._turn_ends != _NO_TURN:
            return False
        self._turn_ends = now + _TURN_SECONDS
        self._loop.loop.call_soon(self._end_turn)
        return True

    def _end_turn(self) -> None:
        self._turn_ends = _NO_TURN
        self._hire()

    async def _work(self) -> None:
        flight = self._hooks.watchdog.enter(self._timeout)
        clock, stagger, casualties = self._loop.clock, self._hooks.stagger, self._casualties
        try:
            # A task that was cancelled may be again, so it makes no other call.
            while not flight.expired:
                if (now := clock()) > self._turn_ends and not self._begin_turn(now):
                    break
                if (call := self._next()) is None:
                    break
                if stagger is not None:
                    await asyncio.sleep(stagger())
                    now = clock()
                if casualties is not None:
                    calling.set(call)
                    started.set(set())
                    self.started += 1
                piece = call._piece
                call._txn = txn = self._txn  # Not the one in which it may have begun to wait.
                call.store = txn.store
                flight.call, flight.since = call, now
                try:
                    await piece.handler(call, piece.items[call._index])
                except BaseException as error:
                    failure = flight.failure(error)
                    if casualties is not None and casualties.may_blame(failure):
                        await outlast(self._hooks.application, has_time=not flight.expired)
                    flight.call = None
                    self._set_aside(call, failure)
                else:
                    flight.call = None
                    if call._made is None:
                        self.outputs += call._effects
                        self._release(call)
                    elif call._made.is_ordered:
                        self._hold(call)
                    else:
                        self._apply(call)
                while self._held and (call := self._held.pop(self._oldest(), None)) is not None:
                    self._apply(call)
        except Exception as error:  # Not the application's, but it must not be lost.
            self.fail(error)
        finally:
            self._hooks.watchdog.leave(flight)
            self._workers.remove(flight.task)
            self._begin_turn(clock())

    def _next(self) -> Call | None:
        if self._ready:
            return heapq.heappop(self._ready)[1] if self._ready[0][0] < self._bound else None
        lanes = self._lanes
        while self._incoming:
            piece = self._incoming[0]
            index = piece.cursor
            if piece.first + index >= self._bound or self._waiting >= self._look_ahead:
                break
            piece.cursor = index + 1
            if index + 1 == len(piece.items):
                self._incoming.popleft()
            call: Call = Call()
            call._piece = piece
            call._index = index
            call._effects = []
            call._made = None
            if (key := piece.keys[index]) not in lanes:
                lanes[key] = None
                return call
            if (lane := lanes[key]) is None:
                lane = lanes[key] = deque()
            lane.append(call)
            self._waiting += 1
        return None

    def _oldest(self) -> int:
        piece = next(iter(self.pieces.values()))
        return piece.first + piece.done.find(0)

    def _hold(self, call: Call) -> None:
        number = call._piece.first + call._index
        self._held[number] = call
        if not self._halted:
            self._bound = max(self._bound, number)

    def _apply(self, call: Call) -> None:
        casualties = self._casualties
        try:
            with casualties.applying(call) if casualties else contextlib.nullcontext():
                call._context.apply()
        except Exception as error:
            self._set_aside(call, error)
        else:
            self.outputs += call._effects
            self._release(call)

    def _set_aside(self, call: Call, error: Exception) -> None:
        error.add_note(f"in {call}")
        if self._casualties is None or not self._casualties.may_blame(error):
            self.fail(error)
        elif self._casualties.add(call, error):
            return self._release(call)
        else:
            self._halted, self._bound = True, 0
        _end(call)

    def _release(self, call: Call) -> None:
        call.store = ENDED
        if call._made is not None:
            call._made.end()
        piece, index = call._piece, call._index
        piece.done[index] = 1
        piece.left -= 1
        if not piece.left:
            del self.pieces[piece.first]
        self._has_results = True
        if lane := self._lanes.pop(key := piece.keys[index]):
            heir = lane.popleft()
            self._lanes[key] = lane
            self._waiting -= 1
            heapq.heappush(self._ready, (heir._piece.first + heir._index, heir))


def _end(call: Call) -> None:
    call.store = ENDED
    if call._made is not None:
        call._made.end()
