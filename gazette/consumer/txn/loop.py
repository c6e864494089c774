"""A primary's loop: consume, commit, and answer queries in between."""

import asyncio
import functools
import math
import time
from collections.abc import Callable, Collection, Mapping, Sequence

from gazette.consumer import metrics
from gazette.consumer.query.desk import QueryDesk
from gazette.consumer.txn.committer import Commit, Committer
from gazette.consumer.txn.inbox import Inbox, LostInput
from gazette.consumer.txn.phases import OpenTransaction, Step
from gazette.consumer.txn.processor import Processor
from gazette.consumer.txn.progress import Progress
from gazette.consumer.txn.threads import ShardThread
from gazette.fragment.resets import Gap
from gazette.journal.client import JournalClient
from gazette.message.reading import Replayer
from gazette.message.sequencing.sequencer import Sequencer
from gazette.protocol.consumer_pb2 import ShardSpec
from gazette.protocol.durations import to_seconds

# A store's background threads change its files even while no input arrives.
_IDLE_MAINTENANCE_SECONDS = 1.0
_BUSY_MAINTENANCE_SECONDS = 0.02
_UNFINISHED_SECONDS = 2.0
_LAST_MAINTENANCE_SECONDS = 10.0


class TransactionLoop:
    """Pipelined: one transaction consumes while the one before it becomes durable."""

    def __init__(
        self,
        fqn: str,
        spec: Callable[[], ShardSpec],
        client: JournalClient,
        thread: ShardThread,
        processor: Processor,
        committer: Committer,
        until: Mapping[str, int] | None = None,
        selected: Collection[str] = (),
        accepted: Mapping[str, Sequence[Gap]] | None = None,
    ) -> None:
        self._meters = metrics.Meters(fqn)
        self._spec = spec
        self._thread = thread
        self._processor = processor
        self._committer = committer
        self._wake = asyncio.Event()
        self._inbox = Inbox(client, self._wake.set, until, selected, accepted)
        # Apart from the sources, so that updates do not wait behind a backlog of input.
        self._updates = Inbox(client, self._wake.set, until, selected, accepted)
        self._until, self._accepted = until, accepted or {}
        self._replayer = Replayer(client, lost=LostInput, skip=accepted)
        # A source whose backlog is still at the broker must not pass for an idle one.
        processor.heads = self._inbox.heads
        wake = functools.partial(asyncio.get_running_loop().call_soon_threadsafe, self._wake.set)
        if processor.overlap is not None:
            processor.overlap.on_change = wake
        if processor.feed is not None:
            processor.feed.start(wake)
        self._maintained_at = -math.inf  # When the store last said that it had no more to do.
        self.queries = QueryDesk(spec().id, self._wake.set)
        self.queries.passed_gaps = accepted or {}
        self._queries_took = 0.0
        self.last_commit = Commit.finished()
        self.progress = Progress(processor.read_through())
        self.unfinished_input = ""
        """Describes a last line that has been without its end for a while, if there is one."""
        self._input_at = time.monotonic()
        self.is_stopping = False

    def stop(self) -> None:
        """Commit what has been consumed, and have `run` return."""
        self.is_stopping = True
        self._wake.set()

    def head_of(self, source: str) -> int:
        return self._inbox.heads.get(source) or self._updates.heads.get(source, 0)

    def explain_input(self) -> str:
        catching_up = self._processor.lookups.explain_wait()
        return (
            self._processor.absence or self._inbox.absence or catching_up or self.unfinished_input
        )

    async def run(self) -> None:
        """Returns only after `stop`, or once all input before `until` is committed."""
        lookups = self._processor.lookups
        try:
            async with asyncio.TaskGroup() as tasks:
                readers = await self._follow(tasks, self._inbox, self._processor.sequencer)
                readers += await self._follow(tasks, self._updates, lookups.sequencer)
                lookups.await_heads(self._until or self._updates.heads, self._accepted)
                while not self._finished:
                    await self._step()
                for reader in readers:
                    reader.cancel()
            await asyncio.shield(self.last_commit.complete)
            if not self.is_stopping:
                await self._maintain(_LAST_MAINTENANCE_SECONDS)
        finally:
            self.queries.close()
            self.progress.close()
            await self._replayer.aclose()

    async def _follow(
        self, tasks: asyncio.TaskGroup, inbox: Inbox, sequencer: Sequencer
    ) -> list[asyncio.Task[None]]:
        readers = []
        for journal in sequencer.read_through():
            saved = self._processor.restored.sources.get(journal)
            await inbox.check_reaches(journal, saved.read_through if saved else 0)
            readers.append(tasks.create_task(inbox.follow(journal, sequencer.read_offset(journal))))
        return readers

    async def _step(self) -> None:
        self._wake.clear()
        if self.last_commit.complete.done():
            self.last_commit.complete.result()
        if self._processor.began_at is None:
            await self._between_transactions()
            return
        txn = self._describe(self._processor.began_at)
        match txn.step:
            case Step.CONSUME:
                await self._consume()
            case Step.COMMIT:
                await self._commit(txn)
            case Step.WAIT:
                with self._meters.stalled:
                    await self._sleep(txn.next_deadline)

    async def _between_transactions(self) -> None:
        began = time.monotonic()
        await self.queries.answer_due(self._processor, self._thread, self.last_commit.durable)
        self._queries_took = time.monotonic() - began
        if self._input_ready:
            await self._consume()
            return
        self._note_idleness()
        pause = self._until_maintenance(_IDLE_MAINTENANCE_SECONDS)
        if self._committer.is_log_backed_up:  # The next commit would wait behind more upkeep.
            pause = max(pause, _BUSY_MAINTENANCE_SECONDS)
        if pause > 0:
            with self._meters.idle:
                await self._sleep(min(pause, self._until_timer))
        else:
            await self._maintain(0.0)

    def _note_idleness(self) -> None:
        sequencer = self._processor.sequencer
        offsets = sequencer.read_through()
        # Duplicates and rollbacks start no transaction, yet someone may be waiting past them.
        if self.last_commit.succeeded:
            self._note_complete(self.last_commit)
            self.progress.advance(self._processor.read_through(), {})
        if time.monotonic() - self._input_at > _UNFINISHED_SECONDS:
            self.unfinished_input = "; ".join(
                f"the last {size} bytes of {journal}, from offset {offset}, are an unfinished "
                "message; if it is a line, append a newline"
                for journal, offset in offsets.items()
                if (size := sequencer.unfinished_bytes(journal))
            )

    async def _consume(self) -> None:
        processor = self._processor
        with self._meters.consuming:
            if processor.replay is not None:
                again = await self._replayer.read(processor.replay)
                await self._thread.run(lambda: processor.give_replay(*again))
            elif processor.starved:
                for journal, offset, data in self._inbox.take():
                    processor.give(journal, offset, data)
                    self._meters.bytes.inc(len(data))
                    self._input_at, self.unfinished_input = time.monotonic(), ""
            if processor.lookups.starved:
                for chunk in self._updates.take():
                    processor.lookups.give(*chunk)
            delivered, duplicates = processor.delivered, processor.sequencer.duplicates
            await self._thread.run(processor.consume)
            self._meters.messages.inc(processor.delivered - delivered)
            self._meters.duplicates.inc(max(processor.sequencer.duplicates - duplicates, 0))

    async def _commit(self, txn: OpenTransaction) -> None:
        with self._meters.consuming:
            await self._let_handlers_end()
        with self._meters.preparing:
            commit = self.last_commit = await self._committer.commit(self._processor)
        self._meters.follow_commit(commit.durable, commit.complete)
        commit.complete.add_done_callback(lambda _: self._wake.set())
        commit.complete.add_done_callback(lambda _: self._note_complete(commit))
        # A busy shard is never idle, so upkeep gets a share of its time.
        if self._until_maintenance(_BUSY_MAINTENANCE_SECONDS) <= 0 and not self.is_stopping:
            await self._maintain(txn.age / 2, yields=not (txn.input_ready or txn.input_coming))

    async def _let_handlers_end(self) -> None:
        """Here, since on the shard's thread the wait would use up a turn that others need."""
        if (overlap := self._processor.overlap) is not None:
            overlap.pause()
            while overlap.is_busy and not overlap.has_failed:
                self._wake.clear()
                await self._wake.wait()

    def _note_complete(self, commit: Commit) -> None:
        if commit.succeeded:
            ends = {journal: ack.result() for journal, ack in commit.acks.items()}
            self.progress.advance(commit.read_through, ends)

    async def _maintain(self, seconds: float, *, yields: bool = False) -> None:
        """At least one slice. If it `yields`, no more than the log can take without a queue."""
        store = self._processor.store

        def slices() -> bool:
            stop = time.monotonic() + seconds
            while (more := store.maintain()) and time.monotonic() < stop:
                if yields and self._committer.is_log_backed_up:
                    break
            return more

        more = await self._thread.run(slices, frees_memory=True)
        self._maintained_at = -math.inf if more else time.monotonic()

    def _until_maintenance(self, interval: float) -> float:
        return self._maintained_at + interval - time.monotonic()

    async def _sleep(self, seconds: float | None) -> None:
        if seconds is None:
            await self._wake.wait()
            return
        alarm = asyncio.get_running_loop().call_later(seconds, self._wake.set)
        try:
            await self._wake.wait()
        finally:
            alarm.cancel()

    @property
    def _finished(self) -> bool:
        processor = self._processor
        if self.is_stopping:
            return processor.began_at is None
        is_idle = not (self._input_ready or processor.holds_input) and processor.began_at is None
        return self._inbox.ended and self._updates.ended and is_idle

    @property
    def _has_input(self) -> bool:
        return self._inbox.ready or not self._processor.starved

    @property
    def _input_ready(self) -> bool:
        processor = self._processor
        has_updates = self._updates.ready or not processor.lookups.starved
        return has_updates or (self._has_input and processor.has_room) or self._until_timer <= 0

    @property
    def _until_timer(self) -> float:
        wake_at = self._processor.wake_at
        return math.inf if wake_at is None else wake_at - time.time()

    def _describe(self, began_at: float) -> OpenTransaction:
        spec = self._spec()
        awaiting_acks = self._processor.sequencer.has_pending and not spec.disable_wait_for_ack
        overlap, feed = self._processor.overlap, self._processor.feed
        # Asked first: if the handlers stop in between, then they have left something ready.
        overlapping = overlap is not None and (overlap.is_worth_waiting_for or self._has_input)
        return OpenTransaction(
            age=time.monotonic() - began_at,
            min_duration=0 if self.is_stopping else to_seconds(spec.min_txn_duration),
            max_duration=0 if self.is_stopping else to_seconds(spec.max_txn_duration),
            previous_complete=self.last_commit.complete.done(),
            input_ready=self._input_ready,
            input_coming=overlapping
            or self._inbox.behind
            or self._updates.behind
            or (feed is not None and feed.is_coming)
            or (awaiting_acks and not self._inbox.ended),
            query_waiting=bool(self.queries.due(self._processor)),
            queries_took=self._queries_took,
        )
