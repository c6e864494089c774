"""Applications that the tests run, in process and through `gazette run`."""

import gazette
from gazette.store import RocksDBStore


class Click(gazette.Message):
    user: str
    n: int = 1


class Total(gazette.Message):
    user: str
    total: int


def counter(name, partitions=1):
    """A counting application with topics of its own, so that tests can share a cluster."""

    class Counter(gazette.Application):
        clicks = gazette.Topic(f"{name}-clicks", Click, partitions=partitions, key="user")
        totals = gazette.Topic(f"{name}-totals", Total, key="user")
        sources = (clicks,)
        outputs = (totals,)

        def open_store(self, shard):
            return RocksDBStore(shard)

        def consume(self, txn, click):
            total = txn.store.get(click.user, 0) + click.n
            txn.store[click.user] = total
            txn.publish(self.totals, Total(click.user, total))

        @gazette.query(key="user")
        def total(self, store, user: str) -> int:
            return store.get(user, 0)

        @gazette.query
        def everything(self, store) -> dict[str, int]:
            return dict(store.scan(prefix=""))

    Counter.name = name
    return Counter


Killed = counter("killed", partitions=2)
Frozen = counter("frozen")
Stopped = counter("stopped", partitions=2)
Workers = counter("workers", partitions=2)
