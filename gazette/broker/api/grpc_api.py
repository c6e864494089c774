"""The broker's gRPC methods: they validate, call the library, and give errors their codes."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from functools import partial
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from gazette.broker import access, metrics, wire
from gazette.broker.api import catalog
from gazette.broker.api.listing import list_journals
from gazette.broker.append.append import append
from gazette.broker.append.body import Body
from gazette.broker.reading.read import Chunk, Reader
from gazette.broker.replication import follower
from gazette.broker.resolver import Resolver
from gazette.broker.spool.spool import Content
from gazette.broker.spool.storage import Storage
from gazette.errors import GazetteError, InvalidInput
from gazette.protocol import broker_pb2 as pb
from gazette.protocol import extension_pb2
from gazette.protocol.validation import validate
from gazette.rpc.channels import code_of
from gazette.rpc.link import server as links
from gazette.rpc.tokens import Capability, Claims

log = logging.getLogger(__name__)

Context = grpc.aio.ServicerContext[bytes, bytes] | links.Context
_Response = (
    pb.ApplyResponse | pb.AppendResponse | pb.FragmentsResponse | pb.FragmentStoreHealthResponse
)
# A stream gives the status that it ended with.
Method = Callable[[bytes, Context, Claims], Awaitable[_Response | pb.Status.ValueType]]


class GrpcApi:
    """Methods take and give encoded messages, so that content can bypass the protobuf library."""

    def __init__(self, resolver: Resolver, reader: Reader, storage: Storage) -> None:
        self._resolver = resolver
        self._reader = reader
        self._storage = storage
        self._config = resolver.config

    def register(self, server: grpc.aio.Server) -> None:
        unary, streaming = grpc.unary_unary_rpc_method_handler, grpc.unary_stream_rpc_method_handler
        methods: dict[str, tuple[Any, Capability, Method]] = {
            "List": (streaming, Capability.LIST, self._list),
            "Apply": (unary, Capability.APPLY, self._apply),
            "Read": (streaming, Capability.READ, self._read),
            "Append": (grpc.stream_unary_rpc_method_handler, Capability.APPEND, self._append),
            "Replicate": (
                grpc.stream_stream_rpc_method_handler,
                Capability.REPLICATE,
                self._replicate,
            ),
            "ListFragments": (unary, Capability.READ, self._list_fragments),
            "FragmentStoreHealth": (unary, Capability.READ, self._store_health),
        }
        journal = {
            name: handler(self._guarded(name, capability, method))
            for name, (handler, capability, method) in methods.items()
        }
        extension: dict[str, grpc.RpcMethodHandler[Any, Any]] = {"Defaults": unary(self._defaults)}
        server.add_generic_rpc_handlers(
            [
                grpc.method_handlers_generic_handler("protocol.Journal", journal),
                grpc.method_handlers_generic_handler("gazettepy.v1.BrokerExtension", extension),
            ]
        )

    def register_links(self, server: links.LinkServer) -> None:
        """The calls that carry content take this shorter way too."""
        methods: dict[str, tuple[Capability, Method]] = {
            "Read": (Capability.READ, partial(_with_request, self._read)),
            "Append": (Capability.APPEND, self._append),
            "Replicate": (Capability.REPLICATE, self._replicate),
        }
        for name, (capability, method) in methods.items():
            server.handlers[name] = partial(self._guarded(name, capability, method), b"")
        # The rest are for a client in a forked process, which cannot use gRPC.
        others: dict[str, tuple[Capability, Method]] = {
            "List": (Capability.LIST, self._list),
            "Apply": (Capability.APPLY, self._apply),
            "ListFragments": (Capability.READ, self._list_fragments),
            "FragmentStoreHealth": (Capability.READ, self._store_health),
        }
        for name, (capability, method) in others.items():
            handler = self._guarded(name, capability, partial(_with_request, method))
            server.handlers[name] = partial(handler, b"")
        server.handlers["Defaults"] = partial(self._defaults, b"")

    def _guarded(
        self, name: str, capability: Capability, method: Method
    ) -> Callable[[bytes, Context], Awaitable[bytes | None]]:
        async def handle(request: bytes, context: Context) -> bytes | None:
            try:
                with metrics.Call(name) as call:
                    claims = self._config.security.verify_call(context, capability)
                    result = await method(request, context, claims)
                    status = result if isinstance(result, int) else result.status
                    call.status = metrics.status_name(status)
                return None if isinstance(result, int) else result.SerializeToString()
            except grpc.aio.InternalError:
                # A write found that the caller had hung up. gRPC would log this with a traceback.
                raise asyncio.CancelledError from None
            except DecodeError as error:
                await context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
            except GazetteError as error:
                if (code := code_of(error)) in (grpc.StatusCode.UNKNOWN, grpc.StatusCode.DATA_LOSS):
                    log.error("%s", error)
                await context.abort(code, str(error))

        return handle

    async def _list(self, raw: bytes, context: Context, claims: Claims) -> pb.Status.ValueType:
        access.check(request := pb.ListRequest.FromString(raw))
        responses = access.until_expiry(claims, list_journals(self._resolver, request, claims))
        async with aclosing(responses):
            async for response in responses:
                await context.write(response.SerializeToString())
        return pb.OK

    async def _apply(self, raw: bytes, context: Context, claims: Claims) -> pb.ApplyResponse:
        access.check(request := pb.ApplyRequest.FromString(raw))
        return await catalog.apply(self._resolver, self._storage, request, claims)

    async def _read(self, raw: bytes, context: Context, claims: Claims) -> pb.Status.ValueType:
        validate(request := pb.ReadRequest.FromString(raw))
        status = pb.OK
        async with aclosing(self._reader.read(request, claims)) as parts:
            async for part in parts:
                if isinstance(part, Chunk):
                    await _write_content(context, part)
                else:
                    status = part.status
                    await context.write(part.SerializeToString())
        return pb.OK if status == pb.OFFSET_NOT_YET_AVAILABLE else status

    async def _append(self, _: object, context: Context, claims: Claims) -> pb.AppendResponse:
        request = pb.AppendRequest.FromString(await _next_message(context) or b"")
        if not request.journal:
            raise InvalidInput("the first message of an append must name its journal")
        access.check(request)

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

        config = self._config
        cannot_stall = isinstance(context, links.Context) and context.is_all_here
        min_rate = 0 if cannot_stall else config.min_append_rate
        body = Body(request.journal, receive, config.append_patience, min_rate)
        return await append(self._resolver, request, body, claims)

    async def _replicate(self, _: object, context: Context, claims: Claims) -> pb.Status.ValueType:
        receive = partial(_next_message, context)
        await follower.follow(self._resolver, claims, receive, context.write)
        return pb.OK

    async def _list_fragments(self, raw: bytes, _: Context, claims: Claims) -> pb.FragmentsResponse:
        validate(request := pb.FragmentsRequest.FromString(raw))
        return await self._reader.list_fragments(request, claims)

    async def _store_health(
        self, raw: bytes, _: Context, claims: Claims
    ) -> pb.FragmentStoreHealthResponse:
        validate(request := pb.FragmentStoreHealthRequest.FromString(raw))
        specs = (item.spec for item in self._resolver.view.items.values())
        access.check_may_probe(claims, request.fragment_store, specs)
        prefix = request.check_delete_prefix if request.check_delete else None
        cause = await self._storage.check(request.fragment_store, prefix)
        return pb.FragmentStoreHealthResponse(
            status=pb.FRAGMENT_STORE_UNHEALTHY if cause else pb.OK,
            header=self._resolver.header(),
            store_health_error=cause,
        )

    async def _defaults(self, raw: bytes, context: Context) -> bytes:
        try:
            self._config.security.verify_call(context, Capability.LIST)
        except GazetteError as error:
            await context.abort(code_of(error), str(error))
        config = self._config
        response = extension_pb2.DefaultsResponse(
            stores=config.default_stores, replication=config.default_replication
        )
        if config.is_alone and config.file_root:
            response.dev_etcd = ",".join(config.etcd)
            response.dev_file_root = str(config.file_root.absolute())
        return response.SerializeToString()


async def _with_request(
    method: Method, _: object, context: Context, claims: Claims
) -> _Response | pb.Status.ValueType:
    """On a link, a call's only request comes as the first message of a stream."""
    return await method(await _next_message(context) or b"", context, claims)


async def _write_content(context: Context, chunk: Chunk) -> None:
    content = memoryview(chunk.content)
    step = context.window // 2 if isinstance(context, links.Context) else len(content) or 1
    for begin in range(0, len(content), step):
        await context.write(wire.read_response(chunk.offset + begin, content[begin : begin + step]))


async def _next_message(context: Context) -> bytes | None:
    raw = await context.read()
    return raw if isinstance(raw, bytes) else None
