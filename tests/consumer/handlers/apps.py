"""Small async applications, on any store."""

import sqlite3
from functools import partial

import gazette
from gazette.store import JSONFileStore, RocksDBStore, SQLiteStore, SQLStore

SCHEMA = ["CREATE TABLE rows (key TEXT PRIMARY KEY, n INTEGER)"]
STORES = ["rocksdb", "sqlite", "json", "sql"]


class Item(gazette.Message):
    key: str
    n: int = 0
    at: float = 0.0


ITEMS = gazette.Topic("items", Item, key="key")
RESULTS = gazette.Topic("results", Item, key="key")


def open_store(kind, shard, folder=None):
    if kind == "sql":
        connect = partial(sqlite3.connect, folder / "db", check_same_thread=False)
        return SQLStore(shard, connect, migrations=SCHEMA)
    if kind == "sqlite":
        return SQLiteStore(shard, migrations=SCHEMA)
    return {"rocksdb": RocksDBStore, "json": JSONFileStore}[kind](shard)


def rows_of(store):
    if isinstance(store, RocksDBStore):
        return dict(store.scan())
    if isinstance(store, JSONFileStore):
        return dict(store.state)
    return dict(getattr(store, "db", store).execute("SELECT key, n FROM rows").fetchall())


def get(store, key):
    return store.get(key, 0) if isinstance(store, RocksDBStore) else rows_of(store).get(key, 0)


def put(store, key, n):
    if isinstance(store, RocksDBStore | JSONFileStore):
        getattr(store, "state", store)[key] = n
    else:
        getattr(store, "db", store).execute("REPLACE INTO rows VALUES (?, ?)", [key, n])


def application(store="rocksdb", folder=None, **attributes):
    defaults = {
        "name": "async",
        "sources": [ITEMS],
        "outputs": [RESULTS],
        "concurrency": 8,
        "open_store": lambda self, shard: open_store(store, shard, folder),
    }
    return type("App", (gazette.Application,), defaults | attributes)


def items(keys):
    """One for each letter, numbered from 0."""
    return [Item(key, n) for n, key in enumerate(keys)]


def by_key(results):
    found = {}
    for result in results:
        found.setdefault(result.key, []).append(result.n)
    return found
