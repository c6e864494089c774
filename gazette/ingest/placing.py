"""Checks records against a topic's record, and finds the partition of each. It does no I/O."""

import contextlib
import io
import operator
import random
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from gazette.errors import InvalidInput
from gazette.ingest.rows import BadRow, Rows
from gazette.ingest.streams import count_braced
from gazette.message.frames import MAX_FRAME_BYTES
from gazette.message.framing.avro_frames import AvroFrames
from gazette.message.framing.base import TOO_LONG, Framing
from gazette.message.framing.csv_rows import CsvRows
from gazette.message.framing.json_lines import JsonLines
from gazette.message.keys import key_bytes
from gazette.message.partitions import Partitions
from gazette.message.record.document import TopicRecord
from gazette.message.record.schemas import (
    INFERRED,
    choices,
    fields_of,
    folded,
    kinds_of,
    required_of,
)
from gazette.message.record.validation import (
    INVALID,
    Validator,
    attribute_of,
    key_getter,
    struct_of,
)
from gazette.message.topic import Topic
from gazette.protocol.labels import AVRO, CSV, JSON_LINES

_MAX_LINE_BYTES = MAX_FRAME_BYTES - 128  # Leaves room for the UUID.
_MAX_UNKNOWN_NAMES = 20
_DICTS = msgspec.json.Decoder(dict[str, Any])
_EMPTY_OBJECT = re.compile(rb"\{[ \t]+\}\n")
_FIELD_IN_ERROR = re.compile(r"(?:required field `([^`]*)`)?(?: - at `\$\.?([^`]*)`)?$")


class Placed(NamedTuple):
    frames: dict[str, bytes]
    """For each journal, in order and without UUIDs."""
    records: int
    bad: list[BadRow]
    unknown: set[str]
    """Some of the fields that the schema lacks. They are kept."""


class _Refusal(InvalidInput):
    def __init__(self, reason: str, field: str | None = None) -> None:
        super().__init__(reason)
        self.field = field


