import asyncio
import math
import pickle
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from typing import Any, NamedTuple
from unittest.mock import patch
from uuid import UUID

import msgspec
import numpy as np
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gazette
from gazette.errors import DataError, InvalidInput
from gazette.layers.fields import fields_of, lost_field
from gazette.store import JSONFileStore, RocksDBStore, SQLiteStore, SQLStore
from gazette.testing import Harness
from tests.support.outside.postgres import postgres

__all__ = ["postgres"]


class Step(gazette.Message):
    key: str
    n: int = 1


class Card(msgspec.Struct):
    total: int = 0


class Renamed(msgspec.Struct):
    spent: int = 0


class Gold(Card):
    since: int = 0


class Euros(pydantic.BaseModel):
    amount: float

    @pydantic.field_validator("amount")
    @classmethod
    def _from_cents(cls, value):
        return value / 100


STEPS = gazette.Topic("steps", Step, key="key")


def around(state, handle, open_store=JSONFileStore, **attributes):
    class Around(gazette.Application):
        name, sources, values = "around", [STEPS], state

        def open_store(self, shard):
            return open_store(shard)

        def consume(self, txn, step):
            handle(self.values, txn, step)

        @gazette.query(key="key")
        def value(self, store, key: str):
            return self.values.get(store, key)

        @gazette.query
        def everything(self, store):
            return dict(self.values.items(store))

    return type("Around", (Around,), attributes)


def add(cards, txn, step):
    card = cards.get(txn, step.key) or Card()
    card.total += step.n
    cards.set(txn, step.key, card) if step.n else cards.delete(txn, step.key)
    if step.n < 0:
        raise ValueError("a refund")


@pytest.fixture(params=[JSONFileStore, RocksDBStore, SQLiteStore, SQLStore])
def open_store(request):
    if request.param is not SQLStore:
        return request.param
    connect = request.getfixturevalue("postgres").fresh()
    return lambda shard: SQLStore(shard, connect)


def test_values_commit_with_any_store_and_a_failed_message_leaves_no_trace(
    gazette_harness, open_store
):
    app = around(gazette.State("cards", Card), add, open_store, dead_letters=True)
    harness = gazette_harness(app)
    harness.feed(STEPS, [Step("a"), Step("a"), Step("a", -9), Step("a"), Step("b"), Step("c", -1)])
    harness.restart()
    harness.feed(STEPS, [Step("a", -9), Step("b", 0), Step("é", 2), Step("d", 0)])
    for _ in range(2):
        assert harness.query(app.everything) == [{"a": {"total": 3}, "é": {"total": 2}}]
        assert harness.query(app.value, key="b") is None
        harness.restart()
    assert len(harness.dead_letters()) == 3


def test_check_crashes_compares_the_values(gazette_harness):
    harness = gazette_harness(around(gazette.State("cards", Card), add))
    harness.feed(STEPS, [Step("a"), Step("a")])
    assert harness.check_crashes()

    def forgetful(self, txn, step):
        self.seen += 1
        self.values.set(txn, step.key, self.seen)

    harness = gazette_harness(around(gazette.State("n", int), None, consume=forgetful, seen=0))
    harness.feed(STEPS, [Step("a"), Step("a")])
    with pytest.raises(AssertionError, match=r"State\('n'\).*expected 2, found 1"):
        harness.check_crashes()


def in_transactions(gazette_harness, state, *handlers):
    """Each on a store that has just been recovered."""
    harness = gazette_harness(around(state, lambda state, txn, step: handlers[step.n](txn)))
    for index in range(len(handlers)):
        harness.feed(STEPS, Step("a", index))
        harness.restart()


def test_only_set_stores_a_change(gazette_harness):
    cards = gazette.State("cards", Card)

    def change(txn):
        for _ in range(3):
            cards.set(txn, "a", card := Card(1))
            card.total = 2
            cards.get(txn, "a").total = 3
            assert cards.get(txn, "a") == cards.get(txn.store, "a") == Card(1)
        with pytest.raises(InvalidInput, match="queries are read-only"):
            cards.set(txn.store, "a", Card())
        kept.append(txn)

    def later(txn):
        with pytest.raises(InvalidInput, match="has ended"):
            cards.set(kept[0], "a", Card())

    kept = []
    in_transactions(gazette_harness, cards, change, later)


