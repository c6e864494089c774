"""The writers that Spark calls.

Each task attempt appends pending messages under a producer of its own. Spark hands the driver the
result of one attempt for each task, and the driver acknowledges those. The rows of a failed,
repeated or speculative attempt thus stay invisible for good.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql.datasource import DataSourceArrowWriter, WriterCommitMessage
from pyspark.sql.types import StructType

from gazette.errors import InvariantError
from gazette.spark.versions import DataSourceStreamArrowWriter, arrow_schema
from gazette.spark.worker_errors import plain_errors
from gazette.spark.write.attempts import Attempt
from gazette.spark.write.options import WriteOptions
from gazette.spark.write.sink import Sink

Results = Sequence[WriterCommitMessage | None]


@dataclass
class TaskResult(WriterCommitMessage):
    attempt: Attempt


class BatchWriter(DataSourceArrowWriter):
    def __init__(self, options: WriteOptions, schema: StructType) -> None:
        self._sink = _open_sink(options, schema)
        self._transaction = options.transaction
        self._recorded, self._since = False, 0
        if options.transaction is not None:
            record, self._since = self._sink.look_up(options.transaction)
            self._recorded = record is not None

    def write(self, iterator: Iterator[pa.RecordBatch]) -> TaskResult:
        with plain_errors():
            # The rows of a rerun would never show, yet they would fill the journals.
            return TaskResult(self._sink.append_rows(iterator, only_tally=self._recorded))

    def commit(self, messages: Results) -> None:
        with plain_errors():
            self._sink.commit(_attempts(messages), self._transaction, self._since)

    def abort(self, messages: Results) -> None:
        _abort(self._sink, messages)


class StreamWriter(DataSourceStreamArrowWriter):
    """Spark builds a new one to commit, so all that a commit needs travels in the results."""

    def __init__(self, options: WriteOptions, schema: StructType) -> None:
        self._sink = _open_sink(options, schema)

    def write(self, iterator: Iterator[pa.RecordBatch]) -> TaskResult:
        context = TaskContext.get()
        query = context and context.getLocalProperty("sql.streaming.queryId")
        if not query:
            raise InvariantError("Spark did not tell a streaming task the id of its query")
        with plain_errors():
            return TaskResult(self._sink.append_rows(iterator, query))

    def commit(self, messages: Results, batchId: int) -> None:
        if messages:
            with plain_errors():
                self._sink.commit(_attempts(messages), batchId)

    def abort(self, messages: Results, batchId: int) -> None:
        _abort(self._sink, messages)


def _open_sink(options: WriteOptions, schema: StructType) -> Sink:
    columns = arrow_schema(schema)
    return Sink(options, columns)


def _attempts(messages: Results) -> list[Attempt]:
    return [message.attempt for message in messages if isinstance(message, TaskResult)]


def _abort(sink: Sink, messages: Results) -> None:
    # With every result at hand, it was the commit that failed, perhaps after its commit point.
    if None in messages:
        with plain_errors():
            sink.discard(_attempts(messages))
