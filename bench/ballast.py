"""Applications whose state is as large as they are told: each message writes a block of rows."""

import os

import gazette
from bench.harness import WrongResult
from gazette.store import RocksDBStore, SQLiteStore

ROW_BYTES = 1000


class Block(gazette.Message):
    first: int
    rows: int


blocks = gazette.Topic("blocks", Block)
spread_blocks = gazette.Topic("spread-blocks", Block, partitions=100, key="first")


class InRocksDB(gazette.Application[Block, RocksDBStore]):
    name = "ballast-rocksdb"
    sources = (blocks,)

    def open_store(self, shard: gazette.Shard) -> RocksDBStore:
        return RocksDBStore(shard)

    def consume(self, txn: gazette.Transaction[RocksDBStore], block: Block) -> None:
        for row in range(block.first, block.first + block.rows):
            txn.store.set_raw(f"{row:09}", os.urandom(ROW_BYTES))
        txn.store["written"] = txn.store.get("written", 0) + block.rows

    @gazette.query
    def written(self, store: RocksDBStore) -> int:
        return int(store.get("written", 0))


class InSQLite(gazette.Application[Block, SQLiteStore]):
    name = "ballast-sqlite"
    sources = (blocks,)

    def open_store(self, shard: gazette.Shard) -> SQLiteStore:
        schema = """
            CREATE TABLE ballast (id INTEGER PRIMARY KEY, data BLOB);
            CREATE TABLE written (rows INTEGER);
            INSERT INTO written VALUES (0);
        """
        return SQLiteStore(shard, migrations=[schema])

    def consume(self, txn: gazette.Transaction[SQLiteStore], block: Block) -> None:
        for row in range(block.first, block.first + block.rows):
            txn.store.db.execute("REPLACE INTO ballast VALUES (?, ?)", [row, os.urandom(ROW_BYTES)])
        txn.store.db.execute("UPDATE written SET rows = rows + ?", [block.rows])

    @gazette.query
    def written(self, store: SQLiteStore) -> int:
        return int(store.db.execute("SELECT rows FROM written").fetchone()[0])


class SpreadInRocksDB(InRocksDB):
    sources = (spread_blocks,)


class SpreadInSQLite(InSQLite):
    sources = (spread_blocks,)


def check_written(client: gazette.Client, after: gazette.Position, expected: int) -> None:
    """Returns once the input is committed. Either application answers this query."""
    found = sum(client.query(InRocksDB.written, after=after, _timeout=900))
    if found != expected:
        raise WrongResult(f"{found} rows were written, not {expected}")
