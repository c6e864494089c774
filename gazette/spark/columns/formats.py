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
from gazette.message.topic import Topic
from gazette.protocol.labels import CSV, FIXED_PROTOBUF, JSON_LINES
from gazette.spark.columns.csv_decoding import CsvDecoder, infer_csv_schema
from gazette.spark.columns.inference import infer_json_schema
from gazette.spark.columns.json_decoding import Decoder, JsonDecoder
from gazette.spark.columns.protobuf_decoding import ProtobufDecoder, is_protobuf, protobuf_schema
from gazette.spark.columns.schemas import type_schema
from gazette.spark.read.options import ReadOptions

_NEEDS_TYPE = "protobuf journals need the option messageType, a generated class as module:Class"


def framing_for(content_type: str, options: ReadOptions) -> Framing:
    """Only its splitter is used."""
    kind: Any = dict
    if content_type == FIXED_PROTOBUF:
        kind = _protobuf_class(options)
    elif content_type == CSV:  # It skips a header row that names these columns.
        names = {f"field_{i}": name for i, name in enumerate(options.columns or ["_c0"])}
        kind = msgspec.defstruct("Row", [(field, str) for field in names], rename=names)
    return Topic("read", kind, content_type=content_type, uuid_field=options.uuid_field).framing


def decoder_for(content_type: str, schema: pa.Schema, options: ReadOptions) -> Decoder:
    if content_type == JSON_LINES:
        return JsonDecoder(schema)
    if content_type == CSV:
        return CsvDecoder(schema)
    if content_type == FIXED_PROTOBUF:
        return ProtobufDecoder(schema, _protobuf_class(options))
    raise InvalidInput(
        f"{options.location.title} has a journal of {content_type}, which holds no messages"
    )


def infer_schema(content_type: str, pieces: Iterable[Frames], options: ReadOptions) -> pa.Schema:
    if content_type == FIXED_PROTOBUF:
        raise InvalidInput(_NEEDS_TYPE)
    if content_type == CSV:
        return infer_csv_schema(pieces, options.uuid_field)
    return infer_json_schema(pieces, options)


def declared_schema(options: ReadOptions) -> pa.Schema:
    return message_schema(_import(options.message_type or ""), options.uuid_field)


def message_schema(kind: Any, uuid_field: str) -> pa.Schema:
    return protobuf_schema(kind, uuid_field) if is_protobuf(kind) else type_schema(kind)


def _protobuf_class(options: ReadOptions) -> Any:
    if options.message_type is None or not is_protobuf(kind := _import(options.message_type)):
        raise InvalidInput(_NEEDS_TYPE)
    return kind


def _import(reference: str) -> Any:
    """A class, or a Topic for its type."""
    module, _, name = reference.partition(":")
    try:
        found = functools.reduce(getattr, name.split("."), importlib.import_module(module))
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise InvalidInput(
            f"cannot import the messageType {reference!r}: {error}; "
            "write module:Class, and ship the module to the executors"
        ) from None
    return found.type if isinstance(found, Topic) else found
