"""One set of types works alike as messages, keys and stored values."""

import enum
import math
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID

import msgspec
import numpy as np
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gazette
from gazette.errors import DataError, InvalidInput
from gazette.message.keys import key_bytes, typed_key
from gazette.message.values import checked_key, copy_of
from gazette.protocol.consumer_pb2 import Checkpoint
from gazette.store import JSONFileStore, RocksDBStore, SQLiteStore
from tests.store.helpers import Shard, checkpoint

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


class Colour(enum.Enum):
    RED = "red"


class Level(enum.Enum):
    HIGH = 2


class Seat(NamedTuple):
    row: int
    letter: str


class Stamp(datetime):
    """Like pandas.Timestamp, which the tests do not need to have."""

    nanosecond = 0


class Price(pydantic.BaseModel):
    amount: Decimal = pydantic.Field(alias="Amount")
    at: datetime = NOON
    ratio: float | None = None


class Cents(pydantic.BaseModel):
    euros: float
    secret: int = pydantic.Field(0, exclude=True)
    price: Price | None = None

    @pydantic.field_validator("euros")
    @classmethod
    def _from_cents(cls, value):
        return value / 100


class Reading(gazette.Message):
    value: float | None = None
    count: int = 0
    at: datetime | None = None


@dataclass
class Series:
    values: list[float | None]


KEYS = [
    ("é", "é".encode()),
    (b"\xff", b"\xff"),
    (-7, b"-7"),
    (UUID(int=10), b"00000000-0000-0000-0000-00000000000a"),
    (date(2030, 1, 2), b"2030-01-02"),
    (NOON.astimezone(timezone(timedelta(hours=2))), b"2030-01-01T12:00:00Z"),
    (datetime(2030, 1, 1, microsecond=5), b"2030-01-01T00:00:00.000005"),
    (Colour.RED, b"red"),
    (Level.HIGH, b"2"),
    (Seat(7, "a\0\1"), b"7\0a\1\1\1\2\0"),
]


@pytest.fixture(scope="module")
def rocks(tmp_path_factory):
    store = RocksDBStore(Shard(tmp_path_factory.mktemp("store"), None))
    yield store
    store.close()


@pytest.fixture
def store(rocks):
    rocks.clear()
    return rocks


def round_trip(kind, message):
    framing = gazette.Topic("topic", kind).framing
    assert framing.encode_all([message] * 2) == framing.encode(message) * 2
    [batch] = framing.decode(framing.splitter("topic", 0).push(framing.encode(message)))
    return batch.messages[0]


@pytest.mark.parametrize(("key", "encoded"), KEYS)
def test_a_key_has_the_same_bytes_in_topics_and_stores_for_good(store, key, encoded):
    assert key_bytes(key) == encoded
    store[key] = 1
    store[key] += 1
    store.commit(checkpoint(1))
    assert store[encoded] == store.get_many([key])[0] == 2
    assert list(store.scan(key_type=type(key))) == [(key, 2)]
    del store[key]
    assert key not in store


def test_numpy_scalars_are_the_keys_that_they_equal():
    keys = [np.int8(7), np.str_("a"), np.datetime64("2030-01-02"), Stamp(2030, 1, 2)]
    assert list(map(key_bytes, keys)) == [b"7", b"a", b"2030-01-02", b"2030-01-02T00:00:00"]
    assert repr(checked_key(tuple(keys))) == repr((7, "a", date(2030, 1, 2), datetime(2030, 1, 2)))
    for key in (np.float64(1), np.True_, np.timedelta64(1, "s"), (1, None), Decimal(1)):
        with pytest.raises(InvalidInput, match="a key must be"):
            key_bytes(key)


@given(st.lists(st.lists(st.text("\0\1\2a", max_size=3), max_size=3).map(tuple)).map(tuple))
def test_no_two_tuples_are_one_key(key):
    assert typed_key(key_bytes(key), tuple[tuple[str, ...], ...]) == key


def test_a_tuple_bounds_a_scan_but_a_number_does_not(store):
    store.update({(1, "a"): 1, (1, "b"): 2, (10, "a"): 3})
    assert dict(store.scan((1,), key_type=tuple[int, str])) == {(1, "a"): 1, (1, "b"): 2}
    for bounds in ({"start": 2}, {"end": ("a", 10)}, {"prefix": 1}):
        with pytest.raises(InvalidInput, match="sorted as text"):
            store.scan(**bounds)
    with pytest.raises(DataError, match="not of the key_type"):
        list(store.scan(key_type=int))


