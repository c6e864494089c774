import datetime as dt
import decimal
import enum
import io
import json
import pickle
import sys
import uuid
import zlib
from typing import Annotated, Any, NotRequired, TypedDict

import fastavro
import msgspec
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gazette
from gazette.errors import InvalidInput
from gazette.message.framing import avro_codec
from gazette.message.framing.avro_frames import MAGIC, AvroFrames
from gazette.message.framing.fixed_frames import FixedFrames
from gazette.message.framing.fixed_splitter import HEADER
from gazette.message.framing.json_lines import JsonLines
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.labels import AVRO
from gazette.testing import Harness
from tests.message.helpers import decoded, stamped

NOON = dt.datetime(2030, 1, 2, 12, 0, 0, 5, dt.UTC)


class Colour(enum.Enum):
    RED = "dark red"


class Place(gazette.Message):
    x: float


class Order(gazette.Message, rename={"number": "id"}):
    number: int
    uuid: uuid.UUID
    at: dt.datetime
    local: Annotated[dt.datetime, msgspec.Meta(tz=False)]
    day: dt.date | None
    price: decimal.Decimal
    raw: bytes
    colour: Colour
    home: Place
    places: dict[str, list[Place]]
    extra: Any


ORDER = Order(
    *(7, uuid.UUID(int=9), NOON, NOON.replace(tzinfo=None), NOON.date(), decimal.Decimal("1.10")),
    *(b"\0\xff", Colour.RED, Place(1), {"a": [Place(2.5)]}, {"k": [1, None]}),
)


class Click(gazette.Message):
    user: str
    n: int = 1


def taken_apart(frame):
    """As docs/formats.md describes it, with nothing of ours but the dictionary."""
    assert (frame[:4], frame[24]) == (b"\xc3avr", 1)
    start = 27 + int.from_bytes(frame[25:27], "little")
    schema = json.loads(zlib.decompressobj(-15, avro_codec.DICTIONARY).decompress(frame[27:start]))
    return schema, fastavro.schemaless_reader(io.BytesIO(frame[start:]), schema)


def frame_of(fields, record, version=1):
    text = json.dumps({"type": "record", "name": "R", "fields": fields}).encode()
    packed = zlib.compress(text, wbits=-15)
    content = bytes(16) + bytes([version]) + len(packed).to_bytes(2, "little") + packed + record
    return HEADER.pack(MAGIC, len(content)) + content


def test_a_frame_is_an_avro_record_with_avros_own_types():
    framing = pickle.loads(pickle.dumps(AvroFrames(Order)))
    schema, record = taken_apart(framing.encode(ORDER))

    types = {field["name"]: field["type"] for field in schema["fields"]}
    assert (schema["name"], types["id"], types["raw"]) == ("Order", "long", "bytes")
    assert types["at"] == {"type": "long", "logicalType": "timestamp-micros"}
    assert types["day"] == ["null", {"type": "int", "logicalType": "date"}]
    assert (record["at"], record["local"], record["uuid"]) == (NOON, ORDER.local, ORDER.uuid)
    assert (record["price"], record["places"]) == ("1.10", {"a": [{"x": 2.5}]})
    assert decoded(framing, stamped(framing, [ORDER] * 2), [3, 30]) == [ORDER] * 2


class Part(TypedDict):
    a: NotRequired[int]


class Cat(gazette.Message, tag=True):
    lives: int = 9


class Dog(gazette.Message, tag=True, omit_defaults=True):
    tricks: list[str] = []  # noqa: RUF012


class Odd(gazette.Message):
    count: int
    at: dt.datetime
    either: int | float | str | None
    when: dt.date | int
    part: Part
    pet: Cat | Dog
    pair: tuple[int, str]
    nothings: list[None]
    by_number: dict[int, bytes]


ZONES = st.sampled_from([None, dt.UTC, dt.timezone(dt.timedelta(hours=2))])
FLOATS = st.floats(allow_nan=False, allow_infinity=False)
PETS = st.builds(Cat, st.integers()) | st.builds(Dog, st.lists(st.text(), max_size=2))
ODDS = st.builds(
    Odd,
    st.integers(),
    st.datetimes(timezones=ZONES),
    st.none() | st.integers() | FLOATS | st.text(),
    st.dates() | st.integers(),
    st.fixed_dictionaries({}, optional={"a": st.integers()}),
    PETS,
    st.tuples(st.integers(), st.text()),
    st.lists(st.none()),
    st.dictionaries(st.integers(0, 9), st.binary()),
)
PLAIN = st.recursive(
    st.none() | st.booleans() | st.integers() | FLOATS | st.text(),
    lambda each: st.lists(each, max_size=2) | st.dictionaries(st.text(), each, max_size=2),
    max_leaves=4,
)
DICTS = st.dictionaries(st.sampled_from(["a", "B", "_c"]), PLAIN)


