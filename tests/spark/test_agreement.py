"""A Client, an application and Spark make the same rows of the same bytes, in every framing.

Whatever a Client refuses is a dead letter of the application. Spark checks only that a value fits
its column, so it may still give a row for that.
"""

import dataclasses
import datetime as dt
import decimal
import enum
import math

import msgspec
import pytest
from hypothesis import Phase, find, given, settings
from hypothesis import strategies as st

import gazette
from gazette.message.framing.avro_frames import AvroFrames
from gazette.message.framing.csv_cells import format_cell
from gazette.message.framing.fixed_splitter import HEADER, MAGIC
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.labels import AVRO, CSV, FIXED_PROTOBUF, JSON_LINES
from gazette.spark import schema_of
from gazette.testing import Harness
from tests.spark.conftest import Scratch
from tests.spark.journals import read


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Place(gazette.Message):
    x: float = 0.5
    name: str | None = None


class Plain(gazette.Message):
    """All of these take the parser that works by the array."""

    user: str
    n: int = 1
    share: float = 0.25
    paid: bool = True
    maybe: int | None = 5
    note: str | None = None
    colour: Colour = Colour.BLUE
    tags: list[str] = []  # noqa: RUF012
    place: Place | None = None
    price: decimal.Decimal = decimal.Decimal("1.10")
    at: dt.datetime | None = None


@dataclasses.dataclass
class Size:
    größe: int = 3


class Full(Plain):
    size: Size | None = None
    day: dt.date = dt.date(2030, 1, 1)
    raw: bytes = b"x"
    counts: dict[str, int] = {}  # noqa: RUF012


TEXT = st.text(st.sampled_from('a ,"\n\r\\é😀'), max_size=4) | st.sampled_from(["null", "NaN", "7"])
LONGS = st.integers(-(2**63), 2**63 - 1)
FLOATS = st.floats(allow_nan=False, allow_infinity=False)
TIMES = [
    "2030-01-02T03:04:05Z",
    "2030-01-02T03:04:05.678+02:00",
    "2030-01-02 03:04:05",
    "2030-01-02T03:04:05.123456789Z",
]
VALUES = {
    "user": TEXT,
    "n": LONGS,
    "share": FLOATS | st.integers(-9, 9),
    "paid": st.booleans(),
    "maybe": st.none() | LONGS,
    "note": st.none() | TEXT,
    "colour": st.sampled_from(["red", "blue"]),
    "tags": st.lists(TEXT, max_size=2),
    "place": st.none() | st.fixed_dictionaries({}, optional={"x": FLOATS, "name": TEXT}),
    "price": st.sampled_from(["1.10", "-0.5", "1E+3", 7, 2.5]),
    "at": st.none() | st.sampled_from(TIMES),
    "size": st.none() | st.fixed_dictionaries({}, optional={"größe": LONGS}),
    "day": st.dates().map(str),
    "raw": st.sampled_from(["", "AP8="]),
    "counts": st.dictionaries(TEXT, LONGS, max_size=2),
}
ODD_VALUES = st.sampled_from([None, "", "two", 2.0, True, [], {}])
ODD_CELLS = st.sampled_from(
    [
        None,
        "",
        " ",
        "2.0",
        "+2",
        " 3 ",
        "007",
        ".5",
        "1e2",
        "NaN",
        "-inf",
        "T",
        "FALSE",
        "0",
        "null",
    ]
)


@st.composite
def objects(draw):
    fields = {"user": draw(TEXT)} | draw(st.fixed_dictionaries({}, optional=VALUES))
    if not draw(st.integers(0, 9)):
        del fields["user"]
    if not draw(st.integers(0, 3)):
        fields[draw(st.sampled_from([*VALUES, "N", "other"]))] = draw(ODD_VALUES)
    return msgspec.json.encode(fields)


@st.composite
def csv_rows(draw, kind):
    names = kind.__struct_fields__
    values = [draw(VALUES[name]) for name in names[: draw(st.integers(1, len(names)))]]
    cells = [v if isinstance(v, str | None) else msgspec.json.encode(v).decode() for v in values]
    for at in draw(st.lists(st.integers(0, len(cells) - 1), max_size=2)):
        cells[at] = draw(ODD_CELLS)
    return f",{','.join(map(format_cell, cells))}\n".encode()


