"""The options of a batch or streaming read, checked."""

import datetime
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import msgspec

from gazette.errors import InvalidInput
from gazette.message.position import Position
from gazette.message.topic import FRAMINGS
from gazette.protocol.labels import JSON_LINES
from gazette.spark.credentials import CREDENTIAL_OPTIONS
from gazette.spark.options import (
    COMMON_OPTIONS,
    Location,
    check_names,
    parse_choice,
    parse_count,
    parse_flag,
    parse_location,
)

Mode = Literal["FAILFAST", "PERMISSIVE", "DROPMALFORMED"]
Start = Literal["earliest", "latest"]

_SHARED = (
    *COMMON_OPTIONS,
    "path",
    "paths",
    "contentType",
    "isolation",
    "messageType",
    "includeMetadata",
    "mode",
    "columnNameOfCorruptRecord",
    "startingOffsets",
    "startingTime",
    "allowGaps",
    "fileRoot",
    "directReads",
    "tasks",
)
BATCH_OPTIONS = (*_SHARED, "endingOffsets", "endingTime")
STREAM_OPTIONS = (*_SHARED, "maxBytesPerTrigger")
READ_OPTIONS = tuple(dict.fromkeys(BATCH_OPTIONS + STREAM_OPTIONS))

_OF_BROKERS = ("broker", "fileRoot", "directReads", *CREDENTIAL_OPTIONS)
_ISOLATIONS = {"read_committed": True, "read_uncommitted": False}
_MODES: dict[str, Mode] = {
    "failfast": "FAILFAST",
    "permissive": "PERMISSIVE",
    "dropmalformed": "DROPMALFORMED",
}
_STARTS: dict[str, Start] = {"earliest": "earliest", "latest": "latest"}


@dataclass(frozen=True)
class ReadOptions:
    location: Location
    committed: bool
    message_type: str | None
    uuid_field: str
    include_metadata: bool
    mode: Mode
    corrupt_column: str
    starting_offsets: Start | dict[str, int]
    ending_offsets: dict[str, int]
    starting_time: datetime.datetime | None
    ending_time: datetime.datetime | None
    allow_gaps: bool
    file_root: str | None
    direct_reads: bool
    tasks: int | None
    max_bytes_per_trigger: int | None
    columns: tuple[str, ...] = ()  # Those that come from the message, once the schema is known.
    content_type: str = JSON_LINES  # Of a journal that does not say.
    uuid_field_is_known: bool = False  # And not just the default.


def parse_read_options(given: Mapping[str, str], known: tuple[str, ...]) -> ReadOptions:
    check_names(given, known)
    start = _STARTS.get(given.get("startingoffsets", "").lower())
    options = ReadOptions(
        location=parse_location(given, _paths(given)),
        committed=parse_choice(given, "isolation", _ISOLATIONS, "read_committed"),
        message_type=given.get("messagetype"),
        uuid_field=given.get("uuidfield", "uuid"),
        include_metadata=parse_flag(given, "includeMetadata", False),
        mode=parse_choice(given, "mode", _MODES, "failfast"),
        corrupt_column=given.get("columnnameofcorruptrecord", "_corrupt_record"),
        starting_offsets=start or _offsets(given, "startingOffsets"),
        ending_offsets=_offsets(given, "endingOffsets"),
        starting_time=_time(given, "startingTime"),
        ending_time=_time(given, "endingTime"),
        allow_gaps=parse_flag(given, "allowGaps", False),
        file_root=given.get("fileroot"),
        direct_reads=parse_flag(given, "directReads", True),
        tasks=parse_count(given, "tasks"),
        max_bytes_per_trigger=parse_count(given, "maxBytesPerTrigger"),
        content_type=parse_choice(given, "contentType", {t: t for t in FRAMINGS}, JSON_LINES),
        uuid_field_is_known="uuidfield" in given,
    )
    first, last = options.starting_time, options.ending_time
    if first and last and first > last:
        raise InvalidInput(f"startingTime, {first}, is after endingTime, {last}")
    return options


def _paths(given: Mapping[str, str]) -> tuple[str, ...]:
    """Spark passes the list in load([...]) as `paths`."""
    try:
        paths = msgspec.json.decode(given.get("paths", "[]"), type=tuple[str, ...])
    except msgspec.DecodeError as error:
        raise InvalidInput(f"the option 'paths' must be a JSON list of stores: {error}") from None
    paths += (given["path"],) if "path" in given else ()
    if not paths and "broker" not in given:
        raise InvalidInput(
            "give the option 'broker', such as http://localhost:8080, "
            "or 'path', such as s3://bucket/prefix/"
        )
    if paths and (unused := [name for name in _OF_BROKERS if name.lower() in given]):
        raise InvalidInput(f"a read from a path uses no broker, so leave out {unused[0]!r}")
    return paths


def _offsets(given: Mapping[str, str], name: str) -> dict[str, int]:
    """A Position as text, or a JSON object."""
    text = given.get(name.lower(), "").strip()
    try:
        if text.startswith("{"):
            text = ",".join(f"{journal}:{offset}" for journal, offset in json.loads(text).items())
        return dict(Position.parse(text))
    except ValueError as error:
        raise InvalidInput(f"the option {name!r}: {error}") from None


def _time(given: Mapping[str, str], name: str) -> datetime.datetime | None:
    if (text := given.get(name.lower())) is None:
        return None
    try:
        time = datetime.datetime.fromisoformat(text.strip())
    except ValueError:
        raise InvalidInput(
            f"the option {name!r} must be a time such as 2024-05-01T12:00:00Z, not {text!r}"
        ) from None
    return time if time.tzinfo else time.replace(tzinfo=datetime.UTC)
