"""A Parquet table of a topic's committed messages."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession
    from pyspark.sql.streaming.query import StreamingQuery
    from pyspark.sql.types import DataType, StructType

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
    folders = [partition_by] if isinstance(partition_by, str) else partition_by
    if schema is None and "messagetype" not in map(str.lower, options):
        _check_types(spark, path, rows.drop(*folders).schema)
        if every is not None:
            warnings.warn(
                f"the columns of {path} were inferred from the messages so far, and this query "
                "will leave out any field that appears later; give a schema or a typed topic",
                stacklevel=2,
            )
    writer = (
        rows.writeStream.format("parquet")
        .partitionBy(*folders)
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


def _check_types(spark: SparkSession, path: str, inferred: StructType) -> None:
    """Spark would write the files, and fail only when it came to read them with the old ones."""
    from pyspark.errors import AnalysisException

    from gazette.errors import InvalidInput

    try:
        stored = spark.read.option("mergeSchema", True).parquet(path).schema
    except AnalysisException as error:
        if error.getCondition() in ("PATH_NOT_FOUND", "UNABLE_TO_INFER_SCHEMA"):
            return
        raise
    before = dict(_types_within(stored))
    for name, kind in _types_within(inferred):
        if (old := before.get(name, kind)) != kind:
            raise InvalidInput(
                f"column {'.'.join(name)} is {old} in {path}, but the messages now make it {kind}, "
                "and Spark could not read both together; give a schema, with a new path if the "
                f"values do not fit {old}"
            )


def _types_within(kind: DataType, *name: str) -> Iterator[tuple[tuple[str, ...], str]]:
    from pyspark.sql.types import ArrayType, StructType

    yield name, kind.typeName()
    if isinstance(kind, ArrayType):
        yield from _types_within(kind.elementType, *name, "element")
    elif isinstance(kind, StructType):
        for field in kind:
            yield from _types_within(field.dataType, *name, field.name)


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
