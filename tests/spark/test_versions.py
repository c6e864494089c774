import pyarrow as pa
from pyspark.sql.types import ArrayType, LongType, MapType, StringType, StructType, TimestampNTZType

from gazette.spark.versions import arrow_schema, spark_schema


def test_a_schema_comes_back_from_arrow_with_its_metadata_and_its_kinds_of_time():
    inner = StructType().add("n", LongType(), metadata={"default": 1}).add("at", TimestampNTZType())
    schema = StructType().add("list", ArrayType(inner), metadata={"note": "é"})
    schema = schema.add("map", MapType(StringType(), inner)).add("at", "timestamp")

    assert arrow_schema(schema).field("at").type == pa.timestamp("us", "UTC")
    assert spark_schema(arrow_schema(schema)).jsonValue() == schema.jsonValue()
