"""Delivers messages so that a failure costs only its own message, and leaves no trace."""

import logging
import traceback
from collections.abc import Callable, Mapping
from typing import Any

from gazette.consumer.application import Application
from gazette.consumer.callbacks import lending
from gazette.consumer.dead_letters.attempts import NOT_THE_MESSAGES_FAULT, Attempts
from gazette.consumer.dead_letters.parking import Parking
from gazette.consumer.dead_letters.records import MAX_RAW_BYTES, DeadLetter, Redrive, check_version
from gazette.consumer.dead_letters.unsettled import MOST_COUNTED as MOST_COUNTED
from gazette.consumer.dead_letters.unsettled import Unsettled, row_of
from gazette.consumer.origin import Place
from gazette.consumer.ownership.sifting import Sifter
from gazette.consumer.shard import Shard
from gazette.consumer.transaction import Transaction, context_of
from gazette.consumer.txn.outputs import Outputs
from gazette.errors import DataError
from gazette.message.frames import Frames
from gazette.message.framing.base import Batch, Framing, Invalid
from gazette.message.partitions import Partitions
from gazette.store.contract import Store

_log = logging.getLogger(__name__)

_MAX_ERROR = 1000
_MAX_TRACEBACK = 1 << 16


class DeadLettering(Attempts):
    def __init__(
        self,
        application: Application[Any, Any],
        store: Store,
        shard: Shard,
        outputs: Outputs,
        letters: Partitions[DeadLetter],
        framings: Mapping[str, Framing],
        sifter: Sifter,
    ) -> None:
        super().__init__(store, outputs)
        self._application = application
        self._shard = shard
        self._letters = letters
        self._framings = framings
        self._takes_batches = type(application).consume_batch is not Application.consume_batch
        self._failures = 0
        self.unsettled = Unsettled(store, shard, sifter)
        self._parking = Parking(store, shard.id)
        self._has_changed = False
        self.waiting = self.unsettled.count()
        """How many letters are unsettled, up to MOST_COUNTED."""
        self.divert: Callable[[Frames, int], None] | None = None
        """Takes a redriven message and its attempt, if an async `consume` is to handle it."""
        self.revivers: dict[str, Callable[[Transaction[Any], bytes], Exception | None]] = {}
        """By what stands for a journal in a feed's letters: redrives one, or says why not."""

    def take(self, txn: Transaction[Any], frames: Frames) -> None:
        """Messages of a source, or requests to redrive."""
        if frames.journal in self._shard.sources:
            self._deliver(txn, frames, context_of(txn).attempt)
        else:
            self._redrive(txn, frames)

    def finish(self) -> None:
        """At the end of each transaction."""
        self.unsettled.table.stamp()
        if self._has_changed:
            self._has_changed, self.waiting = False, self.unsettled.count()

    def set_aside(self, txn: Transaction[Any], frame: Frames, error: Exception) -> None:
        """As `take`, for a message that must not even be decoded."""
        if frame.journal in self._shard.sources:
            self.post(txn, frame, context_of(txn).attempt, error)
        else:
            self._redrive(txn, frame, error)

    def post_mended(self, begin: Callable[[], Transaction[Any]]) -> None:
        """The first shard has made no letter of them if it had the mended code by then."""
        error = DataError(
            "it could not be decoded when this shard read it. If the partition's first shard has "
            "a letter for it too, redriving both consumes it once"
        )
        for place, is_own in self.unsettled.mended():
            txn = begin()
            self.unsettled.forget_raw(place.journal, place.begin)
            if is_own:
                self.post(txn, place, place.attempt, error)

    def park(
        self, txn: Transaction[Any], layer: str, place: Place, parked: bytes, error: Exception
    ) -> None:
        """For a layer that failed on a message after `consume`. Two failures share a letter."""
        if isinstance(error, NOT_THE_MESSAGES_FAULT):
            raise error
        row = row_of(place.journal, place.begin)
        attempt = max(place.attempt, self._parking.put(row, layer, parked))
        if not self.unsettled.has(place.journal, place.begin):
            self.post(txn, place, attempt, error)

    def _deliver(self, txn: Transaction[Any], frames: Frames, attempt: int) -> None:
        for decoded in self._framings[frames.journal].decode(frames):
            if isinstance(decoded, Invalid):
                handler = lending(self._application.on_invalid)
                if (error := self.attempt(handler, txn, decoded.raw, decoded.error)) is not None:
                    self.post(txn, decoded, attempt, error)
            elif self._takes_batches:
                self._deliver_batch(txn, decoded, attempt)
            else:
                self._deliver_each(txn, decoded, attempt)

    def _redrive(
        self, txn: Transaction[Any], requests: Frames, error: Exception | None = None
    ) -> None:
        for decoded in self._framings[requests.journal].decode(requests):
            if isinstance(decoded, Invalid):
                # It settles no letter, so nothing is lost, and no spec could skip past it.
                _log.error("shard %s ignores a request: %s", self._shard.id, decoded.error)
                continue
            for request in decoded.messages:
                check_version(request.version, f"a request in {requests.journal}")
                self._settle(txn, request, error)

    def _settle(self, txn: Transaction[Any], request: Redrive, error: Exception | None) -> None:
        if (is_own := self.unsettled.settle(request)) is None:
            return
        self._has_changed = True
        parked = self._parking.take(row_of(request.journal, request.offset), request.attempt)
        if request.raw is None or not is_own:
            return
        journal, raw, context = request.journal, request.raw, context_of(txn)
        place = Place(journal, request.offset, request.offset + len(raw), request.attempt + 1, raw)
        for layer, entry in parked:
            try:
                if error is not None:
                    raise error
                context.scheduler.retry(txn, layer, entry, place.attempt)
            except DataError as refused:
                self.park(txn, layer, place, entry, refused)
        if parked:
            return
        if error is None and journal in self.revivers:
            if (error := self.revivers[journal](txn, raw)) is None:
                return
        elif error is None and journal in self._shard.sources:
            splitter = self._framings[journal].splitter(journal, request.offset)
            if frames := Frames.join([splitter.push(raw), splitter.finish()]):
                if self.divert is not None:
                    return self.divert(frames, place.attempt)
                context.attempt = place.attempt
                self._deliver(txn, frames, place.attempt)
                context.attempt = 1
                return
        refusal = DataError(f"shard {self._shard.id} no longer reads such messages from {journal}")
        self.post(txn, place, place.attempt, error or refusal)

    def _deliver_each(self, txn: Transaction[Any], batch: Batch[Any], attempt: int) -> None:
        consume, context = self._application.consume, context_of(txn)
        context.offer(batch)
        for index, error in self.attempt_each(consume, txn, batch.messages, context):
            self.post(txn, batch.frames[index : index + 1], attempt, error)
        context.offer(None)

    def _deliver_batch(self, txn: Transaction[Any], batch: Batch[Any], attempt: int) -> None:
        context = context_of(txn)
        context.offer(batch)
        error = self.attempt(lending(self._application.consume_batch), txn, list(batch.messages))
        context.offer(None)
        if error is None:
            return
        if half := len(batch.frames) // 2:
            # Decoded again, since the handler may have changed the messages.
            self._deliver(txn, batch.frames[:half], attempt)
            self._deliver(txn, batch.frames[half:], attempt)
        else:
            self.post(txn, batch.frames, attempt, error)

    def post(
        self,
        txn: Transaction[Any],
        failed: Frames | Invalid | Place,
        attempt: int,
        error: Exception,
        *,
        may_decode: bool = True,
    ) -> None:
        if isinstance(failed, Frames):
            begin, end, raw = int(failed.begins[0]), int(failed.ends[0]), failed.data
        else:
            begin, end, raw = failed.begin, failed.end, failed.raw
        letter = DeadLetter(
            shard=self._shard.id,
            journal=failed.journal,
            offset=begin,
            end=end,
            attempt=attempt,
            failed_at=txn.now,
            error=_encodable("".join(traceback.format_exception_only(error)).strip()[:_MAX_ERROR]),
            traceback=_encodable("".join(traceback.format_exception(error))[-_MAX_TRACEBACK:]),
            raw=raw[:MAX_RAW_BYTES],
        )
        self._outputs.add_to(self._letters, letter)
        self.unsettled.add(failed.journal, begin, attempt, raw if may_decode else None)
        self._has_changed = True
        self._failures += 1
        if self._failures.bit_count() == 1:  # A flood of bad input must not flood the log.
            _log.warning(
                "shard %s dead-letters %s (%d since it started): %r",
                *(self._shard.id, letter.id, self._failures, letter.error),
            )


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