def frames_of(content_type, kind):
    if content_type == JSON_LINES:
        return objects().map(lambda line: line + b"\n")
    if content_type == AVRO:  # The second writer's schema has just the types of the values.
        writers = st.sampled_from([AvroFrames(kind), AvroFrames(dict)])
        return st.builds(AvroFrames.from_json, writers, objects())
    if content_type == CSV:
        return csv_rows(kind)
    fields = st.fixed_dictionaries({}, optional={"name": TEXT, "prefix": st.booleans()})
    known = fields.map(lambda given: pb.Label(**given).SerializeToString())
    payloads = st.builds(bytes.__add__, known, st.sampled_from([b"", b"\x78\x01", b"\x12\x05a"]))
    return payloads.map(lambda payload: HEADER.pack(MAGIC, len(payload)) + payload)


def comparable(value):
    if isinstance(value, pb.Label):
        return {"name": value.name, "value": value.value, "prefix": value.prefix}
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.asdict(value)
    if isinstance(value, Size):
        value = dataclasses.asdict(value)
    if isinstance(value, dict):
        return {k: comparable(dict(v) if k == "counts" else v) for k, v in value.items()}
    if isinstance(value, float | decimal.Decimal) and math.isnan(value):
        return "not a number"
    if isinstance(value, dt.datetime):  # Spark takes a time without a zone as UTC.
        return value if value.tzinfo else value.replace(tzinfo=dt.UTC)
    return value.value if isinstance(value, enum.Enum) else value


def consumed_by_an_application(topic, content):
    consumed = []

    class Keep(gazette.Application):
        name = "keep"
        sources = (topic,)
        dead_letters = True

        def consume(self, txn, message):
            consumed.append(message)

    with Harness(Keep) as harness:
        harness.feed_raw(topic, content)
        return consumed, {letter.offset for letter in harness.dead_letters()}


def check_agreement(client, scratch, topic, frames, stamped, read_with_spark):
    """Returns how many messages they agree on."""
    content = b"".join(frames)
    if stamped:
        content = topic.framing.stamp(content, 1 << 60, 7, 0)[0]
    client.publish(topic, [])
    scratch.append(content)
    invalid = []
    expected = [comparable(each) for each in client.read(topic, on_invalid=invalid.append)]
    refused = {each.begin for each in invalid}

    consumed, letters = consumed_by_an_application(topic, content)
    assert ([comparable(each) for each in consumed], letters) == (expected, refused)
    options = {"mode": "DROPMALFORMED"}
    if topic.type is pb.Label:
        options["messageType"] = f"{pb.__name__}:Label"
    rows = read_with_spark(schema_of(topic, metadata=True), options)
    accepted = [row for row in rows if row["_offset"] not in refused]
    own = [{k: v for k, v in row.items() if not k.startswith("_")} for row in accepted]
    # No decimal column holds NaN or infinity, so those are bad rows, which fail a read by default.
    expected = [row for row in expected if row.get("price") not in ("not a number", -math.inf)]
    assert [comparable(row) for row in own] == expected
    return len(expected)


@pytest.fixture(scope="module")
def client(broker):
    with gazette.Client(broker) as client:
        yield client


CASES = [
    *((framing, kind) for framing in (JSON_LINES, CSV) for kind in (Plain, Full)),
    (AVRO, Full),
    (FIXED_PROTOBUF, pb.Label),
]


@pytest.mark.parametrize(("content_type", "kind"), CASES)
def test_all_readers_make_the_same_rows(broker, client, content_type, kind):
    agreed = []

    @settings(max_examples=settings().max_examples // 6)
    @given(st.lists(frames_of(content_type, kind), min_size=1, max_size=8), st.booleans())
    def check(frames, stamped):
        scratch = Scratch(broker)
        topic = gazette.Topic(scratch.name, kind, content_type=content_type)

        def without_a_jvm(schema, options):
            return read(scratch, schema, **options)

        agreed.append(check_agreement(client, scratch, topic, frames, stamped, without_a_jvm))

    check()
    assert any(agreed)


@pytest.mark.parametrize(("content_type", "kind"), CASES[::2] + CASES[-1:])
def test_real_spark_makes_those_rows_too(spark, topic, client, content_type, kind):
    frames = []

    def is_enough(frame):
        frames.append(frame)
        return len(frames) >= 60

    only_generate = settings(
        database=None, derandomize=True, phases=[Phase.generate], max_examples=100
    )
    find(frames_of(content_type, kind), is_enough, settings=only_generate)
    typed = gazette.Topic(topic.name, kind, content_type=content_type)

    def with_spark(schema, options):
        reader = spark.read.format("gazette").schema(schema)
        return reader.load(**topic.options, **options, tasks=1).toArrow().to_pylist()

    assert check_agreement(client, topic, typed, frames, True, with_spark) > 10
