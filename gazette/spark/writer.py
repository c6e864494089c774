"""The batch write, which is one transaction for each task attempt.

An attempt appends pending messages under a producer of its own and never acknowledges them.
Spark hands the driver the result of one attempt for each task, and the driver acknowledges
those. The rows of a failed, repeated or speculative attempt thus stay invisible for good.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa
from pyspark.sql.datasource import DataSourceArrowWriter, WriterCommitMessage
from pyspark.sql.pandas.types import to_arrow_schema
from pyspark.sql.types import StructType

from gazette.message.partitions import Partitions
from gazette.message.publisher import Publisher
from gazette.spark.connection import Connection
from gazette.spark.encoding import JsonEncoder, check_columns
from gazette.spark.options import Options
from gazette.spark.workers import plain_errors

FLUSH_BYTES = 2 << 20


@dataclass
class AckIntents(WriterCommitMessage):
    by_journal: dict[str, bytes]


class BatchWriter(DataSourceArrowWriter):
    def __init__(self, options: Options, schema: StructType) -> None:
        check_columns(to_arrow_schema(schema, timezone="UTC"), options.key)
        self._options = options
        self._columns = schema.names
        # Resolved once, so that every task maps a key to the same journal.
        with Connection(options) as connection:
            self._journals = connection.journals(create=True)

    def write(self, iterator: Iterator[pa.RecordBatch]) -> AckIntents:
        topic = self._options.as_topic(len(self._journals))
        encoder = JsonEncoder(self._columns, Partitions(topic, self._journals), self._options.key)
        publisher = Publisher(transactional=True)
        with plain_errors(), Connection(self._options) as connection:
            for batch in iterator:
                publisher.update_clock(time.time_ns())
                for journal, lines in encoder.encode(batch):
                    publisher.add_encoded(journal, topic.framing, lines)
                if publisher.pending_bytes >= FLUSH_BYTES:
                    connection.append(publisher.take())
            connection.append(publisher.take())
        return AckIntents(publisher.ack_intents())

    def commit(self, messages: list[WriterCommitMessage | None]) -> None:
        intents: dict[str, bytes] = {}
        for message in messages:
            assert isinstance(message, AckIntents)
            for journal, intent in message.by_journal.items():
                intents[journal] = intents.get(journal, b"") + intent
        with plain_errors(), Connection(self._options) as connection:
            connection.append(intents)

    def abort(self, messages: list[WriterCommitMessage | None]) -> None:
        """Nothing to undo. Spark also calls this when a commit fails after some of its ACKs."""
