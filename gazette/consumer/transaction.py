"""What application code holds while it consumes."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from gazette.consumer.timers.microseconds import datetime_of, micros_of
from gazette.errors import InvalidInput
from gazette.store.contract import Store

if TYPE_CHECKING:
    from gazette.consumer.shard import Shard
    from gazette.consumer.timers.scheduler import Scheduler
    from gazette.consumer.txn.outputs import Outputs
    from gazette.message.framing.base import Batch
    from gazette.message.topic import Topic
    from gazette.message.types import Envelope

M = TypeVar("M")
S = TypeVar("S", bound=Store)

_NOTHING = object()


class Transaction(Generic[S]):
    """Its store writes, its outputs and its input offsets commit together, or not at all."""

    __slots__ = (
        "_batch",
        "_clock",
        "_current",
        "_envelopes",
        "_indexes",
        "_outputs",
        "_scheduler",
        "shard",
        "store",
    )

    def __init__(
        self,
        shard: Shard,
        store: S,
        outputs: Outputs,
        scheduler: Scheduler,
        clock: Callable[[], int],
    ) -> None:
        self._scheduler = scheduler
        self._clock = clock
        self.shard = shard
        self.store = store
        self._outputs: Outputs | None = outputs
        self._batch: Batch[Any] | None = None
        self._current: object = _NOTHING
        self._envelopes: list[Envelope[Any]] | None = None
        self._indexes: dict[int, int] | None = None

    def publish(self, topic: Topic[M], message: M) -> None:
        """Publish the message as it is now. Readers see it once the transaction commits."""
        if self._outputs is None:
            raise InvalidInput("this transaction has ended; publish through the current one")
        self._outputs.add(topic, message)

    def set_timer(self, key: str, at: datetime) -> None:
        """Have `on_timer(txn, key)` called at that time, or soon after. A key has one timer."""
        self._open_scheduler().set_timer(key, micros_of(at, "a timer's time"))

    def cancel_timer(self, key: str) -> None:
        """Does nothing if the key has no timer."""
        self._open_scheduler().timers.cancel(key)

    @property
    def now(self) -> datetime:
        """The time in UTC, by the clock that timers go by. A test harness controls it."""
        return datetime_of(self._clock())

    @property
    def envelope(self) -> Envelope[Any]:
        """Where the message that `consume` was given came from."""
        envelope = self._find_envelope()
        if envelope is None:
            raise InvalidInput(
                "txn.envelope is valid only in consume; in consume_batch use txn.envelopes"
            )
        return envelope

    @property
    def envelopes(self) -> list[Envelope[Any]]:
        """One envelope for each message that `consume_batch` was given."""
        if self._batch is None:
            raise InvalidInput("txn.envelopes is valid only in consume and consume_batch")
        if self._envelopes is None:
            self._envelopes = self._batch.envelopes()
        return self._envelopes

    def _open_scheduler(self) -> Scheduler:
        if self._outputs is None:
            raise InvalidInput("this transaction has ended; use the current one")
        return self._scheduler

    def _offer(self, batch: Batch[Any] | None) -> None:
        self._batch = batch
        self._current = _NOTHING
        self._envelopes = self._indexes = None

    def _find_envelope(self) -> Envelope[Any] | None:
        if self._batch is None:
            return None
        # By identity, so that a consume_batch which filters or sorts may still call super().
        if self._indexes is None:
            self._indexes = {id(message): i for i, message in enumerate(self._batch.messages)}
        index = self._indexes.get(id(self._current))
        return None if index is None else self._batch.envelope(index)

    def _end(self) -> None:
        self._outputs = None
