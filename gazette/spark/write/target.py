"""What a write's rows must become: the topic's framing, its type and its key."""

import logging
import operator
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from gazette.errors import InvalidInput
from gazette.journal.client import JournalClient
from gazette.message.catalog import list_partitions, record_of_whole, resolve_record
from gazette.message.framing.avro_frames import AvroFrames
from gazette.message.framing.base import Framing
from gazette.message.framing.csv_rows import CsvRows
from gazette.message.framing.fixed_frames import FixedFrames
from gazette.message.framing.raw import raw_framing
from gazette.message.record.binding import checked_framing
from gazette.message.record.document import Schema, TopicRecord
from gazette.message.record.rules import declared_by
from gazette.message.record.schemas import fields_of, schema_of, written_names
from gazette.message.record.validation import struct_of
from gazette.message.topic import Topic
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.labels import AVRO, CONTENT_TYPE, CSV, FIXED_PROTOBUF, JSON_LINES, value_of
from gazette.spark.columns.formats import import_message_type, protobuf_class
from gazette.spark.columns.json_decoding import check_column_types, row_type
from gazette.spark.columns.names import respellings
from gazette.spark.columns.protobuf_decoding import is_protobuf
from gazette.spark.write.options import WriteOptions
from gazette.spark.write.placing import check_key, key_columns
from gazette.spark.write.protobuf_encoding import message_builder

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Target:
    """Resolved once and shipped to the tasks, so that all of them map a key to the same journal."""

    options: WriteOptions
    journals: list[str]
    content_type: str
    record: TopicRecord | None
    schema: Schema | None
    key: tuple[str, ...]
    is_key_given: bool

    def framing(self) -> Framing:
        uuid_field = self.options.uuid_field
        if self.content_type == FIXED_PROTOBUF:
            return FixedFrames(protobuf_class(self.options.message_type), uuid_field)
        if self.content_type == CSV:
            return CsvRows(struct_of(self.schema or {}), uuid_field)
        if self.content_type == AVRO:
            return AvroFrames(dict, uuid_field, self.schema)
        topic = self.options.topic()
        return checked_framing(topic, self.record) if self.record else topic.framing


async def resolve_target(
    client: JournalClient, options: WriteOptions, columns: pa.Schema
) -> Target:
    if options.location.topic is None:
        found = [journal.spec for journal in await client.list(options.location.selector)]
    else:
        found = await list_partitions(client, options.location.topic)
    known, is_key_given = record_of_whole(found), options.key is not None
    kind: Any = import_message_type(options.message_type) if options.message_type else dict
    usual = known
    if isinstance(kind, Topic):
        options, usual, kind = _like(options, kind), declared_by(kind), kind.type
    content_type = _content_type(options, found, kind)
    schema = None if is_protobuf(kind) else schema_of(kind) or (known.schema if known else None)
    _check_columns(columns, content_type, options.uuid_field)
    if schema is None and content_type in (CSV, AVRO):
        if found and content_type == CSV:
            raise InvalidInput(
                f"{options.location.title} holds CSV, and its columns are not on record; "
                "name them with the option messageType, as module:Class"
            )
        # A new topic records the columns, so that its next writer cannot move or retype one.
        kind, schema = kind if found else row_type(columns), schema_of(row_type(columns))
    fields = _fields(kind, schema)
    spelt = respellings(columns.names, fields)
    named = pa.schema([column.with_name(spelt.get(column.name, column.name)) for column in columns])
    defaulted = [name for name, field in fields.items() if field.get("default") is not None]
    if usual:
        options = options.completed_by(usual, [*named.names, *defaulted])
    key = tuple(key_columns(options.key, named.names)) if options.key else ()
    check_key(key, named, () if is_key_given else defaulted)
    if content_type == CSV:
        _check_csv(named, schema or {})
    elif content_type == FIXED_PROTOBUF:
        message_builder(protobuf_class(options.message_type).DESCRIPTOR, columns)
    count = options.partitions or (len(found) if options.location.topic else 1) or 1
    topic = _declared_topic(options, kind, content_type, count, _declared_key(key, named, known))
    journals, record = await resolve_record(client, topic, use="write")
    if record and record.key and not key and len(journals) > 1:
        _log.warning(
            "%s is keyed by %s, which these rows lack, so they go to any partition",
            *(options.location.title, record.describe_key()),
        )
    schema = (record.schema if record else None) or declared_by(topic).schema or schema
    return Target(options, journals, content_type, record, schema, key, is_key_given)


