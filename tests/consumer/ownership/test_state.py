"""Rows, states, timers and expiry follow their keys, in every store."""

import random
import sqlite3
from collections import Counter
from datetime import timedelta
from functools import partial

import pytest

import gazette
from gazette.errors import DataError, Fenced, InvalidInput
from gazette.message.ranges import WHOLE
from gazette.store import JSONFileStore, RocksDBStore, Sizes, SQLiteStore, SQLStore
from gazette.testing import Harness
from tests.consumer.ownership.helpers import (
    CLICKS,
    HIGH,
    LOW,
    NOTES,
    UPPER,
    USERS,
    Base,
    Click,
    Note,
    clicks,
    never_swept,
    processors,
)
from tests.support.outside.postgres import postgres as postgres
from tests.support.waiting import eventually

MINUTE = timedelta(minutes=1)
TIERS = gazette.Topic("tiers", Click, key="user")


class InJSON(Base):
    totals = gazette.State("totals", int)
    tiers = gazette.Lookup("tiers", TIERS)
    quiet = gazette.Expiry(
        "quiet", after=2 * MINUTE, on_expire=lambda txn, key: txn.publish(NOTES, Note("quiet", key))
    )

    def consume(self, txn, click):
        user = click.user
        total = self.totals.get(txn, (user, 7), 0) + self.tiers.get(txn, "all").n
        self.totals.set(txn, (user, 7), total)
        txn.publish(NOTES, Note("count", user, self.add_one(txn.store, user)))
        txn.set_timer(("remind", user), txn.now + MINUTE)
        self.quiet.touch(txn, user)

    def on_timer(self, txn, key):
        txn.publish(NOTES, Note("remind", key[1]))

    def owner_key(self, key):
        if isinstance(key, tuple):
            return key[1] if key[0] == "remind" else key[0]
        return key.removeprefix("count/")

    def add_one(self, store, user):
        store.state[f"count/{user}"] = store.state.get(f"count/{user}", 0) + 1
        return store.state[f"count/{user}"]

    def counts(self, store):
        return list(store.state.values())

    @gazette.query
    def everything(self, store) -> list[int]:
        return [sum(self.counts(store)), sum(total for _, total in self.totals.items(store))]

    @gazette.query(key="user")
    def total(self, store, user: str) -> int:
        return self.totals.get(store, (user, 7))


class InRocksDB(InJSON):
    def open_store(self, shard):
        store = RocksDBStore(shard, families=["copies"])
        assert all(shard.key_range.owns(self.owner_key(key)) for key in store)
        return store

    def add_one(self, store, user):
        count = store.get_many([f"count/{user}"], 0)[0] + 1
        store[f"count/{user}"] = store.family("copies")[user] = count
        return count

    def counts(self, store):
        copies = store.family("copies")
        assert len(store) == len(copies) == sum(user in copies for user in USERS)
        assert len(store) == sum(found is not None for found in copies.get_many(USERS))
        return [count for _, count in store.scan(reverse=True)]


class InSQLite(InJSON):
    def open_store(self, shard):
        return SQLiteStore(shard, migrations=["CREATE TABLE clicks (user TEXT)"])

    def add_one(self, store, user):
        store.db["clicks"].insert({"user": user})
        return store.db["clicks"].count_where("user = ?", [user])

    def counts(self, store):
        return [store.db["clicks"].count]

    def on_split(self, txn, owns):
        txn.store.db.conn.create_function("owns", 1, owns)
        txn.store.db.execute("DELETE FROM clicks WHERE NOT owns(user)")


def in_database(connect, marker):
    class InDatabase(InSQLite):
        """Its rows are every shard's, so calling the inherited on_split would lose them all."""

        def open_store(self, shard):
            return SQLStore(shard, connect, migrations=["CREATE TABLE clicks (who TEXT)"])

        def add_one(self, store, user):
            store.execute(f"INSERT INTO clicks VALUES ({marker})", [user])
            sql = f"SELECT count(*) FROM clicks WHERE who = {marker}"
            return store.execute(sql, [user]).fetchone()[0]

        def counts(self, store):
            return []

    return InDatabase


