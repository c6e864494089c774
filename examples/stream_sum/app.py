"""Keeps a running checksum of each stream, and publishes it when the stream ends."""

import zlib
from typing import NamedTuple, TypeVar

import gazette
from gazette.store import RocksDBStore, SQLiteStore, Store

S = TypeVar("S", bound=Store)


class Chunk(gazette.Message):
    stream: str
    number: int  # From 1.
    data: bytes  # Empty in a stream's last chunk.


class Sum(gazette.Message):
    stream: str
    chunks: int
    checksum: int


chunks = gazette.Topic("stream-sum/chunks", Chunk, partitions=4, key="stream")
sums = gazette.Topic("stream-sum/sums", Sum, key="stream")


class Running(NamedTuple):
    chunks: int = 0
    checksum: int = 0


class StreamSum(gazette.Application[Chunk, S]):
    """The logic. A subclass says where the running sums are kept."""

    sources = (chunks,)
    outputs = (sums,)
    standbys = 1

    def consume(self, txn: gazette.Transaction[S], chunk: Chunk) -> None:
        before = self.load(txn.store, chunk.stream)
        # No retries and no de-duplication here: each chunk arrives exactly once, in order.
        if chunk.number != before.chunks + 1:
            raise ValueError(f"stream {chunk.stream}: chunk {chunk.number} after {before.chunks}")
        if chunk.data:
            after = Running(chunk.number, zlib.crc32(chunk.data, before.checksum))
            self.save(txn.store, chunk.stream, after)
        else:
            txn.publish(sums, Sum(chunk.stream, before.chunks, before.checksum))
            self.forget(txn.store, chunk.stream)

    @gazette.query(key="stream")
    def progress(self, store: S, stream: str) -> Running:
        return self.load(store, stream)

    def load(self, store: S, stream: str) -> Running:
        raise NotImplementedError

    def save(self, store: S, stream: str, running: Running) -> None:
        raise NotImplementedError

    def forget(self, store: S, stream: str) -> None:
        raise NotImplementedError


class InSQLite(StreamSum[SQLiteStore]):
    name = "stream-sum-sqlite"

    def open_store(self, shard: gazette.Shard) -> SQLiteStore:
        schema = "CREATE TABLE streams (id TEXT PRIMARY KEY, chunks INTEGER, checksum INTEGER)"
        return SQLiteStore(shard, migrations=[schema])

    def load(self, store: SQLiteStore, stream: str) -> Running:
        found = store.db.execute("SELECT chunks, checksum FROM streams WHERE id = ?", [stream])
        return Running(*found.fetchone() or ())

    def save(self, store: SQLiteStore, stream: str, running: Running) -> None:
        store.db.execute("REPLACE INTO streams VALUES (?, ?, ?)", [stream, *running])

    def forget(self, store: SQLiteStore, stream: str) -> None:
        store.db.execute("DELETE FROM streams WHERE id = ?", [stream])


class InRocksDB(StreamSum[RocksDBStore]):
    name = "stream-sum-rocksdb"

    def open_store(self, shard: gazette.Shard) -> RocksDBStore:
        return RocksDBStore(shard)

    def load(self, store: RocksDBStore, stream: str) -> Running:
        return Running(*store.get(stream, ()))

    def save(self, store: RocksDBStore, stream: str, running: Running) -> None:
        store[stream] = running

    def forget(self, store: RocksDBStore, stream: str) -> None:
        store.discard(stream)
