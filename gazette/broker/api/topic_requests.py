"""The body and the parameters of a POST to a topic, as records that are fit to append."""

import asyncio
import hashlib
import io
import zlib
from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError

from gazette.errors import InvalidInput
from gazette.ingest.files import read_file
from gazette.ingest.options import FileOptions
from gazette.ingest.placing import Placer, describe_unknown
from gazette.ingest.streams import content_of

MAX_BODY_BYTES = 16 << 20

_SMALL_BODY_BYTES = 256 << 10
_BODY_SECONDS = 120
# Each record gains a UUID, and a CSV row gains the header's names.
_UUID_BYTES = 48
_MAX_FRAMES_BYTES = 8 * MAX_BODY_BYTES
_ENCODINGS = ("identity", "gzip", "x-gzip", "zstd", "deflate")
_FORMATS = {
    "application/json": "json",
    "application/jsonl": "jsonl",
    "application/x-ndjson": "jsonl",
    "text/csv": "csv",
    "text/tab-separated-values": "tsv",
}
_SINGLE = ("format", "encoding", "delimiter", "skip-rows", "decimal", "thousands", "time-zone")
_REPEATED = ("date-format", "null", "text")


class Refused(InvalidInput):
    def __init__(self, status: int, text: str, **details: Any) -> None:
        super().__init__(text)
        self.status, self.details = status, details


class Records(NamedTuple):
    frames: dict[str, bytes]
    records: int
    digest: str
    notes: list[str]


def options_of(request: web.Request) -> FileOptions:
    if request.content_type.startswith("multipart/"):
        raise Refused(415, "send the file itself as the body, and not a form that holds it")
    given: dict[str, Any] = {
        "format": _FORMATS.get(request.content_type),
        "encoding": request.charset or "utf-8",
    }
    for name in request.query:
        if name not in (*_SINGLE, *_REPEATED):
            known = ", ".join((*_SINGLE, *_REPEATED))
            raise InvalidInput(f"unknown parameter {name!r}; the parameters are {known}")
        values = tuple(request.query.getall(name))
        given[name.replace("-", "_")] = values if name in _REPEATED else values[-1]
    skipped = given.get("skip_rows", "0")
    if not (skipped.isdecimal() and len(skipped) < 10):
        raise InvalidInput(f"skip-rows must be a whole number, not {skipped!r}")
    given["skip_rows"] = int(skipped)
    return FileOptions(**given, spelling="?{}={}")


async def read_body(
    request: web.Request, patience: float, wait_for_turn: Callable[[], Awaitable[object]]
) -> bytes:
    """A body that is large, or may become so, waits for its turn to take up memory."""
    encoding = request.headers.get("Content-Encoding", "identity").strip().lower()
    if encoding not in _ENCODINGS:
        raise Refused(415, f"Content-Encoding must be gzip, zstd or deflate, not {encoding!r}")
    body, has_turn = bytearray(), False
    _check_size(request.content_length or 0)
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            while chunk := await asyncio.wait_for(request.content.readany(), patience):
                body += chunk
                _check_size(len(body))
                if len(body) > _SMALL_BODY_BYTES and not has_turn:
                    await wait_for_turn()
                    has_turn = True
        if not has_turn and not (encoding == "identity" and body.startswith((b"{", b"["))):
            await wait_for_turn()
        if encoding == "deflate":
            inflater = zlib.decompressobj()
            body = bytearray(await asyncio.to_thread(inflater.decompress, body, MAX_BODY_BYTES + 1))
            _check_size(len(body))
            if not inflater.eof:
                raise zlib.error("it ends early")
    except TimeoutError:
        raise Refused(408, "the body came too slowly") from None
    except (HttpProcessingError, web.RequestPayloadError, ConnectionError, zlib.error) as error:
        raise InvalidInput(f"the body is cut short or malformed: {error}") from None
    return bytes(body)


def records_of(body: bytes, options: FileOptions, placer: Placer) -> Records:
    """Raises Refused at the first bad record."""
    digest, size = hashlib.sha256(), 0
    parts: dict[str, list[bytes]] = defaultdict(list)
    count, unknown = 0, set[str]()
    try:
        for block in content_of(io.BytesIO(body)):
            if not size and (block.startswith(b"PAR1") or options.format == "parquet"):
                raise Refused(415, "Parquet is for `gazctl topics load`")
            digest.update(block)
            _check_size(size := size + len(block))
        reading, size = read_file(io.BytesIO(body), options, placer.schema, placer.key), 0
        for rows in reading.batches:
            placed = placer.place(rows)
            for bad in placed.bad:
                number = count + 1 + sum(place < bad.place for place in rows.places)
                line = f" (line {bad.place})" if reading.unit == "line" else ""
                text = f"record {number}{line}: {bad.reason}"
                raise Refused(400, text, record=number, field=bad.field)
            for journal, frames in placed.frames.items():
                parts[journal].append(frames)
                size += len(frames)
            size += placed.records * _UUID_BYTES
            _check_size(size, _MAX_FRAMES_BYTES)
            count, unknown = count + placed.records, unknown | placed.unknown
    except Refused:
        raise
    except InvalidInput as error:
        raise InvalidInput(f"the body cannot be read: {error}") from None
    if reading.heading and not count:  # Every row may have run into the header.
        raise InvalidInput(
            "the body has a header and no rows. If it had some, the client removed their line "
            "ends, as curl does unless it sends binary data"
        )
    notes = [*reading.notes, *([describe_unknown(unknown)] if unknown else [])]
    joined = {journal: b"".join(each) for journal, each in parts.items()}
    return Records(joined, count, digest.hexdigest()[:16], notes)


def _check_size(size: int, limit: int = MAX_BODY_BYTES) -> None:
    if size > limit:
        raise Refused(
            413,
            f"a body may take {MAX_BODY_BYTES >> 20} MiB once decompressed, and "
            f"{_MAX_FRAMES_BYTES >> 20} MiB as messages; split it, or use `gazctl topics load`",
        )
