"""A sink's checkpoints, in a compacted topic that its own transactions write to.

A group's offsets would hold only 4 KB, and expire. A compacted topic keeps each key's last
committed record for good.
"""

import time
import zlib
from collections.abc import Iterator

import msgspec
from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition
from confluent_kafka.cimpl import NewTopic

from gazette.connectors.kafka.cluster import REQUEST_SECONDS, Cluster
from gazette.connectors.kafka.reader import CONSUMER_SETTINGS
from gazette.errors import DataError, InvalidInput, Unavailable

FORMAT = 1
PARTITION = 0
_FIRST_WINDOW = 256
# Only closed segments are compacted, and by default one takes a gigabyte.
_SETTINGS = {"cleanup.policy": "compact", "segment.bytes": str(64 << 20)}


class _Part(msgspec.Struct, array_like=True):
    format: int
    count: int
    sum: int
    """The CRC-32 of the whole checkpoint."""
    data: bytes


def records_of(shard_id: str, checkpoint: bytes, part_bytes: int) -> Iterator[tuple[bytes, bytes]]:
    starts, total = range(0, len(checkpoint) or 1, part_bytes), zlib.crc32(checkpoint)
    for index, start in enumerate(starts):
        part = _Part(FORMAT, len(starts), total, checkpoint[start : start + part_bytes])
        yield _key(shard_id, index), msgspec.msgpack.encode(part)


def assemble(shard_id: str, latest: dict[bytes, bytes | None]) -> bytes | None:
    """From the last value of each key. None unless all of its parts are there."""
    parts: list[_Part] = []
    while len(parts) < (parts[0].count if parts else 1):
        if (value := latest.get(_key(shard_id, len(parts)))) is None:
            return None
        try:
            parts.append(msgspec.msgpack.decode(value, type=_Part))
        except (msgspec.DecodeError, RecursionError) as error:
            raise DataError(f"the checkpoint of {shard_id} in Kafka is damaged: {error}") from None
        if (found := parts[-1].format) != FORMAT:
            raise DataError(
                f"the checkpoint of {shard_id} in Kafka has format {found}, and this release "
                f"reads only {FORMAT}; upgrade Gazette"
            )
    checkpoint = b"".join(part.data for part in parts)
    if zlib.crc32(checkpoint) != parts[0].sum:
        raise DataError(f"the checkpoint of {shard_id} in Kafka is damaged: its sum is wrong")
    return checkpoint


def provide_topic(cluster: Cluster, topic: str, replication: int) -> None:
    if cluster.find(topic) is None:
        wanted = NewTopic(topic, 1, replication, config=_SETTINGS)
        with cluster.trying_to(f"create the compacted topic {topic!r}"):
            try:
                asked = cluster.admin.create_topics([wanted], request_timeout=REQUEST_SECONDS)
                cluster.answer(asked[topic])
            except KafkaException as error:
                if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                    raise
        deadline = time.monotonic() + REQUEST_SECONDS
        while cluster.find(topic) is None and time.monotonic() < deadline:
            time.sleep(0.05)
    if (policy := cluster.setting(topic, "cleanup.policy")) != "compact":
        raise InvalidInput(
            f"Kafka topic {topic!r} has cleanup.policy={policy}, so retention would remove the "
            "sink's checkpoints; set cleanup.policy=compact"
        )


def find(cluster: Cluster, topic: str, shard_id: str, before: int) -> bytes | None:
    """The shard's last checkpoint. `before` is the offset of a record that has been committed.

    It searches backwards, so the time does not depend on how far compaction has come.
    """
    settings = {"auto.offset.reset": "earliest", "fetch.wait.max.ms": 20}
    settings["group.id"] = f"gazette.{shard_id}"  # Required, though nothing is kept there.
    latest: dict[bytes, bytes | None] = {}
    prefix, window = f"{shard_id}/".encode(), _FIRST_WINDOW
    while before > 0:
        start = max(before - window, 0)
        # One for each window: another `assign` would wait for the fetch that is under way.
        consumer = cluster.client(Consumer, CONSUMER_SETTINGS | settings)
        try:
            with cluster.trying_to(f"read topic {topic!r}"):
                consumer.list_topics(topic, REQUEST_SECONDS)
                found = {
                    key: record.value()
                    for record in _between(consumer, topic, start, before)
                    if (key := record.key()) and key.startswith(prefix)
                }
        finally:
            consumer.close()
        latest = found | latest
        if (checkpoint := assemble(shard_id, latest)) is not None:
            return checkpoint
        before, window = start, window * 16
    if latest.get(_key(shard_id, 0)) is not None:
        raise DataError(f"part of the checkpoint of {shard_id} is missing from topic {topic!r}")
    return None


def _between(consumer: Consumer, topic: str, start: int, stop: int) -> Iterator[Message]:
    """Only a record at or past `stop` ends it. The partition's end may be an open transaction."""
    consumer.assign([TopicPartition(topic, PARTITION, start)])
    while (record := consumer.poll(REQUEST_SECONDS)) is not None:
        if error := record.error():
            raise KafkaException(error)
        if (record.offset() or 0) >= stop:
            return
        yield record
    raise Unavailable(
        f"cannot read Kafka topic {topic!r} up to offset {stop}: Kafka is away, or a shard that "
        "has died holds a transaction open, until its successor starts or that times out"
    )


def _key(shard_id: str, index: int) -> bytes:
    return f"{shard_id}/{index}".encode()
