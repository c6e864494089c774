"""The manual's samples that name s3a://, run as they stand."""

import json
import re
from pathlib import Path

import gazette
import gazette.spark
from tests.spark.test_lake import fill_lake

DOCS = Path(__file__).parents[3] / "docs"


def sample(containing):
    pages = "".join(page.read_text() for page in sorted(DOCS.glob("*.md")))
    blocks = [each for each in re.findall(r"(?s)```python\n(.*?)```", pages) if "s3a://" in each]
    known = ("raw_lines", "sync_parquet", "checkpointLocation")
    assert all(any(word in block for word in known) for block in blocks), "one has no test"
    [block] = [each for each in blocks if containing in each]
    return block


async def test_the_samples_read_and_write_a_bucket(spark, s3_server, topic, tmp_path):
    s3_server.client.create_bucket(Bucket="bucket")
    await fill_lake(tmp_path, f"s3://bucket/prefix/?endpoint={s3_server.endpoint}&region=us-east-1")
    names = {"gazette": gazette, "spark": spark, "url": topic.broker}

    exec(sample("raw_lines"), names)
    lines = names["raw_lines"](spark, "s3a://bucket/prefix/clicks").writeStream.format("memory")
    lines.queryName("lines").trigger(availableNow=True).start().awaitTermination()
    found = [json.loads(each.value).get("n", 0) for each in spark.table("lines").collect()]
    assert sorted(found) == [0, 1, 1, 3]

    (source := tmp_path / "source").mkdir()
    (source / "a.json").write_text('{"user":"ann"}\n{"user":"bo"}\n')
    names["clicks"] = spark.readStream.schema("user string").json(str(source))
    exec(sample("checkpointLocation"), names)
    [query] = spark.streams.active
    query.processAllAvailable()
    query.stop()

    names["clicks"] = "clicks"
    for _ in range(2):
        exec(sample("sync_parquet"), names)
    assert sorted(each.user for each in names["table"].collect()) == ["ann", "bo"]
    for folder in ("checkpoints/clicks/commits/", "tables/clicks/_checkpoint/commits/"):
        assert s3_server.client.list_objects_v2(Bucket="bucket", Prefix=folder)["KeyCount"]