@pytest.mark.parametrize(
    ("kind", "value", "plain"),
    [
        (Decimal, Decimal("1.10"), None),
        (dict[date, set[UUID]], {date(2030, 1, 1): {UUID(int=1)}}, None),
        (list[float | None], [math.nan, -math.inf, None], None),
        (tuple[int, float], (np.int64(1), np.float64("nan")), (1, math.nan)),
        (Euros | None, Euros(amount=500), None),
        (timedelta, np.timedelta64(1, "s"), timedelta(seconds=1)),
    ],
)
def test_a_value_comes_back_as_it_was(gazette_harness, kind, value, plain):
    state = pickle.loads(pickle.dumps(gazette.State("state", kind)))

    def check(txn):
        assert repr(state.get(txn, 7)) == repr(plain or value)

    in_transactions(gazette_harness, state, lambda txn: state.set(txn, np.int64(7), value), check)


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        *[(Card, Card("1")), (Card, Gold(1, 2)), (Card, Card(True)), (Card, Card(1 << 64))],
        *[(dict[str, Any], {"a": Decimal(1)}), (int, object()), (str, "\ud800")],
    ],
)
def test_a_value_that_would_come_back_as_another_is_refused(gazette_harness, kind, value):
    state = gazette.State("state", kind)
    with pytest.raises(InvalidInput, match=r"cannot keep .* for the key 'a'"):
        in_transactions(gazette_harness, state, lambda txn: state.set(txn, "a", value))


steps = st.tuples(
    st.sampled_from(["get", "set", "set", "delete", "items", "undone"]),
    st.sampled_from(["a", "b", "é", 7]),
    st.sampled_from([1, 2.0]),
)


@settings(max_examples=25, deadline=None)
@given(
    st.lists(st.tuples(st.lists(steps, max_size=8), st.booleans()), max_size=4),
    st.sampled_from([(float, float), (float, lambda n: n), (list[float], lambda n: [n])]),
    st.sampled_from([0, 300, 1 << 20]),
)
def test_it_behaves_as_a_dict_whatever_is_cached_or_undone(transactions, typed, cache_bytes):
    state, make, model = gazette.State("state", typed[0]), typed[1], {}

    def handle(state, txn, step):
        for action, key, n in transactions[step.n][0]:
            if action == "set":
                state.set(txn, key, value := make(n))
                model[str(key)] = value
            elif action == "delete":
                state.delete(txn, key)
                model.pop(str(key), None)
            elif action == "items":
                assert dict(state.items(txn)) == model
            elif action == "undone":
                with suppress(KeyError), txn.store.savepoint():
                    state.set(txn, key, make(9.0))
                    state.set(txn, key, make(8.0))
                    raise KeyError
            assert state.get(txn, key) == model.get(str(key))

    with (
        patch("gazette.layers.rows._CACHE_BYTES", cache_bytes),
        Harness(app := around(state, handle)) as harness,
    ):
        for index, (_, restarts) in enumerate(transactions):
            harness.feed(STEPS, Step("a", index))
            if restarts:
                harness.restart()
            for key in ("a", "b", "é", "7"):
                assert harness.query(app.value, key=key) == model.get(key)


def test_items_sees_the_open_transaction_and_gives_keys_their_type(gazette_harness):
    state = gazette.State("state", int)

    def fill(txn):
        for n in range(1200):
            state.set(txn, (n % 2, n), n)

    def check(txn):
        state.delete(txn, (1, 1))
        state.set(txn, (1, 3), -3)
        state.set(txn, (1, 2), 2)
        found = state.items(txn, (1,), key_type=tuple[int, int])
        state.set(txn, (1, 5), -5)
        expected = {(1, n): n for n in range(5, 1200, 2)} | {(1, 3): -3, (1, 2): 2}
        assert list(found) == sorted(expected.items(), key=lambda item: str(item[0][1]))

    in_transactions(gazette_harness, state, fill, check)


def rename(old):
    return {"spent": old.pop("total"), **old}


def touch(state, txn, step):
    state.set(txn, step.key, state.get(txn, step.key))


