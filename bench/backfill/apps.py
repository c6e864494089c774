"""One keyed count under two names, so that each has shards and logs of its own."""

import time

import gazette
from bench.keyed_count.workload import Event
from gazette.store import RocksDBStore

topic = gazette.Topic("history", Event, partitions=2, key="key")


class Live(gazette.Application[Event, RocksDBStore]):
    name = "live"
    sources = (topic,)
    began_at = 0.0

    def open_store(self, shard: gazette.Shard) -> RocksDBStore:
        self.began_at = time.time()
        return RocksDBStore(shard)

    def consume(self, txn: gazette.Transaction[RocksDBStore], event: Event) -> None:
        txn.store[event.key] = txn.store.get(event.key, 0) + event.n

    @gazette.query()
    def started(self, store: RocksDBStore) -> float:
        return self.began_at

    @gazette.query()
    def counts(self, store: RocksDBStore) -> dict[str, int]:
        return dict(store.scan(prefix=""))


class Backfilled(Live):
    name = "backfilled"