@pytest.mark.parametrize(("kind", "messages"), [(Odd, ODDS), (Cat | Dog, PETS), (dict, DICTS)])
def test_every_message_comes_back_as_it_does_from_json(kind, messages):
    avro, lines = AvroFrames(kind), JsonLines(kind)

    @given(messages)
    def check(message):
        assert repr(avro.decode_one(avro.encode(message))) == repr(
            lines.decode_one(lines.encode(message))
        )

    check()


def test_readers_and_writers_of_other_versions_agree():
    class Later(pydantic.BaseModel):
        page: str = "/"
        n: float = 1
        user: str

    old, new = AvroFrames(Click), AvroFrames(Later)
    journal = stamped(old, [Click("ann", 2)])

    assert decoded(new, journal) == [Later(user="ann", n=2.0)]
    assert decoded(AvroFrames(dict), journal) == [{"user": "ann", "n": 2}]
    assert decoded(AvroFrames(TypedDict("Who", {"user": str})), new.encode(Later(user="b"))) == [
        {"user": "b"}
    ]


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (b'{"user":"ann"}\n', "does not begin with the bytes c3 61 76 72"),
        (frame_of([{"name": "user", "type": "string"}], b"\2a", 2), "version 2.*upgrade Gazette"),
        (frame_of([{"name": "user", "type": "string"}], b"\4a"), "do not fit its schema"),
        (frame_of([{"name": "user", "type": "string"}], b"\2ab"), "bytes beyond"),
        (frame_of([{"name": "user", "type": "long"}], b"\2"), "Expected `str`, got `int`"),
        (frame_of([{"name": "x", "type": "double"}], b"\0" * 6 + b"\xf8\x7f"), "cannot hold nan"),
        (frame_of([{"name": "x", "type": ["null", "R"]}], b"\2" * 9), "schema cannot be used"),
        (
            frame_of(
                [{"name": "x", "type": {"type": "array", "items": "null"}}], b"\xfe" * 8 + b"\1"
            ),
            "schema cannot be used",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_frame_is_named_and_costs_no_other(frame, cause):
    framing = AvroFrames(Click)
    good = stamped(framing, [Click("ann")])

    first, error, last = decoded(framing, good + frame + good)

    assert first == last == Click("ann")
    with pytest.raises(ValueError, match=f"offset {len(good)}: .*{cause}"):
        raise ValueError(error)


@pytest.mark.parametrize("other", [JsonLines(dict), FixedFrames(pb.Label)])
def test_no_other_framing_takes_the_frames_for_messages(other):
    found = decoded(other, stamped(AvroFrames(Click), [Click("ann\n")] * 3))

    assert found
    assert all(isinstance(each, str) and "offset" in each for each in found)


def test_what_avro_cannot_hold_is_refused():
    with pytest.raises(InvalidInput, match="Avro cannot have a field named 'user-id'"):
        gazette.Topic("a", TypedDict("Row", {"user-id": str}), content_type=AVRO)
    with pytest.raises(InvalidInput, match="Avro cannot have a field named 'a b'"):
        AvroFrames(dict).encode({"a b": 1})
    with pytest.raises(InvalidInput, match="not a valid Click: Expected `int`"):
        AvroFrames(Click).encode(Click("ann", "two"))
    with pytest.raises(InvalidInput, match="cannot hold nan"):
        AvroFrames(dict).encode({"x": float("nan")})


def test_without_the_library_the_error_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "fastavro", None)
    avro_codec.library.cache_clear()

    with pytest.raises(InvalidInput, match=r"avro extra.*pip install .*avro"):
        gazette.Topic("clicks", Click, content_type=AVRO)


def test_an_application_reads_looks_up_publishes_and_redrives_avro():
    clicks = gazette.Topic("clicks", Click, partitions=2, key="user", content_type=AVRO)
    weights = gazette.Topic("weights", Click, key="user", content_type=AVRO)
    scaled = gazette.Topic("scaled", Click, content_type=AVRO)
    broken = {"bob"}

    class Scale(gazette.Application):
        name = "scale"
        sources = (clicks,)
        outputs = (scaled,)
        dead_letters = True
        weight = gazette.Lookup("weight", weights)

        def consume(self, txn, click):
            if click.user in broken:
                raise ValueError("not yet")
            txn.publish(scaled, Click(click.user, click.n * self.weight.get(txn, "all").n))

    with Harness(Scale) as harness:
        harness.feed(weights, Click("all", 10))
        harness.feed(clicks, [Click("ann", 2), Click("bob", 3)])
        harness.feed_raw(clicks, AvroFrames(dict).encode({"n": 4}))
        assert harness.read(scaled) == [Click("ann", 20)]
        assert len(harness.dead_letters()) == 2
        broken.clear()
        harness.restart()
        harness.redrive()
        assert harness.read(scaled) == [Click("ann", 20), Click("bob", 30)]
        (letter,) = harness.dead_letters()
        assert "missing required field `user`" in letter.error
