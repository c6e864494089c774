"""Two stages whose outputs show any repeat, loss or undone commit.

Each step draws a fresh stamp and names the stamp before it. So an input that is consumed again
after a fail-over gives another output, and what was rolled back cannot pass for what was kept.
"""

import random

import gazette
from gazette.store import JSONFileStore, SQLiteStore


class Click(gazette.Message):
    key: str
    number: int


class Step(gazette.Message):
    key: str
    number: int
    stamp: int
    previous: int


KEYS = ("ann", "bob", "cy", "dee")
clicks = gazette.Topic("clicks", Click, partitions=2, key="key")
taps = gazette.Topic("taps", Click, partitions=2, key="key")
firsts = gazette.Topic("firsts", Step, key="key")
seconds = gazette.Topic("seconds", Step, key="key")


def _stamp():
    return random.randrange(10**11, 10**12)


class First(gazette.Application[Click, JSONFileStore]):
    name = "first"
    sources = (clicks,)
    outputs = (firsts,)

    def consume(self, txn, click):
        previous = txn.store.state.get(click.key, 0)
        stamp = txn.store.state[click.key] = _stamp()
        txn.publish(firsts, Step(click.key, click.number, stamp, previous))

    @gazette.query(key="key")
    def stamp(self, store, key: str) -> int:
        return store.state.get(key, 0)


class FirstWithTaps(First):
    """A later version, with one more source."""

    sources = (clicks, taps)


class Second(gazette.Application[Step, SQLiteStore]):
    name = "second"
    sources = (gazette.Topic.from_selector("prefix=firsts/", Step),)
    outputs = (seconds,)

    def open_store(self, shard):
        store = SQLiteStore(shard)
        store.db.execute("CREATE TABLE IF NOT EXISTS stamps (key TEXT PRIMARY KEY, stamp INT)")
        return store

    def consume(self, txn, step):
        previous, stamp = self.stamp(txn.store, step.key), _stamp()
        txn.store.db.execute("REPLACE INTO stamps VALUES (?, ?)", (step.key, stamp))
        txn.publish(seconds, Step(step.key, step.number, stamp, previous))

    @gazette.query
    def stamp(self, store, key: str) -> int:
        row = store.db.execute("SELECT stamp FROM stamps WHERE key = ?", (key,)).fetchone()
        return row[0] if row else 0
