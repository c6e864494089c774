"""One term as a shard's primary: from recovered files to the end of its transactions."""

import asyncio
import dataclasses
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from gazette.consumer.deaths.guard import Guard
from gazette.consumer.deaths.record import DeathRecord
from gazette.consumer.lookups import Lookups, aliases_of, watch_selectors, with_selectors_now
from gazette.consumer.query.fence_check import FenceCheck
from gazette.consumer.replica.log_keeper import LogKeeper
from gazette.consumer.runtime import Runtime
from gazette.consumer.setup.ranges import range_of
from gazette.consumer.setup.scheme import ShardAssignment, recovery_log_of
from gazette.consumer.shard import Shard
from gazette.consumer.tasks import running, uninterrupted
from gazette.consumer.txn.committer import Committer, repeat_acks
from gazette.consumer.txn.loop import TransactionLoop
from gazette.consumer.txn.processor import Processor
from gazette.consumer.txn.threads import ShardThread
from gazette.errors import Fenced, InvalidInput, Unavailable
from gazette.journal.appender import Appender
from gazette.message.values import text_bytes
from gazette.protocol.consumer_pb2 import ShardSpec
from gazette.recoverylog.player import Recovered
from gazette.recoverylog.recorder import Recorder
from gazette.recoverylog.writer import LogWriter

_LONG_WAIT_SECONDS = 5.0
# Application code that is stuck must not keep its process from exiting.
_CLOSE_SECONDS = 10.0


