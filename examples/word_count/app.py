"""The application. Run it with `gazette dev examples.word_count.app:WordCount`."""

import gazette
from gazette.store import RocksDBStore

PARTITIONS = 4


class Word(gazette.Message):
    word: str  # Or an n-gram: several words with a space between each two.


class Count(gazette.Message):
    word: str
    count: int


words = gazette.Topic("words", Word, partitions=PARTITIONS, key="word")
counts = gazette.Topic("counts", Count, partitions=PARTITIONS, key="word")


class WordCount(gazette.Application[Word, RocksDBStore]):
    name = "word-count"
    sources = (words,)
    outputs = (counts,)
    standbys = 1

    def open_store(self, shard: gazette.Shard) -> RocksDBStore:
        return RocksDBStore(shard)

    def consume(self, txn: gazette.Transaction[RocksDBStore], message: Word) -> None:
        count = txn.store.get(message.word, 0) + 1
        txn.store[message.word] = count
        txn.publish(counts, Count(message.word, count))

    @gazette.query(key="word")
    def count(self, store: RocksDBStore, word: str) -> int:
        """Answered by the one shard that counts this word."""
        return int(store.get(word, 0))

    @gazette.query
    def starting_with(self, store: RocksDBStore, prefix: str) -> dict[str, int]:
        """Answered by every shard, as words with one prefix are spread over all of them."""
        return dict(store.scan(prefix))
