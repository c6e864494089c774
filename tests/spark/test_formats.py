"""JSON, CSV and protobuf to columns; schemas from types; and bad rows."""

import dataclasses
import datetime
import decimal
import enum
from typing import Any

import pydantic
import pytest
from pyspark.sql import types as T

import gazette
from gazette.errors import DataError, InvalidInput
from gazette.message.catalog import resolve_topic
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.labels import CSV, FIXED_PROTOBUF, JSON_LINES
from gazette.spark import schema_of
from tests.spark.journals import read, struct

TEXT, LONG = T.StringType(), T.LongType()


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Place:
    x: float


class Order(gazette.Message, rename={"order_id": "id"}):
    order_id: int
    note: str
    paid: bool
    price: decimal.Decimal
    at: datetime.datetime
    day: datetime.date
    raw: bytes
    colour: Colour
    places: list[Place]
    counts: dict[str, int]
    maybe: int | None = None


class Pair(gazette.Message):
    name: str
    n: int


AT = datetime.datetime(2024, 2, 29, 1, 2, 3, 4, datetime.UTC)
PRICE = decimal.Decimal("12.50")
ORDER = Order(
    1, 'a,"b"\n😀', True, PRICE, AT, AT.date(), b"\0\xff", Colour.RED, [Place(1.5)], {"k": 2}
)


def declare(topic, kind, content_type, messages=()):
    typed = gazette.Topic(topic.name, kind, content_type=content_type)
    topic.call(lambda client: resolve_topic(client, typed))
    with gazette.Client(topic.broker) as client:
        client.publish(typed, list(messages))
    return typed


@pytest.mark.parametrize("content_type", [JSON_LINES, CSV])
def test_a_topics_type_gives_the_schema_and_every_value_arrives(topic, content_type):
    typed = declare(topic, Order, content_type, [ORDER] * 30)

    assert schema_of(typed).simpleString() == (
        "struct<id:bigint,note:string,paid:boolean,price:decimal(38,18),at:timestamp,day:date,"
        "raw:binary,colour:string,places:array<struct<x:double>>,counts:map<string,bigint>,"
        "maybe:bigint>"
    )
    values = [1, ORDER.note, True, PRICE, AT, AT.date(), b"\0\xff", "red", [{"x": 1.5}], [("k", 2)]]
    rows = read(topic, None, messageType=f"{__name__}:Order", tasks=4)
    assert [list(row.values()) for row in rows] == [[*values, None]] * 30


class Tree(gazette.Message, tag=True):
    children: list["Tree"]
    anything: Any


class Leaf(gazette.Message, tag=True):
    weight: int | float


class Model(pydantic.BaseModel):
    tags: set[str]
    place: Place | None


@pytest.mark.parametrize(
    ("kind", "columns"),
    [
        (Tree | Leaf, "type:string,children:array<string>,anything:string,weight:double"),
        (Model, "tags:array<string>,place:struct<x:double>"),
    ],
)
def test_unions_recursion_and_pydantic_have_schemas(kind, columns):
    assert schema_of(gazette.Topic("any", kind)).simpleString() == f"struct<{columns}>"


def test_a_plain_dict_has_no_schema():
    with pytest.raises(InvalidInput, match="declares no fields"):
        schema_of(gazette.Topic("any", dict))


def test_a_given_schema_may_use_sparks_other_types(topic):
    topic.create()
    topic.append(
        b'{"a":1,"b":2,"c":0.5,"d":"2024-02-29T01:02:03","e":{"k":[1]},"f":1.25,"g":{"3":true}}\n'
    )
    schema = struct(
        a=T.ShortType(),
        b=T.IntegerType(),
        c=T.FloatType(),
        d=T.TimestampNTZType(),
        e=TEXT,
        f=T.DecimalType(5, 2),
        g=T.MapType(T.IntegerType(), T.BooleanType()),
    )

    [row] = read(topic, schema)

    naive = datetime.datetime(2024, 2, 29, 1, 2, 3)
    assert list(row.values()) == [1, 2, 0.5, naive, '{"k":[1]}', 1.25, [(3, True)]]


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        (struct(v=T.VariantType()), "column v is a variant"),
        (struct(_offset=TEXT), "column _offset must have the type int64"),
    ],
)
def test_a_column_that_cannot_be_read_is_refused_at_planning(topic, schema, message):
    topic.create()

    with pytest.raises(InvalidInput, match=message):
        topic.source().reader(schema).partitions()


