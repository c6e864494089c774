"""POST /v1/journals/list and /v1/journals/read: requests and responses as proto3 JSON."""

import json
from collections.abc import AsyncGenerator
from contextlib import aclosing
from http import HTTPStatus
from typing import Any, TypeVar

from aiohttp import web
from google.protobuf import json_format
from google.protobuf.descriptor import Descriptor

from gazette.broker import access, metrics
from gazette.broker.api.listing import list_journals
from gazette.broker.reading.read import Chunk, Reader
from gazette.broker.resolver import Resolver
from gazette.errors import GazetteError, InvalidInput
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.validation import validate
from gazette.rpc.channels import code_of
from gazette.rpc.http_statuses import http_status_of
from gazette.rpc.tokens import Capability

_Request = TypeVar("_Request", pb.ListRequest, pb.ReadRequest)
_Parts = AsyncGenerator[pb.ListResponse | pb.ReadResponse | Chunk, None]
_JSON = {"Content-Type": "application/json"}
_OPERATIONS = {"/v1/journals/list": "List", "/v1/journals/read": "Read"}
_OURS_ALONE = [f.json_name for f in pb.ReadResponse.DESCRIPTOR.fields if f.number >= 100]
_PREFLIGHT = {
    "Access-Control-Allow-Methods": "GET, POST, OPTIONS",
    "Access-Control-Allow-Headers": "Authorization, Cache-Control, Content-Type, X-Requested-With",
}
_TOPIC_HEADERS = {
    "Access-Control-Allow-Headers": "Authorization, Content-Encoding, Content-Type, Idempotency-Key"
}


class JsonApi:
    def __init__(self, resolver: Resolver, reader: Reader) -> None:
        self._resolver = resolver
        self._reader = reader

    def register(self, application: web.Application) -> None:
        application.router.add_route("*", r"/v1/{rest:[\s\S]*}", self._handle)

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        headers = _JSON | {"Vary": "Origin"}
        if (origin := request.headers.get("Origin")) in self._resolver.config.allowed_origins:
            headers["Access-Control-Allow-Origin"] = str(origin)
            if request.method == "OPTIONS":
                is_topic = request.path.startswith("/v1/topics/")
                headers |= _PREFLIGHT | (_TOPIC_HEADERS if is_topic else {})
        if request.method == "OPTIONS":
            return web.Response(status=204, headers=headers)
        if request.path not in _OPERATIONS:
            return _plain_refusal(HTTPStatus.NOT_FOUND, 5, headers)
        if request.method != "POST":
            return _plain_refusal(HTTPStatus.NOT_IMPLEMENTED, 12, headers)
        response = web.StreamResponse(headers=headers)
        try:
            with metrics.Call(_OPERATIONS[request.path]):
                async with aclosing(await self._open(request)) as parts:
                    async for part in parts:
                        await response.prepare(request)
                        await response.write(_line({"result": _result(part)}))
        except GazetteError as error:
            status = http_status_of(error)
            if not response.prepared:
                response.set_status(status)
                await response.prepare(request)
            await response.write(_line({"error": _error(error, status)}))
        return response

    async def _open(self, request: web.Request) -> _Parts:
        security, token = self._resolver.config.security, request.headers.get("Authorization")
        if _OPERATIONS[request.path] == "List":
            claims = security.verify(token, Capability.LIST)
            access.check(listing := await _parse(request, pb.ListRequest()))
            return access.until_expiry(claims, list_journals(self._resolver, listing, claims))
        claims = security.verify(token, Capability.READ)
        validate(reading := await _parse(request, pb.ReadRequest()))
        return self._reader.read(reading, claims)


async def _parse(request: web.Request, message: _Request) -> _Request:
    body = bytearray()
    while max(len(body), request.content_length or 0) <= access.MAX_JSON_BYTES:
        if not (chunk := await request.content.readany()):
            try:
                text = body.decode("utf-8-sig").strip() or "{}"
                if not text.startswith("{"):
                    raise ValueError("it must be an object")
                return json_format.Parse(text, message)
            except (json_format.ParseError, ValueError, RecursionError) as error:
                cause = " ".join(str(error).split())[:300]
                kind = message.DESCRIPTOR.name
                raise InvalidInput(f"the body is not a {kind} in JSON: {cause}") from None
        body += chunk
    raise InvalidInput(f"the body is too large; the limit is {access.MAX_JSON_BYTES} bytes")


def _result(part: pb.ListResponse | pb.ReadResponse | Chunk) -> dict[str, Any]:
    if isinstance(part, Chunk):
        part = pb.ReadResponse(offset=part.offset, content=part.content)
    fields = json_format.MessageToDict(part, always_print_fields_with_no_presence=True)
    for name in _OURS_ALONE:
        if name != "awaited" or not fields.get(name):  # A journal that waits must say so.
            fields.pop(name, None)
    return _with_nulls(fields, part.DESCRIPTOR)


def _with_nulls(fields: dict[str, Any], kind: Descriptor) -> dict[str, Any]:
    """As Go writes them: absent messages and empty bytes are null, and no duration is."""
    for field in kind.fields:
        value, inner = fields.get(field.json_name), field.message_type
        if inner and inner.full_name == "google.protobuf.Duration":
            fields[field.json_name] = value or "0s"
        elif inner and value is not None:
            for each in value if isinstance(value, list) else [value]:
                _with_nulls(each, inner)
        elif inner and inner.name == "LabelSet":
            fields[field.json_name] = {"labels": []}
        elif inner or field.type == field.TYPE_BYTES:
            fields[field.json_name] = value or None
    return fields


def _error(error: GazetteError, status: int) -> dict[str, Any]:
    return {
        "grpcCode": code_of(error).value[0],
        "httpCode": status,
        "message": str(error),
        "httpStatus": HTTPStatus(status).phrase,
        "details": [],
    }


def _plain_refusal(status: HTTPStatus, code: int, headers: dict[str, str]) -> web.Response:
    body = _line({"code": code, "message": status.phrase, "details": []}).rstrip()
    return web.Response(status=status, body=body, headers=headers)


def _line(value: dict[str, Any]) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode() + b"\n"
