"""From one of our topics into a Kafka topic."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from gazette.connectors.batch import to_json
from gazette.connectors.kafka.claim import Claim, check_same_topic, note_topic
from gazette.connectors.kafka.settings import (
    accepted_losses,
    check_topic,
    client_settings,
    secrets_in,
)
from gazette.connectors.libraries import require
from gazette.connectors.sink import Sink
from gazette.consumer.callbacks import check_plain
from gazette.errors import InvalidInput
from gazette.message.framing.json_codecs import json_codec
from gazette.message.keys import key_bytes
from gazette.message.topic import Topic, getter_of

if TYPE_CHECKING:
    from gazette.connectors.kafka.cluster import Cluster
    from gazette.connectors.kafka.writer import Headers, Record, Writer
    from gazette.consumer.transaction import Transaction

_HEADER_OVERHEAD = 10  # Two lengths.


class KafkaSink(Sink):
    """Writes each message of `source` to a Kafka topic, where read-committed consumers see it once.

    `key` is a field's name or a function, and by default that of `source`. `value` gives bytes,
    text, something to write as JSON, or None for a tombstone; by default the value is the message.
    `config` holds librdkafka's settings.
    """

    def __init__(
        self,
        name: str,
        *,
        source: Topic[Any],
        brokers: str | Sequence[str],
        topic: str,
        key: str | Callable[[Any], Any] | None = None,
        value: Callable[[Any], Any] | None = None,
        headers: Callable[[Any], Any] | None = None,
        config: Mapping[str, Any] | None = None,
        checkpoint_topic: str | None = None,
        accept_loss: Mapping[int, int] | None = None,
        standbys: int = 1,
        dead_letters: bool = False,
    ) -> None:
        super().__init__(name, source=source, standbys=standbys, dead_letters=dead_letters)
        who = repr(self)
        require("confluent_kafka", "kafka", who)
        self._settings = client_settings(who, brokers, config)
        self.hide(*secrets_in(self._settings))
        self._accept_loss = accepted_losses(who, accept_loss)
        self._topic = topic
        self._checkpoint_topic = checkpoint_topic or f"gazette.{name}.checkpoints"
        check_topic(who, "topic", topic)
        check_topic(who, "checkpoint_topic", self._checkpoint_topic)
        if topic == self._checkpoint_topic:
            raise InvalidInput(f"{who}: checkpoint_topic must not be the topic of the records")
        self._key = source.key_of if key is None else getter_of(key, source.shape, f"{who}: key")
        self._value = value
        self._headers = headers
        for argument, function in (("key", self._key), ("value", value), ("headers", headers)):
            if function is not None:
                if not callable(function):
                    raise InvalidInput(f"{who}: {argument} must be a function of a message")
                check_plain(function, f"{who}: {argument}")
        self._cluster: Cluster | None = None
        self._writer: Writer | None = None

    def open(self) -> bytes | None:
        from gazette.connectors.kafka.cluster import Cluster
        from gazette.connectors.kafka.writer import Writer

        check_same_topic(self.shard, self._topic)
        self._cluster = Cluster(self._settings, self._scrub)
        limit = int(self._settings.get("message.max.bytes", 0))
        self._writer = writer = Writer(
            self._cluster, self._topic, self._checkpoint_topic, self.shard.id, limit
        )
        self._cluster.close()
        stored = writer.take_over()
        accepted = self._accept_loss.get(self.shard_index)
        self._claim = Claim(self.shard, self._checkpoint_topic, stored, accepted)
        if stored is None:
            writer.commit(self._claim.wrap(b""))
        self._claim.note()
        note_topic(self.shard, self._topic)
        return self._claim.checkpoint

    def write(self, records: list[Record]) -> None:
        assert self._writer is not None
        self._writer.write(records)

    def commit(self, checkpoint: bytes) -> None:
        assert self._writer is not None
        self._writer.commit(self._claim.wrap(checkpoint))
        self._claim.note()

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()
        if self._cluster is not None:
            self._cluster.close()
        self._writer = self._cluster = None

    def _encode_all(self, txn: Transaction[Any], messages: list[Any]) -> list[Record]:
        """It refuses here what Kafka would, where one message can still be told from the rest."""
        assert self._writer is not None
        nothing: list[Any] = [None] * len(messages)
        keys = _keys_of(list(map(self._key, messages))) if self._key else nothing
        values: list[Any]
        if self._value is None:
            values = list(map(self._encode_message, messages))
        else:
            values = [_bytes_of(self._value(message)) for message in messages]
        headers = [_headers_of(self._headers(m)) for m in messages] if self._headers else nothing
        records = list(zip(keys, values, headers, strict=True))
        if self._writer.needs_keys and None in keys:
            raise InvalidInput(
                f"Kafka topic {self._topic!r} is compacted, so each record needs a key; give the "
                "sink a key= that is never None"
            )
        if self._headers or _longest(keys) + _longest(values) > self._writer.largest:
            self._check_sizes(txn, records, self._writer.largest)
        return records

    @cached_property
    def _encode_message(self) -> Callable[[Any], bytes]:
        kind, shape = self.source.type, self.source.shape
        is_protobuf = shape.library == "protobuf"
        return kind.SerializeToString if is_protobuf else json_codec(kind, shape).encode

    def _check_sizes(self, txn: Transaction[Any], records: list[Record], largest: int) -> None:
        for index, (key, value, headers) in enumerate(records):
            parts: Iterable[Any] = (key, value, *itertools.chain.from_iterable(headers or ()))
            size = sum(map(len, filter(None, parts))) + _HEADER_OVERHEAD * len(headers or ())
            if size > largest:
                envelope = txn.envelopes[index]
                raise InvalidInput(
                    f"the message of {envelope.journal} at offset {envelope.begin} makes a record "
                    f"of {size:,} bytes, and Kafka topic {self._topic!r} takes {largest:,}; raise "
                    "its max.message.bytes, or set dead_letters=True to go past such messages"
                )


def _longest(parts: list[bytes | None]) -> int:
    return max(map(len, filter(None, parts)), default=0)


def _keys_of(keys: list[Any]) -> list[Any]:
    try:
        return list(map(str.encode, keys))
    except (TypeError, UnicodeEncodeError):
        return [None if key is None else key_bytes(key) for key in keys]


def _bytes_of(value: object) -> bytes | None:
    if value is None or isinstance(value, bytes | bytearray | memoryview):
        return None if value is None else bytes(value)
    return value.encode() if isinstance(value, str) else to_json(value)


def _headers_of(given: Any) -> Headers:
    pairs = list(given.items() if isinstance(given, Mapping) else given or ())
    for name, value in pairs:
        if not isinstance(name, str) or not isinstance(value, str | bytes | None):
            raise InvalidInput(
                f"a header's name must be text, and its value text, bytes or None: {name!r}"
            )
    return [(name, _bytes_of(value)) for name, value in pairs]
