"""Which field a column reads, and what it holds when the message leaves that out."""

import dataclasses
import decimal
import math
import uuid
from typing import TypedDict

import msgspec
import pydantic
import pytest
from pyspark.sql import types as T

import gazette
from gazette.errors import DataError, InvalidInput
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.labels import AVRO, CSV, FIXED_PROTOBUF, JSON_LINES
from gazette.spark import schema_of
from tests.spark.journals import read, struct
from tests.spark.read.test_from_bucket import Stored
from tests.spark.test_formats import LONG, TEXT, declare
from tests.support.dev import in_process_dev

NAMED = [JSON_LINES, CSV, AVRO]


class Click(gazette.Message):
    user: str = "nobody"
    n: int = 1


class Payment(gazette.Message):
    payer: str
    payee: str


def values(topic, schema, **options):
    return [tuple(row.values()) for row in read(topic, schema, **options)]


@pytest.mark.parametrize("content_type", NAMED)
def test_a_column_finds_its_field_in_any_case(topic, content_type):
    declare(topic, Click, content_type, [Click("ann", 2)] * 30)

    assert read(topic, struct(N=LONG, USER=TEXT)) == [{"N": 2, "USER": "ann"}] * 30


def test_a_protobuf_column_finds_its_field_in_any_case(topic):
    declare(topic, pb.Label, FIXED_PROTOBUF, [pb.Label(name="a")])

    assert read(topic, struct(NAME=TEXT), messageType=f"{pb.__name__}:Label") == [{"NAME": "a"}]


def test_each_line_and_nested_field_may_have_its_own_spelling(topic):
    topic.create()
    topic.append(
        '{"user":"a","é.t":[{"X":1}]}\n{"USER" :"b","É.T":[{"x":2}]}\n'
        '{"user":"no","User":"c"}\n{"users":"d"}\n'.encode()
    )
    schema = struct(User=TEXT, **{"é.T": T.ArrayType(struct(x=LONG))})

    assert values(topic, schema) == [
        ("a", [{"x": 1}]),
        ("b", [{"x": 2}]),
        ("c", None),
        (None, None),
    ]
    assert values(topic, struct(user=TEXT, User=TEXT))[2] == ("no", "c")


@pytest.mark.parametrize("lines", [b'{"n":5}\n{}\n{}\n', b'{"n":5}\n{"x":null}\n{"N":7}\n'])
def test_a_missing_field_has_its_default_in_a_schema_of_the_type(topic, lines):
    topic.create()
    topic.append(lines)
    typed = gazette.Topic(topic.name, Click)

    assert [row["n"] for row in read(topic, schema_of(typed))] == [5, 1, 1]
    assert [row["n"] for row in read(topic, None, messageType=f"{__name__}:Click")] == [5, 1, 1]
    assert values(topic, struct(n=LONG))[:2] == [(5,), (None,)]


def test_a_name_outside_ascii_is_read_line_by_line_too(topic):
    topic.create()
    topic.append('{"größe":1,"day":"2030-01-01"}\n'.encode())

    assert values(topic, struct(größe=LONG, day=T.DateType()))[0][0] == 1


class Cat(gazette.Message, tag=True):
    age: int = 1


class Dog(gazette.Message, tag=True):
    age: int = 2
    tricks: list[str] = []  # noqa: RUF012


def test_each_class_of_a_union_has_its_own_defaults(topic):
    topic.create()
    topic.append(b'{"type":"Cat"}\n{"type":"Dog"}\n')
    schema = schema_of(gazette.Topic(topic.name, Cat | Dog))

    assert values(topic, schema) == [("Cat", 1, None), ("Dog", 2, [])]
    assert values(topic, T.StructType([schema["age"]])) == [(1,), (2,)]


class Size(pydantic.BaseModel):
    width: int = 3


class Model(pydantic.BaseModel):
    size: Size = Size()
    tags: list[str] = pydantic.Field(default_factory=lambda: ["new"])
    token: uuid.UUID = pydantic.Field(default_factory=uuid.uuid4)
    raw: bytes = b"abcd"


@dataclasses.dataclass
class Home:
    pets: dict[str, list[Cat | Dog]]


@pytest.mark.parametrize(
    ("kind", "line", "row"),
    [
        (Model, b"{}", ({"width": 3}, ["new"], None, "abcd")),
        (Model, b'{"size":{},"raw":"efgh"}', ({"width": 3}, ["new"], None, "efgh")),
        (
            Home,
            b'{"pets":{"a":[{"type":"Dog"}]}}',
            ([("a", [{"type": "Dog", "age": 2, "tricks": []}])],),
        ),
    ],
)
def test_nested_and_made_defaults_apply(topic, kind, line, row):
    topic.create()
    topic.append(line + b"\n")

    assert values(topic, schema_of(gazette.Topic(topic.name, kind))) == [row]


