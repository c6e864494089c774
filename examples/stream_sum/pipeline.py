"""The sums in bulk: Spark writes the chunks, backfills the application and checks each sum."""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import click
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

import gazette.spark
from examples.local_spark import start_spark
from examples.stream_sum import app

CHUNKS_PER_STREAM = 100


def make_chunks(spark: SparkSession, run: str, streams: int) -> DataFrame:
    """A task's rows keep their order, so each stream lies in one task, interleaved with others."""
    number = F.explode(F.sequence(F.lit(1), F.lit(CHUNKS_PER_STREAM + 1))).alias("number")
    rows = spark.range(streams).select(F.concat_ws("-", F.lit(run), "id").alias("stream"), number)
    noise = F.unhex(F.sha2(F.concat_ws("/", "stream", "number"), 256))
    data = F.when(F.col("number") <= CHUNKS_PER_STREAM, noise).otherwise(F.lit(b""))
    return rows.withColumn("data", data).sortWithinPartitions("number")


def wrong_streams(chunks: DataFrame, sums: DataFrame) -> list[str]:
    """Those that lack exactly one sum, equal to Spark's own CRC-32 of their bytes."""
    pieces = F.sort_array(F.collect_list(F.struct("number", F.hex("data").alias("hex"))))
    whole = F.unhex(F.array_join(pieces.getField("hex"), ""))
    right = F.struct((F.count("*") - 1).alias("chunks"), F.crc32(whole).alias("checksum"))
    expected = chunks.groupBy("stream").agg(F.array(right).alias("expected"))
    found = sums.groupBy("stream").agg(
        F.collect_list(F.struct("chunks", "checksum")).alias("found")
    )
    wrong = expected.join(found, "stream", "left").where("not expected <=> found")
    return sorted(row.stream for row in wrong.select("stream").collect())


def run_pipeline(
    spark: SparkSession,
    run: str,
    streams: int,
    broker: str,
    etcd: str,
    say: Callable[[str], None] = print,
) -> list[str]:
    """Returns the streams whose sums are wrong. Safe to run again after any failure."""
    chunks = make_chunks(spark, run, streams)
    chunks.write.format("gazette").mode("append").save(
        broker=broker,
        topic=app.chunks.name,
        key="stream",
        partitions=app.chunks.partitions,
        transactionId=run,
    )
    gazette.spark.backfill(
        spark, app.InSQLite, broker=broker, etcd=etcd, progress=lambda p: say(f"Backfill: {p}")
    )
    sums = spark.read.format("gazette").schema("stream string, chunks long, checksum long")
    return wrong_streams(chunks, sums.load(broker=broker, topic=app.sums.name))


@click.command()
@click.option("--streams", default=1000, show_default=True, type=click.IntRange(1))
@click.option("--broker", default="http://localhost:8080", show_default=True)
@click.option("--etcd", default="http://localhost:2379", show_default=True)
def main(streams: int, broker: str, etcd: str) -> None:
    """Sum streams with a backfill. It needs brokers, and no consumer running."""
    with tempfile.TemporaryDirectory(prefix="stream-sum-") as folder:
        try:
            with gazette.Client(broker) as client:
                client.publish(app.chunks, [])  # Spark would bury the news of an absent broker.
            with start_spark(Path(folder)) as spark:
                wrong = run_pipeline(spark, f"spark-{streams}", streams, broker, etcd)
        except gazette.GazetteError as error:
            sys.exit(f"Error: {error}")
    if wrong:
        sys.exit(f"MISMATCH: {len(wrong)} of {streams} sums, the first of stream {wrong[0]}.")
    click.echo(f"All {streams} sums are right.")


if __name__ == "__main__":
    main()
