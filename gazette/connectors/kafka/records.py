"""Turns Kafka's records into what a source publishes."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, Self

import msgspec

from gazette.connectors.batch import Rejected
from gazette.errors import DataError, InvalidInput, Unavailable

_EPOCH = datetime.fromtimestamp(0, UTC)
_LETTER_OPENING = b'{"format":"kafka-record '


class KafkaRecord(msgspec.Struct, frozen=True):
    """What a `KafkaSource` gives to its `convert` function."""

    key: bytes | None
    value: Any
    """Decoded by the source's format. None for a tombstone."""
    headers: list[tuple[str, bytes | None]]
    timestamp: datetime | None
    partition: int
    offset: int


class Undecoded(msgspec.Struct, tag="kafka-record 1", tag_field="format"):
    """A dead letter holds this as JSON, so that a redrive can convert the record again."""

    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes | None]]
    milliseconds: int
    partition: int
    offset: int

    @classmethod
    def of(cls, record: Any) -> Self:
        content = record.key(), record.value(), record.headers() or []
        return cls(*content, record.timestamp()[1], record.partition(), record.offset())

    @classmethod
    def in_letter(cls, raw: bytes) -> Self | None:
        """None if it holds only a message's JSON."""
        if not raw.startswith(_LETTER_OPENING):
            return None
        if not raw.startswith(_LETTER_OPENING + b'1",'):
            raise DataError("the letter has a Kafka record in a later format; upgrade Gazette")
        return msgspec.json.decode(raw, type=cls)


class Decoder:
    def __init__(
        self,
        format: str,
        registry: Mapping[str, Any] | None,
        convert: Callable[[KafkaRecord], Any] | None,
    ) -> None:
        self._convert = convert
        self._decode: Callable[[bytes], Any]
        if registry is not None:
            self._decode = _Avro(registry).decode
        else:  # Without a function to call, JSON is decoded later, straight to the topic's type.
            self._decode = msgspec.json.decode if format == "json" and convert else bytes

    def message_of(self, record: Undecoded) -> Any:
        """None to leave the record out, or a `Rejected`."""
        try:
            return self._converted(record)
        except (Unavailable, MemoryError):
            raise
        except Exception as error:
            return Rejected(record.value or b"", error)

    def _converted(self, record: Undecoded) -> Any:
        value = None if record.value is None else self._decode(record.value)
        if self._convert is None:
            if value is None:
                raise DataError(
                    f"it is a tombstone for key {record.key!r}, and only a convert function can "
                    "say what that stands for, or leave it out"
                )
            return value
        at = (
            None
            if record.milliseconds < 0
            else _EPOCH + timedelta(milliseconds=record.milliseconds)
        )
        whole = KafkaRecord(record.key, value, record.headers, at, record.partition, record.offset)
        return self._convert(whole)


class _Avro:
    """Each record is read with the schema that wrote it."""

    def __init__(self, registry: Mapping[str, Any]) -> None:
        from confluent_kafka.schema_registry import SchemaRegistryClient, error
        from confluent_kafka.schema_registry.avro import AvroDeserializer

        try:
            client = SchemaRegistryClient({"max.retries": 0, "timeout": 10, **registry})
        except (ValueError, TypeError) as refusal:
            raise InvalidInput(f"the settings of the schema registry: {refusal}") from None
        self._deserialize = AvroDeserializer(client)
        self._url = registry["url"]
        # Which of the two the client has imported depends on its version.
        network = [sys.modules[n].HTTPError for n in ("httpx", "httpx2") if n in sys.modules]
        answers = error.SchemaRegistryError, error.OAuthTokenError, json.JSONDecodeError
        self._outages = (*network, *answers)

    def decode(self, value: bytes) -> Any:
        try:
            return self._deserialize(value)
        except self._outages as error:
            # Only this code blames the record. A bare 404 may be a proxy's, or a wrong path.
            if getattr(error, "error_code", None) == 40403:
                raise DataError(f"the registry at {self._url} does not have its schema") from None
            raise Unavailable(f"cannot read the schema registry at {self._url}: {error}") from None
