"""The streaming read for Spark 4.0 and 4.1, which ask for an offset without giving the last."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyspark
from pyspark.sql.datasource import DataSourceStreamReader, InputPartition

from gazette.errors import InvalidInput
from gazette.spark.read.reader import Task
from gazette.spark.read.stream_reader import StreamReader
from gazette.spark.versions import ReadMaxBytes
from gazette.spark.worker_errors import plain_errors


class WithoutLimits(DataSourceStreamReader):
    def __init__(self, reader: StreamReader) -> None:
        self._reader = reader
        self._latest: dict[str, Any] | None = None

    def initialOffset(self) -> dict[str, Any]:
        return self._reader.initialOffset()

    def latestOffset(self) -> dict[str, Any]:  # type: ignore[override]
        if isinstance(limit := self._reader.getDefaultReadLimit(), ReadMaxBytes):
            # Under availableNow Spark would end after one batch, as if it had caught up.
            with plain_errors():
                raise InvalidInput(
                    "the option 'maxBytesPerTrigger' needs Spark 4.2 or later, and this is "
                    f"{pyspark.__version__}; leave it out"
                )
        self._latest = self._reader.latestOffset(self._latest or self.initialOffset(), limit)
        return self._latest

    def partitions(self, start: dict[str, Any], end: dict[str, Any]) -> list[Task]:
        # After a restart, Spark plans the checkpoint's last batch before it asks for an offset.
        self._latest = self._latest or end
        return self._reader.partitions(start, end)

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        return self._reader.read(partition)
