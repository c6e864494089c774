"""The count as Gazette applications: by the message, by the batch, with output, and on SQLite."""

import asyncio
import time
from collections import defaultdict
from datetime import timedelta
from typing import TypeVar

import gazette
from bench.keyed_count.workload import Event
from gazette.store import RocksDBStore, SQLiteStore, Store

S = TypeVar("S", bound=Store)

CALL_SECONDS = 0.05


class Total(gazette.Message):
    key: str
    total: int


topic = gazette.Topic("events", Event, partitions=1, key="key")
totals = gazette.Topic("totals", Total, partitions=1, key="key")


class _Timed(gazette.Application[Event, S]):
    sources = (topic,)

    def __init__(self) -> None:
        self.began_at = time.time()

    @gazette.query()
    def started(self, store: S) -> float:
        """The Unix time just before the store was opened."""
        return self.began_at


class KeyedCount(_Timed[RocksDBStore]):
    name = "keyed-count"

    def open_store(self, shard: gazette.Shard) -> RocksDBStore:
        return RocksDBStore(shard)

    def consume(self, txn: gazette.Transaction[RocksDBStore], event: Event) -> None:
        txn.store[event.key] = txn.store.get(event.key, 0) + event.n

    @gazette.query()
    def counts(self, store: RocksDBStore) -> dict[str, int]:
        return dict(store.scan(prefix=""))


class PublishingCount(KeyedCount):
    name = "keyed-count-publishing"
    outputs = (totals,)

    def consume(self, txn: gazette.Transaction[RocksDBStore], event: Event) -> None:
        total = txn.store[event.key] = txn.store.get(event.key, 0) + event.n
        txn.publish(totals, Total(event.key, total))


class CountWithLetters(KeyedCount):
    name = "keyed-count-with-letters"
    dead_letters = True


class FirstSightings(KeyedCount):
    name = "first-sightings"

    def consume(self, txn: gazette.Transaction[RocksDBStore], event: Event) -> None:
        if event.key not in txn.store:
            txn.store[event.key] = event.n


class ExpiringCount(KeyedCount):
    name = "keyed-count-expiring"
    idle = gazette.Expiry("idle", after=timedelta(hours=1))

    def consume(self, txn: gazette.Transaction[RocksDBStore], event: Event) -> None:
        txn.store[event.key] = txn.store.get(event.key, 0) + event.n
        self.idle.touch(txn, event.key)


class AsyncCount(KeyedCount):
    name = "keyed-count-async"
    concurrency = 256

    async def consume(self, txn: gazette.Transaction[RocksDBStore], event: Event) -> None:  # type: ignore[override]
        txn.store[event.key] = txn.store.get(event.key, 0) + event.n


class CallingCount(AsyncCount):
    name = "keyed-count-calling"

    async def consume(self, txn: gazette.Transaction[RocksDBStore], event: Event) -> None:  # type: ignore[override]
        total = txn.store.get(event.key, 0) + event.n
        await asyncio.sleep(CALL_SECONDS)
        txn.store[event.key] = total


class _Summing(_Timed[S]):
    """Adds up a transaction's messages in memory, for `finalize` to write each key once."""

    def begin(self, txn: gazette.Transaction[S]) -> None:
        self.sums: dict[str, int] = defaultdict(int)

    def consume_batch(self, txn: gazette.Transaction[S], events: list[Event]) -> None:
        sums = self.sums
        for event in events:
            sums[event.key] += event.n


class BatchedCount(_Summing[RocksDBStore], KeyedCount):
    name = "keyed-count-batched"

    def finalize(self, txn: gazette.Transaction[RocksDBStore]) -> None:
        store = txn.store
        for (key, n), before in zip(self.sums.items(), store.get_many(self.sums, 0), strict=True):
            store[key] = before + n


class SQLiteCount(_Summing[SQLiteStore]):
    name = "keyed-count-sqlite"

    def open_store(self, shard: gazette.Shard) -> SQLiteStore:
        schema = "CREATE TABLE counts (key TEXT PRIMARY KEY, n INTEGER) WITHOUT ROWID"
        return SQLiteStore(shard, migrations=[schema])

    def finalize(self, txn: gazette.Transaction[SQLiteStore]) -> None:
        txn.store.db.conn.executemany(
            "INSERT INTO counts VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET n = n + excluded.n",
            self.sums.items(),
        )

    @gazette.query()
    def counts(self, store: SQLiteStore) -> dict[str, int]:
        return dict(store.db.execute("SELECT key, n FROM counts"))
