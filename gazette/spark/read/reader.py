"""The batch read, up to each journal's head at planning, and the tasks that streams share."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
from pyspark.sql.datasource import DataSourceReader, InputPartition
from pyspark.sql.types import StructType

from gazette.errors import InvalidInput
from gazette.protocol.labels import CSV
from gazette.spark.columns.declared import with_declarations
from gazette.spark.columns.formats import declared_schema, decoder_for, infer_schema
from gazette.spark.columns.recorded import recorded_schema
from gazette.spark.columns.rows import METADATA, RowBuilder, data_columns, within_times
from gazette.spark.connection import Connection
from gazette.spark.read.options import ReadOptions, parse_read_options
from gazette.spark.read.planning import Timeline, plan_tasks
from gazette.spark.read.ranges import batch_ranges
from gazette.spark.read.records import as_recorded, record_of
from gazette.spark.read.scan import connect, scan
from gazette.spark.read.slices import Slice
from gazette.spark.versions import arrow_schema, spark_schema
from gazette.spark.worker_errors import plain_errors

# Each batch costs the JVM time, whatever its size.
_BATCH_BYTES, _BATCH_ROWS = 2 << 20, 1 << 16


@dataclass
class Task(InputPartition):
    slices: list[Slice]


class TaskReader:
    def __init__(
        self, given: Mapping[str, str], known: tuple[str, ...], schema: StructType, cores: int
    ) -> None:
        self._given, self._known = dict(given), known
        self._schema = schema
        self._cores = cores

    @functools.cached_property
    def _options(self) -> ReadOptions:
        options = parse_read_options(self._given, self._known)
        columns = data_columns(arrow_schema(self._schema), options)
        return replace(options, columns=tuple(columns.names))

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        assert isinstance(partition, Task)
        yield from _joined(self._batches(partition))

    def _batches(self, task: Task) -> Iterator[pa.RecordBatch]:
        builder = functools.cache(self._builder)
        with plain_errors(), connect(self._options) as connection:
            for part in task.slices:
                for frames in scan(connection, self._options, part):
                    yield from builder(part.content_type).batches(frames)

    def _tasks(self, ranges: Sequence[tuple[Slice, Timeline]]) -> list[Task]:
        options = self._options
        planned = plan_tasks(
            ranges, committed=options.committed, cores=self._cores, tasks=options.tasks
        )
        return list(map(Task, planned))

    def _check_schema(self, content_types: Iterable[str]) -> None:
        """Refuses a column at planning, and not once in each task."""
        for content_type in set(content_types):
            self._builder(content_type)

    def _builder(self, content_type: str) -> RowBuilder:
        schema, options, record = arrow_schema(self._schema), self._options, None
        if content_type == CSV:
            with connect(options) as connection:
                record = record_of(connection, options.location)
        decoder = decoder_for(content_type, data_columns(schema, options), options, record)
        return RowBuilder(schema, decoder, options)


class BatchReader(TaskReader, DataSourceReader):
    def partitions(self) -> list[Task]:
        with plain_errors(), connect(self._options) as connection:
            ranges = batch_ranges(connection, self._options)
            self._check_schema(whole.content_type for whole, _ in ranges)
        # Of no partitions Spark would make one of its own, and pass that to read().
        return self._tasks(ranges) or [Task([])]


def _joined(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    parts: list[pa.RecordBatch] = []
    size = rows = 0
    for batch in batches:
        parts.append(batch)
        size, rows = size + batch.get_total_buffer_size(), rows + len(batch)
        if size >= _BATCH_BYTES or rows >= _BATCH_ROWS:
            yield from pa.Table.from_batches(parts).combine_chunks().to_batches()
            parts, size, rows = [], 0, 0
    if parts:
        yield from pa.Table.from_batches(parts).combine_chunks().to_batches()


def default_schema(options: ReadOptions) -> StructType:
    schema = _found_schema(options)
    added = list(METADATA) if options.include_metadata else []
    if options.mode == "PERMISSIVE":
        added.append(pa.field(options.corrupt_column, pa.string()))
    fields = [field for field in schema if field.name not in {each.name for each in added}]
    return spark_schema(pa.schema(fields + added))


def _found_schema(options: ReadOptions) -> pa.Schema:
    if options.message_type and not options.location.paths:
        return declared_schema(options)
    with connect(options) as connection:
        if connection.bucket:  # Through a broker, a UUID field that is not named stays a column.
            options = as_recorded(connection, options)
        if options.message_type:
            return declared_schema(options)
        record = connection.bucket and record_of(connection, options.location)
        # Any other record may lack fields that the messages have.
        if record and record.schema and record.has_writer and not record.may_be_mixed:
            return with_declarations(recorded_schema(record.schema), record.schema)
        return _inferred_schema(connection, options)


def _inferred_schema(connection: Connection, options: ReadOptions) -> pa.Schema:
    """Reads every message, as a sample could miss a field and so drop it without a word."""
    if options.starting_offsets == "latest":
        raise InvalidInput("startingOffsets=latest leaves nothing to infer from; give a schema")
    parts = [whole for whole, _ in batch_ranges(connection, options)]
    content_type, *others = sorted({part.content_type for part in parts})
    if others:
        raise InvalidInput(
            f"{options.location.title} holds both {content_type} and {others[0]}; give a schema"
        )
    pieces = (
        within_times(frames, options)
        for part in parts
        for frames in scan(connection, options, part)
    )
    schema = infer_schema(content_type, filter(len, pieces), options)
    if not schema.names:
        raise InvalidInput(
            f"{options.location.title} has no committed message to infer a schema from; "
            "give a schema"
        )
    return schema
