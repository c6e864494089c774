"""From a Kafka topic into one of ours."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from gazette.connectors.batch import Batch
from gazette.connectors.kafka.places import Cursor
from gazette.connectors.kafka.records import Decoder, KafkaRecord, Undecoded
from gazette.connectors.kafka.settings import (
    accepted_losses,
    check_topic,
    client_settings,
    secrets_in,
)
from gazette.connectors.libraries import require
from gazette.connectors.source import Source
from gazette.consumer.callbacks import check_plain
from gazette.errors import InvalidInput
from gazette.message.topic import Topic

if TYPE_CHECKING:
    from gazette.connectors.kafka.cluster import Cluster
    from gazette.connectors.kafka.reader import Reader


class KafkaSource(Source):
    """Publishes each committed record of a Kafka topic to `into` once, in its key's order.

    `convert` makes a message of a `KafkaRecord`, or returns None to leave it out; by default the
    value is the message. Shard i reads the partitions that leave i when divided by `shards`.
    `config` holds librdkafka's settings, and `registry` the URL or settings of a schema registry.
    """

    cursor_type = Cursor

    def __init__(
        self,
        name: str,
        *,
        into: Topic[Any],
        brokers: str | Sequence[str],
        topic: str,
        format: Literal["json", "raw", "avro"] = "json",
        registry: str | Mapping[str, Any] | None = None,
        convert: Callable[[KafkaRecord], Any] | None = None,
        start_from: Literal["earliest", "latest", "group"] | datetime = "earliest",
        group: str | None = None,
        config: Mapping[str, Any] | None = None,
        accept_loss: Mapping[int, int] | None = None,
        shards: int = 1,
        standbys: int = 1,
        dead_letters: bool = False,
    ) -> None:
        super().__init__(
            name,
            into=into,
            shards=shards,
            interval=timedelta(0),
            standbys=standbys,
            dead_letters=dead_letters,
        )
        who = repr(self)
        self._library = require("confluent_kafka", "kafka", who)
        from gazette.connectors.kafka.reader import Plan

        check_topic(who, "topic", topic)
        _check_start(who, start_from, group)
        self._settings = client_settings(who, brokers, config)
        self._registry = {"url": registry} if isinstance(registry, str) else registry
        _check_decoding(who, format, self._registry, convert)
        self.hide(*secrets_in(self._settings), *secrets_in(self._registry or {}))
        self._plan = Plan(
            topic, group or f"gazette.{name}", start_from, accepted_losses(who, accept_loss), shards
        )
        self._format = format
        self._convert = convert
        self._records: list[Any] = []  # Of the last batch.
        self._cluster: Cluster | None = None
        self._reader: Reader | None = None

    def open(self, cursor: Cursor | None) -> None:
        from gazette.connectors.kafka.cluster import Cluster
        from gazette.connectors.kafka.reader import Reader

        self._cluster = Cluster(self._settings, self._scrub)
        self._reader = Reader(self._cluster, self._plan, self.shard_index)
        self._reader.open(cursor)

    def poll(self, cursor: Cursor | None) -> Batch:
        assert self._reader is not None
        self._records = []  # Freed now, their memory is still in the cache for the next ones.
        # Where it starts is fixed before anything can go wrong with a record.
        records, messages = self._decoded([] if cursor is None else self._reader.read())
        self.remark, self._records = self._reader.remark, records
        self._has_backlog = self._reader.has_backlog

        def where(index: int) -> str:
            record = records[index]
            return (
                f"the record at offset {record.offset()} of partition {record.partition()} "
                f"of Kafka topic {self._plan.topic!r}"
            )

        return Batch(messages, self._reader.cursor, where=where, partitions=self._lanes(records))

    def committed(self, cursor: Cursor) -> None:
        assert self._reader is not None
        self._reader.group.offsets = {n: place.offset for n, place in cursor.places.items()}
        self._reader.group.mirror()

    def close(self) -> None:
        if self._reader is not None:
            self._reader.close()
        if self._cluster is not None:
            self._cluster.close()
        self._reader = self._cluster = None
        self._records = []

    def _keep_alive(self) -> None:
        assert self._reader is not None
        self._reader.group.mirror()

    def _original(self, index: int) -> bytes:
        return msgspec.json.encode(Undecoded.of(self._records[index]))

    def _revive(self, raw: bytes) -> object:
        record = Undecoded.in_letter(raw)
        return raw if record is None else self._decoder.message_of(record)

    @cached_property
    def _decoder(self) -> Decoder:
        return Decoder(self._format, self._registry, self._convert)

    def _decoded(self, records: list[Any]) -> tuple[list[Any], list[Any]]:
        """The records that are not left out, and their messages."""
        if self._format == "json" and self._convert is None:
            values = list(map(self._library.Message.value, records))
            if all(values):
                return records, values
        messages = list(map(self._decoder.message_of, map(Undecoded.of, records)))
        kept = [index for index, message in enumerate(messages) if message is not None]
        return [records[index] for index in kept], [messages[index] for index in kept]

    def _lanes(self, records: list[Any]) -> list[int] | None:
        """A topic without a key would spread a Kafka key's records at random."""
        if self.into.key is not None or self.into.partitions == 1:
            return None
        return [r.partition() if (key := r.key()) is None else zlib.crc32(key) for r in records]


def _check_start(who: str, start: object, group: object) -> None:
    if isinstance(start, datetime):
        if start.utcoffset() is None or start.timestamp() < 0:
            raise InvalidInput(f"{who}: start_from needs a time zone, and must not be before 1970")
    elif start not in ("earliest", "latest", "group"):
        raise InvalidInput(
            f'{who}: start_from must be "earliest", "latest", "group" or a datetime, not {start!r}'
        )
    if not isinstance(group, str | None) or (start == "group" and not group):
        raise InvalidInput(f"{who}: group must be the name of a consumer group, not {group!r}")


def _check_decoding(who: str, format: object, registry: object, convert: object) -> None:
    if format not in ("json", "raw", "avro"):
        raise InvalidInput(f'{who}: format must be "json", "raw" or "avro", not {format!r}')
    if (format == "avro") != (registry is not None):
        raise InvalidInput(f'{who}: format="avro" and registry= go together')
    if registry is not None:
        if not (isinstance(registry, Mapping) and isinstance(registry.get("url"), str)):
            raise InvalidInput(f'{who}: registry must be a URL, or settings that include "url"')
        require("confluent_kafka.schema_registry.avro", "kafka", who)
    if format == "raw" and convert is None:
        raise InvalidInput(f'{who}: format="raw" needs convert=, to make a message of the bytes')
    if convert is not None:
        if not callable(convert):
            raise InvalidInput(f"{who}: convert must be a function of a KafkaRecord")
        check_plain(convert, f"{who}: convert")
