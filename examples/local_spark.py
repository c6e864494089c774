"""A Spark session for a small job on this machine: loopback only, and quick to start."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

import pyspark
from pyspark.sql import SparkSession

import gazette.spark


def start_spark(
    folder: Path, master: str = "local[2]", more: Mapping[str, str] | None = None
) -> SparkSession:
    """Spark keeps its files in `folder`. `more` are further settings."""
    # Another Spark or Python that the environment names would not match this one.
    os.environ.pop("PYSPARK_PYTHON", None)
    os.environ.update(
        SPARK_HOME=os.path.dirname(pyspark.__file__),
        SPARK_LOCAL_IP="127.0.0.1",
        SPARK_LOCAL_DIRS=str(folder),
        PYSPARK_DRIVER_PYTHON=sys.executable,
    )
    java_options = [
        "-XX:TieredStopAtLevel=1",  # The optimising compiler costs a short job more than it saves.
        "-XX:+UseSerialGC",
        "-XX:-UsePerfData",
        "-Duser.language=en",  # In Turkish, the lower case of I is not i.
        f'-Djava.io.tmpdir="{folder}"',
    ]
    settings: dict[str, str | int | float | bool | None] = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.extraJavaOptions": " ".join(java_options),
        "spark.sql.icu.caseMappings.enabled": False,  # Its tables take seconds to build.
        "spark.sql.shuffle.partitions": 2,
        "spark.sql.warehouse.dir": str(folder / "warehouse"),
        "spark.ui.enabled": False,
        "spark.ui.showConsoleProgress": False,
        **(more or {}),
    }
    spark = SparkSession.builder.master(master).config(map=settings).getOrCreate()
    gazette.spark.register(spark)
    return spark
