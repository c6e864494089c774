import asyncio
import datetime
import functools
import os

import pytest
from pyspark.sql import types as T

import gazette
from gazette.errors import DataError, InvalidInput
from gazette.message.publisher import Publisher
from gazette.spark.read.pending import Holding
from tests.spark.conftest import Scratch
from tests.support.dev import in_process_dev

N = T.StructType().add("n", T.LongType())
N_AND_TEXT = T.StructType().add("n", T.LongType()).add("text", T.StringType())


def pending(topic, *rows):
    """Append rows in an open transaction; return their bytes and the ACK that would commit them."""
    publisher = Publisher(transactional=True)
    publisher.add_all(topic.create(), rows)
    content = publisher.take()[topic.journal]
    topic.append(content)
    return content, publisher.ack_intents()[topic.journal]


def test_only_committed_rows_are_read_and_each_once(topic):
    content, ack = pending(topic, {"n": 1}, {"n": 2})
    pending(topic, {"n": 3})
    topic.append(content + ack + ack + b'{"n":4}\n')

    assert topic.read(N) == [{"n": 1}, {"n": 2}, {"n": 4}]


def test_a_transaction_too_large_for_memory_waits_on_disk(topic, monkeypatch):
    monkeypatch.setattr("gazette.spark.read.scan.Holding", functools.partial(Holding, memory=1000))
    rows = [{"n": n} for n in range(40_000)]
    _, ack = pending(topic, *rows)
    pending(topic, {"n": -1})
    topic.append(ack)

    assert topic.read(N) == rows


def test_rows_reach_spark_in_large_batches_of_bounded_size(topic):
    topic.create()
    for first in range(0, 160_000, 40_000):
        topic.append(b"".join(b'{"n":%d,"p":"%040d"}\n' % (first + n, 0) for n in range(40_000)))
    reader = topic.source(tasks="1").reader(N)
    (part,) = reader.partitions()

    batches = [batch["n"].to_pylist() for batch in reader.read(part)]

    assert [n for batch in batches for n in batch] == list(range(160_000))
    assert 2 <= len(batches) <= 3


def test_a_read_ends_where_the_journal_did_at_planning(topic):
    _, ack = pending(topic, {"n": 1})
    topic.append(b'{"n":2}\n')
    reader = topic.source().reader(N)
    (part,) = reader.partitions()

    topic.append(ack + b'{"n":3}\n')

    assert [batch.to_pylist() for batch in reader.read(part)] == [[{"n": 2}]]


def test_an_empty_topic_has_no_rows_and_no_schema(topic):
    topic.create(2)

    assert topic.read(N) == []
    with pytest.raises(InvalidInput, match="no committed message to infer a schema from"):
        topic.source().schema()


def test_a_bom_crlf_blank_lines_and_no_last_newline_change_nothing(topic):
    topic.create()
    topic.append(b'\xef\xbb\xbf{"n":1}\r\n\r\n\n{"n":2}')

    assert topic.read(N) == [{"n": 1}, {"n": 2}]
    assert topic.source().schema() == N


@pytest.mark.parametrize(
    "line",
    [
        b'{"n":"one"}',
        b'{"n":1.5}',
        b'{"n":99999999999999999999}',
        b'{"n":',
        b'{"n":\n1}',
        b'{"text":"\xff"}',
        b"null",
        b"[1]",
    ],
)
def test_a_bad_row_fails_with_its_journal_and_offset(topic, line):
    topic.create()
    topic.append(b'{"n":1}\n' + line + b'\n{"n":3}\n')

    with pytest.raises(DataError, match=f"journal {topic.journal}, offset 8: "):
        topic.read(N_AND_TEXT)


def test_a_missing_field_is_null_unless_the_schema_forbids_it(topic):
    topic.create()
    topic.append(b'{"n":1,"other":2}\n{}\n')

    assert topic.read(N) == [{"n": 1}, {"n": None}]
    with pytest.raises(DataError, match=r"offset 18: .*missing required field `n`"):
        topic.read(T.StructType().add("n", T.LongType(), nullable=False))


def test_a_time_in_nanoseconds_is_read_in_microseconds(topic):
    topic.create()
    topic.append(b'{"at":"2024-01-02T03:04:05.123456001+01:00"}\n')

    assert topic.read(T.StructType().add("at", T.TimestampType())) == [
        {"at": datetime.datetime(2024, 1, 2, 2, 4, 5, 123456, datetime.UTC)}
    ]


def test_a_line_past_the_limit_fails(topic):
    topic.create()
    topic.append(b'{"n":1}\n{"n":2}' + b" " * (16 << 20) + b"\n")

    with pytest.raises(DataError, match="offset 8: the line is over the limit of 16 MiB"):
        topic.read(N)


async def test_a_gap_fails_the_read(tmp_path):
    for n in range(3):  # Each stop persists a fragment.
        async with (
            in_process_dev(tmp_path) as dev,
            gazette.AsyncClient(dev.broker_endpoint) as client,
        ):
            await client.publish(gazette.Topic("holed", dict), {"n": n})
    _, middle, last = sorted(tmp_path.rglob("*.gz"))
    middle.unlink()
    os.utime(last, (1e9, 1e9))  # A broker takes a recent hole for an upload in progress.
    begin, end = (int(offset, 16) for offset in middle.name.split("-")[:2])

    async with in_process_dev(tmp_path) as dev:
        with pytest.raises(
            DataError, match=f"holed/part-000 has a gap from offset {begin} to {end}"
        ):
            await asyncio.to_thread(Scratch(dev.broker_endpoint, "holed").read, N)


def test_a_schema_is_inferred_from_every_message_of_every_journal(topic):
    first, second = topic.create(2).journals
    topic.append(b'{"n":1,"day":"2024-01-02","never":null,"late":null}\n' * 30_000, first)
    topic.append(b'{"n":1.5,"day":"today","late":[{"x":true}]}\n', second)

    assert topic.source().schema().simpleString() == (
        "struct<n:double,day:string,never:string,late:array<struct<x:boolean>>>"
    )


def test_inference_names_the_row_whose_type_disagrees(topic):
    topic.create()
    topic.append(b'{"n":1}\n{"n":"two"}\n')

    with pytest.raises(DataError, match=f"journal {topic.journal}, offset 8: .*incompatible"):
        topic.source().schema()
