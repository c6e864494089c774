"""An application that has not said enough, or has said it wrong, is refused before any change."""

import asyncio
import textwrap
from datetime import timedelta

import pytest

import gazette
from gazette.consumer.ownership.keys import hook_of, spelt
from gazette.errors import InvalidInput
from gazette.message.keys import key_bytes
from gazette.store import JSONFileStore, RocksDBStore, SQLiteStore
from gazette.testing import Harness
from tests.consumer.ownership.helpers import CLICKS, HIGH, LOW, USERS, Base, Click, clicks

MINUTES = {"size": timedelta(minutes=1), "time": "n", "idle": None, "aggregate": gazette.Count()}


class Rows(Base):
    def open_store(self, shard):
        return RocksDBStore(shard)

    def consume(self, txn, click):
        txn.store[f"count/{click.user}"] = 1


class Stateless(Rows):
    def consume(self, txn, click):
        pass


class Tables(Base):
    def open_store(self, shard):
        return SQLiteStore(shard)

    def consume(self, txn, click):
        txn.store.db["visits"].insert({"user": click.user})


class Listed(Base):
    def open_store(self, shard):
        return JSONFileStore(shard, [])

    def consume(self, txn, click):
        txn.store.state.append(click.user)


def variant(base, **attributes):
    return type("App", (base,), attributes)


def refusal(kind):
    with Harness(kind) as harness:
        harness.feed(kind.sources[0], clicks())
        with pytest.raises(InvalidInput, match="cannot be split") as caught:
            harness.split()
        harness.store()  # There is still one shard.
        return str(caught.value)


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        (Rows, ["each key of its store", "def owner_key(self, key):"]),
        (variant(Stateless, on_timer=lambda *_: None), ["each key of its timers"]),
        (variant(Stateless, cards=gazette.State("cards", int)), ["State('cards')"]),
        (variant(Stateless, w=gazette.Windows("w", key="n", **MINUTES)), ["Windows('w')"]),
        (variant(Tables, owner_key=lambda self, key: key), ["def on_split", 'FROM "visits"']),
        (Listed, ["how to divide its JSONFileStore", "def on_split(self, txn, owns):"]),
        (variant(Rows, owner_key="a field of its own"), ["def owner_key", "that it has does"]),
        (variant(Rows, owner_key=lambda self, key: key), ["gives 'count/user-0' to the topic's"]),
        (variant(Rows, owner_key=lambda self, key: None), ["to no key, but it was written"]),
        (variant(Rows, owner_key=lambda self, key: key // 2), ["fails for the key", "as text"]),
        (variant(Rows, owner_key=lambda self, key: 1.5), ["fails for the key", "not float"]),
    ],
)
def test_the_refusal_says_what_is_lacking(kind, words):
    text = refusal(kind)
    assert [word for word in words if word not in text] == []


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("is_right", [False, True])
def test_windows_by_another_key_are_split_only_if_that_key_has_one_owner(is_async, is_right):
    class Pages(Stateless):
        w = gazette.Windows("w", key=lambda click: (click.user if is_right else "/", 1), **MINUTES)

        def consume(self, txn, click):
            self.w.add(txn, click)

        def owner_key(self, key):
            return key[0]

    class AsyncPages(Pages):
        async def consume(self, txn, click):
            super().consume(txn, click)

    kind = AsyncPages if is_async else Pages
    if not is_right:
        assert "gives ('/', '1') to the topic's key '/', but it was written" in refusal(kind)
        return
    with Harness(kind) as harness:
        for n in range(3):
            harness.feed(CLICKS, clicks(100 * n))
            harness.split()


@pytest.mark.parametrize("is_async", [False, True])
def test_tidying_up_and_timers_are_not_taken_for_mistakes(is_async):
    class Tidy(Rows):
        def consume(self, txn, click):
            txn.store.clear()
            txn.store[click.user] = 1
            txn.set_timer(click.user, txn.now + timedelta(minutes=1))

        def on_timer(self, txn, user):
            txn.store[user] = 2

        def owner_key(self, key):
            return key

    class AsyncTidy(Tidy):
        async def consume(self, txn, click):
            await asyncio.sleep(90)
            super().consume(txn, click)

    with Harness(
        variant(AsyncTidy if is_async else Tidy, handler_timeout=timedelta(hours=1))
    ) as harness:
        for user in USERS[:4]:
            harness.feed(CLICKS, Click(user))
        harness.split()
        assert harness.store(LOW) is not harness.store(HIGH)


