"""GET, HEAD and PUT of /<journal>."""

import logging
import re
from collections.abc import AsyncIterator
from contextlib import aclosing
from email.utils import formatdate
from urllib.parse import quote

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError

from gazette.broker import metrics
from gazette.broker.append.append import append
from gazette.broker.append.body import Body
from gazette.broker.epochs.records import why_waiting
from gazette.broker.reading.read import Chunk, Reader
from gazette.broker.resolver import Resolver
from gazette.errors import GazetteError, InvalidInput, Unavailable
from gazette.fragment.names import Fragment
from gazette.fragment.resets import is_reset_gap
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.labels import CONTENT_TYPE, CSV, value_of
from gazette.protocol.validation import strip_meta, validate
from gazette.rpc.http_statuses import http_status_of
from gazette.rpc.tokens import Capability, Claims
from gazette.status.page import PATH as STATUS_PATH

log = logging.getLogger(__name__)

_AT_HEAD = pb.Status.Name(pb.OFFSET_NOT_YET_AVAILABLE)
_MAX_OFFSET = 2**63 - 1
_BOOLEANS = {"1": True, "t": True, "true": True, "0": False, "f": False, "false": False}
_TEXT = {"Content-Type": "text/plain; charset=utf-8", "X-Content-Type-Options": "nosniff"}
_HTTP_STATUSES = {
    pb.JOURNAL_NOT_FOUND: 404,
    pb.NOT_ALLOWED: 403,
    pb.INDEX_HAS_GREATER_OFFSET: 409,
    pb.OFFSET_NOT_YET_AVAILABLE: 416,
}


class HttpApi:
    def __init__(self, resolver: Resolver, reader: Reader) -> None:
        self._resolver = resolver
        self._reader = reader
        self._config = resolver.config

    def register(self, application: web.Application) -> None:
        application.router.add_route("*", r"/{journal:[\s\S]*}", self._handle)

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        if request.method not in ("GET", "HEAD", "PUT"):
            advice = "append with PUT, as `curl -T file` does, or read with GET"
            advice += "; POST records to /v1/topics/<name>"
            return _refusal(400, f"unknown method: {request.method}; {advice}")
        security, token = self._config.security, request.headers.get("Authorization")
        try:
            with metrics.Call("Append" if request.method == "PUT" else "Read") as call:
                if request.method == "PUT":
                    return await self._put(request, security.verify(token, Capability.APPEND), call)
                return await self._get(request, security.verify(token, Capability.READ), call)
        except GazetteError as error:
            status = http_status_of(error)
            challenge = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
            return _refusal(status, str(error), challenge)

    async def _get(
        self, request: web.Request, claims: Claims, call: metrics.Call
    ) -> web.StreamResponse:
        read = _parse_read(request)
        async with aclosing(self._reader.read(read, claims)) as parts:
            first = await anext(parts, None)
            if not isinstance(first, pb.ReadResponse):
                raise Unavailable("the journal left this broker, or the token expired; try again")
            headers = _route_headers(request, first.header.route)
            if first.awaited and not read.block:  # What is stored would pass for all there is.
                call.status = metrics.status_name(pb.INDEX_HAS_GREATER_OFFSET)
                why = why_waiting(first.awaited)
                return _status_refusal(request, pb.INDEX_HAS_GREATER_OFFSET, headers, why)
            headers |= _read_headers(first)
            if first.status != pb.OK:
                await anext(parts, None)  # It raises if this is a hole, and not the head.
                call.status = metrics.status_name(first.status)
                return _status_refusal(request, first.status, headers, first.cause)
            if request.method == "HEAD":
                return web.Response(status=206, headers=headers)
            # Fetched before the status is sent, so that an unreadable fragment can still change it.
            opening = await anext(parts, None)
            response = web.StreamResponse(status=206, headers=headers | _TEXT)
            if request.version >= (1, 1):
                response.headers["Trailer"] = "X-Close-Error"
                response.enable_chunked_encoding()
            writer = await response.prepare(request)
            # A caller that names no offset wants what is left, whatever was lost before it came.
            is_afresh = not any(name.lower() == "offset" for name in request.query)
            resets_to = first.write_head if is_afresh else 0
            reason = await _copy(response, first.offset, opening, parts, resets_to)
        if not read.block and reason != _AT_HEAD and request.transport:
            # Few clients show a trailer, but all notice a body that lacks its last chunk.
            log.warning("a GET of journal %s is cut short: %s", read.journal, reason)
            request.transport.close()
        elif response.chunked:
            # aiohttp has no trailers, so we write the last chunk ourselves.
            writer.chunked = False  # type: ignore[union-attr]
            text = quote(reason, safe=" /:;,=+()")
            await response.write_eof(f"0\r\nX-Close-Error: {text}\r\n\r\n".encode())
        return response

    async def _put(
        self, request: web.Request, claims: Claims, call: metrics.Call
    ) -> web.StreamResponse:
        if request.query:
            raise InvalidInput(f"unknown parameter {next(iter(request.query))!r}; PUT takes none")
        parameters = pb.AppendRequest(journal=_journal_of(request))
        validate(parameters)
        if request.headers.get("Content-Encoding", "").strip().lower() not in ("", "identity"):
            advice = "send them plain, or POST records to /v1/topics/<name>, which decodes them"
            return _refusal(415, f"a PUT stores bytes as they come, with no encoding; {advice}")
        item = self._resolver.view.items.get(strip_meta(parameters.journal))
        is_csv = item is not None and value_of(item.spec.labels, CONTENT_TYPE) == CSV
        is_row_open = False

        async def receive() -> bytes | None:
            nonlocal is_row_open
            try:
                chunk = await request.content.readany()
            except (HttpProcessingError, web.RequestPayloadError, ConnectionError) as error:
                raise InvalidInput(f"the body is cut short or malformed: {error}") from error
            # The next append would run on from an open row, and pass for more of its cells.
            chunk = chunk or b"\n" * is_row_open
            is_row_open = is_csv and chunk[-1:] not in (b"", b"\n")
            return chunk or None

        config = self._config
        body = Body(parameters.journal, receive, config.append_patience, config.min_append_rate)
        response = await append(self._resolver, parameters, body, claims)
        call.status = metrics.status_name(response.status)
        headers = _route_headers(request, response.header.route)
        if response.status != pb.OK:
            return _status_refusal(request, response.status, headers, response.store_health_error)
        commit = Fragment.from_proto(response.commit)
        headers["X-Write-Head"] = headers["X-Commit-End"] = str(commit.end)
        headers["X-Commit-Begin"] = str(commit.begin)
        headers["X-Commit-SHA1-Sum"] = commit.sum.hex()
        return web.Response(status=204, headers=headers)


