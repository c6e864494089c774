"""A Parquet table of a topic's committed messages."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession
    from pyspark.sql.streaming.query import StreamingQuery
    from pyspark.sql.types import StructType

    from gazette.message.topic import Topic


def sync_parquet(
    spark: SparkSession,
    topic: Topic[Any] | str,
    path: str | os.PathLike[str],
    *,
    broker: str,
    schema: StructType | str | None = None,
    every: str | None = None,
    partition_by: Sequence[str] = ("published_on",),
    **options: Any,
) -> StreamingQuery:
    """Add to the Parquet table at `path` each committed message that it lacks.

    This returns once the table has caught up. With `every`, such as "5 minutes", it returns a query
    that keeps it so. The table also has _journal, _offset, _published_at and its UTC day,
    published_on, unless the messages have a field of that name. The other options are those of
    a read.
    """
    from pyspark.sql.pandas.types import from_arrow_schema
    from pyspark.sql.types import StructType

    from gazette.errors import InvalidInput
    from gazette.spark.columns.rows import METADATA
    from gazette.spark.registration import register, schema_of

    register(spark)
    path = os.fspath(path)
    if isinstance(topic, str):
        options["topic"] = topic
    else:
        options = _options_of(topic) | options
        if schema is None and topic.shape.attributes is not None:
            schema = schema_of(topic)
    stream = spark.readStream.format("gazette").options(broker=broker, **options)
    if schema is None:
        stream = stream.option("includeMetadata", True)
    else:
        given = StructType.fromDDL(schema) if isinstance(schema, str) else schema
        if not isinstance(given, StructType):
            raise InvalidInput(f"the schema {schema!r} names no columns")
        added = [field for field in from_arrow_schema(METADATA) if field.name not in given.names]
        stream = stream.schema(StructType([*given, *added]))

    rows = with_day(stream.load())
    writer = (
        rows.writeStream.format("parquet")
        .partitionBy(*([partition_by] if isinstance(partition_by, str) else partition_by))
        # Inside the table, so that neither is moved or deleted without the other.
        .option("checkpointLocation", f"{path.rstrip('/')}/_checkpoint")
    )
    if every is not None:
        return writer.trigger(processingTime=every).start(path)
    query = writer.trigger(availableNow=True).start(path)
    query.awaitTermination()
    return query


def with_day(rows: DataFrame) -> DataFrame:
    from pyspark.sql import functions as F

    if "published_on" in map(str.lower, rows.columns):  # withColumn would overwrite it.
        return rows
    days = F.floor(F.unix_seconds("_published_at") / 86400).cast("int")
    return rows.withColumn("published_on", F.date_from_unix_date(days))


def _options_of(topic: Topic[Any]) -> dict[str, str]:
    from gazette.spark.columns.protobuf_decoding import is_protobuf

    options = {"selector" if topic.selector else "topic": topic.name, "uuidField": topic.uuid_field}
    if is_protobuf(topic.type):
        # A generated class may not know the package that its module is in.
        module = next(
            (
                name
                for name, module in list(sys.modules.items())
                if name.endswith("_pb2")
                and vars(module).get("DESCRIPTOR") is topic.type.DESCRIPTOR.file
            ),
            topic.type.__module__,
        )
        descriptor = topic.type.DESCRIPTOR
        name = descriptor.full_name.removeprefix(f"{descriptor.file.package}.")
        options["messageType"] = f"{module}:{name}"
    return options
