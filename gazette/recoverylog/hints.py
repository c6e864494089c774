"""Hints say which parts of a log hold the live files. This is how they are stored and checked."""

from typing import Any

import msgspec
from google.protobuf import json_format
from google.protobuf.message import DecodeError, Message

from gazette.errors import DataError
from gazette.protocol import recoverylog_pb2 as rpb
from gazette.recoverylog.segments import Segment, union


def hints_to_json(hints: rpb.FSMHints) -> bytes:
    """Encode as Go Gazette does, which is not protobuf's JSON."""
    return msgspec.json.encode(_to_plain(hints))


def hints_from_bytes(raw: bytes) -> rpb.FSMHints:
    """Decode JSON or binary protobuf."""
    try:
        if raw.startswith(b"{"):
            return json_format.Parse(raw, rpb.FSMHints(), ignore_unknown_fields=True)
        return rpb.FSMHints.FromString(raw)
    except (json_format.ParseError, DecodeError, UnicodeDecodeError) as error:
        raise DataError(f"recovery hints cannot be decoded: {error}") from error


def hinted_segments(hints: rpb.FSMHints) -> list[Segment]:
    """The segments that playback must read, in order. Raises DataError for impossible hints."""
    try:
        _check_fnodes(hints)
        segments = union(
            Segment.from_hint(segment, hints.log)
            for node in hints.live_nodes
            for segment in node.segments
        )
        if segments and segments[-1].log != hints.log:
            raise DataError(f"they end in another log, {segments[-1].log!r}")
    except DataError as error:
        raise DataError(
            f"the hints of recovery log {hints.log!r} are damaged: {error}; "
            "recover from the shard's backup hints"
        ) from error
    return segments


def _check_fnodes(hints: rpb.FSMHints) -> None:
    previous = 0
    for node in hints.live_nodes:
        if node.fnode <= previous:
            raise DataError(f"file {node.fnode} is out of order")
        if not node.segments or node.segments[0].first_seq_no != node.fnode:
            raise DataError(f"file {node.fnode} lacks the segment that creates it")
        previous = node.fnode


def _to_plain(message: Message) -> dict[str, Any]:
    """Integers are bare, zero scalars are left out, and empty lists are null."""
    plain: dict[str, Any] = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.message_type is not None:
            plain[field.name] = [_to_plain(item) for item in value] or None
        elif value:
            plain[field.name] = value
    return plain
