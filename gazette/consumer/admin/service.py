"""The Shard service, over gRPC and as JSON, which gazctl drives."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import grpc
from aiohttp import web
from google.protobuf import json_format
from google.protobuf.message import Message

from gazette.consumer.admin.catalog import ShardCatalog
from gazette.consumer.losses.acceptance import accept_loss
from gazette.consumer.replica.replicas import Replicas
from gazette.consumer.runtime import Runtime
from gazette.consumer.setup.scheme import primary_of
from gazette.consumer.splitting import admission
from gazette.errors import GazetteError, InvalidInput, NotFound, Unavailable
from gazette.protocol import consumer_pb2 as cpb
from gazette.protocol.consumer_pb2_grpc import ShardStub
from gazette.protocol.extension_pb2 import (
    AcceptLossRequest,
    AcceptLossResponse,
    SplitRequest,
    SplitResponse,
)
from gazette.protocol.extension_pb2_grpc import ShardExtensionStub
from gazette.protocol.validation import validate
from gazette.rpc.channels import ChannelPool, code_of, from_rpc_error
from gazette.rpc.http_statuses import http_status_of
from gazette.rpc.security import Security
from gazette.rpc.server import Server
from gazette.rpc.tokens import Capability, Claims

_STARTING_POLL_SECONDS = 0.02
_SPLIT_SECONDS = 20.0  # A frozen primary never answers, but it does get replaced.


class _Method(NamedTuple):
    request: type[Message]
    capability: Capability
    serve: Callable[[Any, Claims], Awaitable[Message]]


class ShardService:
    def __init__(
        self,
        runtime: Runtime,
        catalog: ShardCatalog,
        replicas: Replicas,
        peers: ChannelPool,
        security: Security,
    ) -> None:
        self._runtime = runtime
        self._catalog = catalog
        self._view = catalog.view
        self._replicas = replicas
        self._peers = peers
        self._security = security

    def add_to(self, server: Server) -> None:
        methods = {
            "Stat": _Method(cpb.StatRequest, Capability.READ, self.stat),
            "List": _Method(cpb.ListRequest, Capability.LIST, self._list),
            "Apply": _Method(cpb.ApplyRequest, Capability.APPLY, self._catalog.apply),
            "GetHints": _Method(cpb.GetHintsRequest, Capability.READ, self._catalog.hints),
            "Unassign": _Method(cpb.UnassignRequest, Capability.APPLY, self._catalog.unassign),
        }
        handlers = {name: self._over_grpc(method) for name, method in methods.items()}
        accepting = _Method(AcceptLossRequest, Capability.APPLY, self._accept_loss)
        splitting = _Method(SplitRequest, Capability.APPLY, self._split)
        ours = {"AcceptLoss": self._over_grpc(accepting), "Split": self._over_grpc(splitting)}
        server.grpc.add_generic_rpc_handlers(
            [
                grpc.method_handlers_generic_handler("consumer.Shard", handlers),
                grpc.method_handlers_generic_handler("gazettepy.v1.ShardExtension", ours),
            ]
        )
        for name in ("List", "Stat"):
            server.http.router.add_post(f"/v1/shards/{name.lower()}", self._as_json(methods[name]))

    async def _list(self, request: cpb.ListRequest, claims: Claims) -> cpb.ListResponse:
        return self._catalog.list(request, claims)

    async def _accept_loss(self, request: AcceptLossRequest, claims: Claims) -> AcceptLossResponse:
        if (spec := self._catalog.visible(request.shard, claims)) is None:
            raise NotFound(f"there is no shard {request.shard}")
        costs = await accept_loss(self._runtime, spec, dry_run=request.dry_run)
        return AcceptLossResponse(costs=costs)

    async def _split(self, request: SplitRequest, claims: Claims) -> SplitResponse:
        def spec() -> cpb.ShardSpec:
            if (found := self._catalog.visible(request.shard, claims)) is None:
                raise NotFound(f"there is no shard {request.shard}")
            return found

        view = self._view
        await view.wait_for(request.revision)
        if admission.needs_primary(view, spec(), request):
            replica = self._replicas.get(request.shard)
            if replica is None or replica.primary is None:
                return await self._split_at_primary(request)
            await admission.admit(view, spec(), request, replica.primary.split_refusal)
        elif request.action == SplitRequest.CANCEL:
            await admission.withdraw(view, request.shard)
        return admission.describe(view, spec(), request)

    async def _split_at_primary(self, request: SplitRequest) -> SplitResponse:
        primary = primary_of(self._view, request.shard)
        member = self._view.members.get(primary.member_id) if primary else None
        if member is None or request.is_forwarded:
            raise Unavailable(f"shard {request.shard} has no running primary")
        request.is_forwarded = True
        call = ShardExtensionStub(self._peers.get(member.endpoint)).Split(
            request, metadata=self._security.metadata(Capability.APPLY), timeout=_SPLIT_SECONDS
        )
        try:
            return await call
        except grpc.RpcError as error:
            raise from_rpc_error(error, f"its primary, {member.suffix}") from None
        finally:
            call.cancel()

    async def stat(self, request: cpb.StatRequest, claims: Claims) -> cpb.StatResponse:
        catalog, proxied = self._catalog, request.HasField("header")
        if proxied:
            if request.header.etcd.cluster_id != self._view.etcd_header.cluster_id:
                raise InvalidInput("the request comes from a consumer on another etcd cluster")
            if request.header.process_id.suffix and request.header.process_id != catalog.me:
                raise Unavailable(f"the request is for {request.header.process_id.suffix}")
            await self._view.wait_for(request.header.etcd.revision)
        while True:
            if catalog.visible(request.shard, claims) is None:
                return cpb.StatResponse(status=cpb.SHARD_NOT_FOUND, header=catalog.header())
            route = self._view.route_of(request.shard)
            response = cpb.StatResponse(header=catalog.header(route))
            if (primary := primary_of(self._view, request.shard)) is None:
                response.status = cpb.NO_SHARD_PRIMARY
            elif route.members[route.primary] != catalog.me and proxied:
                response.status = cpb.NOT_SHARD_PRIMARY
            elif route.members[route.primary] != catalog.me:
                return await self._forward(request, response)
            elif primary.value.code == cpb.ReplicaStatus.FAILED:
                response.status = cpb.SHARD_STOPPED
            elif not await self._stat_here(request, response):
                await asyncio.sleep(_STARTING_POLL_SECONDS)
                continue
            return response

    async def _stat_here(self, request: cpb.StatRequest, response: cpb.StatResponse) -> bool:
        """Fill in the response. False if the shard has yet to start."""
        replica = self._replicas.get(request.shard)
        if replica is None or replica.transactions is None:
            return False
        progress = replica.transactions.progress
        try:
            await progress.reach(request.read_through)
        except Unavailable:
            response.status = cpb.SHARD_STOPPED
        else:
            response.read_through.update(progress.read_through)
            response.publish_at.update(progress.publish_at)
        return True

    async def _forward(
        self, request: cpb.StatRequest, resolved: cpb.StatResponse
    ) -> cpb.StatResponse:
        route = resolved.header.route
        request.header.CopyFrom(resolved.header)
        request.header.process_id.CopyFrom(route.members[route.primary])
        if not (endpoint := route.endpoints[route.primary]):
            raise Unavailable(f"the primary of shard {request.shard} has left")
        call = ShardStub(self._peers.get(endpoint)).Stat(
            request, metadata=self._security.metadata(Capability.READ)
        )
        try:
            return await call
        except grpc.RpcError as error:
            raise from_rpc_error(error, f"cannot reach the consumer at {endpoint}") from None
        finally:
            call.cancel()

    def _over_grpc(self, method: _Method) -> "grpc.RpcMethodHandler[Any, Any]":
        async def handle(request: Message, context: Any) -> bytes:
            try:
                claims = self._security.verify_call(context, method.capability)
                # In our own requests, any name of a shard is looked up.
                if not isinstance(request, AcceptLossRequest | SplitRequest):
                    validate(request)
                return (await method.serve(request, claims)).SerializeToString()
            except GazetteError as error:
                await context.abort(code_of(error), str(error))
                raise

        return grpc.unary_unary_rpc_method_handler(handle, method.request.FromString)

    def _as_json(self, method: _Method) -> Callable[[web.Request], Awaitable[web.Response]]:
        async def handle(http: web.Request) -> web.Response:
            try:
                claims = self._security.verify(http.headers.get("Authorization"), method.capability)
                try:
                    request = json_format.Parse(await http.read() or b"{}", method.request())
                except (json_format.ParseError, UnicodeDecodeError) as error:
                    raise InvalidInput(f"the body is not a valid request: {error}") from None
                validate(request)
                response = await method.serve(request, claims)
            except GazetteError as error:
                return web.json_response({"error": str(error)}, status=http_status_of(error))
            return web.json_response(
                json_format.MessageToDict(response, always_print_fields_with_no_presence=True)
            )

        return handle
