"""What application code holds while it consumes, and the framework's side of the same."""

from __future__ import annotations

import copy
import json
import uuid
from collections.abc import Awaitable, Callable, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any, Generic, NoReturn, Protocol, TypeVar

from gazette.consumer.origin import Origin
from gazette.consumer.timers.microseconds import datetime_of, micros_of
from gazette.errors import InvalidInput
from gazette.message.values import key_text
from gazette.store.contract import Store

if TYPE_CHECKING:
    from gazette.consumer.shard import Shard
    from gazette.consumer.txn.outputs import Outputs
    from gazette.message.framing.base import Batch
    from gazette.message.topic import Topic
    from gazette.message.types import Envelope
    from gazette.store.undo import UndoLog

M = TypeVar("M")
S = TypeVar("S", bound=Store)

Firing = tuple[str, Any, int]

_NOTHING = object()
_IDEMPOTENCY = uuid.UUID("6f1b7c0e-52d3-4a8e-9c41-0b7e2a95d3f6")


class _Ended:
    """Stands in for the store, which a task that outlives its handler must not touch."""

    def refuse(self, *_: object) -> NoReturn:
        raise InvalidInput(
            "this handler has returned, so its txn has ended; await the tasks that use it"
        )

    __getattr__ = __getitem__ = __setitem__ = __delitem__ = __contains__ = __iter__ = refuse


ENDED: Any = _Ended()


class Scheduling(Protocol):
    """A shard's timers and layers, as a transaction sees them."""

    undo: UndoLog

    @property
    def works(self) -> Mapping[Any, Any]:
        """What `of` gives, for those who cannot afford a call."""

    def set_timer(self, key: Any, at: int) -> None: ...

    def cancel_timer(self, key: Any) -> None: ...

    def of(self, layer: Any) -> object:
        """The layer's part of this shard."""

    def retry(self, txn: Transaction[Any], layer: str, parked: bytes, attempt: int) -> None:
        """Give a layer back what it once made a dead letter of."""


class Context:
    """All that the processor, dead letters and layers may use of a transaction.

    They get it from `context_of`. It is apart so that applications see none of its names.
    """

    __slots__ = (
        "_envelopes",
        "_indexes",
        "_origin",
        "attempt",
        "batch",
        "clock",
        "defer",
        "ended",
        "firing",
        "message",
        "outputs",
        "preview",
        "scheduler",
    )

    def __init__(self, outputs: Outputs, scheduler: Scheduling, clock: Callable[[], int]) -> None:
        self.outputs = outputs
        self.scheduler = scheduler
        self.clock = clock
        """Gives microseconds since 1970."""
        self.ended = False
        self.batch: Batch[Any] | None = None
        """What is being consumed. None in every other hook."""
        self.message: object = _NOTHING
        """Of the batch. Whoever calls `consume` sets it first."""
        self.attempt = 1
        """Of the batch: above 1 while a dead letter is redriven."""
        self.defer: Callable[..., Any] | None = None
        """If set, a layer gives it a method that writes, with its arguments, to be called later."""
        self.preview: Callable[..., Any] | None = None
        """With `defer`: calls a method that reads, as if the deferred ones had been called."""
        self.firing: Firing | None = None
        """The handler, key and time of the timer that is being fired."""
        self._origin: Origin | None = None
        self._envelopes: list[Envelope[Any]] | None = None
        self._indexes: dict[int, int] | None = None

    def offer(self, batch: Batch[Any] | None) -> None:
        """Call before a batch is consumed, and with None after."""
        self.batch = batch
        self.message = _NOTHING
        self._envelopes = self._indexes = self._origin = None

    @property
    def origin(self) -> Origin:
        """Only while there is a batch."""
        if self._origin is None:
            assert self.batch is not None
            self._origin = Origin(self.batch, self.attempt)
        return self._origin

    def consumed(self, message: object) -> object:
        """The batch's message from which the handler has made this one, as far as is known."""
        return message if self.message is _NOTHING else self.message

    def envelope(self) -> Envelope[Any] | None:
        if self.batch is None:
            return None
        # By identity, so that a consume_batch which filters or sorts may still call super().
        if self._indexes is None:
            self._indexes = {id(message): i for i, message in enumerate(self.batch.messages)}
        index = self._indexes.get(id(self.message))
        return None if index is None else self.batch.envelope(index)

    def envelopes(self) -> list[Envelope[Any]] | None:
        if self._envelopes is None and self.batch is not None:
            self._envelopes = self.batch.envelopes()
        return self._envelopes


