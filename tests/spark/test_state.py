"""An application's state as a DataFrame, while its consumers run."""

import asyncio
import contextlib
import datetime
import decimal
import math
import sqlite3
import subprocess
import sys
from collections import Counter
from typing import Any

import pyarrow as pa
import pytest

import gazette
import gazette.spark
from gazette.consumer.ownership.division import Division
from gazette.spark.state.copies import SQLiteCopy
from gazette.spark.state.tables import Rows, Survey
from gazette.spark.state.values import column_type, converter
from gazette.store import RocksDBStore, SQLiteStore, SQLStore
from tests.support.apps import Click, counter
from tests.support.consumers import running

CLICKS = [Click(f"user-{n % 11}") for n in range(50)]
TOTALS = sorted(Counter(click.user for click in CLICKS).items())


class Seen(gazette.Message):
    times: int


class InRocks(counter("state-in-rocks", partitions=2)):
    seen = gazette.State("seen", Seen)

    def open_store(self, shard):
        return RocksDBStore(shard, families=["last"])

    def consume(self, txn, click):
        super().consume(txn, click)
        self.seen.set(txn, click.user, Seen(txn.store[click.user]))
        txn.store.family("last")[click.user, 7] = {"n": click.n}

    def owner_key(self, key):
        return key[0] if isinstance(key, tuple) else key


class InSQLite(counter("state-in-sqlite")):
    counts = gazette.State("counts", int)

    def owner_key(self, key):
        return key

    def open_store(self, shard):
        return SQLiteStore(shard, migrations=["CREATE TABLE clicks (user TEXT, n)"])

    def consume(self, txn, click):
        txn.store.db["clicks"].insert({"user": click.user, "n": click.n})
        self.counts.set(txn, click.user, self.counts.get(txn, click.user, 0) + 1)

    def on_split(self, txn, owns):
        for (user,) in txn.store.db.execute("SELECT DISTINCT user FROM clicks").fetchall():
            if not owns(user):
                txn.store.db.execute("DELETE FROM clicks WHERE user = ?", [user])

    @gazette.query
    def everything(self, store) -> int:
        return store.db["clicks"].count


class InJSON(counter("state-in-json")):
    open_store = gazette.Application.open_store

    def consume(self, txn, click):
        txn.store.state[click.user] = 1

    @gazette.query
    def everything(self, store) -> int:
        return len(store.state)


class WithState(InJSON):
    name = "state-by-default"
    last = gazette.State("last", Click)

    def consume(self, txn, click):
        self.last.set(txn, int(click.user[5:]), click)


class Remote(InJSON):
    name = "state-elsewhere"

    def open_store(self, shard):
        return SQLStore(shard, lambda: sqlite3.connect(self.database, check_same_thread=False))

    def consume(self, txn, click):
        pass

    @gazette.query
    def everything(self, store) -> int:
        return 0


@contextlib.asynccontextmanager
async def caught_up(application, dev):
    async with running(application, dev) as client:

        async def click_again():
            position = await client.publish(application.clicks, CLICKS)
            await client.query(application.everything, after=position)

        async def split():
            words = ["shards", "split", "-l", "id", f"--consumer.address={client.endpoint}"]
            command = [sys.executable, "-m", "gazette.cli.gazctl", *words]
            await asyncio.to_thread(subprocess.check_call, command)

        await click_again()
        yield click_again, split


def frame_of(spark, dev, application, *state, **options):
    addresses = {"broker": dev.broker, "etcd": dev.etcd}
    read = gazette.spark.read_state
    return asyncio.to_thread(read, spark, application, *state, **addresses, **options)


async def rows_of(frame, *columns):
    return sorted(map(tuple, await asyncio.to_thread(frame.selectExpr(*columns).collect)))


