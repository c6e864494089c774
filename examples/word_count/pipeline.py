"""Counts words in bulk: ingest, backfill, check. It needs brokers, and no consumer running."""

import argparse
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from pyspark.sql import SparkSession

import gazette.spark
from examples.word_count import jobs
from examples.word_count.app import WordCount
from examples.word_count.demo import report
from examples.word_count.demo.local_spark import start_spark
from examples.word_count.demo.texts import stage_texts
from gazette.errors import GazetteError


def run_pipeline(
    spark: SparkSession,
    texts: str,
    transaction: str,
    broker: str,
    etcd: str,
    file_root: str | None = None,
    say: Callable[[str], None] = print,
) -> int:
    """Returns 0 if the counts are those of the texts. Safe to run again after any failure."""
    words = jobs.read_words(spark, texts)
    say("Publishing the words...")
    jobs.publish_words(words, broker, transactionId=transaction)

    gazette.spark.backfill(
        spark,
        WordCount,
        broker=broker,
        etcd=etcd,
        file_root=file_root,
        progress=lambda progress: say(f"Backfill: {progress}"),
    )

    compared = jobs.compare(words, jobs.read_counts(spark, broker)).localCheckpoint()
    return report.verdict(compared, say)


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m examples.word_count.pipeline", description=__doc__
    )
    parser.add_argument("text", nargs="?", type=Path, help="a UTF-8 file, or a folder of them")
    parser.add_argument("--broker", default="http://localhost:8080")
    parser.add_argument("--etcd", default="http://localhost:2379")
    parser.add_argument("--file-root", help="the brokers' folder of fragments, to read it directly")
    given = parser.parse_args()

    transaction = os.path.abspath(given.text) if given.text else "Python's reference text"
    with tempfile.TemporaryDirectory(prefix="word-count-") as folder:
        texts = Path(folder, "texts")
        try:
            stage_texts(given.text, texts)
            with start_spark(Path(folder)) as spark:
                status = run_pipeline(
                    spark, str(texts), transaction, given.broker, given.etcd, given.file_root
                )
        except GazetteError as error:
            sys.exit(f"Error: {error}")
    sys.exit(status)


if __name__ == "__main__":
    main()
