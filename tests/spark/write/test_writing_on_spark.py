"""Streams and transaction ids inside real Spark."""

import subprocess
import sys

import pytest

import gazette
from tests.spark.doomed_driver import stream
from tests.support.consumers import ROOT


def committed(topic):
    with gazette.Client(topic.broker) as client:
        return sorted(
            row["n"] for row in client.read(gazette.Topic(topic.name, dict, partitions=2))
        )


@pytest.mark.long
def test_a_stream_whose_driver_is_killed_in_a_commit_resumes_exactly(spark, topic, tmp_path):
    (tmp_path / "input").mkdir()
    for first in (0, 100, 200):
        lines = "".join(f"{n}\n" for n in range(first, first + 100))
        (tmp_path / "input" / f"{first}.txt").write_text(lines)
    command = [sys.executable, "-c", "from tests.spark.doomed_driver import main; main()"]
    command += [tmp_path, topic.broker, topic.name]

    died = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert len(committed(topic)) == 150, died.stderr
    stream(spark, tmp_path, topic.broker, topic.name)

    assert committed(topic) == list(range(300))


def test_a_batch_write_with_the_same_transaction_id_counts_once(spark, topic):
    writer = spark.range(100, numPartitions=2).toDF("n").write.format("gazette").mode("append")

    for _ in range(2):
        writer.save(**topic.options, partitions=2, transactionId="monday")

    assert committed(topic) == list(range(100))
