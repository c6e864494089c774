"""The driver's Spark session: starting one, its workers' Python, and its cores."""

import os
import sys

from pyspark.sql import SparkSession


def local_or_submitted_spark(name: str, master: str | None) -> SparkSession:
    """Without a master of ours or of spark-submit's, it runs on this machine's cores."""
    builder = SparkSession.builder.appName(name).config("spark.ui.showConsoleProgress", False)
    if master is None and "PYSPARK_GATEWAY_PORT" not in os.environ:
        master = "local[*,4]"
    if master is not None:
        builder = builder.master(master)
    if master is not None and master.startswith("local"):
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        builder = builder.config("spark.ui.enabled", False).config("spark.driver.host", "127.0.0.1")
    return builder.getOrCreate()


def use_driver_python(spark: SparkSession) -> None:
    """Spark's default is the `python3` on PATH, which may lack this package.

    A choice of the user's stands. So does the default on a cluster, whose machines need not have
    the driver's path.
    """
    context = getattr(spark, "sparkContext", None)  # Spark Connect has none.
    if context is None or not context.master.startswith("local"):
        return
    if "PYSPARK_PYTHON" not in os.environ:
        context.pythonExec = context.getConf().get("spark.pyspark.python", sys.executable)


def count_cores(spark: SparkSession) -> int:
    """Those of the executors that have joined so far, and on a cluster at least 8."""
    context = getattr(spark, "sparkContext", None)
    cores = 0 if context is None else int(context.defaultParallelism)
    return cores if context and context.master.startswith("local") else max(cores, 8)
