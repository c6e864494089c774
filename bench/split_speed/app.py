"""Counts by key, with a handler that computes for as long as its message says."""

import time

import gazette
from gazette.store import RocksDBStore


class Job(gazette.Message):
    key: str
    micros: int


jobs = gazette.Topic("jobs", Job, key="key")


class Worker(gazette.Application[Job, RocksDBStore]):
    name = "split-speed"
    sources = (jobs,)
    standbys = 0

    def open_store(self, shard: gazette.Shard) -> RocksDBStore:
        return RocksDBStore(shard)

    def consume(self, txn: gazette.Transaction[RocksDBStore], job: Job) -> None:
        if job.micros:
            # Time on a core, so that waiting for one does not pass for work.
            until = time.thread_time_ns() + 1000 * job.micros
            while time.thread_time_ns() < until:
                pass
        txn.store[job.key] = txn.store.get(job.key, 0) + 1

    def owner_key(self, key: str) -> str:
        return key

    @gazette.query
    def count(self, store: RocksDBStore) -> int:
        return sum(count for _, count in store.scan(prefix=""))