def _like(options: WriteOptions, topic: Topic[Any]) -> WriteOptions:
    if callable(topic.key) and options.key is None:
        raise InvalidInput(
            f"topic {topic.name!r} is keyed by a function, which Spark cannot call; "
            "give the option 'key', a column with the same values"
        )
    return replace(
        options,
        content_type=options.content_type or topic.framing.content_type,
        partitions=options.partitions or (options.location.topic and topic.partitions) or None,
    )


def _content_type(options: WriteOptions, found: list[pb.JournalSpec], kind: Any) -> str:
    labelled = next(filter(None, (value_of(spec.labels, CONTENT_TYPE) for spec in found)), None)
    if labelled and options.content_type not in (None, labelled):
        raise InvalidInput(
            f"{options.location.title} holds {labelled}, not {options.content_type}; "
            "leave out the option 'contentType', or write to another topic"
        )
    chosen = labelled or options.content_type
    if chosen == FIXED_PROTOBUF:
        protobuf_class(options.message_type)
    return chosen or (FIXED_PROTOBUF if is_protobuf(kind) else JSON_LINES)


def _fields(kind: Any, schema: Schema | None) -> dict[str, Schema]:
    if is_protobuf(kind):
        return {field.name: {"default": field.default_value} for field in kind.DESCRIPTOR.fields}
    return fields_of(schema)


def _check_columns(columns: pa.Schema, content_type: str, uuid_field: str) -> None:
    if content_type != FIXED_PROTOBUF:
        check_column_types(columns)
    for name in columns.names:
        if name.lower() == uuid_field.lower() and content_type == JSON_LINES:
            raise InvalidInput(f"column {name} would hide each message's own UUID; rename it")
        if columns.names.count(name) > 1:
            raise InvalidInput(f"two columns are named {name}; rename one")


def _check_csv(columns: pa.Schema, schema: Schema) -> None:
    if "properties" not in schema:
        raise InvalidInput("the topic holds CSV rows of several classes; publish from Python")
    for name in columns.names:
        if name not in schema["properties"]:
            raise InvalidInput(
                f"column {name} is none of the topic's CSV columns, which are "
                f"{', '.join(schema['properties'])}; drop it, or give a messageType that adds it"
            )


def _declared_key(key: tuple[str, ...], columns: pa.Schema, known: TopicRecord | None) -> Any:
    if len(key) != 1:
        return key or None
    if known and len(known.key) > 1 and columns.field(key[0]).type.num_fields:
        return operator.itemgetter(key[0])  # A struct or an array may stand for those fields.
    return key[0]


def _declared_topic(
    options: WriteOptions, kind: Any, content_type: str, count: int, key: Any
) -> Topic[Any]:
    """As a Client would declare it. It is compared with the record, and encodes nothing."""
    if kind is dict:
        topic = options.topic(count, key)
        topic.framing = raw_framing(content_type, options.uuid_field)  # CSV takes no plain dict.
        return topic
    if not is_protobuf(kind) and isinstance(key, str | tuple):
        shape = Topic("any", kind, content_type=content_type, uuid_field=options.uuid_field).shape
        attributes = {n: a for a in shape.attributes or () for n in written_names(kind, a)}
        names = [attributes.get(name, name) for name in ([key] if isinstance(key, str) else key)]
        key = tuple(names) if len(names) > 1 else names[0]
    return options.topic(count, key, kind, content_type)
