"""Each example's ingest, backfill and check, on the shared Spark session."""

import pytest
from click.testing import CliRunner

from examples.stream_sum import pipeline as stream_sum
from examples.word_count import pipeline as word_count
from tests.support.dev import DevProcess


@pytest.fixture(scope="module")
def dev(tmp_path_factory):
    with DevProcess(tmp_path_factory.mktemp("dev")) as process:
        yield process


@pytest.mark.long
def test_word_count_matches_sparks_own(spark, dev, tmp_path):
    (tmp_path / "text").write_text("One fish, two fish, red fish, blue fish.\n" * 50)
    said = []

    status = word_count.run_pipeline(
        spark, str(tmp_path), "fish", dev.broker, dev.etcd, say=said.append
    )

    assert status == 0
    assert "400 messages consumed, 4 of 4 shards done" in said[-2]


def test_stream_sums_match_sparks_own(spark, dev):
    said = []

    assert stream_sum.run_pipeline(spark, "run", 20, dev.broker, dev.etcd, said.append) == []
    assert "2,020 messages consumed" in said[-1]


def test_the_check_of_sums_fails_for_each_way_of_being_wrong(spark):
    streams = ("right", "wrong", "short", "doubled", "absent")
    chunks = ", ".join(f"('{s}', 2, x''), ('{s}', 1, x'61')" for s in streams)
    crc = 0xE8B7BE43
    sums = [("right", 1, crc), ("wrong", 1, 7), ("short", 0, crc), *[("doubled", 1, crc)] * 2]

    wrong = stream_sum.wrong_streams(
        spark.sql(f"values {chunks}").toDF("stream", "number", "data"),
        spark.sql(f"values {', '.join(map(str, sums))}").toDF("stream", "chunks", "checksum"),
    )

    assert wrong == ["absent", "doubled", "short", "wrong"]


@pytest.mark.parametrize("pipeline", [word_count, stream_sum])
def test_a_wrong_broker_is_named_before_spark_starts(pipeline, monkeypatch):
    monkeypatch.delattr(pipeline, "start_spark")

    result = CliRunner().invoke(pipeline.main, ["--broker", "ftp://127.0.0.1"])

    assert result.exit_code == 1
    assert result.output.startswith("Error: ")
    assert "ftp://127.0.0.1" in result.output
