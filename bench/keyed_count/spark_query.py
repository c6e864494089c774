"""The count in Spark Structured Streaming, with RocksDB state and changelog checkpoints.

Run as a program: the input file, then a folder to work in. For each line of standard input it runs
a new query in the same session, and prints the seconds and counts as a line of JSON.
"""

import itertools
import json
import os
import sys
import time
from pathlib import Path
from typing import Any

from pyspark.sql import SparkSession

ROWS_PER_BATCH = 250_000  # About a commit a second, as the other systems make.

_STATE = "spark.sql.streaming.stateStore"


def main(lines: Path, folder: Path) -> None:
    _split(lines, folder / "input")
    with start(folder) as spark:
        for number, _ in enumerate(sys.stdin):
            print(json.dumps(_count(spark, folder / "input", folder / str(number))), flush=True)


def _split(lines: Path, parts: Path) -> None:
    parts.mkdir()
    with lines.open("rb") as source:
        for number in itertools.count():
            if not (part := b"".join(itertools.islice(source, ROWS_PER_BATCH))):
                return
            (parts / f"{number:05}.json").write_bytes(part)


def start(folder: Path) -> SparkSession:
    provider = "org.apache.spark.sql.execution.streaming.state.RocksDBStateStoreProvider"
    settings: dict[str, Any] = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.local.dir": str(folder),
        "spark.sql.warehouse.dir": str(folder / "warehouse"),
        "spark.ui.enabled": False,
        "spark.ui.showConsoleProgress": False,
        "spark.sql.shuffle.partitions": 1,
        f"{_STATE}.providerClass": provider,
        f"{_STATE}.rocksdb.changelogCheckpointing.enabled": True,
        f"{_STATE}.rocksdb.trackTotalNumberOfRows": False,
    }
    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    spark = SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()
    spark.sparkContext.setLogLevel("ERROR")
    return spark


def _count(spark: SparkSession, parts: Path, checkpoint: Path) -> dict[str, Any]:
    source = spark.readStream.schema("key STRING, n LONG").option("maxFilesPerTrigger", 1)
    sums = source.json(str(parts)).groupBy("key").sum("n")
    sink = sums.writeStream.format("noop").outputMode("update").trigger(availableNow=True)
    began = time.perf_counter()
    sink.start(checkpointLocation=str(checkpoint)).awaitTermination()
    seconds = time.perf_counter() - began
    stored = spark.read.format("statestore").load(str(checkpoint)).select("key.*", "value.*")
    return {"seconds": seconds, "counts": {row[0]: row[1] for row in stored.collect()}}


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
