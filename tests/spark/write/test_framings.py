"""Writes in every framing, and how columns meet the topic's fields and key."""

import datetime as dt
import uuid

import pyarrow as pa
import pytest
from pyspark.sql import types as T

import gazette
from gazette.errors import InvalidInput
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.labels import AVRO, CSV, FIXED_PROTOBUF, JSON_LINES
from gazette.spark import schema_of
from gazette.spark.versions import arrow_schema, spark_schema
from tests.spark.conftest import Scratch
from tests.spark.journals import read
from tests.spark.test_formats import ORDER, Order, declare

NAMED = [JSON_LINES, CSV, AVRO]
SPEC = f"{pb.__name__}:JournalSpec"


class Place(gazette.Message):
    x: int = 0


class Click(gazette.Message):
    user: str = "nobody"
    n: int = 1
    places: list[Place] = []  # noqa: RUF012


DECLARED = gazette.Topic("declared", Click, partitions=3, key="user", content_type=AVRO)


def write(topic, columns, **options):
    batch = columns if isinstance(columns, pa.RecordBatch) else pa.record_batch(columns)
    writer = topic.source(**options).writer(spark_schema(batch.schema), overwrite=False)
    result = writer.write(iter([batch]))
    writer.commit([result])
    return result.attempt


def held(topic, typed):
    with gazette.Client(topic.broker) as client:
        return list(client.read(typed))


def published(topic, kind, content_type, messages, key="user"):
    typed = gazette.Topic(topic.name, kind, partitions=7, key=key, content_type=content_type)
    with gazette.Client(topic.broker) as client:
        return typed, list(client.publish(typed, messages))


def copied(source, target, typed, **options):
    schema = schema_of(typed)
    rows = read(source, schema, **options)
    return write(target, pa.RecordBatch.from_pylist(rows, arrow_schema(schema)), **options)


@pytest.mark.parametrize("content_type", NAMED)
def test_what_a_read_gives_can_be_written_back(topic, content_type):
    typed = declare(topic, Order, content_type, [ORDER])

    copied(topic, topic, typed)

    assert held(topic, typed) == [ORDER] * 2


def test_protobuf_can_be_written_back_to_a_new_topic(topic):
    spec = pb.JournalSpec(name="a/b", flags=2**32 - 1)
    spec.labels.labels.add(name="k", value="v")
    spec.fragment.compression_codec = pb.SNAPPY
    spec.fragment.retention.seconds = 5
    typed = declare(topic, pb.JournalSpec, FIXED_PROTOBUF, [spec, pb.JournalSpec()])
    other = Scratch(topic.broker)

    copied(topic, other, typed, messageType=SPEC)

    assert held(other, gazette.Topic(other.name, pb.JournalSpec)) == [spec, pb.JournalSpec()]
    with pytest.raises(InvalidInput, match="need the option messageType"):
        write(other, {"name": ["a"]})
    for columns, cause in [
        ({"nome": ["a"]}, "column nome is not a field"),
        ({"name": [1]}, "cannot be written from int64"),
        ({"name": ["a", None]}, "column name is null"),
        ({"replication": [2**40]}, "a row is not a valid JournalSpec"),
    ]:
        with pytest.raises(InvalidInput, match=cause):
            write(other, columns, messageType=SPEC)


def test_a_protobuf_enum_is_the_key_that_it_is_for_a_client(topic):
    message = pb.JournalSpec.Fragment(compression_codec=pb.SNAPPY)
    _, homes = published(topic, type(message), None, message, "compression_codec")

    attempt = write(topic, {"Compression_Codec": ["SNAPPY"] * 9}, messageType=f"{SPEC}.Fragment")

    assert list(attempt.acks) == homes


@pytest.mark.parametrize("content_type", NAMED)
def test_columns_meet_fields_and_the_key_in_any_case_and_order(topic, content_type):
    click = Click("ann", 5, [Place(2)])
    typed, homes = published(topic, Click, content_type, click)
    columns = {"Places": [[{"X": 2}]] * 9, "N": [5] * 9, "USER": ["ann"] * 9}

    assert list(write(topic, columns).acks) == homes
    assert list(write(topic, columns, key="User").acks) == homes
    assert held(topic, typed) == [click] * 19


