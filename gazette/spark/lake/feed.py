"""The read that feeds a table: its options and its columns."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from gazette.errors import InvalidInput

if TYPE_CHECKING:
    from pyspark.sql import SparkSession
    from pyspark.sql.types import StructType

    from gazette.message.topic import Topic

Stores = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


@dataclass(frozen=True)
class Feed:
    options: dict[str, str]
    """Named in lower case."""
    schema: StructType | None
    """With the metadata columns. None if it has to come from the messages or the options."""


def open_feed(
    spark: SparkSession,
    topic: Topic[Any] | str,
    broker: str | None,
    stores: Stores | None,
    schema: StructType | str | None,
    given: Mapping[str, Any],
) -> Feed:
    from pyspark.sql.types import StructType

    from gazette.spark.registration import register, schema_of

    register(spark)
    options: dict[str, Any] = {"broker": broker}
    if isinstance(stores, str | os.PathLike):
        options["path"] = os.fspath(stores)
    elif stores is not None:
        options["paths"] = json.dumps([os.fspath(each) for each in stores])
    if isinstance(topic, str):
        options |= {**given, "topic": topic}
    else:
        options |= {**_options_of(topic), **given}
        if schema is None and topic.shape.attributes is not None:
            schema = schema_of(topic)
    texts = {name.lower(): str(value) for name, value in options.items() if value is not None}
    if schema is None:
        return Feed(texts | {"includemetadata": "true"}, None)
    columns = StructType.fromDDL(schema) if isinstance(schema, str) else schema
    if not isinstance(columns, StructType):
        raise InvalidInput(f"the schema {schema!r} names no columns")
    return Feed(texts, with_metadata(columns))


def with_metadata(columns: StructType) -> StructType:
    from pyspark.sql.types import StructType

    from gazette.spark.columns.rows import METADATA
    from gazette.spark.versions import spark_schema

    added = [field for field in spark_schema(METADATA) if field.name not in columns.names]
    return StructType([*columns, *added])


def names_of(given: str | Sequence[str] | None) -> list[str]:
    return [given] if isinstance(given, str) else list(given or ())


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