@pytest.mark.long
async def test_keys_count_once_after_a_split_whose_halves_hold_them_all(spark, dev, monkeypatch):
    monkeypatch.setattr(Division, "finish", lambda division, go_on: None)  # Nothing is swept.
    monkeypatch.setattr(Division, "is_sweeping", False)
    async with caught_up(InRocks, dev) as (click_again, split):
        before = await frame_of(spark, dev, InRocks)
        await split()
        after = await frame_of(spark, dev, InRocks, family="default", type=int)
        last = await frame_of(spark, dev, InRocks, family="last", prefix=("user-3",))

        assert await rows_of(before, "key", "value.times") == TOTALS
        rows = await rows_of(after, "key", "value", "_shard", "spark_partition_id()")
        assert [row[:2] for row in rows] == TOTALS
        assert len({row[2] for row in rows}) == len({row[2:] for row in rows}) > 2
        assert len({row[3] for row in rows}) > 2
        assert await rows_of(last, "key", "value") == [('["user-3","7"]', '{"n":1}')]

        await click_again()  # The primaries were not fenced.
        assert await rows_of(after, "key", "value") == [(user, 2 * n) for user, n in TOTALS]


async def test_the_rows_of_a_table_count_once_after_a_split(spark, dev):
    async with caught_up(InSQLite, dev) as (click_again, split):
        await split()
        await click_again()
        frame = await frame_of(spark, dev, InSQLite, table="clicks")
        counts = await frame_of(spark, dev, InSQLite, InSQLite.counts, key_type=bytes)

        assert await rows_of(counts, "string(key)", "value div 2") == TOTALS
        rows = await rows_of(frame, "user", "n", "_shard")
    assert sorted(row[:2] for row in rows) == sorted((each.user, 1) for each in 2 * CLICKS)
    assert len({row[2] for row in rows}) == 2


async def test_a_state_in_the_default_store_is_read_after_its_consumer_has_gone(spark, dev):
    async with caught_up(WithState, dev):
        pass
    frame = await frame_of(spark, dev, WithState, key_type=int)

    assert await rows_of(frame, "key", "value.user") == [(n, f"user-{n}") for n in range(11)]


async def test_what_cannot_be_read_is_refused_by_name(spark, dev, tmp_path, monkeypatch):
    monkeypatch.setattr(Remote, "database", tmp_path / "remote.sqlite", raising=False)
    with pytest.raises(gazette.NotFound, match="state-in-json has no shards"):
        await frame_of(spark, dev, InJSON)
    with pytest.raises(gazette.InvalidInput, match="the States of InRocks are: seen"):
        await frame_of(spark, dev, InRocks, "unseen")
    for application, name in ((InJSON, "JSONFileStore"), (Remote, "SQLStore")):
        async with caught_up(application, dev):
            with pytest.raises(gazette.InvalidInput, match=f"has a {name}"):
                await frame_of(spark, dev, application)


class Card(gazette.Message):
    share: decimal.Decimal
    since: datetime.datetime
    scores: dict[int, list[float]]
    note: Any = None


def test_values_keep_their_types():
    since = datetime.datetime(2024, 5, 1, tzinfo=datetime.UTC)
    card = Card(decimal.Decimal(10) / 3, since, {1: [math.inf]}, {"a": math.nan})
    kind = column_type(Card)

    [found] = pa.array([converter(kind)(card)], kind).to_pylist()

    assert found == {
        "share": decimal.Decimal("3.333333333333333333"),
        "since": since,
        "scores": [(1, [math.inf])],
        "note": '{"a":NaN}',
    }


def test_a_column_is_as_wide_as_its_values_in_any_shard(tmp_path):
    store = SQLiteCopy(gazette.Shard("a", "a", (), tmp_path, None))
    with contextlib.closing(store), contextlib.closing(sqlite3.connect(store.path)) as db:
        db.executescript(
            'CREATE TABLE "a""b" (real, text, large, empty INT);'
            f"""INSERT INTO "a""b" VALUES (1, 1, {2**53 + 1}, NULL), (0.5, 'x', 0.5, NULL)"""
        )
        [found] = Survey(None).batches(store, None)
        rows = Survey(None).conclude("App", found.to_pylist())
        [batch] = rows.batches(store, None)

        assert batch.schema.types == [pa.float64(), pa.string(), pa.string(), pa.int64()]
        assert list(batch.to_pylist()[0].values()) == [1.0, "1", str(2**53 + 1), None]
        with pytest.raises(gazette.Conflict, match=r"column real .* a new kind of value"):
            list(Rows('a"b', rows.kinds | {"real": "integer"}).batches(store, None))
        with pytest.raises(gazette.InvalidInput, match="no table 'c'; it has: a\"b"):
            Survey("c").conclude("App", found.to_pylist())
