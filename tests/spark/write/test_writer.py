import json
from datetime import UTC, date, datetime, timedelta, timezone
from uuid import UUID

import pyarrow as pa
import pytest
from pyspark.sql import types as T
from pyspark.sql.pandas.types import from_arrow_schema

import gazette
from gazette.errors import InvalidInput


def writer_for(topic, batch, **options):
    return topic.source(**options).writer(from_arrow_schema(batch.schema), overwrite=False)


def test_only_the_attempt_that_is_committed_shows_even_if_committed_twice(topic):
    batch = pa.record_batch({"n": [1, 2]})
    schema = from_arrow_schema(batch.schema)
    writer = writer_for(topic, batch)
    winner = writer.write(iter([batch]))
    writer.write(iter([batch]))
    assert topic.read(schema) == []

    writer.commit([winner, writer.write(iter([]))])
    writer.write(iter([batch]))  # A speculative attempt may outlast the commit.
    writer.commit([winner])

    assert topic.read(schema) == [{"n": 1}, {"n": 2}]


@pytest.mark.parametrize("key", [lambda n: n - 10, lambda n: f"é{n}", lambda n: bytes([255, n])])
def test_keys_land_where_a_client_puts_them_and_keep_their_order(topic, key):
    rows = [{"key": key(n % 20), "n": n} for n in range(100)]
    batch = pa.RecordBatch.from_pylist(rows)
    writer_for(topic, batch, key="key", partitions="3").write(iter([batch]))
    with gazette.Client(topic.broker) as client:
        client.publish(gazette.Topic(topic.name, dict, partitions=3, key="key"), rows)

    for journal in topic.create(3).journals:
        found = [json.loads(line) | {"uuid": None} for line in topic.raw(journal).splitlines()]
        assert found
        assert found[: len(found) // 2] == found[len(found) // 2 :]


NOON = datetime(2030, 1, 1, 12, tzinfo=timezone(timedelta(hours=2)))


@pytest.mark.parametrize(
    ("option", "columns", "key"),
    [
        ("a", lambda n: {"a": str(UUID(int=n))}, lambda n: UUID(int=n)),
        ("a", lambda n: {"a": date(2030, 1, n)}, lambda n: date(2030, 1, n)),
        (
            "a",
            lambda n: {"a": NOON.replace(day=n).astimezone(UTC)},
            lambda n: NOON.replace(day=n),
        ),
        ("a", lambda n: {"a": {"x": "é", "y": [n, 0]}}, lambda n: ("é", (n, 0))),
        ("b, a", lambda n: {"a": n, "b": "é"}, lambda n: ("é", n)),
    ],
)
def test_a_column_places_a_row_where_the_key_of_its_python_type_goes(topic, option, columns, key):
    batch = pa.RecordBatch.from_pylist([{"n": n} | columns(n) for n in range(1, 30)])
    writer_for(topic, batch, key=option, partitions="3").write(iter([batch]))
    same = gazette.Topic(topic.name, dict, partitions=3, key=lambda row: key(row["n"]))
    with gazette.Client(topic.broker) as client:
        client.publish(same, [{"n": n} for n in range(1, 30)])

    for journal in same.journal_names():
        found = [json.loads(line)["n"] for line in topic.raw(journal).splitlines()]
        assert found
        assert found[: len(found) // 2] == found[len(found) // 2 :]


def test_rows_without_a_key_spread_over_the_existing_partitions(topic):
    journals = topic.create(3).journals
    batch = pa.record_batch({"n": range(30)})

    writer_for(topic, batch).write(iter([batch]))

    assert [topic.raw(journal).count(b"\n") for journal in journals] == [10, 10, 10]


@pytest.mark.parametrize(
    "values",
    [
        pa.array([1.0, None, float("nan")]),
        pa.array([[{"y": float("inf")}]]),
        pa.array([{"k": float("nan")}], pa.map_(pa.string(), pa.float64())),
    ],
)
def test_a_number_that_json_cannot_hold_is_refused_not_nulled(topic, values):
    batch = pa.record_batch({"x": values})

    with pytest.raises(InvalidInput, match="column x has a NaN or an infinity"):
        writer_for(topic, batch).write(iter([batch]))


@pytest.mark.parametrize(
    ("name", "kind", "message"),
    [
        ("uuid", T.StringType(), "column uuid would hide"),
        ("n", T.LongType(), "two columns are named n"),
        ("wait", T.DayTimeIntervalType(), "column wait has the type duration"),
    ],
)
def test_a_column_that_cannot_be_written_is_refused_at_planning(topic, name, kind, message):
    schema = T.StructType().add("n", T.LongType()).add(name, kind)

    with pytest.raises(InvalidInput, match=message):
        topic.source().writer(schema, overwrite=False)


def test_another_mapping_and_uuid_field_agree_with_a_client(topic):
    rows = [{"key": f"k{n}", "uuid": "mine"} for n in range(40)]
    batch = pa.RecordBatch.from_pylist(rows)
    options = {"key": "key", "partitions": "3", "mapping": "Rendezvous", "uuidField": "id"}
    writer = writer_for(topic, batch, **options)
    writer.commit([writer.write(iter([batch]))])

    same = gazette.Topic(
        topic.name, dict, partitions=3, key="key", mapping="rendezvous", uuid_field="id"
    )
    with gazette.Client(topic.broker) as client:
        assert sorted(client.read(same), key=lambda row: int(row["key"][1:])) == rows
        client.publish(same, rows)
    for journal in same.journal_names():
        keys = [json.loads(line).get("key") for line in topic.raw(journal).splitlines()]
        assert {keys.count(key) for key in keys if key} == {2}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"retireProducers": "no"}, "must be one of true, false"),
        ({"transactionId": "x" * 1025}, "1024 characters at most"),
        ({"mapping": "rendezvous"}, "needs a key"),
    ],
)
def test_a_wrong_option_is_refused(topic, options, message):
    with pytest.raises(InvalidInput, match=message):
        writer_for(topic, pa.record_batch({"n": [1]}), **options)


@pytest.mark.parametrize(
    ("options", "overwrite", "message"),
    [({"transactionId": "a"}, False, "unknown option"), ({}, True, "cannot be overwritten")],
)
def test_a_stream_takes_no_transaction_id_and_no_complete_mode(topic, options, overwrite, message):
    with pytest.raises(InvalidInput, match=message):
        topic.source(**options).streamWriter(T.StructType().add("n", T.LongType()), overwrite)


def test_a_write_is_held_to_the_topics_key_and_type(topic):
    class Click(gazette.Message):
        user: str
        n: int = 1

    clicks = gazette.Topic(topic.name, Click, partitions=4, key="user", mapping="rendezvous")
    with gazette.Client(topic.broker) as client:
        (home,) = client.publish(clicks, Click("ann"))
    batch = pa.record_batch({"user": ["ann"] * 20, "n": range(20)})
    assert list(writer_for(topic, batch).write(iter([batch])).attempt.acks) == [home]

    with pytest.raises(gazette.InvalidInput, match="is keyed by 'user'"):
        writer_for(topic, batch, key="n")
    nulls = pa.record_batch({"user": ["ann"], "n": pa.array([None], pa.int64())})
    with pytest.raises(Exception, match=r"Click messages.*got `null` - at `\$.n`"):
        writer_for(topic, nulls).write(iter([nulls]))