def count_through_splits(harness, kind):
    harness.feed(TIERS, Click("all", 10))
    harness.feed(CLICKS, clicks())
    harness.split()
    harness.feed(CLICKS, clicks())
    harness.split(HIGH)
    harness.restart()
    parts = harness.query(kind.everything)
    assert len(parts) == 3
    assert sum(totals for _, totals in parts) == 20 * len(USERS)
    assert [harness.query(kind.total, user=user) for user in USERS] == [20] * len(USERS)
    harness.advance(3 * MINUTE)
    kinds = [("count", 1), ("count", 2), ("remind", 0), ("quiet", 0)]
    for user in USERS:
        assert [(n.kind, n.n) for n in harness.read(NOTES) if n.user == user] == kinds
    return sum(counts for counts, _ in parts)


@pytest.mark.parametrize("is_stalled", [False, True], ids=["swept", "only hidden"])
@pytest.mark.parametrize("kind", [InJSON, InRocksDB, InSQLite])
def test_state_follows_its_key(kind, is_stalled):
    with never_swept(is_stalled), Harness(kind) as harness:
        assert count_through_splits(harness, kind) == 2 * len(USERS)


def test_a_remote_databases_checkpoint_and_tables_are_divided(postgres, tmp_path):
    on_disk = partial(sqlite3.connect, tmp_path / "remote.sqlite")
    for kind in (in_database(postgres.fresh(), "%s"), in_database(on_disk, "?")):
        with Harness(kind) as harness:
            count_through_splits(harness, kind)


def test_whichever_half_opens_first_fences_the_whole_shard(postgres):
    connect = postgres.fresh()

    def primary(key_range):
        name = key_range.shard_id("a-000")
        return SQLStore(gazette.Shard(name, f"/a/{name}", (), None, None, key_range), connect)

    whole, checkpoint = primary(WHOLE), gazette.store.Checkpoint(ack_intents={"j": b"ack"})
    whole.restore()
    whole.commit(checkpoint)
    upper = primary(UPPER)
    try:
        assert upper.restore() == checkpoint
        with pytest.raises(Fenced):
            whole.commit(checkpoint)
        with pytest.raises(Fenced, match="has been split"):
            primary(WHOLE)
    finally:
        whole.close()
        upper.close()


@pytest.mark.long
@pytest.mark.parametrize("kind", [InJSON, InRocksDB, InSQLite])
def test_a_crash_at_any_step_of_a_split_changes_nothing(kind, monkeypatch):
    monkeypatch.setattr("gazette.consumer.ownership.division._SWEPT_ROWS", 5)
    with Harness(kind) as harness:
        harness.feed(TIERS, Click("all", 10))
        harness.feed(CLICKS, [Click(LOW), Click(HIGH)])
        harness.split()
        harness.advance(MINUTE)
        steps = harness.check_crashes()
    assert any("before app-000 had stopped" in step for step in steps)
    assert any("commit 2 of shard app-000.80000000" in step for step in steps)


def test_shards_may_be_declared_from_the_start_without_a_word_on_owners():
    class Declared(Base):
        shards_per_partition = 3
        totals = gazette.State("totals", int)

        def consume(self, txn, click):
            self.totals.set(txn, click.user, self.totals.get(txn, click.user, 0) + 1)

        @gazette.query
        def users(self, store) -> list[str]:
            return [user for user, _ in self.totals.items(store)]

    with Harness(Declared) as harness:
        harness.feed(CLICKS, clicks())
        harness.restart()
        parts = harness.query(Declared.users)
        assert len(parts) == 3
        assert Counter(user for part in parts for user in part) == Counter(USERS)


def test_a_timers_idempotency_key_is_the_same_in_either_half():
    class Reminding(Base):
        def consume(self, txn, click):
            txn.set_timer(click.user, txn.now + MINUTE)

        def on_timer(self, txn, user):
            txn.publish(NOTES, Note(txn.idempotency_key, user))

        def owner_key(self, key):
            return key

    def keys(splits):
        with Harness(Reminding) as harness:
            harness.feed(CLICKS, clicks())
            for _ in range(splits):
                harness.split()
            harness.advance(MINUTE)
            return sorted(harness.read(NOTES))

    assert keys(2) == keys(0) != []


