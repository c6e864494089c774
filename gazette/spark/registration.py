"""Makes Gazette's format, and the columns of its topics, known to Spark."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pyspark.sql import SparkSession
    from pyspark.sql.types import StructType

    from gazette.message.topic import Topic


def register(spark: SparkSession) -> None:
    """Make `format("gazette")` available in this session, for batches and streams.

    Options: `broker`, and `topic` or `selector`. A read may have the store's `path` in place of
    `broker`. A write also takes `key`, the column that picks the partition, and `partitions`, which
    defaults to the topic's count, or 1 for a new topic.

    A write needs `mode("append")`, and shows no row until every task has succeeded. A read sees
    committed messages only. Without a schema it first reads them all once to infer one.
    """
    from gazette.spark.sessions import count_cores, use_driver_python
    from gazette.spark.source import GazetteDataSource

    use_driver_python(spark)
    cores = {"cores": count_cores(spark)}
    spark.dataSource.register(type("SessionDataSource", (GazetteDataSource,), cores))


def schema_of(topic: Topic[Any], *, metadata: bool = False) -> StructType:
    """The columns of the topic's type; with `metadata`, also _journal, _offset, _published_at."""
    import pyarrow as pa

    from gazette.spark.columns.formats import message_schema
    from gazette.spark.columns.rows import METADATA
    from gazette.spark.versions import spark_schema

    fields = list(message_schema(topic.type, topic.uuid_field))
    return spark_schema(pa.schema(fields + (list(METADATA) if metadata else [])))
