"""The order in which a transaction's outputs, state and ACKs become durable."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from typing import Any, Protocol, TypeVar

from gazette.consumer.txn.processor import Processor
from gazette.errors import NotFound
from gazette.journal.appender import Appender
from gazette.journal.appending import AppendClient
from gazette.protocol.consumer_pb2 import Checkpoint
from gazette.recoverylog.writer import LogWriter
from gazette.store.contract import Store

_log = logging.getLogger(__name__)

T = TypeVar("T")

# Asking the loop whether the output queues have room costs the shard's thread a wait.
_BYTES_BETWEEN_CHECKS = 2 << 20


class Runner(Protocol):
    """Runs blocking calls off the loop: a ShardThread, or in the harness the test's own thread."""

    async def run(self, call: Callable[[], T], *, frees_memory: bool = False) -> T: ...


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

    @classmethod
    def finished(cls) -> "Commit":
        return cls(_already_done(), {}, {})


class Committer:
    """Build it on the event loop."""

    def __init__(self, thread: Runner, appender: Appender, log: LogWriter | None) -> None:
        self._thread = thread
        self._appender = appender
        self._log = log
        self._loop = asyncio.get_running_loop()
        self._sent_unchecked = 0

    @property
    def is_log_backed_up(self) -> bool:
        return self._log is not None and self._log.is_backed_up

    def queue(self, batches: dict[str, bytes]) -> None:
        """Queue pending outputs, from the shard's thread."""

        def append() -> None:
            for journal, data in batches.items():
                self._appender.append(journal, data)

        # Callbacks run in order, so these are queued before `commit` hears that `prepare` ended.
        self._loop.call_soon_threadsafe(append)

    def send(self, batches: dict[str, bytes]) -> None:
        """As `queue`, but blocks while the queues are full."""
        self.queue(batches)
        self._sent_unchecked += sum(map(len, batches.values()))
        if self._sent_unchecked >= _BYTES_BETWEEN_CHECKS:
            self._sent_unchecked = 0
            asyncio.run_coroutine_threadsafe(self._appender.room(), self._loop).result()

    async def commit(self, processor: Processor) -> Commit:
        """Only once the previous commit is complete, so that every retry of its ACKs is known."""
        retried = self._appender.take_retried()
        checkpoint = await self._thread.run(lambda: processor.prepare(retried), frees_memory=True)
        await self._put_outputs_first(processor.store)
        durable = await self._commit_under_fence(processor.store, checkpoint)
        acks = self._acknowledge(processor.outputs.acks, after=durable)
        commit = Commit(durable, acks, processor.read_through())
        if (on_durable := processor.on_durable) is not None:
            commit.complete.add_done_callback(lambda _: on_durable() if commit.succeeded else None)
        return commit

    async def _put_outputs_first(self, store: Store) -> None:
        """Once the checkpoint is durable, nobody will publish them again."""
        log = self._log
        outputs = self._appender.outstanding(excluding=log.name if log else "")
        if log is None or store.external:
            await asyncio.shield(asyncio.gather(*outputs))
        else:
            log.hold_until(outputs)

    async def _commit_under_fence(
        self, store: Store, checkpoint: Checkpoint
    ) -> asyncio.Future[Any]:
        """An external store checks a fence of its own; every append to the log checks the log's."""
        await self._thread.run(lambda: store.commit(checkpoint), frees_memory=True)
        return _already_done() if self._log is None else self._log.barrier()

    def _acknowledge(
        self, acks: Mapping[str, bytes], after: asyncio.Future[Any]
    ) -> dict[str, asyncio.Future[int]]:
        """ACKs wait, but queue now, so that the next transaction's outputs follow them."""
        return {
            journal: self._appender.append(journal, ack, after=[after])
            for journal, ack in acks.items()
        }


async def repeat_acks(client: AppendClient, intents: Mapping[str, bytes]) -> None:
    """Write a recovered checkpoint's ACKs, which its author may not have lived to write.

    Only once the author is fenced: they would roll back anything that it went on to commit.
    """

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
