"""The batches of Gazette's stream, for a table that keeps the stream's offset itself.

Spark takes a stream's offset only from a checkpoint folder. So the driver plans each batch, and
reads it as a batch source. The stream that Spark runs has no rows, and only says when to look.
"""

import json
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.datasource import (
    DataSource,
    DataSourceReader,
    DataSourceStreamReader,
    InputPartition,
)
from pyspark.sql.types import LongType, StructField, StructType

from gazette.message.frames import Frames
from gazette.message.record.validation import type_of
from gazette.protocol.labels import AVRO, JSON_LINES
from gazette.spark.columns.avro_decoding import readable_lines
from gazette.spark.columns.declared import with_declarations
from gazette.spark.columns.inference import widen
from gazette.spark.columns.rows import within_times
from gazette.spark.columns.schemas import type_schema
from gazette.spark.connection import Connection, for_each
from gazette.spark.lake import tails
from gazette.spark.lake.feed import with_metadata
from gazette.spark.read import ranges
from gazette.spark.read.options import STREAM_OPTIONS, ReadOptions
from gazette.spark.read.planning import Timeline
from gazette.spark.read.reader import Task, TaskReader, default_schema
from gazette.spark.read.records import as_recorded, record_of
from gazette.spark.read.scan import scan
from gazette.spark.read.slices import Slice
from gazette.spark.read.stream_offsets import batch_slices, from_json, in_commit_order
from gazette.spark.read.stream_reader import IDLE_SECONDS, StreamReader
from gazette.spark.sessions import count_cores
from gazette.spark.versions import spark_schema
from gazette.spark.worker_errors import plain_errors

Offset = dict[str, Any]

ORDER = "_gazette_order"
"""A last column of this name rises, within a journal, in the order in which messages commit."""

_FORMAT = "gazette_sync"
# A fragment that was awaited can arrive without moving any head.
_LOOK_SECONDS = 60


class Planner(StreamReader):
    def __init__(self, options: Mapping[str, str]) -> None:
        super().__init__(options, with_metadata(StructType()), cores=1)
        self._goals: dict[str, int] = {}
        self.pause: float = IDLE_SECONDS
        """Between two looks at journals that have not grown."""

    def aim(self, *, is_last: bool = False) -> dict[str, int]:
        """Go as far as the heads are now. What is late fails a last run, and any other waits."""
        with self._connect() as connection:
            whole = is_last and not self._options.allow_gaps
            self._goals = ranges.heads(connection, self._journals(connection), whole=whole)
            self.pause = connection.bucket.pause if connection.bucket else IDLE_SECONDS
        self._targets = self._goals if is_last else None
        return self._goals

    def end_after(self, start: Offset) -> Offset:
        reached = {journal: each.offset for journal, each in (from_json(start) or {}).items()}
        if reached and self._targets is None:
            is_behind = (reached.get(journal, -1) < goal for journal, goal in self._goals.items())
            if not any(is_behind):
                return start
        end = self.latestOffset(start, self.getDefaultReadLimit())
        known = self._tails(start.get("tails", {}), reached, end)
        return end | {"tails": known} if known else end

    def _tails(self, known: Offset, reached: dict[str, int], end: Offset) -> Offset:
        if self._options.location.paths:  # Where the offset's marks do the same.
            return known
        offsets = {journal: each.offset for journal, each in (from_json(end) or {}).items()}
        grown = [journal for journal in offsets if offsets[journal] > reached.get(journal, 0)]
        with self._connect() as connection:

            async def tail(journal: str) -> tails.Tail | None:
                client = connection.client
                return await tails.moved(client, journal, known.get(journal), offsets[journal])

            return known | connection.call(for_each(grown, tail))

    def columns_of(self, start: Offset, end: Offset) -> StructType:
        """Those of the topic's record, or else the fields that have a value in the batch."""
        parts = _slices(start, end, ordered=False)
        with self._connect() as connection:
            options = as_recorded(connection, self._options)
            record = None if options.message_type else record_of(connection, options.location)
            if record and record.schema and record.has_writer and not record.may_be_mixed:
                found = with_declarations(type_schema(type_of(record.schema)), record.schema)
            elif options.message_type or {part.content_type for part in parts} - {JSON_LINES, AVRO}:
                return default_schema(options)
            else:
                found = _inferred(connection, options, parts)
        if options.mode == "PERMISSIVE" and options.corrupt_column not in found.names:
            found = found.append(pa.field(options.corrupt_column, pa.string()))
        return with_metadata(spark_schema(found))

    def _check_schema(self, content_types: object) -> None:
        """It has no columns. Those of a batch are checked when it is read."""


