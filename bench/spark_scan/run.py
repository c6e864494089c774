"""Scans each layout with both readers in turn, then watches memory over a far longer scan."""

import contextlib
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

import gazette.spark
from bench import harness, report
from bench.results import OURS
from bench.spark_scan import first_reads
from bench.spark_scan.workload import FRAGMENT_ROWS, Layout, store

ROWS = 4 * FRAGMENT_ROWS * harness.scaled(4)  # 2,000,000, in whole fragments of four journals.
NATIVE = "spark.read.json"
BROKERED = "Through a broker"
WARM_UP_ROUNDS = 3  # The JVM is still compiling both readers until then.
LAYOUTS = [
    Layout("4 journals, short transactions", ROWS, 4, False),
    Layout("4 journals, one transaction", ROWS, 4, True),
    Layout("1 journal, short transactions", ROWS, 1, False),
    Layout("1 journal, one transaction", ROWS, 1, True),
]
LONG = Layout("1 journal, one transaction", 10 * ROWS, 1, True)


def main(repeats: int) -> None:
    with harness.dev_cluster() as cluster, _start_spark(cluster.directory) as spark:
        for layout in LAYOUTS:
            scans = _scans(spark, cluster, layout)
            targets = [report.at_least(1, of=NATIVE)]
            if layout is LAYOUTS[0]:
                report.in_turn(WARM_UP_ROUNDS, {name: scans[name] for name in (OURS, NATIVE)})
                targets.append(report.at_least(0.7, of=NATIVE, system=BROKERED))
            else:
                del scans[BROKERED]
            report.record(
                f"Spark scan of the bucket, {layout.title}",
                "rows/s",
                report.in_turn(repeats, scans),
                *targets,
                pick=lambda seconds: ROWS / seconds,
                note=f"{ROWS:,} rows",
            )

        few, many = f"{ROWS:,} rows", f"{LONG.rows:,} rows"
        peaks = {few: [_peak_memory(scans[OURS])]}
        peaks[many] = [_peak_memory(_scans(spark, cluster, LONG)[OURS])]
    growth = report.ratio(system=many, of=few)
    work = "Peak memory of a Spark scan"
    report.record(f"{work}, a Python worker", "MiB", peaks, growth, pick=lambda peak: peak[0] >> 20)
    report.record(f"{work}, the JVM", "MiB", peaks, growth, pick=lambda peak: peak[1] >> 20)


def _start_spark(folder: Path) -> SparkSession:
    """With the JVM's default compilers, which the native reader needs to be at its best."""
    settings: dict[str, Any] = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.local.dir": str(folder),
        "spark.sql.warehouse.dir": str(folder / "warehouse"),
        "spark.ui.enabled": False,
        "spark.ui.showConsoleProgress": False,
    }
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    spark = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
    first_reads.register(spark)
    return spark


def _scans(
    spark: SparkSession, cluster: harness.Cluster, layout: Layout
) -> dict[str, Callable[[], float]]:
    """Ours and Spark's. Each plans anew, checks its answer and returns the seconds it took."""
    root = cluster.file_root
    expected = store(layout, cluster.broker, root)
    name, schema = layout.topic.name, gazette.spark.schema_of(layout.topic)

    def timed(load: Callable[[], DataFrame]) -> Callable[[], float]:
        def run() -> float:
            began = time.perf_counter()
            [row] = (
                load()
                .agg(F.count("n"), F.sum("n"), *map(F.max, ("key", "share", "kind")))
                .collect()
            )
            if tuple(row) != expected:
                raise harness.WrongResult(f"{name}: {tuple(row)} is not {expected}")
            return time.perf_counter() - began

        return run

    def ours(**options: str) -> DataFrame:
        return spark.read.format(first_reads.FORMAT).schema(schema).options(**options).load()

    def native() -> DataFrame:
        return spark.read.schema(schema).json(f"{root}/{name}", recursiveFileLookup=True)

    return {
        OURS: timed(lambda: ours(path=str(root), topic=name)),
        NATIVE: timed(native),
        BROKERED: timed(lambda: ours(broker=cluster.broker, topic=name, fileRoot=str(root))),
    }


def _peak_memory(scan: Callable[[], float]) -> tuple[int, int]:
    """Of the largest Python process below the JVM, and of the JVM."""
    [java] = [child for child in psutil.Process().children() if child.name() == "java"]
    workers, javas = [0], [0]
    done = threading.Event()

    def watch() -> None:
        while not done.wait(0.1):
            javas.append(java.memory_info().rss)
            for worker in java.children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    if worker.name().startswith("python"):
                        workers.append(worker.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        scan()
    finally:
        done.set()
        watcher.join()
    return max(workers), max(javas)
