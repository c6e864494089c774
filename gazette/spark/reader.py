"""The read-committed batch read: a task for each journal, up to its head at planning."""

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa
from pyspark.sql.datasource import DataSourceReader, InputPartition
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema
from pyspark.sql.types import StructType

from gazette.errors import InvalidInput
from gazette.message.frames import Frames
from gazette.spark.connection import Connection
from gazette.spark.decoding import JsonDecoder
from gazette.spark.inference import infer_schema
from gazette.spark.options import Options
from gazette.spark.scan import scan_committed
from gazette.spark.workers import plain_errors


@dataclass
class JournalRange(InputPartition):
    """Every attempt of a task reads the same rows, because the end is fixed."""

    journal: str
    end: int


class BatchReader(DataSourceReader):
    def __init__(self, options: Options, schema: StructType) -> None:
        self._options = options
        self._schema = schema
        self._decoder()  # Refuses a column type now, and not once in each task.

    def partitions(self) -> list[JournalRange]:
        with plain_errors(), Connection(self._options) as connection:
            ranges = _plan(connection)
        # A task costs tens of milliseconds, so empty journals get none. Spark needs at least one.
        return [each for each in ranges if each.end] or ranges[:1]

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        assert isinstance(partition, JournalRange)
        decoder = self._decoder()
        with plain_errors(), Connection(self._options) as connection:
            for frames in _scan(connection, self._options, partition):
                yield from decoder.decode(frames).to_batches()

    def _decoder(self) -> JsonDecoder:
        return JsonDecoder(to_arrow_schema(self._schema, timezone="UTC"))


def inferred_schema(options: Options) -> StructType:
    """Reads every message, as a sample could miss a field and so drop it without a word."""
    with Connection(options) as connection:
        ranges = _plan(connection)
        schema = infer_schema(f for each in ranges for f in _scan(connection, options, each))
    if not schema.names:
        raise InvalidInput(
            f"{options.title} has no committed message to infer a schema from; give a schema"
        )
    return from_arrow_schema(schema)


def _plan(connection: Connection) -> list[JournalRange]:
    return [
        JournalRange(journal, connection.call(connection.client.head(journal)))
        for journal in connection.journals(create=False)
    ]


def _scan(connection: Connection, options: Options, part: JournalRange) -> Iterator[Frames]:
    framing = options.as_topic(1).framing
    return connection.iterate(scan_committed(connection.client, part.journal, part.end, framing))
