"""Gazette's data source, with workers that remember no fragment from an earlier round.

A process checks a fragment's SHA-1 only the first time. A real scan seldom gains that.
"""

from collections.abc import Iterator

import pyarrow as pa
from pyspark.sql import SparkSession
from pyspark.sql.datasource import InputPartition
from pyspark.sql.types import StructType

import gazette.spark
from gazette.fragment import verifying
from gazette.spark.read.options import BATCH_OPTIONS
from gazette.spark.read.reader import BatchReader
from gazette.spark.source import GazetteDataSource

FORMAT = "gazette-first-read"


class _Reader(BatchReader):
    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        verifying._known = verifying._KnownSums()
        return super().read(partition)


class _Source(GazetteDataSource):
    @classmethod
    def name(cls) -> str:
        return FORMAT

    def reader(self, schema: StructType) -> BatchReader:
        return _Reader(self.options, BATCH_OPTIONS, schema, self.cores)


def register(spark: SparkSession) -> None:
    gazette.spark.register(spark)
    spark.dataSource.register(_Source)
