"""The applications whose state the archives hold. Their names and keys must not change.

The first release runs them too, so they use nothing newer.
"""

import asyncio
import sqlite3
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import gazette
from gazette.store import JSONFileStore, RocksDBStore, SQLiteStore, SQLStore

# The maker's clock stands before this, and every reader's after it.
REMINDER_TIME = datetime(2021, 1, 1, tzinfo=UTC)


class Click(gazette.Message):
    user: str
    at: int


class Note(gazette.Message):
    kind: str
    user: str
    n: int


clicks = gazette.Topic("clicks", Click, partitions=2, key="user")


class Counter(gazette.Application):
    """Notes each user's running count, a reminder, and the clicks of each minute."""

    sources = (clicks,)

    def __init__(self):
        self.minutes = gazette.Windows(
            "minutes",
            size=timedelta(minutes=1),
            time="at",
            idle=None,
            value=int,
            fold=lambda n, click: n + 1,
            on_close=lambda txn, window: self.note(txn, "minute", window.key, window.value),
        )

    def note(self, txn, kind, user, n):
        txn.publish(self.outputs[0], Note(kind, user, n))

    def consume(self, txn, click):
        count = self.add_one(txn.store, click.user)
        self.note(txn, "count", click.user, count)
        self.minutes.add(txn, click)
        if count == 1:
            txn.set_timer(click.user, REMINDER_TIME)

    def on_timer(self, txn, user):
        self.note(txn, "reminder", user, 0)


class InRocksDB(Counter):
    name = "in-rocksdb"
    outputs = (gazette.Topic("rocksdb-notes", Note, key="user"),)

    def open_store(self, shard):
        return RocksDBStore(shard)

    def add_one(self, store, user):
        store[user] = store.get(user, 0) + 1
        return store[user]

    @gazette.query(key="user")
    def count(self, store, user: str) -> int:
        return store.get(user, 0)


class InSQLite(Counter):
    name = "in-sqlite"
    outputs = (gazette.Topic("sqlite-notes", Note, key="user"),)

    def open_store(self, shard):
        return SQLiteStore(shard, migrations=["CREATE TABLE clicks (user TEXT)"])

    def add_one(self, store, user):
        store.db["clicks"].insert({"user": user})
        return self.count(store, user)

    @gazette.query(key="user")
    def count(self, store, user: str) -> int:
        return store.db["clicks"].count_where("user = ?", [user])


class InJSON(Counter):
    name = "in-json"
    outputs = (gazette.Topic("json-notes", Note, key="user"),)

    def open_store(self, shard):
        return JSONFileStore(shard)

    def add_one(self, store, user):
        store.state[user] = store.state.get(user, 0) + 1
        return store.state[user]

    @gazette.query(key="user")
    def count(self, store, user: str) -> int:
        return store.state.get(user, 0)


def in_sql(folder):
    class InSQL(Counter):
        name = "in-sql"
        outputs = (gazette.Topic("sql-notes", Note, key="user"),)

        def open_store(self, shard):
            # A file for each shard, as SQLite would have one wait for the other's transaction.
            return SQLStore(
                shard,
                lambda: sqlite3.connect(folder / f"{shard.id}.sqlite"),
                migrations=["CREATE TABLE clicks (user TEXT)"],
            )

        def add_one(self, store, user):
            store.execute("INSERT INTO clicks VALUES (?)", [user])
            return self.count(store, user)

        @gazette.query(key="user")
        def count(self, store, user: str) -> int:
            return store.execute("SELECT count(*) FROM clicks WHERE user = ?", [user]).fetchone()[0]

    return InSQL


async def gazctl(broker, line, *more):
    command = [sys.executable, "-m", "gazette.cli.gazctl", *line.split(), *more]
    command.append(f"--broker.address={broker}")
    return await asyncio.to_thread(subprocess.check_output, command, text=True)


def copy_clicks(spark, broker, folder):
    """Runs a stream from `clicks` to `copies` until it has caught up."""
    stream = spark.readStream.format("gazette").schema("user string, at long")
    rows = stream.options(broker=broker, topic="clicks").load()
    writer = rows.writeStream.format("gazette").options(broker=broker, topic="copies", key="user")
    writer = writer.option("checkpointLocation", str(folder / "checkpoint"))
    writer.trigger(availableNow=True).start().awaitTermination()


APPLICATIONS = (InRocksDB, InSQLite)
USERS = ("ann", "dee")  # One for each partition.
COMMITTED = 5
"""Each user's clicks that the stores hold. In a dev folder, one more is in an open transaction."""