def test_the_lines_that_it_suggests_work():
    lines = refusal(Tables).partition("class:\n")[2].replace("<its key column>", "user")
    exec(textwrap.dedent(lines), added := {})
    with Harness(variant(Tables, on_split=added["on_split"])) as harness:
        harness.feed(CLICKS, clicks())
        harness.split()
        assert sum(harness.store(key).db["visits"].count for key in (LOW, HIGH)) == len(USERS)


def test_state_cannot_follow_a_topic_that_has_no_key():
    kind = variant(Stateless, sources=(gazette.Topic("t", Click),), s=gazette.State("s", int))
    assert "t has no key" in refusal(kind)


def test_old_keys_are_tried_too():
    class Forgetful(Rows):
        def owner_key(self, key):
            return key.split(":")[1]

    with Harness(Rows) as harness:
        harness.feed(CLICKS, clicks())
        harness.restart(Forgetful)
        with pytest.raises(InvalidInput, match="fails for the key 'count/user-0': IndexError"):
            harness.split()


@pytest.mark.parametrize(
    "kind",
    [
        Stateless,
        variant(Stateless, w=gazette.Windows("w", key="user", **MINUTES)),
        variant(Stateless, open_store=lambda self, shard: SQLiteStore(shard)),
        variant(Stateless, tiers=gazette.Lookup("tiers", gazette.Topic("t", Click, key="user"))),
    ],
)
def test_nothing_need_be_said_of_what_the_framework_knows(kind):
    with Harness(kind) as harness:
        harness.feed(CLICKS, clicks())
        harness.split()
        assert harness.store(LOW) is not harness.store(HIGH)


def test_a_half_that_finds_state_it_cannot_divide_does_not_start():
    with Harness(Rows) as harness:
        harness.feed(CLICKS, clicks())
        [primary] = harness._run.primaries
        primary.split(primary.clock)
        with pytest.raises(InvalidInput, match="def owner_key"):
            harness.restart()


def test_attributes_with_another_purpose_are_no_hooks():
    class Other:
        owner_key = property(lambda self: 1 / 0)

        def on_split(self, txn, ratio): ...

    class Another:
        def owner_key(self, order): ...

        def on_split(self, event): ...

    class Static:
        owner_key = staticmethod(lambda key: key)

    for name in ("owner_key", "on_split"):
        assert hook_of(Other(), name) is hook_of(Another(), name) is None
    assert hook_of(Static(), "owner_key") is not None


@pytest.mark.parametrize(
    ("key", "given"),
    [(7, "7"), (b"\xff", b"\xff"), (("a", (1, "\0")), ("a", ("1", ("",)))), ("a\1\0", "a\1\0")],
)
def test_owner_key_is_given_text_that_is_the_same_key(key, given):
    assert spelt(key_bytes(key)) == given
    assert key_bytes(given) == key_bytes(key)


def test_an_owner_key_that_the_class_calls_itself_is_not_called_before_a_split():
    calls = []

    class Released(Rows):
        def consume(self, txn, click):
            txn.store[self.owner_key(click.user)] = 1

        def owner_key(self, key):
            calls.append(key)
            return f"owner/{key}"

    with Harness(Released) as harness:
        harness.feed(CLICKS, clicks())
    assert calls == USERS


def test_a_shard_declared_from_the_start_is_not_split_by_an_owner_key_that_disowns_its_rows():
    declared = variant(Rows, shards_per_partition=2)
    with Harness(declared) as harness:
        harness.feed(CLICKS, clicks())
        harness.restart(variant(declared, owner_key=lambda self, key: key))
        with pytest.raises(InvalidInput, match="which this shard has never had"):
            harness.split()
