"""For each content type: its framing, its decoder and where its schema comes from."""

import functools
import importlib
from collections.abc import Iterable
from typing import Any

import msgspec
import pyarrow as pa

from gazette.errors import InvalidInput
from gazette.message.frames import Frames
from gazette.message.framing.base import Framing
from gazette.message.record.document import TopicRecord
from gazette.message.record.schemas import fields_of, schema_of
from gazette.message.topic import Topic
from gazette.protocol.labels import AVRO, CSV, FIXED_PROTOBUF, JSON_LINES
from gazette.spark.columns.avro_decoding import AvroDecoder, readable_lines
from gazette.spark.columns.csv_decoding import CsvDecoder, infer_csv_schema
from gazette.spark.columns.declared import with_declarations
from gazette.spark.columns.inference import infer_json_schema
from gazette.spark.columns.json_decoding import Decoder, JsonDecoder
from gazette.spark.columns.json_defaults import DefaultsDecoder
from gazette.spark.columns.json_names import AnyCaseDecoder
from gazette.spark.columns.names import is_case_sensitive
from gazette.spark.columns.protobuf_decoding import ProtobufDecoder, is_protobuf, protobuf_schema
from gazette.spark.columns.schemas import type_schema
from gazette.spark.read.options import ReadOptions

_NEEDS_TYPE = "protobuf journals need the option messageType, a generated class as module:Class"


def framing_for(content_type: str, options: ReadOptions) -> Framing:
    """Only its splitter is used."""
    kind: Any = dict
    if content_type == FIXED_PROTOBUF:
        kind = protobuf_class(options.message_type)
    elif content_type == CSV:  # It skips a header row that names these columns.
        names = {f"field_{i}": name for i, name in enumerate(options.columns or ["_c0"])}
        kind = msgspec.defstruct("Row", [(field, str) for field in names], rename=names)
    return Topic("read", kind, content_type=content_type, uuid_field=options.uuid_field).framing


def decoder_for(
    content_type: str, schema: pa.Schema, options: ReadOptions, record: TopicRecord | None = None
) -> Decoder:
    """Only CSV needs the topic's record, for the names of its columns."""
    if content_type in (JSON_LINES, AVRO):
        named = JsonDecoder(schema) if is_case_sensitive() else AnyCaseDecoder(schema)
        lines = DefaultsDecoder(schema, named)
        return AvroDecoder(lines) if content_type == AVRO else lines
    if content_type == CSV:
        return CsvDecoder(schema, fields_of(record.schema if record else None), options.uuid_field)
    if content_type == FIXED_PROTOBUF:
        return ProtobufDecoder(schema, protobuf_class(options.message_type))
    raise InvalidInput(
        f"{options.location.title} has a journal of {content_type}, which holds no messages"
    )


def infer_schema(content_type: str, pieces: Iterable[Frames], options: ReadOptions) -> pa.Schema:
    if content_type == FIXED_PROTOBUF:
        raise InvalidInput(_NEEDS_TYPE)
    if content_type == CSV:
        return infer_csv_schema(pieces, options.uuid_field)
    if content_type == AVRO:
        lines = readable_lines(pieces, strict=options.mode == "FAILFAST")
        return infer_json_schema(lines, options, has_uuid=False)
    return infer_json_schema(pieces, options)


def declared_schema(options: ReadOptions) -> pa.Schema:
    return message_schema(_class_of(options.message_type or ""), options.uuid_field)


def message_schema(kind: Any, uuid_field: str) -> pa.Schema:
    if is_protobuf(kind):
        return protobuf_schema(kind, uuid_field)
    return with_declarations(type_schema(kind), schema_of(kind, call_factories=True))


def protobuf_class(reference: str | None) -> Any:
    if reference is None or not is_protobuf(kind := _class_of(reference)):
        raise InvalidInput(_NEEDS_TYPE)
    return kind


def _class_of(reference: str) -> Any:
    found = import_message_type(reference)
    return found.type if isinstance(found, Topic) else found


def import_message_type(reference: str) -> Any:
    """A class, or a Topic."""
    module, _, name = reference.partition(":")
    try:
        return functools.reduce(getattr, name.split("."), importlib.import_module(module))
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise InvalidInput(
            f"cannot import the messageType {reference!r}: {error}; "
            "write module:Class, and ship the module to the executors"
        ) from None
