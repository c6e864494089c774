"""The class that Spark knows as `format("gazette")`.

It must not define pushFilters: Spark keeps a pruned plan for later queries of the DataFrame.
"""

from pyspark.sql.datasource import DataSource, DataSourceStreamReader
from pyspark.sql.types import StructType

from gazette.errors import InvalidInput
from gazette.spark.read.options import BATCH_OPTIONS, READ_OPTIONS, parse_read_options
from gazette.spark.read.reader import BatchReader, default_schema
from gazette.spark.read.stream_reader import StreamReader
from gazette.spark.read.without_limits import WithoutLimits
from gazette.spark.versions import HAS_READ_LIMITS
from gazette.spark.worker_errors import plain_errors
from gazette.spark.write.options import parse_write_options
from gazette.spark.write.writer import BatchWriter, StreamWriter


class GazetteDataSource(DataSource):
    cores = 2  # Of the cluster. Planning runs without a session, so register() sets this.

    @classmethod
    def name(cls) -> str:
        return "gazette"

    def schema(self) -> StructType:
        with plain_errors():
            return default_schema(parse_read_options(self.options, READ_OPTIONS))

    def reader(self, schema: StructType) -> BatchReader:
        return BatchReader(self.options, BATCH_OPTIONS, schema, self.cores)

    def streamReader(self, schema: StructType) -> DataSourceStreamReader:
        reader = StreamReader(self.options, schema, self.cores)
        return reader if HAS_READ_LIMITS else WithoutLimits(reader)

    def writer(self, schema: StructType, overwrite: bool) -> BatchWriter:
        with plain_errors():
            if overwrite:
                raise InvalidInput('a journal cannot be overwritten; use mode("append")')
            return BatchWriter(parse_write_options(self.options, streaming=False), schema)

    def streamWriter(self, schema: StructType, overwrite: bool) -> StreamWriter:
        with plain_errors():
            if overwrite:
                raise InvalidInput('a journal cannot be overwritten; use outputMode("append")')
            return StreamWriter(parse_write_options(self.options, streaming=True), schema)
