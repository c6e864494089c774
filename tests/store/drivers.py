"""The same few operations on each kind of store."""

import re
from pathlib import Path

from gazette.store import JSONFileStore, RocksDBStore, SQLiteStore, SQLStore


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


class FamilyDriver:
    def open(self, shard):
        return RocksDBStore(shard, families=["kv"])

    def put(self, store, key, number):
        store.family("kv")[key] = number

    def contents(self, store):
        return dict(store.family("kv").scan())


class SQLDriver:
    def __init__(self, connect):
        self.connect = connect

    def open(self, shard, **options):
        schema = ["CREATE TABLE kv (k TEXT PRIMARY KEY, n INTEGER)"]
        return SQLStore(shard, self.connect, migrations=schema, **options)

    def put(self, store, key, number):
        store.execute(
            "INSERT INTO kv VALUES (%s, %s) ON CONFLICT (k) DO UPDATE SET n = excluded.n",
            [key, number],
        )

    def contents(self, store):
        return dict(store.execute("SELECT k, n FROM kv"))


class DocumentedDriver:
    """The store that the manual shows."""

    def open(self, shard):
        manual = (Path(__file__).parents[2] / "docs/stores.md").read_text()
        [code] = [c for c in re.findall(r"```python\n(.*?)```", manual, re.S) if "(Store)" in c]
        names = {}
        exec(code, names)
        return names["Scores"](shard)

    def put(self, store, key, number):
        store.set(key, number)

    def contents(self, store):
        return dict(store.scores)
