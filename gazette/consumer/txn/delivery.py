"""Takes committed frames to the application: at once, in gathered batches, or to async handlers."""

import itertools
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from gazette.consumer.application import Application
from gazette.consumer.callbacks import is_async, run_hook
from gazette.consumer.handlers.decoding import Decoder
from gazette.consumer.handlers.overlap import Overlap
from gazette.consumer.ownership.intake import Intake
from gazette.consumer.ownership.load import LoadMeter
from gazette.consumer.transaction import Context, Transaction, context_of
from gazette.consumer.txn.backlog import Run
from gazette.consumer.txn.batches import LARGEST_BATCH, Gatherer, Pace, batching_of
from gazette.consumer.txn.parts import Parts
from gazette.message.frames import Frames
from gazette.message.framing.base import Invalid


@dataclass(frozen=True)
class Transactions:
    """What delivery needs of its processor."""

    begin: Callable[[], Transaction[Any]]
    begin_quietly: Callable[[], Transaction[Any]]
    """Without telling the application."""
    aftermath: Callable[[], None]
    """Does what a delivery has made due, such as closing windows."""
    now: Callable[[], int]


class Delivery:
    def __init__(
        self, parts: Parts, transactions: Transactions, *, paced: bool, backfilling: bool
    ) -> None:
        application = self._application = parts.application
        topics = self._topics = parts.topics
        backlog = self._backlog = parts.backlog
        lettering = self._lettering = parts.lettering
        guard = self._guard = parts.guard
        scheduler, sifter = parts.scheduler, parts.sifter
        self._audit = parts.audit
        self._transactions = transactions
        own_batches = type(application).consume_batch is not Application.consume_batch
        self._pace = Pace(may_cost_per_call=own_batches) if paced else None
        batching = batching_of(application.consume_batch)
        if batching and backfilling:  # No more input will come than there is.
            batching = batching._replace(wait=0)
        self._gatherer = batching and Gatherer(batching, backlog)
        self.overlap: Overlap | None = None
        if not own_batches and is_async(application.consume):
            decode = Decoder(application, topics).pieces_of
            self.overlap = Overlap(
                parts.hooks, decode, parts.store, scheduler, backlog, lettering, guard
            )
            if lettering is not None:
                lettering.divert = backlog.add
        self.joins_chunks = own_batches or self.overlap is not None
        self._share, self._intake = sifter.range.share, None
        if not sifter.range.is_whole:
            self._intake = Intake(
                sifter, parts.division, scheduler.followers, lettering, guard, self._stop
            )
        self._consent = parts.consent
        self._follows = self._intake is not None and bool(scheduler.followers)
        self.meter = LoadMeter(topics)

    @property
    def piece_size(self) -> int:
        """How many frames `take` should be given."""
        if self.overlap is not None:
            return min(int(self.overlap.piece_size / self._share), LARGEST_BATCH)
        return self._pace.size if self._pace and not self._gatherer else LARGEST_BATCH

    @property
    def holds_input(self) -> bool:
        return bool(self._backlog.runs or (self.overlap and any(self.overlap.floors())))

    @property
    def is_behind(self) -> bool:
        """Async calls wait for others to end."""
        return self.overlap is not None and self.overlap.has_unstarted

    def holds(self, journal: str) -> bool:
        in_flight = self.overlap is not None and journal in dict(self.overlap.floors())
        return in_flight or self._backlog.counts[journal] > 0

    def floors(self) -> Iterator[tuple[str, int]]:
        """Journals and offsets from which there is input still to handle."""
        return itertools.chain(
            self._backlog.floors(), self.overlap.floors() if self.overlap else ()
        )

    def wake_at(self, timers: int | None) -> int | None:
        """When to call `step`, or else fire the timers that are due at that time."""
        if (overlap := self.overlap) is not None:
            is_busy = overlap.is_busy
            return 0 if overlap.can_step else None if is_busy else timers
        if self._gatherer is not None:
            times = self._gatherer.wake_at, timers
            return min((at for at in times if at is not None), default=None)
        return 0 if self._backlog.runs else timers

    def begin(self) -> None:
        """At the start of a transaction. Async calls overlap, so they are audited all together."""
        if self.overlap is not None and self._audit.is_due and not self._guard.suspects:
            self._audit.begin(run.frames for run in (*self.overlap.held(), *self._backlog.runs))

    def narrow(self, txn: Transaction[Any]) -> None:
        """Drop the other half's messages from a backlog that has been inherited."""
        if (intake := self._intake) is not None:
            self._backlog.keep(lambda *run: intake.own(txn, *run, is_inherited=True))

    def look_back(self) -> None:
        """At the start. It may leave a transaction open."""
        if self._intake is not None:
            self._intake.look_back(self._topics, self._transactions.begin_quietly)

    def take(self, frames: Frames) -> int:
        """Returns how many of them are this shard's."""
        started, count = time.monotonic(), len(frames)
        if is_source := frames.journal in self._topics:
            if self._intake is not None:
                # Even if none is its own, a commit must take the checkpoint past them.
                frames = self._intake.own(self._transactions.begin_quietly(), frames)
            self._consent.note(frames)
            if frames and self._pace and not self._guard.suspects:
                self.meter.sample(frames)
        if is_source and (self.overlap or self._gatherer):
            if frames:
                self._backlog.add(frames)
                self._audit.include(frames)
        else:
            self._deliver(frames, 1, started, count)
        return len(frames)

    def step(self, *, starved: bool) -> bool:
        """Go on with the backlog. False if there is nothing to do."""
        transactions, backlog = self._transactions, self._backlog
        if self.overlap is not None:
            if stepped := self.overlap.step(transactions.begin):
                transactions.aftermath()
            return stepped
        if self._gatherer is not None:
            run = self._gatherer.take(transactions.now(), starved=starved)
            if run is None and starved and backlog.has_new_due:
                transactions.begin()
        else:  # An earlier version of the application may have left some.
            run = backlog.take(self.piece_size) if backlog.runs else None
        if run is not None:
            self._deliver(run.frames, run.attempt, time.monotonic(), len(run.frames))
        return run is not None

    def catch_up(self) -> None:
        """While no handler is running: let watermarks follow the other shards' messages."""
        if self._follows and self._intake is not None:
            for journal in self._topics:
                if not self.holds(journal):
                    self._intake.catch_up(journal, (), self._transactions.now())

    def end(self, txn: Transaction[Any], read_through: Callable[[], Mapping[str, int]]) -> None:
        """Before a commit: stop, and store what is still to be handled."""
        taken: list[Run] = []
        backlog = self._backlog
        if self.overlap is not None:
            taken = self.overlap.unfinished(txn)
            self._audit.end()
            self._transactions.aftermath()
            self._guard.clear_doubtful(read_through())
        while self._gatherer and backlog.runs and not backlog.can_be_stored:
            frames = backlog.take(self._gatherer.size).frames
            self._deliver(frames, 1, time.monotonic(), len(frames))
        backlog.save(taken)
        if self._follows and self._intake is not None:
            left = [run.frames for run in (*taken, *backlog.runs)]
            for journal in self._topics:
                begins = [
                    b for each in left if each.journal == journal for b in each.begins.tolist()
                ]
                self._intake.catch_up(journal, begins, self._transactions.now())

    def _stop(self) -> None:
        if self.overlap is not None:
            self.overlap.stop()

    def _deliver(self, frames: Frames, attempt: int, started: float, count: int) -> None:
        """They are what is left of `count` frames, on which work had `started` by then."""
        if frames:
            txn = self._transactions.begin()
            self._stop()
            txn._context.attempt = attempt
            lettering, audit = self._lettering, self._audit
            if self.overlap is not None:  # A redrive brings messages that the audit has not seen.
                audit.abandon()
            elif audit.is_due and frames.journal in self._topics and not self._guard.suspects:
                audit.begin([frames])
            if lettering is None:
                self._guard.deliver(txn, frames, self._deliver_or_fail, None)
            else:
                self._guard.deliver(txn, frames, lettering.take, lettering.set_aside)
            audit.end()
        self._transactions.aftermath()
        if self._pace is not None:
            self._pace.note(count, time.monotonic() - started)

    def _deliver_or_fail(self, txn: Transaction[Any], frames: Frames) -> None:
        context = context_of(txn)
        for decoded in self._topics[frames.journal].framing.decode(frames):
            if isinstance(decoded, Invalid):
                run_hook(self._application, "on_invalid", txn, decoded.raw, decoded.error)
                continue
            context.offer(decoded)
            try:
                run_hook(self._application, "consume_batch", txn, list(decoded.messages))
            except Exception as error:
                error.add_note(_place(context, decoded.frames))
                raise
            context.offer(None)


def _place(context: Context, frames: Frames) -> str:
    if (envelope := context.envelope()) is not None:
        return f"while consuming the message of {envelope.journal} at offset {envelope.begin}"
    return f"while consuming {frames.journal} from offset {frames.begins[0]} to {frames.ends[-1]}"