def test_a_renamed_field_is_refused_until_a_migration_carries_it_over(gazette_harness):
    app = around(gazette.State("cards", Card), add)
    harness = gazette_harness(app)
    harness.feed(STEPS, [Step("a", 5), Step("b", 7)])

    def deploy(kind, *migrations):
        harness.restart(around(gazette.State("cards", kind, migrations=migrations), touch))

    with pytest.raises(DataError, match="Renamed no longer has the field 'total'"):
        deploy(Renamed)
    deploy(Renamed, lambda old: old)
    with pytest.raises(DataError, match="leave the field 'total' in the value of the key 'a'"):
        harness.query(app.value, key="a")
    deploy(Renamed, lambda old: old.clear())
    with pytest.raises(DataError, match=r"migration 1 .* returned None"):
        harness.query(app.value, key="a")

    deploy(Renamed, rename)
    harness.feed(STEPS, Step("a"))
    deploy(Renamed, rename, lambda old: Renamed(old["spent"] * 100))
    harness.feed(STEPS, Step("a"))
    harness.restart()
    assert harness.query(app.everything) == [{"a": {"spent": 500}, "b": {"spent": 700}}]
    with pytest.raises(DataError, match="has had 2 migrations"):
        deploy(Renamed, rename)


def test_a_field_may_be_added_and_one_of_another_type_is_named(gazette_harness):
    app = around(gazette.State("cards", Card), add)
    harness = gazette_harness(app)
    harness.feed(STEPS, Step("a", 5))
    harness.restart(around(gazette.State("cards", Gold), touch))
    assert harness.query(app.value, key="a") == {"total": 5, "since": 0}
    harness.restart(around(gazette.State("cards", msgspec.defstruct("T", [("total", str)])), touch))
    with pytest.raises(DataError, match=r"key 'a' that is no T: .*\$\.total"):
        harness.query(app.value, key="a")


@dataclass
class Tree:
    children: "list[Tree]"
    cards: dict[str, Card | None]


class Other(pydantic.BaseModel):
    count: int = 0


class Wallet(pydantic.BaseModel):
    held: list[Euros | Other]


def test_fields_are_known_at_every_depth_and_by_place():
    assert fields_of(Tree) == {"": ["children", "cards"], ".cards[]": ["total"]}
    assert fields_of(Wallet) == {"": ["held"], ".held[]": ["amount", "count"]}
    assert lost_field(fields_of(list[Card]), fields_of(list[Renamed])) == "[].total"
    ab, ba = (NamedTuple("Pair", [(name, int) for name in names]) for names in ("ab", "ba"))
    assert lost_field(fields_of(ab), fields_of(ba)) == "a (in place 0)"


def test_a_failed_async_handler_leaves_no_trace_among_others(gazette_harness, open_store):
    calls = []

    async def consume(self, txn, step):
        calls.append(step.key)
        before = self.values.get(txn, step.key, 0)
        self.values.set(txn, step.key, 1000)
        await asyncio.sleep(abs(step.n))
        self.values.set(txn, step.key, before + step.n)
        if step.n < 0:
            self.values.delete(txn, "old")
            raise ValueError("a refund")

    settings = {"consume": consume, "concurrency": 8, "dead_letters": True}
    harness = gazette_harness(app := around(gazette.State("n", int), None, open_store, **settings))
    harness.feed(STEPS, [Step("old", 1), Step("a", 1)])
    harness.feed(STEPS, [Step("a", -2), Step("b", 1), Step("c", -3), Step("b", -1), Step("d", 5)])
    harness.feed(STEPS, [Step("a", 2), Step("a", -1), Step("a", 3)])
    if open_store is RocksDBStore:
        assert len(calls) == 10
    for _ in range(2):
        assert harness.query(app.everything) == [{"a": 6, "b": 1, "d": 5, "old": 1}]
        harness.restart()
    assert len(harness.dead_letters()) == 4


def test_check_crashes_finds_two_keys_racing_on_one_value(gazette_harness):
    async def consume(self, txn, step):
        total = self.values.get(txn, "all", 0)
        await asyncio.sleep(1)
        self.values.set(txn, "all", total + 1)

    harness = gazette_harness(around(gazette.State("n", int), None, consume=consume, concurrency=2))
    harness.feed(STEPS, map(Step, "abcd"))
    with pytest.raises(AssertionError, match=r"(?s)race on one row.*State\('n'\)"):
        harness.check_crashes()


def test_expiry_deletes_a_key(gazette_harness):
    cards = gazette.State("cards", Card)
    idle = gazette.Expiry("idle", after=timedelta(hours=1), on_expire=cards.delete)

    def handle(cards, txn, step):
        add(cards, txn, step)
        idle.touch(txn, step.key)

    harness = gazette_harness(app := around(cards, handle, idle=idle))
    for key in "ab":
        harness.feed(STEPS, Step(key))
        harness.advance(timedelta(minutes=40))
    assert harness.query(app.everything) == [{"b": {"total": 1}}]