def test_a_topic_keyed_by_several_fields_is_queried_by_their_tuple(gazette_harness):
    class Sale(gazette.Message):
        shop: UUID
        day: date

    sales = gazette.Topic("sales", Sale, partitions=3, key=("shop", "day"))

    class Sales(gazette.Application):
        name, sources = "sales", [sales]

        def open_store(self, shard):
            return RocksDBStore(shard)

        def consume(self, txn, sale):
            txn.store[sale.shop, sale.day] = txn.store.get((sale.shop, sale.day), 0) + np.int64(1)

        @gazette.query(key="key")
        def count(self, store, key: tuple[UUID, date]) -> int:
            return np.int64(store[key])

        @gazette.query(key="key")
        def untyped(self, store, key) -> int:
            return store.get(key, 0)

    harness = gazette_harness(Sales)
    keys = [(UUID(int=n), date(2030, 1, n)) for n in range(1, 9)]
    harness.feed(sales, [Sale(*key) for key in keys * 2])
    assert [harness.query(Sales.count, key=key) for key in keys] == [2] * 8
    with pytest.raises(InvalidInput, match="annotate its parameter key"):
        harness.query(Sales.untyped, key=keys[0])


def test_a_decimal_comes_back_as_one_and_is_still_a_string_to_other_readers(store):
    nested = {"total": Decimal("1.10"), "text": "1.10", "all": [[Decimal("NaN")], b"\xdb\0\0"]}
    store.update(price=Decimal("1.10"), nested=nested, text="1.10")
    store.commit(checkpoint(1))
    assert str(store["price"] * 2) == str(store.get("price", Decimal(0)) * 2) == "2.20"
    assert repr(store["nested"]) == repr(nested)
    assert store.get("price", type=str) == msgspec.msgpack.decode(store.get_raw("price")) == "1.10"
    # As the first release stored it.
    assert store.get("text", Decimal(0)) == store.get_many(["text"], Decimal(0))[0]
    assert str(store.get("text", Decimal(0)) * 2) == "2.20"


@pytest.mark.parametrize(
    "value", [UUID(int=1), date(2030, 1, 1), timedelta(1), Colour.RED, Series([1.5])]
)
def test_a_default_gives_the_type_of_a_value_that_fits_it(store, value):
    store.update(same=value, other=["x"])
    assert (store.get("same", value), store.get("other", value)) == (value, ["x"])


@pytest.mark.parametrize(
    ("value", "plain"),
    [
        (np.float64(1.5), 1.5),
        (np.float32(1.5), 1.5),
        (np.int64(3), 3),
        (np.True_, True),
        (np.str_("a"), "a"),
        (np.datetime64("2030-01-01T12:00:00.000001000"), datetime(2030, 1, 1, 12, 0, 0, 1)),
        (np.timedelta64(2000, "ns"), timedelta(microseconds=2)),
        (Stamp(2030, 1, 1, 12, tzinfo=UTC), NOON),
    ],
)
def test_scalars_are_stored_published_and_windowed_as_pythons_own(store, value, plain):
    store["key"] = [value]
    assert repr(store.get("key", type=list[type(plain)])) == repr([plain])
    message = msgspec.defstruct("Holder", [("value", type(plain))])
    assert repr(round_trip(message, message(value))) == repr(message(plain))
    assert repr(copy_of([value])) == repr([plain])  # As windows and joins keep it.


def test_a_field_may_be_declared_as_such_a_scalar():
    message = msgspec.defstruct("Holder", [("n", np.int8)])
    assert type(round_trip(message, message(1)).n) is np.int8
    with pytest.raises(InvalidInput, match="out of bounds"):
        round_trip(message, message(300))


def test_pandas(store):
    pd = pytest.importorskip("pandas")
    at = pd.Timestamp("2030-01-01 13:00", tz="Europe/Berlin")
    store[at] = at, pd.Timedelta(seconds=-1.5)
    assert store.get(NOON, type=tuple[datetime, timedelta]) == (NOON, timedelta(seconds=-1.5))
    assert type(store.get(NOON, type=tuple[pd.Timestamp, pd.Timedelta])[0]) is pd.Timestamp
    assert round_trip(Reading, Reading(at=at)).at.isoformat() == "2030-01-01T13:00:00+01:00"
    for unfit, why in [(pd.NaT, "use None"), (at + pd.Timedelta(1), "round it")]:
        with pytest.raises(InvalidInput, match=why):
            round_trip(Reading, Reading(at=unfit))


