"""A write's traffic with the brokers: the tasks' rows, then the driver's commit."""

import logging
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence

import pyarrow as pa

from gazette.errors import GazetteError, Unavailable
from gazette.message.publisher import Publisher
from gazette.spark.connection import Connection, for_each
from gazette.spark.write.attempts import (
    Attempt,
    Tally,
    check_age,
    commit_intents,
    rollback_intents,
)
from gazette.spark.write.commits import CommitJournal, Record
from gazette.spark.write.encoding import Encoder
from gazette.spark.write.options import WriteOptions
from gazette.spark.write.target import resolve_target

_log = logging.getLogger(__name__)

FLUSH_BYTES = 2 << 20
# Long enough for a dead broker's journals to move.
PATIENCE_SECONDS = 60.0


class Sink:
    """Spark ships it between processes, so it connects anew for each call."""

    def __init__(self, options: WriteOptions, schema: pa.Schema) -> None:
        with Connection(options.location) as connection:
            self._target = connection.call(resolve_target(connection.client, options, schema))
        self._options, self.journals = self._target.options, self._target.journals

    def append_rows(
        self, batches: Iterable[pa.RecordBatch], query: str = "", *, only_tally: bool = False
    ) -> Attempt:
        """Append them as pending messages of a new producer, which nothing here acknowledges."""
        encoder = Encoder(self._target)
        publisher, began_at, retried = Publisher(transactional=True), time.time(), False
        with self._connect() as connection:
            # A client without patience tells us of every append that went unanswered.
            patient, hasty = connection.client, connection.open_client(patience=0)

            async def append(journal: str, content: bytes) -> None:
                nonlocal retried
                try:
                    await (patient if retried else hasty).append(journal, content)
                except Unavailable:
                    retried = True
                    await patient.append(journal, content)

            tally = Tally()
            for batch in batches:
                publisher.update_clock(time.time_ns())
                for journal, encoded in encoder.encode(batch):
                    if query or self._options.transaction is not None:
                        tally += Tally.of(encoded)
                    if only_tally:
                        continue
                    if isinstance(encoded, bytes):
                        publisher.add_encoded(journal, encoder.framing, encoded)
                    else:
                        publisher.add_frames(journal, encoder.framing, b"".join(encoded))
                if publisher.pending_bytes >= FLUSH_BYTES:
                    connection.call(_append_each(append, publisher.take()))
            connection.call(_append_each(append, publisher.take()))
        return Attempt(publisher.producer, began_at, publisher.ack_intents(), retried, query, tally)

    def look_up(self, transaction: str) -> tuple[Record | None, int]:
        with self._connect() as connection:
            return connection.call(self._commits(connection).look_up(transaction))

    def commit(
        self, attempts: Sequence[Attempt], write: str | int | None = None, since: int = 0
    ) -> None:
        """Make the attempts' rows visible, unless those of an earlier run of `write` count."""
        check_age(attempts, time.time())
        framing, retire = self._target.framing(), self._options.retire
        intents = commit_intents(attempts, framing, retire=retire)
        winners = [attempt.producer for attempt in attempts if attempt.acks]
        with self._connect() as connection:
            if write is not None:
                commits = self._commits(connection, attempts[0].query if attempts else "")
                tally = sum((attempt.tally for attempt in attempts), Tally())
                proposal = Record(write=write, producers=winners, intents=intents, tally=tally)
                record = connection.call(commits.decide(proposal, since))
                winners, intents = record.producers, record.intents
                if record.tally is not None and record.tally != tally:
                    _warn_of_other_rows(self._options, write, record.tally, tally)
            try:
                connection.call(_append_each(connection.client.append, intents))
            except GazetteError as error:
                if write is not None:
                    raise
                raise type(error)(
                    f"{error}. Some journals may have committed their rows, and as this write has "
                    "no transactionId, running it again would write those twice"
                ) from None
        losers = {attempt.producer for attempt in attempts}.difference(winners)
        self.discard([attempt for attempt in attempts if attempt.producer in losers])

    def discard(self, attempts: Sequence[Attempt]) -> None:
        """Spare readers the rows of attempts that no record names, nor ever will."""
        intents = rollback_intents(attempts, self._target.framing())
        if intents and self._options.retire:
            with self._connect() as connection:
                connection.call(_append_each(connection.client.append, intents))

    def _commits(self, connection: Connection, query: str = "") -> CommitJournal:
        commits = CommitJournal(connection.client, self._options.commit_journal(query))
        connection.call(commits.create_like(self.journals))
        return commits

    def _connect(self) -> Connection:
        return Connection(self._options.location, patience=PATIENCE_SECONDS)


def _warn_of_other_rows(options: WriteOptions, write: str | int, first: Tally, now: Tally) -> None:
    """No error, as a true rerun differs too if its rows depend on time or chance."""
    if isinstance(write, str):
        what, advice = f"transactionId {write!r}", "If they are new data, give them a new id"
    else:
        what = f"batch {write} of this query"
        advice = "If its checkpoint folder is an older copy, rows are lost or will repeat"
    _log.warning(
        "%s has committed %d rows to %s before, so the %d rows of this run are NOT written, "
        "though they differ. %s",
        *(what, first.rows, options.location.title, now.rows, advice),
    )


async def _append_each(
    append: Callable[[str, bytes], Awaitable[object]], content: Mapping[str, bytes]
) -> None:
    await for_each(content, lambda journal: append(journal, content[journal]))
