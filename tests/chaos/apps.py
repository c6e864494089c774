"""The chain under test: events, counted in RocksDB, make tallies; those, in SQLite, the ledger.

The ledger's handler is async, and copies a lookup of rates into each entry.
Beside it, a third application reads whatever journals its selector matches, into a JSON file.
Each stage chains a digest over what it has counted and over a random number for each transaction.
So work that was shown to anyone, and then undone and done again, does not look the same.
"""

import asyncio
import ctypes
import hashlib
import os
import resource
import secrets
import time
from pathlib import Path

import gazette
from gazette.store import JSONFileStore, RocksDBStore, Sizes, SQLiteStore, Tuning

EVENT_KEYS = ("ann", "bob", "cy", "di", "eve", "flo")
TALLY_KEYS = ("red", "green", "blue", "grey")
RATE_KEYS = ("eur", "usd", "yen", "won", "nok")
TRAIL = 24  # Digests kept for each key.
POISONS = "CHAOS_POISONS"  # Names a folder, in which `<stage>-<id>` makes that event a fatal one.


class Event(gazette.Message):
    id: int
    key: str
    sent: float


class Entry(Event):
    """`id` was the `count`th input with the key `counted`. `key` is for the next stage."""

    counted: str
    count: int
    nonce: str
    digest: str


class RatedEntry(Entry):
    """`opened` is when its primary opened the store, on the machine's monotonic clock."""

    rates: dict[str, int]
    opened: float


class Rate(gazette.Message):
    key: str
    version: int
    withdrawn: bool


EVENTS = gazette.Topic("events", Event, partitions=2, key="key")
TAPS = gazette.Topic("taps", Event, partitions=2, key="key")
TALLIES = gazette.Topic("tallies", Entry, partitions=2, key="key")
LEDGER = gazette.Topic("ledger", RatedEntry, key="key")
RATES = gazette.Topic("rates", Rate, partitions=3, key="key")
FEEDS = gazette.Topic.from_selector("prefix=feeds/", Event)
GATHERED = gazette.Topic("gathered", Entry, key="key")


class _Stage(gazette.Application):
    def begin(self, txn):
        self.nonce = secrets.token_hex(3)

    def consume(self, txn, event):
        self.enter(txn, event, *self.read(txn.store, event.key, 1))

    def enter(self, txn, event, count, trail, *more):
        digest = hashlib.sha1(f"{''.join(trail)} {event.id} {self.nonce}".encode()).hexdigest()[:8]
        self.write(txn.store, event.key, count + 1, digest)
        onward = TALLY_KEYS[int(digest, 16) % len(TALLY_KEYS)]
        fields = event.id, onward, event.sent, event.key, count + 1, self.nonce, digest
        txn.publish(self.outputs[0], RatedEntry(*fields, *more) if more else Entry(*fields))
        if Path(os.environ[POISONS], f"{self.name}-{event.id}").exists():
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            ctypes.string_at(0)


class _QueriedStage(_Stage):
    @gazette.query(key="key")
    def state(self, store, key: str) -> tuple[int, list[str]]:
        return self.read(store, key, TRAIL)

    @gazette.query
    def held(self, store) -> list[str]:
        return self.keys(store)

    def owner_key(self, key):
        return key.partition("/")[0]


class Tally(_QueriedStage):
    name = "tally"
    sources = (EVENTS,)
    outputs = (TALLIES,)

    def open_store(self, shard):
        # So small that flushes, compactions and re-basing happen within seconds.
        return RocksDBStore(shard, tuning=Tuning(wal_bytes=8 << 10, rebase_bytes=32 << 10))

    def read(self, store, key, length):
        count = store.get(key, 0)
        wanted = range(max(0, count - length) + 1, count + 1)
        return count, [store.get(f"{key}/{n % TRAIL}", "missing") for n in wanted]

    def write(self, store, key, count, digest):
        store[key], store[f"{key}/{count % TRAIL}"] = count, digest

    def keys(self, store):
        return [key for key, _ in store.scan(prefix="") if "/" not in key]


class TallyWithTaps(Tally):
    """A later version, with one more source."""

    sources = (EVENTS, TAPS)


class Ledger(_QueriedStage):
    name = "ledger"
    sources = (TALLIES,)
    outputs = (LEDGER,)
    concurrency = 4
    counts = gazette.State("counts", int)
    rates = gazette.Lookup("rates", RATES, deleted="withdrawn")

    async def consume(self, txn, event):
        count, (_, trail) = self.counts.get(txn, event.key, 0), self.read(txn.store, event.key, 1)
        await asyncio.sleep(secrets.randbelow(20) / 1000)
        self.counts.set(txn, event.key, count + 1)
        self.enter(txn, event, count, trail, self.versions(txn), self.opened)

    @gazette.query(key="key")
    def rated(self, store, key: str) -> tuple[int, dict[str, int]]:
        return self.counts.get(store, key, 0), self.versions(store)

    def versions(self, source):
        return {key: rate.version for key in RATE_KEYS if (rate := self.rates.get(source, key))}

    def open_store(self, shard):
        self.opened = time.monotonic()
        schema = "CREATE TABLE trail (key TEXT, count INTEGER, digest TEXT)"
        sizes = Sizes(wal_bytes=64 << 10, rebase_bytes=128 << 10)
        return SQLiteStore(shard, migrations=[schema], sizes=sizes)

    def read(self, store, key, length):
        select = "SELECT count, digest FROM trail WHERE key = ? ORDER BY count DESC LIMIT ?"
        rows = store.db.execute(select, (key, length)).fetchall()
        return rows[0][0] if rows else 0, [digest for _, digest in reversed(rows)]

    def write(self, store, key, count, digest):
        store.db.execute("INSERT INTO trail VALUES (?, ?, ?)", (key, count, digest))
        store.db.execute("DELETE FROM trail WHERE key = ? AND count <= ?", (key, count - TRAIL))

    def keys(self, store):
        return [key for (key,) in store.db.execute("SELECT DISTINCT key FROM trail").fetchall()]

    def on_split(self, txn, owns):
        for key in self.keys(txn.store):
            if not owns(key):
                txn.store.db.execute("DELETE FROM trail WHERE key = ?", (key,))


class Gather(_Stage):
    name = "gather"
    sources = (FEEDS,)
    outputs = (GATHERED,)

    def open_store(self, shard):
        return JSONFileStore(shard)

    def read(self, store, key, length):
        return store.state.get(key, [0, []])

    def write(self, store, key, count, digest):
        store.state[key] = [count, [digest]]


STAGES = {Tally: EVENT_KEYS, Ledger: TALLY_KEYS}
APPLICATIONS = {Tally: 3, Ledger: 3, Gather: 2}  # And how many consumers each has.
