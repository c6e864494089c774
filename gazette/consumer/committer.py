"""The order in which a transaction's outputs, state and ACKs become durable."""

import asyncio
import logging
import time
from collections.abc import Mapping
from typing import Any

from gazette.consumer import metrics
from gazette.consumer.processor import Processor
from gazette.consumer.threads import ShardThread
from gazette.errors import NotFound
from gazette.journal.appender import Appender
from gazette.journal.client import JournalClient
from gazette.recoverylog.writer import LogWriter

_log = logging.getLogger(__name__)


class Commit:
    """A commit that has begun. It finishes in the background."""

    def __init__(
        self,
        durable: asyncio.Future[Any],
        acks: dict[str, asyncio.Future[int]],
        read_through: dict[str, int],
    ) -> None:
        self.read_through = read_through
        self.started_at = time.monotonic()
        self.durable = durable
        self.acks = acks
        self.complete: asyncio.Future[Any] = asyncio.gather(durable, *acks.values())
        # The shard's loop raises the failure; after its end, nobody is left to.
        self.complete.add_done_callback(lambda future: future.cancelled() or future.exception())

    @property
    def succeeded(self) -> bool:
        complete = self.complete
        return complete.done() and not complete.cancelled() and complete.exception() is None

    def time_phases(self, meters: metrics.Meters) -> None:
        since = self.started_at

        def end(phase: metrics.Phase) -> None:
            nonlocal since
            began, since = since, time.monotonic()
            phase.add(since - began)

        meters.transactions.inc()
        self.durable.add_done_callback(lambda _: end(meters.committing))
        self.complete.add_done_callback(lambda _: end(meters.acknowledging))

    @classmethod
    def finished(cls) -> "Commit":
        return cls(_already_done(), {}, {})


class Committer:
    def __init__(
        self, thread: ShardThread, appender: Appender, log: LogWriter | None, log_name: str
    ) -> None:
        self._thread = thread
        self._appender = appender
        self._log = log
        self._log_name = log_name

    async def commit(self, processor: Processor) -> Commit:
        """Only once the previous commit is complete."""
        checkpoint = await self._thread.run(processor.prepare, frees_memory=True)
        outputs = self._appender.outstanding(excluding=self._log_name)

        # Outputs first: once the checkpoint is durable, nobody will publish them again.
        if self._log is None or processor.store.external:
            await asyncio.shield(asyncio.gather(*outputs))
        else:
            self._log.hold_until(outputs)
        await self._thread.run(lambda: processor.store.commit(checkpoint), frees_memory=True)
        durable = _already_done() if self._log is None else self._log.barrier()

        # ACKs wait for the commit but queue now: an ACK would discard messages that overtook it.
        acks = {
            journal: self._appender.append(journal, intent, after=[durable])
            for journal, intent in checkpoint.ack_intents.items()
        }
        return Commit(durable, acks, processor.sequencer.read_through())


async def repeat_acks(client: JournalClient, intents: Mapping[str, bytes]) -> None:
    """Write a recovered checkpoint's ACKs, which its author may not have lived to write."""

    async def repeat(journal: str, intent: bytes) -> None:
        try:
            await client.append(journal, intent)
        except NotFound:
            _log.warning("output journal %s no longer exists; dropping its last ACK", journal)

    async with asyncio.TaskGroup() as tasks:
        for journal, intent in intents.items():
            tasks.create_task(repeat(journal, intent))


def _already_done() -> asyncio.Future[Any]:
    future = asyncio.get_running_loop().create_future()
    future.set_result(None)
    return future
