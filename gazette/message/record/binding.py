"""Holds a writer's messages to the parts of the record that its own `Topic` leaves open."""

import logging
import operator
import re
import secrets
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from gazette.errors import InvalidInput
from gazette.message.framing.avro_frames import AvroFrames
from gazette.message.framing.base import Framing
from gazette.message.framing.json_lines import JsonLines
from gazette.message.keys import key_bytes
from gazette.message.partitions import Partitions
from gazette.message.record.document import Schema, TopicRecord
from gazette.message.record.schemas import SPELT_FREELY, choices, fields_of, kind_of, written_names
from gazette.message.record.validation import INVALID, Validator, as_tuples, key_getter, type_of
from gazette.message.topic import Topic
from gazette.message.types import M
from gazette.protocol.labels import AVRO

_log = logging.getLogger(__name__)


def bind_writer(topic: Topic[M], journals: Sequence[str], record: TopicRecord) -> Partitions[M]:
    partitions = Partitions(topic, journals)
    partitions.framing = checked_framing(topic, record)
    if record.key and len(journals) > 1 and (recorded := _recorded_key(topic, record)):
        recorded = _as_typed(recorded, record)
        if topic.key is None:
            partitions.place_by(_or_at_random(recorded), record.mapping)
        elif topic.key_of and not record.tentative_key:
            own = _as_typed(topic.key_of, record)
            key_of = _compared(topic, own, recorded, record) if callable(topic.key) else own
            partitions.place_by(key_of, topic.mapping)
    return partitions


def checked_framing(topic: Topic[Any], record: TopicRecord) -> Framing:
    """A type with fields has been compared as a whole. Plain dicts are checked one by one."""
    if topic.shape.attributes is None and record.schema and not record.tentative_schema:
        return (CheckedAvro if topic.framing.content_type == AVRO else CheckedLines)(topic, record)
    return topic.framing


def _recorded_key(topic: Topic[M], record: TopicRecord) -> Callable[[Any], Any] | None:
    """None if the topic's type has no such fields."""
    if topic.shape.classes == (dict,):
        return key_getter(record.key, fields_of(record.schema))
    attributes = {
        name: attribute
        for attribute in topic.shape.attributes or ()
        for name in (
            {attribute}
            if topic.shape.library == "protobuf"
            else written_names(topic.type, attribute)
        )
    }
    if not attributes.keys() >= set(record.key):
        return None
    return operator.attrgetter(*(attributes[name] for name in record.key))


def _as_typed(key_of: Callable[[Any], Any], record: TopicRecord) -> Callable[[Any], Any]:
    """Gives the key that a typed reader will find, however the writer has spelt it."""
    # A schema that came from a read or a file binds nobody, so it must not move keys.
    fields = {} if record.tentative_schema else fields_of(record.schema)
    parts = [fields.get(name, {}) for name in record.key]
    if not any(map(_is_spelt_freely, parts)):
        return key_of
    kinds = [type_of(part) if _is_spelt_freely(part) else Any for part in parts]

    def typed(value: Any, kind: Any) -> Any:
        if kind is Any or not isinstance(value, str | tuple):
            return value
        try:
            return as_tuples(msgspec.convert(value, kind))
        except msgspec.ValidationError:  # It is for the check of the whole message to object.
            return value

    def typed_key_of(message: Any) -> Any:
        key = key_of(message)
        if len(kinds) == 1:
            return typed(key, kinds[0])
        is_whole = isinstance(key, tuple) and len(key) == len(kinds)
        return tuple(map(typed, key, kinds)) if is_whole else key

    return typed_key_of


def _is_spelt_freely(field: Schema) -> bool:
    return any(
        kind_of(choice) in SPELT_FREELY
        or any(map(_is_spelt_freely, [choice["items"]] if "items" in choice else []))
        or any(map(_is_spelt_freely, choice.get("prefixItems", ())))
        for choice in choices(field)
    )


def _or_at_random(recorded: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def key_of(message: Any) -> Any:
        try:
            return key_bytes(recorded(message))
        except (KeyError, InvalidInput):  # It has no key, so no partition is wrong for it.
            return secrets.token_bytes(8)

    return key_of


def _compared(
    topic: Topic[M], own: Callable[[M], Any], recorded: Callable[[M], Any], record: TopicRecord
) -> Callable[[M], Any]:
    def key_of(message: M) -> Any:
        key = own(message)
        try:
            if key == (expected := recorded(message)) or key_bytes(key) == key_bytes(expected):
                return key
        except (KeyError, InvalidInput):
            return key
        raise InvalidInput(
            f"topic {topic.name!r} is keyed by {record.describe_key()}, which is {expected!r} in "
            f"this message, but its key function gives {key!r}; use the topic's key, or a new topic"
        )

    return key_of


class RecordCheck:
    """Holds dicts, or Spark's rows, to the type that another program declared."""

    def __init__(self, topic: str, record: TopicRecord) -> None:
        self._topic = topic
        self._validator = Validator(record.schema or {})
        self._only_warns = record.may_be_mixed and not record.has_reader
        self._has_warned = False

    def checked(self, lines: bytes) -> bytes:
        try:
            if not self._has_warned:
                self._validator.decode_lines(lines)
        except INVALID as error:
            # Its place in our batch says nothing.
            cause = re.sub(r"`\$\[[0-9]+\]", "`$", str(error))
            text = (
                f"topic {self._topic!r} holds {self._validator.title} messages, "
                f"whose readers would fail on this one: {cause}"
            )
            if not self._only_warns:
                raise InvalidInput(text) from None
            self._has_warned = True
            _log.warning("%s", text)
        return lines


class CheckedLines(JsonLines):
    def __init__(self, topic: Topic[Any], record: TopicRecord) -> None:
        super().__init__(topic.type, topic.uuid_field)
        self._topic, self._record = topic, record
        self._checked = RecordCheck(topic.name, record).checked

    def __reduce__(self) -> tuple[Any, ...]:
        return CheckedLines, (self._topic, self._record)

    def encode(self, message: Any) -> bytes:
        return self._checked(super().encode(message))

    def encode_all(self, messages: Sequence[Any]) -> bytes:
        return self._checked(super().encode_all(messages))

    def adopt(self, frames: bytes) -> bytes:
        return self._checked(super().adopt(frames))


class CheckedAvro(AvroFrames):
    def __init__(self, topic: Topic[Any], record: TopicRecord) -> None:
        super().__init__(topic.type, topic.uuid_field, record.schema)
        self._topic, self._record = topic, record
        self._checked = RecordCheck(topic.name, record).checked

    def __reduce__(self) -> tuple[Any, ...]:
        return CheckedAvro, (self._topic, self._record)

    def from_json(self, document: bytes) -> bytes:
        return super().from_json(self._checked(document))