class Placer:
    """Threads may share it. Raises InvalidInput for a topic that it cannot write to."""

    def __init__(
        self, name: str, journals: Sequence[str], content_type: str, record: TopicRecord | None
    ) -> None:
        record = _checked_record(name, len(journals), content_type, record)
        self.schema, self.key, self.journals = record.schema, record.key, sorted(journals)
        # What was inferred from one file types the cells of the next, and binds nobody.
        schema = None if not self.schema or self.schema.get(INFERRED) else self.schema
        self._fields = fields = fields_of(schema)
        self._folded = {folded(field): field for field in fields}
        self._uuid_names = {record.uuid_field, record.uuid_field.lower(), record.uuid_field.upper()}
        self._partitions = Partitions(Topic(name, dict), journals)
        self._partitions.place_by(None, record.mapping)
        self._key_of: Callable[[Any], Any] = key_getter(self.key, fields)
        self._validator = Validator(schema, strict=True) if schema else None
        self._exact = self._row = None
        self._needs_fields = bool(required_of(schema))
        self.framing: Framing = JsonLines(dict, record.uuid_field)
        self._avro = None
        if content_type == AVRO:
            self.framing = self._avro = AvroFrames(dict, schema=self.schema)
            self._uuid_names.clear()  # Its UUID is in no field.
        if schema and len(choices(schema)) == 1:
            self._exact = msgspec.json.Decoder(struct_of(schema, forbid_unknown=True))
            required = required_of(schema)
            if self.key and all(
                k in required and "array" not in kinds_of(fields[k]) for k in self.key
            ):
                self._key_of = operator.attrgetter(*map(attribute_of, self.key))
            if content_type == CSV:
                self._row = struct_of(schema)
                self.framing = CsvRows(self._row, record.uuid_field)

    def place(self, rows: Rows) -> Placed:
        lines, unknown = rows.lines, set[str]()
        if not self._needs_fields:  # The UUID of `{ }` would be followed by a comma.
            lines = _EMPTY_OBJECT.sub(b"{}\n", lines)
        count = len(rows.places)
        # No value spans two lines in braces. So with as many objects as lines, each is just one.
        if not self._avro and len(lines) <= _MAX_LINE_BYTES and count_braced(lines) == count:
            with contextlib.suppress(*INVALID, InvalidInput, KeyError):
                records = self._decode_all(lines, unknown)
                if len(records) == count and not self._row:
                    keys = list(map(self._key_of, records)) if self.key else []
                    return Placed(
                        self._spread(lines, keys, count), count, sorted(rows.bad), unknown
                    )
        frames, keys, bad = [], [], list(rows.bad)
        for place, line in zip(rows.places, lines.splitlines(keepends=True), strict=True):
            try:
                frame, key = self._check_one(line, unknown)
            except _Refusal as refusal:
                original = rows.original(place) if rows.original else line
                bad.append(BadRow(place, str(refusal), refusal.field, original))
            else:
                frames.append(frame)
                keys.append(key)
        return Placed(self._spread(frames, keys, len(frames)), len(frames), sorted(bad), unknown)

    def _decode_all(self, lines: bytes, unknown: set[str]) -> list[Any]:
        if self._exact:
            with contextlib.suppress(msgspec.ValidationError):
                return self._exact.decode_lines(lines)
        records = _DICTS.decode_lines(lines)
        self._check_names(set().union(*records), (), unknown)
        return self._validator.decode_lines(lines) if self._validator else records

    def _check_one(self, line: bytes, unknown: set[str]) -> tuple[bytes, Any]:
        if len(line) > _MAX_LINE_BYTES:
            raise _Refusal(f"it is {TOO_LONG}")
        try:
            record = plain = _DICTS.decode(line)
            self._check_names(plain, plain, unknown)
            if self._validator:
                record = self._validator.decode(line)
        except msgspec.ValidationError as error:
            match = _FIELD_IN_ERROR.search(str(error))
            field = ".".join(filter(None, match.groups()[::-1])) if match else ""
            is_missing = "missing required field" in str(error)
            reason = f"the required field {field!r} has no value" if is_missing else str(error)
            raise _Refusal(reason, field or None) from None
        except INVALID as error:
            raise _Refusal(_why_not_json(line, error)) from None
        key = None
        try:
            if self.key:
                key = key_bytes(self._key_of(record))
        except KeyError as error:
            raise _Refusal(f"it lacks the key field {error}", error.args[0]) from None
        except InvalidInput as error:
            field = ",".join(self.key)
            raise _Refusal(f"field {field!r}: {error}", field) from None
        try:
            if self._avro:
                return self._avro.from_json(line), key
            return (self._as_row(record) if self._row else line), key
        except InvalidInput as error:
            raise _Refusal(str(error)) from None

    def _check_names(self, names: Iterable[str], present: Iterable[str], unknown: set[str]) -> None:
        for name in sorted(set(names) - self._fields.keys()):
            meant = self._folded.get(folded(name))
            if name in self._uuid_names:
                raise _Refusal(
                    f"field {name!r} is where each message carries its UUID; rename it, or use a "
                    'topic with uuid_field="_uuid" (`--uuid-field _uuid` makes one)',
                    name,
                )
            if meant and meant not in present:
                raise _Refusal(f"field {name!r} is spelt {meant!r} in this topic", name)
            if self._row:
                raise _Refusal(f"the topic holds CSV, with no column for the field {name!r}", name)
            if self._validator and len(unknown) < _MAX_UNKNOWN_NAMES:
                unknown.add(name)

    def _as_row(self, record: Any) -> bytes:
        """An empty cell would not be read as the default."""
        defaults = {name: f["default"] for name, f in self._fields.items() if "default" in f}
        return self.framing.encode(defaults | msgspec.to_builtins(record))

    def _spread(self, frames: bytes | list[bytes], keys: list[Any], count: int) -> dict[str, bytes]:
        journals = self.journals
        indexes: Any
        if self.key:
            indexes = np.array(self._partitions.indexes_for_keys(keys), np.int16)
        else:
            indexes = (np.arange(count) + random.randrange(len(journals))) % len(journals)
        if len(journals) == 1 and count:
            return {journals[0]: frames if isinstance(frames, bytes) else b"".join(frames)}
        each = io.BytesIO(frames).readlines() if isinstance(frames, bytes) else frames
        ordered = np.fromiter(each, object, count)[indexes.argsort(kind="stable")].tolist()
        sizes = np.bincount(indexes)
        return {
            journal: b"".join(ordered[end - size : end])
            for journal, size, end in zip(journals, sizes, sizes.cumsum(), strict=False)
            if size
        }


def _why_not_json(line: bytes, error: Exception) -> str:
    at = int(match[1]) if (match := re.search(r"\(byte ([0-9]+)\)", str(error))) else 0
    near = line[max(at - 30, 0) : at + 30].decode(errors="ignore").strip()
    is_float = line.startswith((b"NaN", b"Infinity"), at)
    cause = "JSON has no NaN or Infinity; write null for a missing value" if is_float else error
    return f"it is not one JSON object, near {near!r}: {cause}"


def describe_unknown(names: set[str]) -> str:
    return (
        f"the topic's schema lacks {', '.join(map(repr, sorted(names)))}, which typed readers skip"
    )


def _checked_record(
    name: str, count: int, content_type: str, record: TopicRecord | None
) -> TopicRecord:
    cannot = f"cannot place records in topic {name!r}"
    schema = record.schema if record else None
    if content_type not in (JSON_LINES, CSV, AVRO):
        raise InvalidInput(f"{cannot}: it holds {content_type}; publish from Python")
    if content_type == CSV and not (schema and "properties" in schema):
        raise InvalidInput(f"{cannot}: its columns are not on record; use it once from Python")
    if count > 1 and (not record or (record.tentative_key and record.mapping == "random")):
        raise InvalidInput(
            f"{cannot}: its key is not on record. Publish to it once from Python, if only an empty "
            "list, or name the key to `gazctl topics load --key`"
        )
    if record is None:
        raise InvalidInput(
            f"{cannot}: its type is not on record. Use the topic once from Python or, if it takes "
            "any object, say so with `gazctl topics load --partitions 1`"
        )
    if count > 1 and record.key_function:
        raise InvalidInput(
            f"{cannot}: its key is {record.describe_key()}, which only its own program can call. "
            "Publish from Python, or use a topic that is keyed by a field"
        )
    return record
