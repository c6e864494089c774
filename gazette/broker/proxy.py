"""Forwards a request to a broker that can serve it, and relays the answer unchanged."""

import asyncio
import contextlib
import copy
import random
from collections.abc import AsyncGenerator, Iterator
from typing import TYPE_CHECKING, TypeVar

import grpc

from gazette.broker.access import peer_metadata
from gazette.broker.body import Body
from gazette.broker.resolver import Resolver
from gazette.errors import Unavailable
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.broker_pb2_grpc import JournalStub
from gazette.rpc.channels import from_rpc_error
from gazette.rpc.tokens import Capability

if TYPE_CHECKING:
    from gazette.protocol.broker_pb2_grpc import JournalAsyncStub

LAST_ANSWER_SECONDS = 1.0  # A broker that leaves in good order still answers its calls.

_Request = TypeVar("_Request", pb.AppendRequest, pb.ReadRequest, pb.FragmentsRequest)


async def append(
    resolver: Resolver, header: pb.Header, request: pb.AppendRequest, body: Body
) -> pb.AppendResponse:
    primary = header.route.primary
    forwarded = _with_header(request, header)
    forwarded.header.process_id.CopyFrom(header.route.members[primary])
    token = peer_metadata(resolver.config.security, Capability.APPEND, request.journal)
    call = _stub(resolver, header.route, primary).Append(metadata=token)
    with _minding(resolver, header.route, primary, call):
        # The primary may answer before it has read everything.
        with contextlib.suppress(grpc.RpcError, asyncio.InvalidStateError):
            await call.write(forwarded)
            while (chunk := await body.next()) is not None:
                await call.write(pb.AppendRequest(content=bytes(chunk)))
            await call.write(pb.AppendRequest())  # Only because the caller asked to commit.
            await call.done_writing()
        return await call


async def read(
    resolver: Resolver, header: pb.Header, request: pb.ReadRequest
) -> AsyncGenerator[pb.ReadResponse, None]:
    route, nearest = header.route, _nearest(resolver, header.route)
    token = peer_metadata(resolver.config.security, Capability.READ, request.journal)
    call = _stub(resolver, route, nearest).Read(_with_header(request, header), metadata=token)
    try:
        with _minding(resolver, route, nearest, call, ends_on_exit=request.block):
            async for response in call:
                yield response
    except Unavailable:
        if not resolver.is_stopping:  # An exit ends reads cleanly, and they resume elsewhere.
            raise


async def list_fragments(
    resolver: Resolver, header: pb.Header, request: pb.FragmentsRequest
) -> pb.FragmentsResponse:
    route, nearest = header.route, _nearest(resolver, header.route)
    token = peer_metadata(resolver.config.security, Capability.READ, request.journal)
    stub = _stub(resolver, route, nearest)
    call = stub.ListFragments(_with_header(request, header), metadata=token)
    with _minding(resolver, route, nearest, call):
        return await call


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


def _stub(resolver: Resolver, route: pb.Route, index: int) -> "JournalAsyncStub":
    member, endpoint = route.members[index], route.endpoints[index]
    # A route names us when we cannot serve only while we stop, or have lost our lease.
    if member == resolver.identity or not endpoint:
        raise Unavailable(f"broker {member.suffix} is leaving the cluster")
    return JournalStub(resolver.channels.get(endpoint))


@contextlib.contextmanager
def _minding(
    resolver: Resolver,
    route: pb.Route,
    index: int,
    call: grpc.aio.Call,
    *,
    ends_on_exit: bool = False,
) -> Iterator[None]:
    """Own a call to a peer. A frozen peer never ends it, so we do once the peer's lease is gone."""
    member = route.members[index]
    loop = asyncio.get_running_loop()
    timers: list[asyncio.TimerHandle] = []

    def reconsider() -> None:
        if ends_on_exit and resolver.is_stopping:
            call.cancel()
        elif (member.zone, member.suffix) not in resolver.view.members and not timers:
            timers.append(loop.call_later(LAST_ANSWER_SECONDS, call.cancel))

    resolver.listeners.add(reconsider)
    try:
        reconsider()
        yield
    except grpc.RpcError as error:
        raise from_rpc_error(error, f"broker {member.suffix} ({route.endpoints[index]})") from None
    except asyncio.CancelledError:
        task = asyncio.current_task()
        if task is None or task.cancelling():
            raise
        raise Unavailable(
            f"broker {member.suffix} has left the cluster, or this one is leaving"
        ) from None
    finally:
        resolver.listeners.discard(reconsider)
        for timer in timers:
            timer.cancel()
        call.cancel()