MISUSES = {
    "write": lambda app, txn: txn.store.__setitem__(HIGH, 1),
    "delete": lambda app, txn: txn.store.family("copies").discard(HIGH),
    "read": lambda app, txn: txn.store.get(HIGH),
    "write a state": lambda app, txn: app.totals.set(txn, HIGH, 1),
    "read a state": lambda app, txn: app.totals.get(txn, HIGH),
    "set a timer": lambda app, txn: txn.set_timer(HIGH, txn.now + MINUTE),
    "cancel a timer": lambda app, txn: txn.cancel_timer(HIGH),
    "touch": lambda app, txn: app.quiet.touch(txn, HIGH),
}


@pytest.mark.parametrize("misuse", MISUSES)
def test_using_the_other_halfs_key_fails_the_shard_even_if_the_error_is_caught(misuse):
    class Straying(InRocksDB):
        dead_letters = True

        def consume(self, txn, click):
            try:
                MISUSES[misuse](self, txn)
            except Exception:
                txn.publish(NOTES, Note("caught", click.user))

    with Harness(Straying) as harness:
        harness.split()
        with pytest.raises(InvalidInput, match=f"'{HIGH}' of .* another shard's.*owner_key gives"):
            harness.feed(CLICKS, Click(LOW))
        assert harness.read(NOTES) == harness.dead_letters() == []


def test_a_json_state_takes_no_key_of_the_other_half():
    class Straying(InJSON):
        def consume(self, txn, click):
            txn.store.state[HIGH] = 1

    with Harness(Straying) as harness:
        harness.split()
        with pytest.raises(InvalidInput, match="cannot write the key"):
            harness.feed(CLICKS, Click(LOW))


def test_on_split_divides_a_json_state_of_any_shape():
    class Shaped(Base):
        def open_store(self, shard):
            return JSONFileStore(shard, {"total": 0, "users": []})

        def consume(self, txn, click):
            txn.store.state["total"] += 1
            txn.store.state["users"].append(click.user)

        async def on_split(self, txn, owns):
            state = txn.store.state
            state["users"] = [user for user in state["users"] if owns(user)]
            state["total"] *= owns(None)

    with Harness(Shaped) as harness:
        harness.feed(CLICKS, [Click(LOW), Click(HIGH)])
        harness.split()
        assert harness.store(LOW).state == {"total": 2, "users": [LOW]}
        assert harness.store(HIGH).state == {"total": 0, "users": [HIGH]}


def test_sql_rows_under_a_key_of_neither_half_are_kept_and_reported(caplog):
    class Straying(InSQLite):
        def consume(self, txn, click):
            self.add_one(txn.store, HIGH)

    with Harness(Straying) as harness:
        harness.split()
        harness.feed(CLICKS, Click(LOW))
        harness.split()
        assert [counts for counts, _ in harness.query(Straying.everything)] == [1, 0, 0, 0]
    assert f"never its own, such as '{HIGH}'" in caplog.text


def test_a_range_cannot_be_widened_again():
    with Harness(InJSON) as harness:
        harness.split()
        harness._run.primaries[0].key_range = WHOLE
        with pytest.raises(DataError, match="has state only for the keys 00000000-7fffffff"):
            harness.restart()


@pytest.mark.parametrize("store", [RocksDBStore, SQLiteStore])
async def test_the_disk_shrinks_to_the_halfs_share(store):
    class Bulky(Base):
        blobs = gazette.State("blobs", bytes)

        def open_store(self, shard):
            small = {"sizes": Sizes(wal_bytes=64 << 10)} if store is SQLiteStore else {}
            return store(shard, **small)

        def consume(self, txn, click):
            self.blobs.set(txn, click.user, random.randbytes(1000))

        def owner_key(self, key):
            return key

    def size(processor):
        if store is SQLiteStore:
            return sum(file.stat().st_size for file in processor._shard.directory.iterdir())
        return processor.store._db.property_int_value("rocksdb.live-sst-files-size")

    with Harness(Bulky) as harness:
        harness.feed(CLICKS, [Click(str(n)) for n in range(3000)])
        harness.restart()
        harness.feed(CLICKS, Click(LOW))
        [whole] = map(size, processors(harness))
        harness.split()

        async def has_shrunk():
            return all(0.4 < size(each) / whole < 0.6 for each in processors(harness))

        await eventually(has_shrunk, "compaction")
