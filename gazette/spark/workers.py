"""Our code runs in Spark's Python workers: which Python they use, and how they fail."""

import contextlib
import os
import sys
from collections.abc import Iterator

from pyspark.sql import SparkSession

from gazette.errors import GazetteError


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


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """Spark shows a worker's whole traceback, causes included, which buries our message."""
    try:
        yield
    except GazetteError as error:
        raise type(error)(f'format("gazette"): {error}') from None
