"""Applications for states too large to return from a query, and for ten shards."""

import gazette
from bench import ballast
from bench.keyed_count.gazette_app import KeyedCount
from gazette.store import RocksDBStore

tenth_blocks = gazette.Topic("tenth-blocks", ballast.Block, partitions=10, key="first")


class PaddedBlock(ballast.Block):
    """Gives a shard a backlog to read. The applications see a plain block."""

    padding: str


class LargeCount(KeyedCount):
    @gazette.query
    def tally(self, store: RocksDBStore) -> list[tuple[int, int]]:
        """Each count, with how many keys have it."""
        keys: dict[int, int] = {}
        for _, count in store.scan():
            keys[count] = keys.get(count, 0) + 1
        return list(keys.items())


class TenthInRocksDB(ballast.InRocksDB):
    sources = (tenth_blocks,)


class TenthInSQLite(ballast.InSQLite):
    sources = (tenth_blocks,)
