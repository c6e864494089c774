"""`sync_table`, and the streaming query in which it runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from gazette.spark.lake.feed import Stores, names_of, open_feed

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession
    from pyspark.sql.streaming.query import StreamingQuery
    from pyspark.sql.types import StructType

    from gazette.message.topic import Topic


def sync_table(
    spark: SparkSession,
    topic: Topic[Any] | str,
    table: str,
    *,
    broker: str | None = None,
    path: Stores | None = None,
    schema: StructType | str | None = None,
    every: str | None = None,
    time: str | None = None,
    partition_by: str | Sequence[str] = (),
    key: str | Sequence[str] | None = None,
    deleted: str | None = None,
    using: str = "iceberg",
    **options: Any,
) -> StreamingQuery:
    """Add to an Iceberg or Delta table each committed message that it lacks, exactly once.

    This returns once the table has caught up. With `every`, such as "5 minutes", it returns a query
    that keeps it so. A table that is missing is created `using` that format, and partitioned by the
    day of the column `time` and by the columns `partition_by`. New fields become new columns.

    With `key`, the table has only the latest row for each key, and none if the SQL condition
    `deleted` is true of that. The other options are those of a read.
    """
    from pyspark.errors import StreamingQueryException

    from gazette.errors import GazetteError
    from gazette.spark.lake import batches
    from gazette.spark.lake.syncing import Layout, Sync

    layout = Layout(using.lower(), time, names_of(partition_by), names_of(key), deleted)
    feed = open_feed(spark, topic, broker, path, schema, options)
    sync = Sync(spark, feed, table, layout, is_last=every is None)
    adaptive = spark.conf.get("spark.sql.adaptive.enabled") or "true"
    refusals: list[GazetteError] = []

    def catch_up(tick: DataFrame, _: int) -> None:
        # The query's own session, so what is set in it reaches no other work of the caller's.
        session = tick.sparkSession
        session.conf.set("spark.sql.adaptive.enabled", adaptive)  # A stream turns it off.
        session.conf.set("spark.sql.variable.substitute", False)  # A field may be named ${...}.
        try:
            sync.catch_up(session)
        except GazetteError as error:
            refusals.append(error)
            raise

    writer = batches.ticks(spark, feed.options).writeStream.foreachBatch(catch_up)
    if every is not None:
        return writer.trigger(processingTime=every).start()
    query = writer.trigger(availableNow=True).start()
    try:
        query.awaitTermination()
    except StreamingQueryException:
        if refusals:
            raise refusals[0] from None
        raise
    finally:
        query.stop()  # An interrupt ends only the wait.
    return query
