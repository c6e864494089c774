"""One term's transactions in Kafka, each with the records and the checkpoint that follows them.

A failed transaction is never tried again. The next Writer fences this one, which settles
whether it committed, and only then reads the checkpoint. So whoever holds the fence knows all
that was committed before it, even a deposed primary that starts late.
"""

import contextlib
from collections.abc import Iterable, Iterator

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from gazette.connectors.kafka import checkpoints
from gazette.connectors.kafka.cluster import REQUEST_SECONDS, Cluster

Headers = list[tuple[str, str | bytes | None]]
Record = tuple[bytes | None, bytes | None, Headers | None]
"""The key, the value and the headers."""

# A batch's header, and a record's own.
_OVERHEAD = 128
_COMMIT_SECONDS = 3 * REQUEST_SECONDS
_ABORT_SECONDS = 1.0
_SETTINGS = {
    "partitioner": "murmur2_random",  # Java's. librdkafka's own default is a CRC.
    "queue.buffering.max.kbytes": 32 << 10,
    "retry.backoff.ms": 20,
}


def transactional_id(shard_id: str) -> str:
    """The same for every primary of the shard, so that Kafka lets only the latest commit."""
    return f"gazette.{shard_id}"


class Writer:
    def __init__(
        self, cluster: Cluster, topic: str, checkpoint_topic: str, shard_id: str, limit: int | None
    ) -> None:
        """`limit` is the user's `message.max.bytes`."""
        self._cluster = cluster
        self._topic = topic
        self._checkpoint_topic = checkpoint_topic
        self._shard_id = shard_id
        replication = len(cluster.describe(topic).partitions[0].replicas)
        checkpoints.provide_topic(cluster, checkpoint_topic, replication)
        allowed = int(cluster.setting(topic, "max.message.bytes"))
        limit = limit or max(min(allowed, 16 << 20), 1000)
        self.largest = limit - _OVERHEAD
        """The most bytes that a record's key, value and headers may have together."""
        self.needs_keys = "compact" in cluster.setting(topic, "cleanup.policy")
        batch = min(limit, allowed, int(cluster.setting(checkpoint_topic, "max.message.bytes")))
        self._part_bytes = batch // 2
        sizes = {"message.max.bytes": limit, "batch.size": batch - _OVERHEAD}
        fence = {"transactional.id": transactional_id(shard_id)}
        self._producer = cluster.client(Producer, _SETTINGS | sizes | fence)
        self._in_transaction = False

    def take_over(self) -> bytes | None:
        """Fence every earlier writer of the shard, and return the last checkpoint."""
        with self._trying_to("start transactions"):
            self._producer.init_transactions(REQUEST_SECONDS)
            for topic in (self._topic, self._checkpoint_topic):
                self._producer.list_topics(topic, REQUEST_SECONDS)  # Or it looks a second later.
        return checkpoints.find(
            self._cluster, self._checkpoint_topic, self._shard_id, self._commit_bookmark()
        )

    def write(self, records: Iterable[Record]) -> None:
        produce, topic = self._producer.produce, self._topic
        with self._trying_to(f"write to topic {topic!r}"):
            self._begin()
            for key, value, headers in records:
                while True:
                    try:
                        if headers:
                            produce(topic, value, key, headers=headers)
                        else:
                            produce(topic, value, key)
                        break
                    except BufferError:
                        self._flush()
            self._producer.poll(0)

    def commit(self, checkpoint: bytes) -> None:
        with self._trying_to(f"commit to topic {self._topic!r}"):
            self._begin()
            for key, value in checkpoints.records_of(self._shard_id, checkpoint, self._part_bytes):
                arguments = self._checkpoint_topic, value, key, checkpoints.PARTITION
                try:
                    self._producer.produce(*arguments)
                except BufferError:
                    self._flush()
                    self._producer.produce(*arguments)
            self._end()

    def close(self) -> None:
        if self._in_transaction:  # Readers of the topic wait for as long as it is open.
            with contextlib.suppress(KafkaException):
                self._producer.abort_transaction(_ABORT_SECONDS)
        del self._producer

    def _commit_bookmark(self) -> int:
        """The offset of a new record: a reader that has come to it has seen all earlier commits."""
        delivered: list[Message] = []
        with self._trying_to(f"write to topic {self._checkpoint_topic!r}"):
            self._begin()
            self._producer.produce(
                self._checkpoint_topic,
                b"",
                f"{self._shard_id}/opened",
                checkpoints.PARTITION,
                on_delivery=lambda _, record: delivered.append(record),
            )
            self._end()
            # Kafka may not give the offset of a record that had to be sent twice.
            if not delivered or (offset := delivered[0].offset()) is None or offset < 0:
                raise KafkaException(KafkaError(KafkaError._NO_OFFSET))
        return offset

    def _begin(self) -> None:
        if not self._in_transaction:
            self._producer.begin_transaction()
            self._in_transaction = True

    def _end(self) -> None:
        self._producer.commit_transaction(_COMMIT_SECONDS)
        self._in_transaction = False

    def _flush(self) -> None:
        if self._producer.flush(_COMMIT_SECONDS):
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT))

    @contextlib.contextmanager
    def _trying_to(self, action: str) -> Iterator[None]:
        with self._cluster.trying_to(action):
            try:
                yield
            except KafkaException:
                self._producer.poll(0)  # Its log may have the first cause.
                raise
