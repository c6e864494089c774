"""What differs between Spark 4.0, 4.1 and later, behind the names that the newest has."""

import json
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pyarrow as pa
import pyspark
from pyspark.sql.pandas import types
from pyspark.sql.types import ArrayType, DataType, MapType, StructType

from gazette.errors import InvalidInput

__all__ = [
    "HAS_READ_LIMITS",
    "VERSION",
    "DataSourceStreamArrowWriter",
    "ReadAllAvailable",
    "ReadLimit",
    "ReadMaxBytes",
    "SupportsTriggerAvailableNow",
    "arrow_schema",
    "spark_schema",
]

VERSION = tuple(map(int, pyspark.__version__.split(".")[:2]))
if VERSION < (4, 0):
    raise InvalidInput(f"Gazette needs Spark 4.0 or later, and this is {pyspark.__version__}")

HAS_READ_LIMITS = VERSION >= (4, 2)
_METADATA = b"SPARK::metadata::json"

if TYPE_CHECKING or VERSION >= (4, 1):
    from pyspark.sql.datasource import DataSourceStreamArrowWriter
else:
    from pyspark.sql.datasource import DataSourceArrowWriter, DataSourceStreamWriter

    class DataSourceStreamArrowWriter(DataSourceStreamWriter, DataSourceArrowWriter):
        """Spark 4.0 hands Arrow batches to any writer that is a DataSourceArrowWriter."""


if TYPE_CHECKING or HAS_READ_LIMITS:
    from pyspark.sql.streaming.datasource import (
        ReadAllAvailable,
        ReadLimit,
        ReadMaxBytes,
        SupportsTriggerAvailableNow,
    )
else:

    class ReadLimit:
        pass

    class ReadAllAvailable(ReadLimit):
        pass

    @dataclass
    class ReadMaxBytes(ReadLimit):
        max_bytes: int

    class SupportsTriggerAvailableNow:
        pass


def arrow_schema(schema: StructType) -> pa.Schema:
    """The fields keep their metadata, which the conversions of Spark 4.0 and 4.1 drop."""
    if VERSION >= (4, 2):
        converted = types.to_arrow_schema(schema, timezone="UTC")
    else:
        converted = types.to_arrow_schema(schema)
    return pa.schema(list(_with_metadata_of(schema, pa.struct(list(converted)))))


def spark_schema(schema: pa.Schema) -> StructType:
    converted = types.from_arrow_schema(schema, prefer_timestamp_ntz=True)
    _copy_metadata(pa.struct(list(schema)), converted)
    return converted


def _with_metadata_of(source: DataType, kind: pa.DataType) -> pa.DataType:
    def inner(part: DataType, field: pa.Field) -> pa.Field:
        return field.with_type(_with_metadata_of(part, field.type))

    if isinstance(source, ArrayType):
        return pa.list_(inner(source.elementType, kind.value_field))
    if isinstance(source, MapType):
        return pa.map_(kind.key_field, inner(source.valueType, kind.item_field))
    if not isinstance(source, StructType):
        return kind
    fields = []
    for given, field in zip(source, kind, strict=True):
        if given.metadata:
            field = field.with_metadata({_METADATA: json.dumps(given.metadata)})
        fields.append(inner(given.dataType, field))
    return pa.struct(fields)


def _copy_metadata(source: pa.DataType, kind: DataType) -> None:
    if isinstance(kind, ArrayType):
        _copy_metadata(source.value_type, kind.elementType)
    elif isinstance(kind, MapType):
        _copy_metadata(source.item_type, kind.valueType)
    elif isinstance(kind, StructType):
        for given, field in zip(source, kind, strict=True):
            field.metadata = json.loads((given.metadata or {}).get(_METADATA, "{}"))
            _copy_metadata(given.type, field.dataType)
