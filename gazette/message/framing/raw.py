"""Framings for readers that want committed frames as bytes, and know no message type."""

from typing import Any, TypedDict

from google.protobuf.empty_pb2 import Empty

from gazette.errors import InvalidInput
from gazette.message.framing.avro_frames import AvroFrames
from gazette.message.framing.base import Framing
from gazette.message.framing.csv_rows import CsvRows
from gazette.message.framing.fixed_frames import SPARE_FIELD_NUMBER, FixedFrames
from gazette.message.framing.fixed_splitter import FixedSplitter
from gazette.message.framing.json_lines import JsonLines
from gazette.protocol.labels import AVRO, CSV, FIXED_PROTOBUF, JSON_LINES


class _AnyRow(TypedDict):
    first: Any


class _AnyFrames(FixedFrames):
    def splitter(self, journal: str, offset: int) -> FixedSplitter:
        return FixedSplitter([SPARE_FIELD_NUMBER, 1], journal, offset)


def raw_framing(content_type: str, uuid_field: str = "uuid") -> Framing:
    """Fit for splitting and sequencing only. A protobuf class's UUID is taken to be field 1."""
    if content_type == JSON_LINES:
        return JsonLines(dict, uuid_field)
    if content_type == CSV:
        return CsvRows(_AnyRow, uuid_field)
    if content_type == FIXED_PROTOBUF:
        return _AnyFrames(Empty)
    if content_type == AVRO:
        return AvroFrames(dict)
    raise InvalidInput(
        f"content-type {content_type!r} is not {JSON_LINES}, {CSV}, {FIXED_PROTOBUF} or {AVRO}"
    )