async def _copy(
    response: web.StreamResponse,
    offset: int,
    part: pb.ReadResponse | Chunk | None,
    parts: AsyncIterator[pb.ReadResponse | Chunk],
    resets_to: int,
) -> str:
    """Send content until the read ends, and return why. It passes resets up to an offset."""
    try:
        while part is not None:
            if isinstance(part, Chunk):
                await response.write(part.content)
                offset += len(part.content)
            elif part.status == pb.OFFSET_NOT_YET_AVAILABLE and part.offset < part.write_head:
                return f"offset {part.offset} is missing"
            elif part.status != pb.OK:
                return pb.Status.Name(part.status)
            elif part.offset <= resets_to and is_reset_gap(offset, part.offset):
                offset = part.offset
            elif part.offset != offset:
                return "offset jump"  # Callers count bytes, so they must not miss one.
            part = await anext(parts, None)
    except GazetteError as error:
        return str(error)
    return "broker terminated RPC"


def _journal_of(request: web.Request) -> str:
    journal = request.path[1:]
    if not journal:
        raise InvalidInput(f"the path must be /<journal>; the page at {STATUS_PATH} lists them")
    if not journal.isprintable():
        raise InvalidInput(f"the path must be /<journal>, not {request.path!r}")
    return journal


def _parse_read(request: web.Request) -> pb.ReadRequest:
    read = pb.ReadRequest(journal=_journal_of(request), metadata_only=request.method == "HEAD")
    for name, value in request.query.items():
        if name.lower() == "offset":
            if not re.fullmatch(r"-?[0-9]{1,19}", value) or abs(int(value)) > _MAX_OFFSET:
                raise InvalidInput(f"offset must be a whole number or -1, not {value!r}")
            read.offset = int(value)
        elif name.lower() == "block":
            if value.lower() not in _BOOLEANS:
                raise InvalidInput(f"block must be true or false, not {value!r}")
            read.block = _BOOLEANS[value.lower()]
        elif request.path.startswith("/query/"):
            raise InvalidInput("this is a broker; send queries to a consumer's port")
        else:
            raise InvalidInput(f"unknown parameter {name!r}; a read takes offset and block")
    validate(read)
    return read


def _route_headers(request: web.Request, route: pb.Route) -> dict[str, str]:
    if not route.members:
        return {}
    fields = [f'members:<zone:"{m.zone}" suffix:"{m.suffix}" >' for m in route.members]
    fields += [f"primary:{route.primary}"] if route.primary else []
    fields += [f'endpoints:"{endpoint}"' for endpoint in route.endpoints]
    headers = {"X-Route-Token": " ".join(fields)}
    if route.primary >= 0 and route.endpoints:
        headers["Location"] = route.endpoints[route.primary] + request.rel_url.raw_path
    return headers


def _read_headers(metadata: pb.ReadResponse) -> dict[str, str]:
    headers = {"X-Write-Head": str(metadata.write_head)} if metadata.write_head else {}
    if metadata.HasField("fragment"):
        headers["Content-Range"] = f"bytes {metadata.offset}-{_MAX_OFFSET}/{_MAX_OFFSET}"
        headers["X-Fragment-Name"] = Fragment.from_proto(metadata.fragment).name
    if metadata.fragment_url:
        headers["X-Fragment-Last-Modified"] = formatdate(metadata.fragment.mod_time, usegmt=True)
        headers["X-Fragment-Location"] = metadata.fragment_url
    return headers


def _status_refusal(
    request: web.Request, status: pb.Status.ValueType, headers: dict[str, str], detail: str = ""
) -> web.Response:
    # Only for what looks like a topic's name: other answers keep Go's exact text.
    if status == pb.JOURNAL_NOT_FOUND and "/" not in _journal_of(request):
        detail = "a topic's journals are <topic>/part-000 and so on, once it has been used"
    text = pb.Status.Name(status) + (f": {detail}" if detail else "")
    return _refusal(_HTTP_STATUSES.get(status, 503), text, headers)


def _refusal(status: int, text: str, headers: dict[str, str] | None = None) -> web.Response:
    body = f"{text}\n".encode(errors="replace")
    return web.Response(status=status, body=body, headers=(headers or {}) | _TEXT)
