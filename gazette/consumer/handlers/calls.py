"""What one async handler is given in place of the transaction, and what it leaves behind.

Its writes go straight to the store. All else is recorded, and takes effect once it has returned:
its outputs, its timers, and what it adds to layers.
"""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from gazette.consumer.callbacks import Misuse
from gazette.consumer.timers.microseconds import micros_of
from gazette.consumer.transaction import ENDED, Context, Transaction, context_of

if TYPE_CHECKING:
    from gazette.consumer.handlers.pieces import Piece
    from gazette.consumer.origin import Origin
    from gazette.consumer.shard import Shard
    from gazette.consumer.txn.outputs import Encoded
    from gazette.message.topic import Topic
    from gazette.message.types import Envelope


class Call(Transaction[Any]):
    """The dispatcher fills the slots in, as a constructor would cost each message too much."""

    __slots__ = ("_effects", "_index", "_made", "_piece", "_txn")
    __init__ = object.__init__

    _txn: Transaction[Any]
    _piece: Piece
    _index: int
    _effects: list[Encoded | _Deferred]
    _made: CallContext | None

    @property
    def shard(self) -> Shard:  # type: ignore[override]
        return self._txn.shard

    @property
    def _context(self) -> CallContext:  # type: ignore[override]
        if self._made is None:
            self._made = CallContext(self)
        return self._made

    def publish(self, topic: Topic[Any], message: Any) -> None:
        if self.store is ENDED:
            ENDED.refuse()
        self._effects.append(self._txn._context.outputs.encode(topic, message))

    def set_timer(self, key: Any, at: datetime) -> None:
        scheduler, micros = context_of(self).scheduler, micros_of(at, "a timer's time")
        self._context.do(lambda txn, key: scheduler.set_timer(key, micros), key)

    def cancel_timer(self, key: Any) -> None:
        scheduler = context_of(self).scheduler
        self._context.do(lambda txn, key: scheduler.cancel_timer(key), key)

    def __str__(self) -> str:
        piece = self._piece
        if piece.run is None:
            return f"the handler of the timer of {piece.items[self._index]!r}"
        frames = piece.run.frames
        offset = frames.begins[self._index]
        return f"the handler of the message of {frames.journal} at offset {offset}"


class _Deferred(NamedTuple):
    function: Callable[[Transaction[Any], Any], object]
    argument: object


class _Undecided:
    def __bool__(self) -> NoReturn:
        raise Misuse(
            "in an async consume, add cannot tell whether a message is late, as earlier ones are "
            "still in flight; give the layer on_late="
        )


class _Undo(Exception):
    """Rolls a savepoint back."""


class CallContext(Context):
    """Made only for a call that asks for more than the store and `publish`."""

    __slots__ = ("_call", "is_ordered")

    def __init__(self, call: Call) -> None:
        shared, piece = call._txn._context, call._piece
        super().__init__(shared.outputs, shared.scheduler, shared.clock)
        self._call = call
        self.is_ordered = False
        """Its effects depend on those of all earlier messages, as a watermark does."""
        self.ended = call.store is ENDED
        self.batch, self.message = piece.twin, piece.items[call._index]
        self.defer, self.preview = self._defer, self._preview
        if piece.run is None:
            self.firing = piece.firings[call._index]
        else:
            self.attempt = piece.run.attempt

    @property
    def origin(self) -> Origin:
        return self._call._piece.origin

    def envelope(self) -> Envelope[Any] | None:
        return None if self.batch is None else self.batch.envelope(self._call._index)

    def envelopes(self) -> list[Envelope[Any]] | None:
        return None if (envelope := self.envelope()) is None else [envelope]

    def do(self, function: Callable[[Transaction[Any], Any], object], argument: object) -> None:
        if self.defer is None:
            function(self._call, argument)
        else:
            self._call._effects.append(effect := _Deferred(function, argument))
            if (undo := self.scheduler.undo).active:
                undo.add(partial(self._take_back, effect))

    def apply(self) -> None:
        """Do what was deferred, so that only outputs are left among the effects."""
        call = self._call
        effects, call._effects = call._effects, []
        self.defer = self.preview = None
        self.batch = call._piece.batch
        for effect in effects:
            if isinstance(effect, _Deferred):
                effect.function(call, effect.argument)
            else:
                call._effects.append(effect)

    def end(self) -> None:
        self.ended = True
        self._call._made = self.defer = self.preview = None  # No cycle is left to collect.

    def _take_back(self, effect: _Deferred) -> None:
        self._call._effects[:] = [each for each in self._call._effects if each is not effect]

    def _defer(
        self, function: Callable[..., object], argument: object, *, ordered: bool = True
    ) -> object:
        context_of(self._call)
        self.is_ordered |= ordered
        self.do(function, copy.deepcopy(argument))
        return _Undecided()

    def _preview(self, function: Callable[[Transaction[Any], Any], Any], argument: object) -> Any:
        """Read a layer as it will be once this call's effects have been applied."""
        call, effects = self._call, self._call._effects
        self.preview = None
        try:
            if not self.is_ordered:
                self.defer = None
                return function(call, argument)
            with contextlib.suppress(_Undo), call.store.savepoint():
                self.apply()
                found = copy.deepcopy(function(call, argument))
                raise _Undo
            return found
        finally:
            call._effects, self.batch = effects, call._piece.twin
            self.defer, self.preview = self._defer, self._preview
