"""A topic's record, as JSON and as labels of its first journal.

Labels are the one place that every broker and tool keeps, that a writer's token may read, and that
goes when the topic does.
"""

import base64
import zlib
from collections.abc import Iterable
from typing import Any

import msgspec

from gazette.errors import DataError
from gazette.message.mappings import MappingName
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.labels import label_set, union, values_of

RECORD_LABEL = "gazette-streams/record-v1"
FIRST_PARTITION = "/part-000"

# A JSON Schema, of the kind that `schemas.py` makes.
Schema = dict[str, Any]

_ANY_RECORD_LABEL = RECORD_LABEL.removesuffix("1")
_PIECE = 1000  # A label's value takes 1,024 bytes at most.
_MAX_PIECES = 32  # Half of what a spec may take.
_MAX_JSON_BYTES = 4 << 20
_KEPT_VERSIONS = 32


class Version(msgspec.Struct, frozen=True):
    number: int
    declared: str
    """A digest of the type that brought it, which brings no further version."""
    schema: Schema


class TopicRecord(msgspec.Struct, frozen=True, omit_defaults=True):
    mapping: MappingName
    uuid_field: str
    key: tuple[str, ...] = ()
    """Fields, by the names that they have in a journal."""
    key_function: str | None = None
    versions: tuple[Version, ...] = ()
    tentative_key: bool = False
    """Only a read has declared the key or its absence, so the next declaration replaces it."""
    tentative_schema: bool = False
    """Likewise for a schema that came from a read, or from the cells of a file."""
    has_writer: bool = False
    """A writer has declared a type."""
    has_reader: bool = False
    """A reader has declared a type that needs every required field."""
    may_be_mixed: bool = False
    """The topic was in use before it had a schema, which may not fit all of its writers."""

    @property
    def schema(self) -> Schema | None:
        return self.versions[-1].schema if self.versions else None

    @property
    def version(self) -> int:
        return self.versions[-1].number if self.versions else 0

    def describe_key(self) -> str:
        if self.key_function:
            return f"the function {self.key_function}"
        return ", ".join(map(repr, self.key)) or "nothing"

    def encode(self) -> bytes:
        return msgspec.json.encode(self)

    @classmethod
    def decode(cls, document: bytes) -> "TopicRecord":
        return msgspec.json.decode(document, type=cls)


def record_in(specs: Iterable[pb.JournalSpec]) -> TopicRecord | None:
    """The record of the topic whose journals these are, if it has one."""
    for spec in specs:
        if not spec.name.endswith(FIRST_PARTITION):
            continue
        if pieces := values_of(spec.labels, RECORD_LABEL):
            try:
                packed = base64.urlsafe_b64decode("".join(piece[3:] for piece in pieces) + "==")
                return TopicRecord.decode(zlib.decompressobj().decompress(packed, _MAX_JSON_BYTES))
            except (ValueError, zlib.error, msgspec.DecodeError, RecursionError) as error:
                raise DataError(
                    f"the labels {RECORD_LABEL} of journal {spec.name} are damaged ({error}); "
                    f"run `gazctl topics forget {spec.name.removesuffix(FIRST_PARTITION)}`, "
                    "and the topic's next use records it again"
                ) from None
        for label in spec.labels.labels:
            if label.name.startswith(_ANY_RECORD_LABEL):  # We would record another key beside it.
                raise DataError(
                    f"journal {spec.name} has its topic's record in the labels {label.name}, but "
                    f"this release reads only {RECORD_LABEL}; upgrade Gazette"
                )
    return None


def with_record(spec: pb.JournalSpec, record: TopicRecord | None) -> pb.JournalSpec:
    """A copy of the spec that holds this record, or none."""
    others = pb.LabelSet(labels=[x for x in spec.labels.labels if x.name != RECORD_LABEL])
    changed = pb.JournalSpec()
    changed.CopyFrom(spec)
    changed.labels.CopyFrom(
        union(label_set({RECORD_LABEL: _pieces(record) if record else ()}), others)
    )
    return changed


def within_limits(record: TopicRecord) -> TopicRecord:
    """Without as many of its oldest versions as do not fit, which may be all."""
    record = msgspec.structs.replace(record, versions=record.versions[-_KEPT_VERSIONS:])
    while record.versions and (
        len(record.encode()) > _MAX_JSON_BYTES or len(_pieces(record)) > _MAX_PIECES
    ):
        record = msgspec.structs.replace(record, versions=record.versions[1:])
    return record


def _pieces(record: TopicRecord) -> list[str]:
    """Numbered, since a label's values are kept sorted."""
    text = base64.urlsafe_b64encode(zlib.compress(record.encode(), 9)).decode().rstrip("=")
    starts = range(0, len(text), _PIECE)
    return [f"{number:02}-{text[at : at + _PIECE]}" for number, at in enumerate(starts)]
