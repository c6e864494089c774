"""The same few operations on each kind of store."""

from gazette.store import JSONFileStore, RocksDBStore, SQLiteStore


class RocksDBDriver:
    open = RocksDBStore

    def put(self, store, key, number):
        store[key] = number

    def contents(self, store):
        return dict(store.scan())


class SQLiteDriver:
    def open(self, shard):
        return SQLiteStore(shard, migrations=["CREATE TABLE kv (k TEXT PRIMARY KEY, n INTEGER)"])

    def put(self, store, key, number):
        store.db["kv"].upsert({"k": key, "n": number}, pk="k")

    def contents(self, store):
        return {row["k"]: row["n"] for row in store.db["kv"].rows}


class JSONDriver:
    open = JSONFileStore

    def put(self, store, key, number):
        store.state[key] = number

    def contents(self, store):
        return dict(store.state)
