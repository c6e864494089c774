"""Counts words in bulk: ingest, backfill, check."""

import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import click
from pyspark.sql import SparkSession

import gazette.spark
from examples.local_spark import start_spark
from examples.word_count import app, jobs
from examples.word_count.demo import report
from examples.word_count.demo.texts import stage_texts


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
        app.WordCount,
        broker=broker,
        etcd=etcd,
        file_root=file_root,
        progress=lambda progress: say(f"Backfill: {progress}"),
    )

    compared = jobs.compare(words, jobs.read_counts(spark, broker)).localCheckpoint()
    return report.verdict(compared, say)


@click.command()
@click.argument("text", required=False, type=click.Path(path_type=Path))
@click.option("--broker", default="http://localhost:8080", show_default=True)
@click.option("--etcd", default="http://localhost:2379", show_default=True)
@click.option("--file-root", help="The brokers' folder of fragments, to read it directly.")
def main(text: Path | None, broker: str, etcd: str, file_root: str | None) -> None:
    """Count the words of a UTF-8 file or a folder. It needs brokers, and no consumer running."""
    transaction = os.path.abspath(text) if text else "Python's reference text"
    with tempfile.TemporaryDirectory(prefix="word-count-") as folder:
        texts = Path(folder, "texts")
        try:
            stage_texts(text, texts)
            with gazette.Client(broker) as client:
                client.publish(app.words, [])  # Spark would bury the news of an absent broker.
            with start_spark(Path(folder)) as spark:
                status = run_pipeline(spark, str(texts), transaction, broker, etcd, file_root)
        except gazette.GazetteError as error:
            sys.exit(f"Error: {error}")
    sys.exit(status)


if __name__ == "__main__":
    main()