@pytest.mark.parametrize("unfit", [np.datetime64("NaT"), np.datetime64(1, "ns")])
def test_a_time_that_python_cannot_hold_is_refused(store, unfit):
    with pytest.raises(InvalidInput, match=r"use None|round it"):
        store["key"] = unfit


@pytest.mark.parametrize("number", [math.nan, math.inf, np.float32("-inf")])
@pytest.mark.parametrize(
    ("kind", "make", "place"),
    [
        (Reading, Reading, r"\$\.value"),
        (Series, lambda n: Series([None, n]), r"\$\.values\[1\]"),
        (dict, lambda n: {"big": 2**70, "a": {"b": n}}, r"\$\.a\.b"),
        (dict[str, Any], lambda n: {"a": n}, r"\$\.a"),
        (Price, lambda n: Price(Amount=1, ratio=n), r"\$\.ratio"),
    ],
)
def test_a_number_that_json_lacks_is_refused_and_never_becomes_none(kind, make, place, number):
    for content_type in (None, "text/csv") if kind is Reading else (None,):
        framing = gazette.Topic("topic", kind, content_type=content_type).framing
        with pytest.raises(InvalidInput, match=f"JSON cannot hold .*{place}"):
            framing.encode_all([make(1.0), make(number)])
    assert round_trip(kind, make(None)) == make(None)


@pytest.mark.parametrize(
    "value",
    [
        Price(Amount="1.10"),
        Price(Amount=1, ratio=math.inf),
        Cents(euros=500, secret=7, price=Price(Amount="2.50")),
        Checkpoint(ack_intents={"a": b"\xff"}),
    ],
)
def test_a_model_is_stored_as_it_is_and_not_validated_into_another(store, value):
    store["key"] = {"held": value}
    assert store.get("key", type=dict[str, type(value)]) == {"held": value}


def test_a_json_store_takes_models_and_scalars_and_undoes_changes_to_them(tmp_path):
    kind = dict[int, Cents | None]
    store = JSONFileStore(Shard(tmp_path, None), {np.int64(1): Cents(euros=500)}, type=kind)

    def change_and_fail():
        with store.savepoint():
            store.state[1].euros = 0.0
            raise KeyError

    with pytest.raises(KeyError):
        change_and_fail()
    store.commit(checkpoint(1))
    assert store.state[1].euros == 5


def test_sqlite_takes_numpy_numbers_as_numbers(tmp_path):
    store = SQLiteStore(Shard(tmp_path, None))
    found = store.db.execute("SELECT ?, ?, ?", [np.int64(3), np.float32(1.5), np.True_]).fetchone()
    store.close()
    assert found == (3, 1.5, 1)


@pytest.mark.parametrize(
    ("key", "value"),
    list(
        zip(
            [*(key for key, _ in KEYS[:-1]), ("a", "b")],
            [
                *(Decimal("1.10"), UUID(int=1), date(2030, 1, 2), NOON, timedelta(seconds=1.5)),
                *(Colour.RED, Seat(1, "a"), Series([1.5, None]), b"\xff", 1.5),
            ],
            strict=True,
        )
    ),
)
def test_a_key_and_a_value_are_the_same_in_messages_lookups_states_and_windows(
    gazette_harness, key, value
):
    fields = [("key", type(key)), ("value", type(value)), ("at", datetime)]
    message = msgspec.defstruct("Holder", fields)
    topic, seen = gazette.Topic("topic", message, key="key"), []

    def report(txn, window):
        seen.append((window.key, *window.value))
        seen.append((window.key, Everywhere.table.get(txn, window.key).value))
        seen.extend(Everywhere.state.items(txn, key_type=type(key)))

    class Everywhere(gazette.Application):
        name, sources = "everywhere", [topic]
        table, state = gazette.Lookup("table", topic), gazette.State("state", type(value))
        hour = gazette.Windows(
            "hour",
            size=timedelta(hours=1),
            time="at",
            idle=timedelta(hours=1),
            aggregate=gazette.Collect("value"),
            on_close=report,
        )

        def consume(self, txn, held):
            seen.append((held.key, held.value))
            self.state.set(txn, held.key, held.value)
            self.hour.add(txn, held)

    harness = gazette_harness(Everywhere)
    harness.feed(topic, message(key, value, harness.now))
    harness.restart()
    harness.advance(timedelta(days=1))
    assert seen == [(key, value)] * 4
    assert {(type(key), type(value)) for key, value in seen} == {(type(key), type(value))}
