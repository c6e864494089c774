"""A write's traffic with the brokers: the tasks' rows, then the driver's commit."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

import pyarrow as pa

from gazette.errors import Unavailable
from gazette.journal.client import JournalClient
from gazette.message.partitions import Partitions
from gazette.message.publisher import Publisher
from gazette.rpc.loops import LoopThread
from gazette.spark.attempts import Attempt, check_age, commit_intents, rollback_intents
from gazette.spark.commits import CommitJournal, Record
from gazette.spark.encoding import JsonEncoder
from gazette.spark.write_options import WriteOptions

T = TypeVar("T")

FLUSH_BYTES = 2 << 20
# Long enough for a dead broker's journals to move.
PATIENCE_SECONDS = 60.0

_APPENDS_AT_ONCE = 16


class Sink:
    """Spark ships it between processes, so it connects anew for each call."""

    def __init__(self, options: WriteOptions, journals: Sequence[str]) -> None:
        self._options = options
        self._journals = journals

    def append_rows(self, batches: Iterable[pa.RecordBatch], query: str = "") -> Attempt:
        """Append them as pending messages of a new producer, which nothing here acknowledges."""
        topic = self._options.topic()
        partitions = Partitions(topic, self._journals)
        publisher, began_at, retried = Publisher(transactional=True), time.time(), False
        # A client without patience tells us of every append that went unanswered.
        with (
            contextlib.closing(LoopThread()) as loop,
            self._client(loop, patience=0) as hasty,
            self._client(loop) as patient,
        ):

            async def append(journal: str, content: bytes) -> None:
                nonlocal retried
                try:
                    await (patient if retried else hasty).append(journal, content)
                except Unavailable:
                    retried = True
                    await patient.append(journal, content)

            encoder = None
            for batch in batches:
                encoder = encoder or JsonEncoder(
                    batch.schema.names, partitions, self._options.target.key
                )
                publisher.update_clock(time.time_ns())
                for journal, lines in encoder.encode(batch):
                    publisher.add_encoded(journal, topic.framing, lines)
                if publisher.pending_bytes >= FLUSH_BYTES:
                    loop.call(_append_each(append, publisher.take()))
            loop.call(_append_each(append, publisher.take()))
        return Attempt(publisher.producer, began_at, publisher.ack_intents(), retried, query)

    def look_up(self, transaction: str) -> tuple[Record | None, int]:
        async def look(client: JournalClient) -> tuple[Record | None, int]:
            return await (await self._commits(client)).look_up(transaction)

        return self._call(look)

    def commit(
        self, attempts: Sequence[Attempt], write: str | int | None = None, since: int = 0
    ) -> None:
        """Make the attempts' rows visible, unless those of an earlier run of `write` count."""
        check_age(attempts, time.time())
        framing, retire = self._options.topic().framing, self._options.retire
        intents = commit_intents(attempts, framing, retire=retire)
        if write is None:
            self._call(lambda client: _append_each(client.append, intents))
            return
        producers = [attempt.producer for attempt in attempts if attempt.acks]
        proposal = Record(write=write, producers=producers, intents=intents)

        async def record_then_acknowledge(client: JournalClient) -> Record:
            commits = await self._commits(client, attempts[0].query if attempts else "")
            record = await commits.decide(proposal, since)
            await _append_each(client.append, record.intents)
            return record

        winners = set(self._call(record_then_acknowledge).producers)
        self.discard([attempt for attempt in attempts if attempt.producer not in winners])

    def discard(self, attempts: Sequence[Attempt]) -> None:
        """Spare readers the rows of attempts that no record names, nor ever will."""
        intents = rollback_intents(attempts, self._options.topic().framing)
        if intents and self._options.retire:
            self._call(lambda client: _append_each(client.append, intents))

    async def _commits(self, client: JournalClient, query: str = "") -> CommitJournal:
        commits = CommitJournal(client, self._options.commit_journal(query))
        await commits.create_like(self._journals)
        return commits

    def _call(self, action: Callable[[JournalClient], Awaitable[T]]) -> T:
        async def act(client: JournalClient) -> T:
            return await action(client)

        with contextlib.closing(LoopThread()) as loop, self._client(loop) as client:
            return loop.call(act(client))

    @contextlib.contextmanager
    def _client(
        self, loop: LoopThread, patience: float = PATIENCE_SECONDS
    ) -> Iterator[JournalClient]:
        target = self._options.target
        security = target.credentials.security()

        async def connect() -> JournalClient:
            return JournalClient(target.broker, security=security, patience=patience)

        client = loop.call(connect())
        try:
            yield client
        finally:
            loop.call(client.close())


async def _append_each(
    append: Callable[[str, bytes], Awaitable[object]], content: Mapping[str, bytes]
) -> None:
    waiting = iter(content.items())

    async def work() -> None:
        for journal, data in waiting:
            await append(journal, data)

    try:
        async with asyncio.TaskGroup() as tasks:
            for _ in range(min(_APPENDS_AT_ONCE, len(content))):
                tasks.create_task(work())
    except ExceptionGroup as group:
        raise group.exceptions[0] from None