@pytest.mark.parametrize(
    ("content_type", "line"), [(JSON_LINES, b'{"payer":"a"}\n'), (CSV, b",a\n")]
)
def test_a_required_field_that_is_missing_is_null_with_a_warning(topic, caplog, content_type, line):
    typed = declare(topic, Payment, content_type)
    topic.append(line)

    assert values(topic, schema_of(typed)) == [("a", None)]
    assert "without a value for 'payee'" in caplog.text


def test_csv_columns_go_by_the_names_on_record(topic, caplog):
    declare(topic, Payment, CSV, [Payment("ann", "bob")])
    topic.append(b"uuid,payer,payee\n,cy,di\n")

    assert values(topic, struct(payee=TEXT)) == [("bob",), ("di",)]
    assert values(topic, struct(payee=TEXT, payer=TEXT)) == [("bob", "ann"), ("di", "cy")]
    assert values(topic, struct(payer=TEXT, payee=TEXT, later=LONG))[0] == ("ann", "bob", None)
    assert not caplog.text
    assert values(topic, struct(giver=TEXT, taker=TEXT))[0] == ("ann", "bob")
    assert "column taker is none of the topic's, so by its place it reads 'payee'" in caplog.text
    with pytest.raises(InvalidInput, match=r"column amount is none of .* payer, payee"):
        read(topic, struct(payee=TEXT, amount=LONG))


def test_the_record_has_a_typed_dicts_columns_in_their_order(topic):
    declare(topic, TypedDict("Row", {"z": str, "a": str}), CSV, [{"z": "last", "a": "first"}])

    assert values(topic, struct(a=TEXT)) == [("first",)]


class Cells(gazette.Message):
    n: int
    x: float
    text: str


@pytest.mark.parametrize("derived", [True, False])
def test_odd_csv_cells_mean_what_they_mean_to_a_client(topic, derived):
    typed = declare(topic, Cells, CSV)
    topic.append(b",2.0,NaN,\n")
    schema = schema_of(typed) if derived else struct(n=LONG, x=T.DoubleType(), text=TEXT)
    with gazette.Client(topic.broker) as client:
        rows = [*map(msgspec.structs.astuple, client.read(typed)), *values(topic, schema)]

    assert [(n, math.isnan(x), text) for n, x, text in rows] == [(2, True, "")] * 2


class Share(gazette.Message):
    part: decimal.Decimal
    parts: list[decimal.Decimal]


@pytest.mark.parametrize("content_type", NAMED)
def test_a_decimal_is_rounded_half_up_to_its_columns_scale(topic, content_type):
    third, half = decimal.Decimal(10) / 3, decimal.Decimal("-5E-19")
    typed = declare(topic, Share, content_type, [Share(third, [half])])

    assert values(topic, schema_of(typed)) == [
        (decimal.Decimal("3.333333333333333333"), [decimal.Decimal("-1E-18")])
    ]
    assert values(topic, struct(part=TEXT)) == [(str(third),)]
    declare(topic, Share, content_type, [Share(decimal.Decimal("1E+20"), [])])
    with pytest.raises(DataError, match=r"cannot hold 1E\+20; give a schema in which"):
        read(topic, schema_of(typed))


def test_avro_has_an_inferred_schema_and_bad_rows(topic):
    declare(topic, dict, AVRO, [{"uuid": "mine", "n": 1}, {"n": 2.5}])
    topic.append(b"junk")

    with pytest.raises(DataError, match="does not begin with the bytes"):
        read(topic, None)
    assert values(topic, None, mode="PERMISSIVE") == [
        ("mine", 1, None),
        (None, 2.5, None),
        (None, None, "junk"),
    ]


@pytest.mark.parametrize("content_type", [CSV, AVRO])
async def test_the_bucket_alone_has_all_that_a_read_needs(tmp_path, content_type):
    payments = gazette.Topic("payments", Payment, content_type=content_type)
    async with in_process_dev(tmp_path) as dev, gazette.AsyncClient(dev.broker_endpoint) as writer:
        await writer.publish(payments, Payment("ann", "bob"))
    stored = Stored(dev.folder.fragments, "payments")

    assert values(stored, struct(payee=TEXT)) == [("bob",)]
    assert read(stored, None) == [{"payer": "ann", "payee": "bob"}]
    async with gazette.AsyncClient(path=stored.root) as reader:
        assert [each async for each in reader.read(payments)] == [Payment("ann", "bob")]
