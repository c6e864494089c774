"""What Spark needs for the Iceberg catalog `lake`, which is kept in a folder."""

from pathlib import Path

from examples.local import jars

EXTENSION = "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions"


def class_path(spark: str) -> str:
    """For a Spark such as "4.1"."""
    runtime = f"org.apache.iceberg:iceberg-spark-runtime-{spark}_2.13:1.12.0"
    return jars.class_path(f"iceberg-{spark}", runtime)


def settings(warehouse: Path) -> dict[str, str]:
    return {
        "spark.sql.extensions": EXTENSION,
        "spark.sql.catalog.lake": "org.apache.iceberg.spark.SparkCatalog",
        "spark.sql.catalog.lake.type": "hadoop",
        "spark.sql.catalog.lake.warehouse": str(warehouse),
    }