class Primary:
    def __init__(
        self,
        runtime: Runtime,
        spec: Callable[[], ShardSpec],
        assignment: ShardAssignment,
        directory: Path,
        recovered: Recovered | None,
        until: Mapping[str, int] | None = None,
    ) -> None:
        """With `until` it is a backfill's, and ends at those offsets of its sources."""
        self._until = until
        self._runtime = runtime
        self._spec = spec
        self._assignment = assignment
        self._thread = ShardThread(spec().id, runtime.turns)
        self._appender = Appender(runtime.client)
        self._log_name = recovery_log_of(spec()) or ""
        self._log = self._recorder = self.log_keeper = None
        if recovered is not None:
            self._log = LogWriter(
                self._appender, self._log_name, recovered.author, recovered.offset
            )
            recorder = self._recorder = Recorder(recovered.fsm, recovered.author, self._log)
            self.log_keeper = LogKeeper(
                runtime,
                spec(),
                assignment,
                lambda: self._thread.run(recorder.hints),
                self._log.barrier,
            )
        self._committer = Committer(self._thread, self._appender, self._log)
        self._min_offsets = {source.journal: source.min_offset for source in spec().sources}
        fqn = runtime.view.item_key(spec().id)
        self.key_range = range_of(spec())
        self._shard = Shard(
            spec().id, fqn, tuple(self._min_offsets), directory, self._recorder, self.key_range
        )
        self._has_started = asyncio.Event()
        # A backfill has no keeper, and Spark bounds its attempts.
        self._deaths = DeathRecord(runtime, assignment) if until is None else None
        self._lookups: Lookups = {}
        self._processor: Processor | None = None
        self.transactions: TransactionLoop | None = None
        self.read_through: Mapping[str, int] = {}
        """How far its commits have come in each source, also after its end."""

    async def run(self, on_started: Callable[[], None]) -> None:
        """Ends with the store closed; without `until` or `stop`, only by an exception."""
        try:
            await self._serve(on_started)
        finally:
            self.transactions = None
            await uninterrupted(self._close(), _CLOSE_SECONDS)

    def stop(self) -> None:
        """End the term with its next commit."""
        if self.transactions is not None:
            self.transactions.stop()

    async def split_refusal(self) -> str:
        """Why the application's state cannot be divided, if it cannot."""
        await self._has_started.wait()
        if self.transactions is None:
            raise Unavailable(f"the primary of shard {self._shard.id} stopped")
        answer = await self.transactions.queries.call(
            "the check of its split", lambda each: text_bytes(each.split_refusal() or ""), {}
        )
        return answer.decode(errors="replace")

    @property
    def journals(self) -> list[str]:
        """All that the shard reads or writes."""
        read = [*self._shard.sources, *aliases_of(self._lookups)]
        return [self._log_name, *read, *self._runtime.output_journals]

    @property
    def remarks(self) -> str:
        """Whether it is saturated, and what its layers say, such as what they have left out."""
        if (processor := self._processor) is None:
            return ""
        return "; ".join(filter(None, [processor.load.remark, processor.remarks]))

    @property
    def busy(self) -> float:
        return self._processor.load.busy if self._processor else 0.0

    @property
    def absence(self) -> str:
        return self._processor.absence if self._processor else ""

    @property
    def consumed(self) -> int:
        """How many messages this term has given to the application."""
        return self._processor.delivered if self._processor else 0

    @property
    def heads(self) -> Mapping[str, int]:
        """Where each source ended when it was last heard from, also after this term's end."""
        return self._processor.heads if self._processor else {}

    @property
    def written_at(self) -> float | None:
        return self._processor.written_at if self._processor else None

    @property
    def dead_letters(self) -> int | None:
        return self._processor.dead_letters if self._processor else None

    def explain_wait(self) -> str:
        """What the shard has been waiting on for too long, if anything."""
        if self._processor and (text := self._processor.hooks.explain(_LONG_WAIT_SECONDS)):
            return text
        if place := self._thread.stuck_at(_LONG_WAIT_SECONDS):
            return f"it has been in {place} for over {_LONG_WAIT_SECONDS:g}s"
        if self.transactions is None:
            return self._deaths.note if self._deaths else ""
        commit = self.transactions.last_commit
        if commit.complete.done() or time.monotonic() - commit.started_at < _LONG_WAIT_SECONDS:
            return self.transactions.explain_input()
        journals = [journal for journal, ack in commit.acks.items() if not ack.done()]
        journals += [] if commit.durable.done() else [self._log_name]
        return (
            f"a commit waits for appends to {', '.join(journals)}; "
            f"check the brokers at {self._runtime.client.address}"
        )

    async def _close(self) -> None:
        # Appends end first: the store's thread may be waiting for room in their queues.
        if self._log is not None:
            self._log.close()
        await self._appender.close()
        if self._processor is not None:
            self._processor.hooks.interrupt()
        try:
            await self._thread.run(self._close_store)
        finally:
            self._thread.close()
            if self._deaths is not None:
                await self._deaths.close()

    async def _serve(self, on_started: Callable[[], None]) -> None:
        client = self._runtime.client
        handed_over = self._recorder.hints() if self._recorder else None
        self._lookups = await with_selectors_now(client, self._runtime.wiring.lookups)
        guard = await self._deaths.open(self._thread.ident) if self._deaths else None
        processor = await self._thread.run(lambda: self._open_store(guard))
        await self._confirm_assignment()
        resets, outputs = self._runtime.resets, self._runtime.output_journals
        self.read_through = processor.read_through()
        accepted = await resets.begin_term(
            self._runtime.view,
            self._shard.id,
            self.read_through,
            outputs,
            processor.restored.sources,
        )
        # Before anything new: the first commit overwrites these, and they roll back what
        # the old primary published past its last commit.
        await repeat_acks(client, processor.restored.ack_intents)
        loop = TransactionLoop(
            self._shard.fqn,
            self._spec,
            client,
            self._thread,
            processor,
            self._committer,
            self._until,
            self._selected(),
            accepted.gaps,
        )
        self.transactions, self.read_through = loop, loop.progress.read_through
        self._has_started.set()
        on_started()
        chores = [self._deaths.drop_the_passed(lambda: loop.last_commit)] if self._deaths else []
        chores.append(resets.watch(outputs, accepted))
        if self._until is None:
            chores.append(watch_selectors(client, self._lookups))
        if self._log is not None:
            loop.queries.fence = FenceCheck(self._log)
            chores.append(loop.queries.fence.run())
        if self.log_keeper is not None and handed_over is not None:
            chores.append(self.log_keeper.run(handed_over))
        async with running(*chores):
            await loop.run()
        if self.log_keeper is not None and not loop.is_stopping:
            await self.log_keeper.write_hints()

    async def _confirm_assignment(self) -> None:
        """Once we hold the fences. Had a successor split the shard, our range would be wrong."""
        ours = self._assignment
        held = await self._runtime.view.etcd.get(ours.key)
        if held is None or held.create_revision != ours.create_revision:
            raise Fenced(f"its assignment to {ours.suffix} has ended")

    def _selected(self) -> list[str]:
        wiring, lookups = self._runtime.wiring, self._lookups
        sources = [j for j in self._shard.sources if wiring.topic_for(j).selector]
        return sources + [j for j, of in aliases_of(lookups).items() if lookups[of].topic.selector]

    def _open_store(self, guard: Guard | None) -> Processor:
        # Kept from the thread itself, so that a store opened after a cancellation is closed too.
        self._processor = Processor(
            dataclasses.replace(self._runtime.wiring, lookups=self._lookups),
            self._shard,
            self._committer.send,
            self._min_offsets,
            backfilling=self._until is not None,
            guard=guard,
        )
        if self._recorder is None and not self._processor.store.external:
            raise InvalidInput(
                f"shard {self._shard.id} has no recovery log, so each restart would lose its "
                "store and consume everything again; give its spec a recovery_log_prefix"
            )
        return self._processor

    def _close_store(self) -> None:
        if self._processor is not None:
            self._processor.close()
