"""A JSON object to and from an Avro record that has its writer's schema in front.

The schema travels with each record, so no reader depends on a registry or on a label that someone
may remove. It describes just the fields that this record has. A value that its declared type would
not give back as it is gets another type, so that Avro holds exactly what a line of JSON does.
"""

import functools
import io
import struct
import zlib
from typing import Any, NamedTuple

import msgspec

from gazette.errors import InvalidInput
from gazette.extras import how_to_install
from gazette.message.framing.avro_types import (
    JSON_TEXT,
    NAME,
    PRIMITIVES,
    Convert,
    Misfit,
    form_of,
    record_name,
    reviver,
)
from gazette.message.framing.non_finite import check_finite
from gazette.message.record.document import Schema
from gazette.message.record.schemas import TAG, choices

VERSION = 1
# DEFLATE's preset dictionary. It is part of the format, so it never changes.
DICTIONARY = (
    b'{"type":"map","values":{"type":"array","items":"bytes""boolean"'
    b'{"type":"string","logicalType":"json"}},{"type":"string","logicalType":"uuid"}},'
    b'{"type":"int","logicalType":"date"}},{"type":"long","logicalType":"timestamp-micros"}},'
    b'{"name":"","type":["null","string"]},{"name":"","type":"double"},{"name":"'
    b'{"type":"record","name":"","fields":[{"name":"","type":"long"},{"name":"'
    b'","type":"string"},{"name":"'
)

_HEAD = struct.Struct("<BH")  # The version, and the length of the compressed schema.
_MAX_SCHEMA_BYTES = 256 << 10
_CACHED_SCHEMAS = 256
_VALUES = msgspec.json.Decoder(dict[str, Any])
_TEXTS = msgspec.json.Decoder(dict[str, msgspec.Raw])
# fastavro has no one error for bytes or schemas that make no sense.
_DAMAGED = (EOFError, LookupError, OverflowError, TypeError, AttributeError, MemoryError)

# For each field, its name and the type that takes the place of the declared one, if any does.
_Layout = tuple[tuple[str, str | None], ...]


@functools.cache
def library() -> Any:
    try:
        import fastavro
    except ImportError:
        raise InvalidInput(
            f"Avro needs the avro extra, which is not installed; {how_to_install('avro')}"
        ) from None
    return fastavro


def check_name(name: str) -> None:
    if not NAME.fullmatch(name):
        raise InvalidInput(
            f"Avro cannot have a field named {name!r}; "
            "use only ASCII letters, digits and _, and no digit first"
        )


class AvroWriter:
    """Threads may share it. Without a schema, each field's type is that of its value."""

    def __init__(self, schema: Schema | None) -> None:
        self._write = library().schemaless_writer
        self._classes = [_Class(choice) for choice in choices(schema or {})]

    def write(self, document: bytes) -> bytes:
        values = _VALUES.decode(document)
        chosen = next((each for each in self._classes if each.takes(values)), self._classes[0])
        layout, texts = [], None
        for name, value in values.items():
            try:
                values[name] = chosen.forms[name].prepare(value)
                layout.append((name, None))
            except (KeyError, Misfit):
                texts = texts or _TEXTS.decode(document)
                kind, values[name] = _by_value(value, bytes(texts[name]))
                layout.append((name, kind))  # type: ignore[arg-type]
        head, schema = chosen.schema_of(tuple(layout))
        self._write(output := io.BytesIO(), schema, values)
        return head + output.getvalue()


class _Class:
    def __init__(self, choice: Schema) -> None:
        taken = set[str]()
        self._name = record_name(choice, taken)
        fields = choice.get("properties", {})
        self._tag = (choice[TAG], fields[choice[TAG]]["default"]) if TAG in choice else None
        forms = {name: form_of(field, taken) for name, field in fields.items()}
        self._names = forms.keys()
        # The others keep the very text of their JSON, and so every digit of a number.
        self.forms = {name: form for name, form in forms.items() if form.avro != JSON_TEXT}
        self.schema_of = functools.lru_cache(_CACHED_SCHEMAS)(self._schema_of)

    def takes(self, values: dict[str, Any]) -> bool:
        if self._tag:
            return bool(values.get(self._tag[0]) == self._tag[1])
        return values.keys() <= self._names

    def _schema_of(self, layout: _Layout) -> tuple[bytes, Any]:
        fields = []
        for name, kind in layout:
            check_name(name)
            avro = self.forms[name].avro if kind is None else JSON_TEXT if kind == "json" else kind
            fields.append({"name": name, "type": avro})
        text = msgspec.json.encode({"type": "record", "name": self._name, "fields": fields})
        compressor = zlib.compressobj(9, wbits=-zlib.MAX_WBITS, zdict=DICTIONARY)
        packed = compressor.compress(text) + compressor.flush()
        if len(text) > _MAX_SCHEMA_BYTES or len(packed) >= 1 << 16:
            raise ValueError(f"its Avro schema of {len(text):,} bytes is too large")
        return _HEAD.pack(VERSION, len(packed)) + packed, _reading(packed).schema


def _by_value(value: Any, text: bytes) -> tuple[str, Any]:
    kind = PRIMITIVES.get(type(value))
    if (kind == "long" and not -(1 << 63) <= value < 1 << 63) or (
        kind == "double" and msgspec.json.encode(value) != text
    ):
        kind = None
    return (kind, value) if kind else ("json", text.decode())


class _Reading(NamedTuple):
    schema: Any
    revive: Convert | None
    has_floats: bool


def read(content: bytes) -> bytes:
    """The record as JSON, on one line. Raises ValueError or msgspec's errors."""
    if len(content) < _HEAD.size:
        raise ValueError("it holds no record")
    version, size = _HEAD.unpack_from(content)
    if version != VERSION:
        raise ValueError(
            f"it has version {version}, and this release reads only {VERSION}; upgrade Gazette"
        )
    start = _HEAD.size + size
    reading, source = _reading(content[_HEAD.size : start]), io.BytesIO(content[start:])
    try:
        values = library().schemaless_reader(source, reading.schema)
        document = msgspec.json.encode(reading.revive(values) if reading.revive else values)
    except (*_DAMAGED, struct.error) as error:
        raise ValueError(f"its bytes do not fit its schema ({error!r})") from None
    if source.read(1):
        raise ValueError("it has bytes beyond those of its schema")
    if reading.has_floats and b"null" in document:
        check_finite(values)
    return document.replace(b"\n", b" ")  # Only white space in JSON text can bring one.


@functools.lru_cache(_CACHED_SCHEMAS)
def _reading(packed: bytes) -> _Reading:
    fastavro = library()
    decompressor = zlib.decompressobj(-zlib.MAX_WBITS, DICTIONARY)
    try:
        text = decompressor.decompress(packed, _MAX_SCHEMA_BYTES + 1)
        if not decompressor.eof:
            raise ValueError("it is cut short, or too large")
        schema = _VALUES.decode(text)
        if schema["type"] != "record" or any(name.startswith("__") for name in schema):
            raise ValueError("it is not that of a plain record")
        revive = reviver(schema)
        return _Reading(fastavro.parse_schema(schema), revive, b'"double"' in text)
    except (
        *_DAMAGED,
        ValueError,
        zlib.error,
        msgspec.DecodeError,
        fastavro.schema.SchemaParseException,
    ) as error:
        raise ValueError(f"its schema cannot be used: {error}") from None
