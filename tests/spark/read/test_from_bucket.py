"""Batches and streams with `path` in place of `broker`."""

import datetime
import gzip
import shutil

import pytest
from pyspark.sql.datasource import CaseInsensitiveDict

import gazette
from gazette.bucket import client
from gazette.errors import DataError, InvalidInput, NotFound
from gazette.fragment.resets import STRIDE
from gazette.message.uuids import ACK
from gazette.protocol.labels import CSV
from gazette.spark.source import GazetteDataSource
from tests.bucket.folder import OLD, StoredTopic, lines
from tests.spark.journals import N, numbers, read, rows_of, store
from tests.spark.read.test_ranges import TANGLED, row
from tests.spark.read.test_stream_reader import Stream
from tests.support.dev import in_process_dev

ANEW = "is not the one that was being read"


class Stored(StoredTopic):
    def source(self, **options):
        return GazetteDataSource(CaseInsensitiveDict(self.options | options))


class Order(gazette.Message):
    n: int
    placed: datetime.date | None = None


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.setattr(client, "POLL_SECONDS", 0.01)
    return Stored(tmp_path / "store")


@pytest.mark.parametrize("tasks", [1, 2, 9])
def test_a_batch_gives_each_committed_row_once(stored, tasks):
    store(stored.root, stored.journal, TANGLED, [(0, 3), (1, 2), (2, 5), (4, 7)])
    assert sorted(numbers(stored, tasks=tasks)) == [1, 2, 10, 11, 20]


def test_a_stream_picks_up_fragments_and_waits_for_late_ones(stored, caplog):
    appends = [row(1, 1) + row(2, 10), row(1, 1) + row(1, 2), row(1, 3, ACK), row(2, 11, ACK)]

    def land(*spans):
        store(stored.root, stored.journal, appends, spans)

    stream = Stream(**stored.describe().options, allowGaps=True)
    assert stream.batch() == []
    land((0, 1), (2, 3))
    assert stream.batch() == stream.batch() == []
    assert "waits for an upload" in caplog.text
    land((0, 2))
    assert stream.batch() == [1, 2]
    land((2, 4))
    assert stream.batch() == [10]
    assert stream.plan() == stream.offset


def test_a_partition_that_has_its_first_fragment_later_is_read_from_its_start(stored):
    stored.put(0, lines(1))
    stream = Stream(**stored.options, startingOffsets="latest")
    assert stream.batch() == []
    stored.put(0, lines(2), journal="rows/part-001")
    assert stream.batch() == [2]


def test_gaps_and_resets_are_as_with_a_broker(stored):
    stored.put(8, lines(2), age=OLD)
    stored.put(STRIDE, lines(3), age=OLD)
    with pytest.raises(DataError, match="gap from offset 0 to 8"):
        numbers(stored)
    assert numbers(stored, startingOffsets="earliest") == [2, 3]
    stream = Stream(**stored.options, startingOffsets="earliest")
    assert stream.batch() == [2, 3]

    stored.put(2 * STRIDE, lines(4))
    with pytest.raises(DataError, match=f"gap from offset {STRIDE + 8}"):
        stream.batch()
    stored.put(2 * STRIDE + 16, lines(6), age=OLD)
    assert numbers(stored, allowGaps=True) == [2, 3, 4, 6]


def test_a_stream_outlives_the_pruning_of_all_that_it_has_read(stored):
    first = stored.describe().put(0, lines(1))
    stream = Stream(**stored.options)
    assert stream.batch() == [1]
    first.unlink()
    assert stream.batch() == []
    stored.put(8, lines(2))
    assert stream.batch() == [2]


@pytest.mark.parametrize("content", [b"", lines(7), lines(7, 8), lines(7, 8, 9)], ids=len)
def test_a_namesake_fails_a_stream_and_the_tasks_that_were_planned_before_it(stored, content):
    stored.describe().put(0, lines(1, 2))
    stream, reader = Stream(**stored.options), stored.source().reader(N)
    end, tasks = stream.plan(), reader.partitions()
    stored.delete()
    with pytest.raises(NotFound):
        stream.plan()
    stored.describe("2").put(0, content)

    with pytest.raises(DataError, match=ANEW):
        rows_of(reader, tasks)
    with pytest.raises(DataError, match=ANEW):
        stream.run(end)
    with pytest.raises(DataError, match=ANEW):
        stream.plan()


@pytest.mark.parametrize("declared", [{"uuid_field": "id"}, {"content_type": CSV}], ids=str)
async def test_the_record_gives_the_columns_the_framing_and_the_uuids_field(tmp_path, declared):
    topic = gazette.Topic("orders", Order, partitions=3, key="n", **declared)
    async with in_process_dev(tmp_path) as dev, gazette.AsyncClient(dev.broker_endpoint) as writer:
        await writer.publish(topic, Order(1, datetime.date(2024, 5, 1)))
    stored = Stored(dev.folder.fragments, "orders")
    [file] = (stored.root / "orders").rglob("*.gz")
    retry = gzip.decompress(file.read_bytes())
    stored.put(len(retry), retry, journal=f"orders/{file.parent.name}")

    assert read(stored, None) == [{"n": 1, "placed": datetime.date(2024, 5, 1)}]


def test_without_manifests_the_schema_is_inferred_and_the_framing_may_be_given(stored):
    stored.put(0, lines(1))
    assert read(stored, None) == [{"n": 1}]
    stored.delete()
    stored.put(0, b",5\n")
    assert numbers(stored, contentType=CSV) == [5]


def test_options_that_need_a_broker_are_refused(stored):
    for name in ("broker", "fileRoot", "authTokenEnv"):
        with pytest.raises(InvalidInput, match=f"leave out '{name}'"):
            numbers(stored, **{name: "x"})
    with pytest.raises(NotFound, match="above the topic's folder"):
        numbers(stored, path=stored.root / stored.name)


@pytest.mark.long
def test_on_spark_a_batch_and_a_restarted_stream(spark, stored, tmp_path):
    other = Stored(tmp_path / "other")
    offsets = store(stored.root, stored.journal, TANGLED, [(0, 3), (2, 5)])
    other.put(offsets[5], b"".join(TANGLED[5:]))
    reading = spark.read.format("gazette").schema(N).option("topic", stored.name)
    both = reading.load([str(stored.root), str(other.root)])
    assert sorted(each.n for each in both.collect()) == [1, 2, 10, 11, 20]

    def sync():
        table = tmp_path / "table"
        gazette.spark.sync_parquet(spark, stored.name, table, store=stored.root, schema=N)
        return sorted(each.n for each in spark.read.parquet(str(table)).collect())

    assert sync() == [1, 2, 20]
    shutil.copytree(other.root, stored.root, dirs_exist_ok=True)
    assert sync() == [1, 2, 10, 11, 20]