@pytest.mark.parametrize("content_type", NAMED)
def test_a_missing_column_has_its_default_and_a_null_is_refused(topic, content_type):
    typed, homes = published(topic, Click, content_type, Click())

    assert list(write(topic, {"n": [1] * 9}).acks) == homes
    for columns in ({"n": [1, None]}, {"user": ["ann", None]}):
        with pytest.raises(InvalidInput, match=f"got `null` - at `\\$.{min(columns)}`"):
            write(topic, columns)
    assert held(topic, typed) == [Click()] * 10


class Visit(gazette.Message):
    who: uuid.UUID
    at: dt.datetime


def test_a_key_in_text_goes_where_its_value_does(topic):
    visit = Visit(uuid.UUID(int=2**127 - 1), dt.datetime(2030, 1, 1, 10, tzinfo=dt.UTC))
    _, homes = published(topic, Visit, None, visit, ("who", "at"))
    times = [f"2030-01-01T{10 + hours}:00:00+0{hours}:00" for hours in range(9)]

    assert list(write(topic, {"who": [str(visit.who).upper()] * 9, "at": times}).acks) == homes


@pytest.mark.parametrize("content_type", [CSV, AVRO])
def test_a_new_topic_records_the_columns_of_its_first_write(topic, content_type):
    first = write(topic, {"user": ["a\nb"], "n": [2]}, contentType=content_type, transactionId="a")
    write(topic, {"user": ["a\nb"], "n": [2]}, transactionId="a")
    write(topic, {"n": [3], "user": [""]})

    assert first.tally.rows == 1
    typed = gazette.Topic(topic.name, Click, content_type=content_type)
    assert held(topic, typed) == [Click("a\nb", 2), Click("", 3)]
    with pytest.raises(InvalidInput, match=r"Expected `int \| null`, got `str`"):
        write(topic, {"n": ["two"]})
    with pytest.raises(InvalidInput, match=f"holds {content_type}, not {JSON_LINES}"):
        write(topic, {"n": [1]}, contentType=JSON_LINES)


def test_csv_takes_a_new_column_only_from_a_type(topic):
    write(topic, {"user": ["ann"], "n": [2]}, contentType=CSV)
    wider = {"places": [[{"x": 1}]]}

    with pytest.raises(InvalidInput, match=r"column places is none of .* user, n; drop it"):
        write(topic, wider)
    write(topic, wider, messageType=f"{__name__}:Click")

    typed = gazette.Topic(topic.name, Click, content_type=CSV)
    assert held(topic, typed) == [Click("ann", 2), Click(places=[Place(1)])]


def test_a_topic_as_the_message_type_gives_its_settings(topic):
    attempt = write(topic, {"USER": ["ann"] * 9}, messageType=f"{__name__}:DECLARED")

    same = gazette.Topic(topic.name, Click, partitions=3, key="user", content_type=AVRO)
    with gazette.Client(topic.broker) as client:
        assert list(client.publish(same, Click("ann"))) == list(attempt.acks)
    assert held(topic, same) == [Click("ann")] * 10


@pytest.mark.long
def test_real_spark_follows_its_setting_for_case(spark, topic):
    typed = declare(topic, Click, AVRO)
    rows = spark.sql("select 'ann' as user, 5 as N")
    reader = spark.read.format("gazette").schema(T.StructType().add("USER", "string"))

    rows.write.format("gazette").mode("append").save(**topic.options)
    assert [row.USER for row in reader.load(**topic.options).collect()] == ["ann"]
    spark.conf.set("spark.sql.caseSensitive", True)
    try:
        assert [row.USER for row in reader.load(**topic.options).collect()] == [None]
        rows.write.format("gazette").mode("append").save(**topic.options)
    finally:
        spark.conf.unset("spark.sql.caseSensitive")

    assert held(topic, typed) == [Click("ann", 5), Click("ann", 1)]