class Transaction(Generic[S]):
    """Its store writes, its outputs and its input offsets commit together, or not at all."""

    __slots__ = ("_context", "shard", "store")

    def __init__(
        self,
        shard: Shard,
        store: S,
        outputs: Outputs,
        scheduler: Scheduling,
        clock: Callable[[], int],
    ) -> None:
        self.shard = shard
        self.store = store
        self._context = Context(outputs, scheduler, clock)

    def publish(self, topic: Topic[M], message: M) -> None:
        """Publish the message as it is now. Readers see it once the transaction commits."""
        context = self._context
        if context.ended:
            raise InvalidInput("this transaction has ended; publish through the current one")
        context.outputs.add(topic, message)

    def set_timer(self, key: Any, at: datetime) -> None:
        """Have `on_timer(txn, key)` called at that time, or soon after. A key has one timer."""
        context_of(self).scheduler.set_timer(key, micros_of(at, "a timer's time"))

    def cancel_timer(self, key: Any) -> None:
        """Does nothing if the key has no timer."""
        context_of(self).scheduler.cancel_timer(key)

    @property
    def now(self) -> datetime:
        """The time in UTC, by the clock that timers go by. A test harness controls it."""
        return datetime_of(self._context.clock())

    @property
    def envelope(self) -> Envelope[Any]:
        """Where the message that `consume` was given came from."""
        envelope = self._context.envelope()
        if envelope is None:
            raise InvalidInput(
                "txn.envelope is valid only in consume; in consume_batch use txn.envelopes"
            )
        return envelope

    @property
    def envelopes(self) -> list[Envelope[Any]]:
        """One envelope for each message that `consume_batch` was given."""
        envelopes = self._context.envelopes()
        if envelopes is None:
            raise InvalidInput("txn.envelopes is valid only in consume and consume_batch")
        return envelopes

    @property
    def idempotency_key(self) -> str:
        """For a service that the handler calls: the same each time this message or timer is."""
        context = self._context
        if context.firing is not None:
            handler, key, at = context.firing
            # A timer that is fired again after a split may be fired by the new half.
            shard = self.shard.key_range.root_of(self.shard.fqn)
            return _uuid_of(shard, handler, key_text(key), at)
        if (envelope := context.envelope()) is None:
            raise InvalidInput(
                "txn.idempotency_key is valid only in consume, on_timer and on_expire; "
                "in consume_batch use txn.idempotency_keys"
            )
        return _key_of(self.shard, envelope)

    @property
    def idempotency_keys(self) -> list[str]:
        """One for each message that `consume_batch` was given. The batches themselves may vary."""
        return [_key_of(self.shard, envelope) for envelope in self.envelopes]


async def lend(
    handler: Callable[..., Awaitable[object]], txn: Transaction[Any], *arguments: object
) -> object:
    """Give it a `txn` that ends with the call, for a task or a thread may go on using that."""
    loan, context = copy.copy(txn), txn._context
    try:
        return await handler(loan, *arguments)
    finally:
        ended = Context(context.outputs, context.scheduler, context.clock)
        ended.ended = True
        loan.store, loan._context = ENDED, ended


def _key_of(shard: Shard, envelope: Envelope[Any]) -> str:
    """The message's UUID tells it from one at the same offset of a journal that was made anew."""
    application = shard.fqn.removesuffix(shard.id)
    return _uuid_of(application, envelope.journal, envelope.begin, str(envelope.uuid))


def _uuid_of(*parts: str | int) -> str:
    return str(uuid.uuid5(_IDEMPOTENCY, json.dumps(parts)))


def context_of(txn: Transaction[Any]) -> Context:
    """Refuses a transaction that has ended, as an application may have kept one."""
    context = txn._context
    if context.ended:
        raise InvalidInput("this transaction has ended; use the current one")
    return context
