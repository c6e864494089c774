"""Keeps a total for each key and publishes it. A message may also bring rows of ballast."""

import os

import gazette
from bench.take_over.app import ROW_BYTES, Total
from gazette.store import RocksDBStore


class Addition(gazette.Message):
    key: str
    rows: int = 0


additions = gazette.Topic("additions", Addition, key="key")
totals = gazette.Topic("totals", Total)


class Totals(gazette.Application[Addition, RocksDBStore]):
    name = "split-pause"
    sources = (additions,)
    outputs = (totals,)
    standbys = 0

    def open_store(self, shard: gazette.Shard) -> RocksDBStore:
        return RocksDBStore(shard)

    def consume(self, txn: gazette.Transaction[RocksDBStore], addition: Addition) -> None:
        for row in range(addition.rows):
            txn.store.set_raw(f"{addition.key}/{row:03}", os.urandom(ROW_BYTES))
        if not addition.rows:
            total = txn.store[addition.key] = txn.store.get(addition.key, 0) + 1
            txn.publish(totals, Total(addition.key, total))

    def owner_key(self, key: str) -> str:
        return key.partition("/")[0]

    @gazette.query
    def ballast_bytes(self, store: RocksDBStore, prefix: str) -> int:
        return sum(len(value) for _, value in store.scan(prefix, raw=True))
