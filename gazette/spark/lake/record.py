"""What a sync stores with its rows: the stream's offset, and the settings that gave them."""

import base64
import json
import zlib
from collections.abc import Mapping
from typing import Any

from gazette.errors import DataError, InvalidInput

VERSION = 1


def pack(settings: Mapping[str, object], offset: dict[str, Any]) -> str:
    """Compressed, as the offset has a state for each producer, and each commit has a record."""
    packed = base64.b64encode(zlib.compress(json.dumps(offset).encode())).decode()
    return json.dumps({"version": VERSION, **settings, "offset": packed})


def unpack(text: str, settings: Mapping[str, object], title: str) -> dict[str, Any]:
    record = json.loads(text)
    if record["version"] != VERSION:
        raise DataError(
            f"{title} was synced in format {record['version']}, but this Gazette reads only "
            f"version {VERSION}; run the Gazette that wrote it"
        )
    for name, now in settings.items():
        if record[name] != now:
            raise InvalidInput(
                f"{title} is synced with {name}={record[name]!r}, not {now!r}; give the same, or "
                "sync into a new table"
            )
    offset: dict[str, Any] = json.loads(zlib.decompress(base64.b64decode(record["offset"])))
    return offset