def test_protobuf_fields_become_columns(topic):
    spec = pb.JournalSpec(name="a/b", replication=3, flags=2**32 - 1)
    spec.labels.labels.add(name="k", value="v")
    spec.fragment.compression_codec = pb.SNAPPY
    spec.fragment.stores.append("file:///")
    declare(topic, pb.JournalSpec, FIXED_PROTOBUF, [spec, pb.JournalSpec()])
    kind = f"{pb.__name__}:JournalSpec"

    full, empty = read(topic, None, messageType=kind, tasks=2)

    assert (full["name"], full["replication"], full["flags"]) == ("a/b", 3, 2**32 - 1)
    assert full["labels"] == {"labels": [{"name": "k", "value": "v", "prefix": False}]}
    assert full["fragment"]["compression_codec"] == "SNAPPY"
    assert (empty["name"], empty["labels"]) == ("", None)
    with pytest.raises(InvalidInput, match="need the option messageType"):
        read(topic, struct(name=TEXT))
    with pytest.raises(InvalidInput, match=r"JournalSpec\.name cannot be read as int64"):
        read(topic, struct(name=LONG), messageType=kind)
    topic.append(b"junk")
    with pytest.raises(DataError, match=r"offset \d+: this is not a whole protobuf frame"):
        read(topic, struct(name=TEXT), messageType=kind)


def test_csv_from_a_spreadsheet_reads_as_a_clean_one(topic):
    declare(topic, Pair, CSV)
    topic.append(b'\xef\xbb\xbfUUID,name,n\r\n,"a\r\nb", 1\r\n\r\n,c')

    assert read(topic, struct(name=TEXT, n=LONG)) == [
        {"name": "a\r\nb", "n": 1},
        {"name": "c", "n": None},
    ]
    assert read(topic, None)[1] == {"name": "c", "n": None}


def test_csv_without_a_header_has_sparks_column_names(topic):
    declare(topic, Pair, CSV, [Pair("a", 1)])

    assert read(topic, None) == [{"_c0": "a", "_c1": "1"}]


@pytest.mark.parametrize(
    ("content_type", "wrong", "broken"),
    [(JSON_LINES, '{"name":"b","n":"two"}', '{"name":'), (CSV, ",b,two", ',"c"d,3')],
)
def test_bad_rows_follow_the_mode(topic, content_type, wrong, broken):
    good = [{"name": "a", "n": n} for n in range(100)]
    declare(topic, Pair, content_type, [Pair(**row) for row in good])
    offset = len(topic.raw())
    topic.append(f"{wrong}\n{broken}\n".encode())
    schema = struct(name=TEXT, n=LONG)

    with pytest.raises(DataError, match=f"journal {topic.journal}, offset {offset}: "):
        read(topic, schema)
    assert read(topic, schema, mode="dropMalformed") == good
    assert read(
        topic, schema.add("bad", TEXT), mode="PERMISSIVE", columnNameOfCorruptRecord="bad"
    ) == [
        *(row | {"bad": None} for row in good),
        {"name": "b", "n": None, "bad": wrong},
        {"name": None, "n": None, "bad": broken},
    ]


def test_permissive_inference_passes_over_bad_rows_and_adds_their_column(topic):
    topic.create()
    topic.append(b'{"n":1}\nnull\n')

    assert read(topic, None, mode="permissive") == [
        {"n": 1, "_corrupt_record": None},
        {"n": None, "_corrupt_record": "null"},
    ]
