"""Forwards a request to a broker that can serve it, and relays the answer unchanged."""

import asyncio
import contextlib
import copy
import random
from collections.abc import AsyncGenerator, Iterator
from typing import TYPE_CHECKING, TypeVar

import grpc

from gazette.broker.body import Body
from gazette.broker.resolver import Resolver
from gazette.errors import Unavailable
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.broker_pb2_grpc import JournalStub
from gazette.rpc.channels import from_rpc_error

if TYPE_CHECKING:
    from gazette.protocol.broker_pb2_grpc import JournalAsyncStub

_Request = TypeVar("_Request", pb.AppendRequest, pb.ReadRequest, pb.FragmentsRequest)


async def append(
    resolver: Resolver, header: pb.Header, request: pb.AppendRequest, body: Body
) -> pb.AppendResponse:
    primary = header.route.primary
    forwarded = _with_header(request, header)
    forwarded.header.process_id.CopyFrom(header.route.members[primary])
    with _peer(resolver, header.route, primary) as stub:
        call = stub.Append()
        try:
            # The primary may answer before it has read everything.
            with contextlib.suppress(grpc.RpcError, asyncio.InvalidStateError):
                await call.write(forwarded)
                while (chunk := await body.next()) is not None:
                    await call.write(pb.AppendRequest(content=bytes(chunk)))
                await call.write(pb.AppendRequest())  # Only because the caller asked to commit.
                await call.done_writing()
            return await call
        finally:
            call.cancel()


async def read(
    resolver: Resolver, header: pb.Header, request: pb.ReadRequest
) -> AsyncGenerator[pb.ReadResponse, None]:
    with _peer(resolver, header.route, _nearest(resolver, header.route)) as stub:
        call = stub.Read(_with_header(request, header))
        try:
            async for response in call:
                yield response
        finally:
            call.cancel()


async def list_fragments(
    resolver: Resolver, header: pb.Header, request: pb.FragmentsRequest
) -> pb.FragmentsResponse:
    with _peer(resolver, header.route, _nearest(resolver, header.route)) as stub:
        return await stub.ListFragments(_with_header(request, header))


def _with_header(request: _Request, header: pb.Header) -> _Request:
    forwarded = copy.copy(request)
    forwarded.header.CopyFrom(header)
    forwarded.header.process_id.Clear()
    return forwarded


def _nearest(resolver: Resolver, route: pb.Route) -> int:
    def distance(index: int) -> tuple[bool, bool, float]:
        endpoint = route.endpoints[index]
        is_failing = (
            not endpoint
            or route.members[index] == resolver.identity
            or resolver.channels.get(endpoint).get_state()
            == grpc.ChannelConnectivity.TRANSIENT_FAILURE
        )
        return is_failing, route.members[index].zone != resolver.identity.zone, random.random()

    return min(range(len(route.members)), key=distance)


@contextlib.contextmanager
def _peer(resolver: Resolver, route: pb.Route, index: int) -> Iterator["JournalAsyncStub"]:
    member, endpoint = route.members[index], route.endpoints[index]
    # A route names us when we cannot serve only while we stop, or have lost our lease.
    if member == resolver.identity or not endpoint:
        raise Unavailable(f"broker {member.suffix} is leaving the cluster")
    try:
        yield JournalStub(resolver.channels.get(endpoint))
    except grpc.RpcError as error:
        raise from_rpc_error(error, f"broker {member.suffix} ({endpoint})") from None
