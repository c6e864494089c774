"""The options of a batch or streaming read, checked."""

import datetime
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, TypeVar

from gazette.errors import InvalidInput
from gazette.message.position import Position
from gazette.spark.options import COMMON_OPTIONS, Options, parse_options

T = TypeVar("T")

Mode = Literal["FAILFAST", "PERMISSIVE", "DROPMALFORMED"]
Start = Literal["earliest", "latest"]

_SHARED = (
    *COMMON_OPTIONS,
    "isolation",
    "messageType",
    "uuidField",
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

_BOOLEANS = {"true": True, "false": False}
_ISOLATIONS = {"read_committed": True, "read_uncommitted": False}
_MODES: dict[str, Mode] = {
    "failfast": "FAILFAST",
    "permissive": "PERMISSIVE",
    "dropmalformed": "DROPMALFORMED",
}
_STARTS: dict[str, Start] = {"earliest": "earliest", "latest": "latest"}


@dataclass(frozen=True)
class ReadOptions:
    source: Options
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


def parse_read_options(given: Mapping[str, str], known: tuple[str, ...]) -> ReadOptions:
    source = parse_options(given, known)
    start = _STARTS.get(given.get("startingoffsets", "").lower())
    options = ReadOptions(
        source=source,
        committed=_choice(given, "isolation", _ISOLATIONS, "read_committed"),
        message_type=given.get("messagetype"),
        uuid_field=given.get("uuidfield", "uuid"),
        include_metadata=_choice(given, "includeMetadata", _BOOLEANS, "false"),
        mode=_choice(given, "mode", _MODES, "failfast"),
        corrupt_column=given.get("columnnameofcorruptrecord", "_corrupt_record"),
        starting_offsets=start or _offsets(given, "startingOffsets"),
        ending_offsets=_offsets(given, "endingOffsets"),
        starting_time=_time(given, "startingTime"),
        ending_time=_time(given, "endingTime"),
        allow_gaps=_choice(given, "allowGaps", _BOOLEANS, "false"),
        file_root=given.get("fileroot"),
        direct_reads=_choice(given, "directReads", _BOOLEANS, "true"),
        tasks=_count(given, "tasks"),
        max_bytes_per_trigger=_count(given, "maxBytesPerTrigger"),
    )
    first, last = options.starting_time, options.ending_time
    if first and last and first > last:
        raise InvalidInput(f"startingTime, {first}, is after endingTime, {last}")
    return options


def _choice(given: Mapping[str, str], name: str, choices: Mapping[str, T], default: str) -> T:
    text = given.get(name.lower(), default)
    if text.lower() not in choices:
        raise InvalidInput(f"the option {name!r} must be one of {', '.join(choices)}, not {text!r}")
    return choices[text.lower()]


def _count(given: Mapping[str, str], name: str) -> int | None:
    text = given.get(name.lower())
    if text is not None and not (text.isdecimal() and 1 <= int(text) < 2**63):
        raise InvalidInput(f"the option {name!r} must be 1 or more, not {text!r}")
    return None if text is None else int(text)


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
