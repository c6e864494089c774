"""Runs the real Committer in memory, and names each step at which a crash could stop it.

Nothing here knows the order of a commit. Of the appends in flight, ACKs land first, then the
recovery log's, and outputs last. That is the wrong way round, so only the Committer's own
dependencies keep the order right, and a crash shows any that it lacks.
"""

import asyncio
import itertools
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping

from gazette.consumer.txn import committer
from gazette.consumer.txn.processor import Processor
from gazette.journal.appender import Appender
from gazette.recoverylog.handoff import Recovered
from gazette.recoverylog.memory import MemoryLog
from gazette.recoverylog.writer import LogWriter
from gazette.testing.journals import Journals
from gazette.testing.loop import SteppedLoop
from gazette.testing.network import Network

AfterStep = Callable[[str], None]


class SteppedCommitter:
    """Of one term as a shard's primary. Build it on the loop."""

    def __init__(
        self, loop: SteppedLoop, journals: Journals, log: MemoryLog, won: Recovered
    ) -> None:
        self._loop = loop
        self._network = Network(journals, log)
        self._appender = Appender(self._network)
        # The loop stands still while the shard works, so the shard must never wait for room.
        self.log = LogWriter(
            self._appender, log.name, won.author, won.offset, max_unfinished_bytes=sys.maxsize
        )
        self._committer = committer.Committer(loop, self._appender, self.log)
        self._unwritten: Counter[str] = Counter()  # Batches of outputs, by journal.

    def close(self) -> None:
        """What has not landed is lost."""
        self.log.close()
        self._loop.complete(self._appender.close())

    def send(self, batches: dict[str, bytes]) -> None:
        self._unwritten.update(batches.keys())
        self._committer.queue(batches)

    def repeat_acks(self, intents: Mapping[str, bytes]) -> None:
        self._flush_log()
        self._loop.complete(committer.repeat_acks(self._network, intents), self._network.land_all)

    def commit(self, processor: Processor, after_step: AfterStep) -> None:
        """Commit, and let the store do its upkeep. `after_step` may raise."""
        self._flush_log()
        log_steps = _numbered("log write")
        outputs_are_written = False

        def go_on() -> bool:
            nonlocal outputs_are_written
            if not outputs_are_written and not self._unwritten.total():
                outputs_are_written = True
                after_step("its outputs were written")
            return self._land_next(log_steps, after_step)

        if processor.store.external:
            after_step("it had consumed its input")
        self._loop.complete(self._commit(processor), go_on)
        if processor.store.external:
            after_step("its store had committed")
        while processor.store.maintain():
            pass
        self._flush_log(after_step)

    async def _commit(self, processor: Processor) -> None:
        commit = await self._committer.commit(processor)
        await asyncio.shield(commit.complete)

    def _land_next(self, log_steps: Iterator[str], after_step: AfterStep) -> bool:
        others = sorted(self._network.in_flight.keys() - {self.log.name})
        acks = [journal for journal in others if not self._unwritten[journal]]
        if not acks and self._land_log(log_steps, after_step):
            return True
        for journal in acks or others:
            for _ in self._network.land(journal):
                if self._unwritten[journal]:
                    self._unwritten[journal] -= 1
                else:
                    after_step(f"its ACK to {journal}")
        return bool(others)

    def _land_log(self, steps: Iterator[str], after_step: AfterStep) -> bool:
        if self.log.name not in self._network.in_flight:
            return False
        for _ in self._network.land(self.log.name):
            after_step(next(steps))
        return True

    def _flush_log(self, after_step: AfterStep = lambda _: None) -> None:
        """Land what the store has written outside a commit."""
        steps = _numbered("the store's upkeep made log write")
        self._loop.run_until_idle()
        while self._land_log(steps, after_step):
            self._loop.run_until_idle()


def _numbered(step: str) -> Iterator[str]:
    return (f"{step} {number}" for number in itertools.count(1))
