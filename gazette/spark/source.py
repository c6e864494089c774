"""The class that Spark knows as `format("gazette")`.

It must not define pushFilters: Spark keeps a pruned plan for later queries of the DataFrame.
"""

from pyspark.sql.datasource import DataSource
from pyspark.sql.types import StructType

from gazette.errors import InvalidInput
from gazette.spark.options import READ_OPTIONS, WRITE_OPTIONS, parse_options
from gazette.spark.reader import BatchReader, inferred_schema
from gazette.spark.workers import plain_errors
from gazette.spark.writer import BatchWriter


class GazetteDataSource(DataSource):
    @classmethod
    def name(cls) -> str:
        return "gazette"

    def schema(self) -> StructType:
        with plain_errors():
            return inferred_schema(parse_options(self.options, READ_OPTIONS))

    def reader(self, schema: StructType) -> BatchReader:
        with plain_errors():
            return BatchReader(parse_options(self.options, READ_OPTIONS), schema)

    def writer(self, schema: StructType, overwrite: bool) -> BatchWriter:
        with plain_errors():
            if overwrite:
                raise InvalidInput('a journal cannot be overwritten; use mode("append")')
            return BatchWriter(parse_options(self.options, WRITE_OPTIONS), schema)
