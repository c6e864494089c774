"""What Go's consumer does in this benchmark: it keeps a total, publishes it, and writes ballast."""

import os

import gazette
from gazette.store import RocksDBStore, SQLiteStore

ROW_BYTES = 1000


class Addition(gazette.Message):
    key: str
    n: int
    first: int = 0
    rows: int = 0


class Total(gazette.Message):
    key: str
    total: int


additions = gazette.Topic("additions", Addition, replication=1, stores=["file:///"])
totals = gazette.Topic("totals", Total, replication=1, stores=["file:///"])


class InRocksDB(gazette.Application[Addition, RocksDBStore]):
    name = "take-over"
    sources = (additions,)
    outputs = (totals,)

    def open_store(self, shard: gazette.Shard) -> RocksDBStore:
        return RocksDBStore(shard)

    def consume(self, txn: gazette.Transaction[RocksDBStore], addition: Addition) -> None:
        for row in range(addition.first, addition.first + addition.rows):
            txn.store.set_raw(f"{row:09}", os.urandom(ROW_BYTES))
        total = txn.store[addition.key] = txn.store.get(addition.key, 0) + addition.n
        txn.publish(totals, Total(addition.key, total))

    @gazette.query
    def ballast_bytes(self, store: RocksDBStore, rows: int) -> int:
        return sum(len(store.get_raw(f"{row:09}") or b"") for row in range(rows))


class InSQLite(gazette.Application[Addition, SQLiteStore]):
    name = "take-over"
    sources = (additions,)
    outputs = (totals,)

    def open_store(self, shard: gazette.Shard) -> SQLiteStore:
        schema = """
            CREATE TABLE ballast (id INTEGER PRIMARY KEY, data BLOB);
            CREATE TABLE totals (key TEXT PRIMARY KEY, total INTEGER);
        """
        return SQLiteStore(shard, migrations=[schema])

    def consume(self, txn: gazette.Transaction[SQLiteStore], addition: Addition) -> None:
        db = txn.store.db
        for row in range(addition.first, addition.first + addition.rows):
            db.execute("INSERT INTO ballast VALUES (?, ?)", [row, os.urandom(ROW_BYTES)])
        ((total,),) = db.execute(
            "INSERT INTO totals VALUES (?, ?)"
            " ON CONFLICT (key) DO UPDATE SET total = total + excluded.total RETURNING total",
            [addition.key, addition.n],
        ).fetchall()
        txn.publish(totals, Total(addition.key, total))

    @gazette.query
    def ballast_bytes(self, store: SQLiteStore, rows: int) -> int:
        found = store.db.execute("SELECT total(length(data)) FROM ballast WHERE id < ?", [rows])
        return int(found.fetchone()[0])