def ticks(spark: SparkSession, options: Mapping[str, str]) -> DataFrame:
    spark.dataSource.register(_Source)
    return spark.readStream.format(_FORMAT).schema("tick int").load(read=json.dumps(options))


def rows_between(
    spark: SparkSession,
    options: Mapping[str, str],
    columns: StructType,
    start: Offset,
    end: Offset,
    *,
    ordered: bool,
) -> DataFrame:
    if ordered:
        columns = StructType([*columns, StructField(ORDER, LongType())])
    reader = spark.read.format(_FORMAT).schema(columns)
    return reader.load(
        read=json.dumps(options), between=json.dumps([start, end]), cores=count_cores(spark)
    )


class _Source(DataSource):
    @classmethod
    def name(cls) -> str:
        return _FORMAT

    def reader(self, schema: StructType) -> DataSourceReader:
        return _Batch(self.options, schema)

    def streamReader(self, schema: StructType) -> DataSourceStreamReader:
        return _Ticks(json.loads(self.options["read"]))


class _Batch(TaskReader, DataSourceReader):
    def __init__(self, given: Mapping[str, str], schema: StructType) -> None:
        columns = StructType([field for field in schema if field.name != ORDER])
        super().__init__(json.loads(given["read"]), STREAM_OPTIONS, columns, int(given["cores"]))
        self._between = given["between"]
        self._ordered = ORDER in schema.names

    def partitions(self) -> list[Task]:
        parts = _slices(*json.loads(self._between), ordered=self._ordered)
        with plain_errors():
            self._check_schema(part.content_type for part in parts)
        if self._ordered:  # A cut would put a message in the order of its offset.
            return [Task([part]) for part in parts] or [Task([])]
        return self._tasks([(part, Timeline()) for part in parts]) or [Task([])]

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        count = 0
        for batch in super().read(partition):
            order = np.arange(count, count := count + batch.num_rows)
            yield batch.append_column(ORDER, pa.array(order)) if self._ordered else batch


class _Ticks(DataSourceStreamReader):
    def __init__(self, options: Mapping[str, str]) -> None:
        self._planner = Planner(options)
        self._last: Offset = {}

    def initialOffset(self) -> Offset:
        return {"period": 0}

    def latestOffset(self) -> Offset:  # type: ignore[override]
        with plain_errors():
            heads = self._planner.aim()
        latest = {"period": int(time.time()) // _LOOK_SECONDS, "heads": dict(sorted(heads.items()))}
        if latest == self._last:
            time.sleep(self._planner.pause)
        self._last = latest
        return latest

    def partitions(self, start: Offset, end: Offset) -> list[InputPartition]:
        return []

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        return iter(())


def _inferred(connection: Connection, options: ReadOptions, parts: list[Slice]) -> pa.Schema:
    found = pa.schema([])
    for part in parts:
        is_json = part.content_type == JSON_LINES
        pieces: Iterable[Frames] = filter(
            len, (within_times(frames, options) for frames in scan(connection, options, part))
        )
        if not is_json:
            pieces = readable_lines(pieces, strict=options.mode == "FAILFAST")
        for lines in pieces:
            found = widen(found, lines, options, has_uuid=is_json)
    return pa.schema(_valued(found))


def _valued(fields: Iterable[pa.Field]) -> list[pa.Field]:
    """Without those that have been only null, [] or {}. A guess at their type would be for good."""
    kept = []
    for field in fields:
        if pa.types.is_struct(field.type):
            kept += [field.with_type(pa.struct(inner))] if (inner := _valued(field.type)) else []
        elif pa.types.is_list(field.type):
            kept += [field.with_type(pa.list_(item)) for item in _valued([field.type.value_field])]
        elif not pa.types.is_null(field.type):
            kept.append(field)
    return kept


def _slices(start: Offset, end: Offset, *, ordered: bool) -> list[Slice]:
    before, parts = from_json(start) or {}, []
    for journal, progress in (from_json(end) or {}).items():
        own = batch_slices(journal, before.get(journal), progress)
        parts += in_commit_order(own) if ordered else own
    return parts
