"""Gazette as a Spark data source and sink."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

__all__ = ["register"]


def register(spark: SparkSession) -> None:
    """Make `format("gazette")` available in this session, for batch reads and writes.

    Options: `broker`, and `topic` or `selector`. A write also takes `key`, the column that picks
    the partition, and `partitions`, which defaults to the topic's count, or 1 for a new topic.

    A write needs `mode("append")`, and shows no row until every task has succeeded. A read sees
    committed messages only. Without a schema it first reads them all once to infer one.
    """
    from gazette.spark.source import GazetteDataSource
    from gazette.spark.workers import use_driver_python

    use_driver_python(spark)
    spark.dataSource.register(GazetteDataSource)
