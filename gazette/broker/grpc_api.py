"""The broker's gRPC methods: they validate, call the library, and give errors their codes."""

import functools
import logging
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from gazette.broker import catalog, replicate, wire
from gazette.broker.append import append
from gazette.broker.body import Body
from gazette.broker.config import BrokerConfig
from gazette.broker.read import Chunk, Reader
from gazette.broker.resolver import Resolver
from gazette.broker.spool import Content
from gazette.errors import DataError, GazetteError, InvalidInput, Unavailable
from gazette.fragment.stores import Stores
from gazette.protocol import broker_pb2 as pb
from gazette.protocol import extension_pb2
from gazette.protocol.validation import validate

log = logging.getLogger(__name__)

Context = grpc.aio.ServicerContext[bytes, bytes]
Method = Callable[[Any, Context], Awaitable[bytes | None]]

_CODES: dict[type[Exception], grpc.StatusCode] = {
    InvalidInput: grpc.StatusCode.INVALID_ARGUMENT,
    DecodeError: grpc.StatusCode.INVALID_ARGUMENT,
    Unavailable: grpc.StatusCode.UNAVAILABLE,
    DataError: grpc.StatusCode.DATA_LOSS,
}


class GrpcApi:
    """Methods take and give encoded messages, so that content can bypass the protobuf library."""

    def __init__(
        self, resolver: Resolver, reader: Reader, stores: Stores, config: BrokerConfig
    ) -> None:
        self._resolver = resolver
        self._reader = reader
        self._stores = stores
        self._config = config

    def register(self, server: grpc.aio.Server) -> None:
        journal: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
            "List": grpc.unary_stream_rpc_method_handler(_coded(self._list)),
            "Apply": grpc.unary_unary_rpc_method_handler(_coded(self._apply)),
            "Read": grpc.unary_stream_rpc_method_handler(_coded(self._read)),
            "Append": grpc.stream_unary_rpc_method_handler(_coded(self._append)),
            "Replicate": grpc.stream_stream_rpc_method_handler(_coded(self._replicate)),
            "ListFragments": grpc.unary_unary_rpc_method_handler(_coded(self._list_fragments)),
        }
        extension: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
            "Defaults": grpc.unary_unary_rpc_method_handler(self._defaults)
        }
        server.add_generic_rpc_handlers(
            [
                grpc.method_handlers_generic_handler("protocol.Journal", journal),
                grpc.method_handlers_generic_handler("gazettepy.v1.BrokerExtension", extension),
            ]
        )

    async def _list(self, raw: bytes, context: Context) -> None:
        validate(request := pb.ListRequest.FromString(raw))
        for response in catalog.list_journals(self._resolver, request):
            await context.write(response.SerializeToString())

    async def _apply(self, raw: bytes, context: Context) -> bytes:
        validate(request := pb.ApplyRequest.FromString(raw))
        return (await catalog.apply(self._resolver, self._stores, request)).SerializeToString()

    async def _read(self, raw: bytes, context: Context) -> None:
        validate(request := pb.ReadRequest.FromString(raw))
        async with aclosing(self._reader.read(request)) as parts:
            async for part in parts:
                if isinstance(part, Chunk):
                    await context.write(wire.read_response(*part))
                else:
                    await context.write(part.SerializeToString())

    async def _append(self, _: object, context: Context) -> bytes:
        request = pb.AppendRequest.FromString(await _next_message(context) or b"")
        if not request.journal:
            raise InvalidInput("the first message of an append must name its journal")
        validate(request)

        async def receive() -> Content | None:
            if (raw := await _next_message(context)) is None:
                raise InvalidInput(
                    f"journal {request.journal}: the append was rolled back, "
                    "as it ended without the empty message that commits"
                )
            if raw and (content := wire.append_content(raw)):
                return content
            if await _next_message(context) is not None:
                raise InvalidInput(
                    f"journal {request.journal}: the append was rolled back, "
                    "as it went on after the empty message that commits"
                )
            return None

        body = Body(request.journal, receive, self._config.append_patience)
        return (await append(self._resolver, request, body)).SerializeToString()

    async def _replicate(self, _: object, context: Context) -> None:
        async def receive() -> pb.ReplicateRequest | None:
            raw = await _next_message(context)
            return None if raw is None else pb.ReplicateRequest.FromString(raw)

        await replicate.follow(
            self._resolver, receive, lambda response: context.write(response.SerializeToString())
        )

    async def _list_fragments(self, raw: bytes, context: Context) -> bytes:
        validate(request := pb.FragmentsRequest.FromString(raw))
        return (await self._reader.list_fragments(request)).SerializeToString()

    async def _defaults(self, raw: bytes, context: Context) -> bytes:
        return extension_pb2.DefaultsResponse(
            stores=self._config.default_stores, replication=self._config.default_replication
        ).SerializeToString()


async def _next_message(context: Context) -> bytes | None:
    raw = await context.read()
    return raw if isinstance(raw, bytes) else None


def _coded(method: Method) -> Method:
    @functools.wraps(method)
    async def with_codes(request: Any, context: Context) -> bytes | None:
        try:
            return await method(request, context)
        except (GazetteError, DecodeError) as error:
            code = next((c for kind, c in _CODES.items() if isinstance(error, kind)), None)
            if code in (None, grpc.StatusCode.DATA_LOSS):
                log.error("%s", error)
            await context.abort(code or grpc.StatusCode.UNKNOWN, str(error))

    return with_codes
