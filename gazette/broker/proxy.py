"""Forwards a request to a broker that can serve it, and relays the answer unchanged."""

import asyncio
import contextlib
import copy
import random
from collections.abc import AsyncGenerator, Awaitable, Coroutine, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

import grpc

from gazette.broker.access import peer_metadata
from gazette.broker.append.body import Body
from gazette.broker.resolver import Resolver
from gazette.broker.scheme import keeps_epochs
from gazette.errors import Unavailable
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.broker_pb2_grpc import JournalStub
from gazette.protocol.validation import strip_meta
from gazette.rpc.channels import from_rpc_error
from gazette.rpc.link.client import Call, Link
from gazette.rpc.probe import probe
from gazette.rpc.tokens import Capability

if TYPE_CHECKING:
    from gazette.protocol.broker_pb2_grpc import JournalAsyncStub

LAST_ANSWER_SECONDS = 1.0  # A broker that leaves in good order still answers its calls.

_Request = TypeVar("_Request", pb.AppendRequest, pb.ReadRequest, pb.FragmentsRequest)
_Response = TypeVar("_Response")


async def append(
    resolver: Resolver, header: pb.Header, request: pb.AppendRequest, body: Body
) -> pb.AppendResponse:
    primary = header.route.primary
    forwarded = _with_header(request, header)
    forwarded.header.process_id.CopyFrom(header.route.members[primary])
    token = peer_metadata(resolver.config.security, Capability.APPEND, request.journal)
    if link := await _link(resolver, header.route, primary):
        with _minding(resolver, header.route, primary, linked := link.call("Append", token)):
            # A link notices a silent peer by itself.
            watching = _watch_route(resolver, request.journal, header.route.members[primary])
            raw = await _answer(linked.read(), watching, _send_linked(linked, forwarded, body))
        if raw is None:
            raise Unavailable(f"journal {request.journal}: its primary gave no answer")
        return pb.AppendResponse.FromString(raw)
    call = _stub(resolver, header.route, primary).Append(metadata=token)
    with _minding(resolver, header.route, primary, call):
        watch = _watch(resolver, request.journal, header.route, primary)
        return await _answer(call, *watch, _send(call, forwarded, body))


async def _link(resolver: Resolver, route: pb.Route, index: int) -> Link | None:
    """To a broker of this release, if it takes one."""
    member, view = route.members[index], resolver.view
    held = view.get(view.member_key(member.zone, member.suffix))
    if member == resolver.identity or not (held and keeps_epochs(held.value)):
        return None
    return await resolver.channels.dialler(route.endpoints[index]).link()


async def _send_linked(call: Call, request: pb.AppendRequest, body: Body) -> None:
    await call.write(request.SerializeToString())
    while (chunk := await body.next()) is not None:
        await call.write(pb.AppendRequest(content=bytes(chunk)).SerializeToString())
    await call.write(b"")  # Only because the caller asked to commit.
    await call.done_writing()


async def _send(
    call: grpc.aio.StreamUnaryCall[pb.AppendRequest, pb.AppendResponse],
    request: pb.AppendRequest,
    body: Body,
) -> None:
    # The primary may answer before it has read everything. The call says why it ended.
    with contextlib.suppress(grpc.RpcError, grpc.aio.InternalError, asyncio.InvalidStateError):
        await call.write(request)
        while (chunk := await body.next()) is not None:
            await call.write(pb.AppendRequest(content=bytes(chunk)))
        await call.write(pb.AppendRequest())  # Only because the caller asked to commit.
        await call.done_writing()


async def read(
    resolver: Resolver, header: pb.Header, request: pb.ReadRequest, member: int | None = None
) -> AsyncGenerator[pb.ReadResponse, None]:
    """From the member at that place in the route, or else from the nearest."""
    _end_circling(resolver, header.route, request)
    route, nearest = header.route, _nearest(resolver, header.route) if member is None else member
    token = peer_metadata(resolver.config.security, Capability.READ, request.journal)
    call = _stub(resolver, route, nearest).Read(_with_header(request, header), metadata=token)
    try:
        with _minding(resolver, route, nearest, call, ends_on_exit=request.block):
            async for response in call:
                yield response
    except Unavailable:
        # An exit ends tailing reads cleanly, and they resume elsewhere. Others would seem whole.
        if not (resolver.is_stopping and request.block):
            raise


async def list_fragments(
    resolver: Resolver, header: pb.Header, request: pb.FragmentsRequest, member: int | None = None
) -> pb.FragmentsResponse:
    _end_circling(resolver, header.route, request)
    route, nearest = header.route, _nearest(resolver, header.route) if member is None else member
    token = peer_metadata(resolver.config.security, Capability.READ, request.journal)
    stub = _stub(resolver, route, nearest)
    call = stub.ListFragments(_with_header(request, header), metadata=token)
    with _minding(resolver, route, nearest, call):
        return await _answer(call, *_watch(resolver, request.journal, route, nearest))


def _end_circling(
    resolver: Resolver, route: pb.Route, request: pb.ReadRequest | pb.FragmentsRequest
) -> None:
    """After an outage, a route may name only brokers that cannot serve it, each to the others."""
    if request.HasField("header") and resolver.identity in route.members:
        raise Unavailable(f"broker {resolver.identity.suffix} is joining or leaving the cluster")


async def _answer(call: Awaitable[_Response], *chores: Coroutine[Any, Any, None]) -> _Response:
    """Wait for the call, unless one of the chores that run beside it fails first.

    Never wait for a write instead: if gRPC is still dialling, that outlasts the call's cancelling.
    """
    answer = asyncio.ensure_future(call)
    tasks: list[asyncio.Future[Any]] = [answer, *map(asyncio.create_task, chores)]
    try:
        pending = set(tasks)
        while not answer.done():
            ended, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
            for task in () if answer.done() else ended:
                task.result()
        return answer.result()
    finally:
        for task in tasks:
            if not task.cancel() and not task.cancelled():
                task.exception()  # Nobody else will look at it.


def _watch(
    resolver: Resolver, journal: str, route: pb.Route, index: int
) -> list[Coroutine[Any, Any, None]]:
    """Chores that fail once the peer is out of the route, or silent."""
    member, endpoint = route.members[index], route.endpoints[index]

    async def watch_silence() -> None:
        while True:
            await asyncio.sleep(LAST_ANSWER_SECONDS)
            if await probe(resolver.channels.get(endpoint), resolver.config.peer_patience) is None:
                raise Unavailable(f"broker {member.suffix} ({endpoint}) does not answer")

    return [_watch_route(resolver, journal, member), watch_silence()]


async def _watch_route(resolver: Resolver, journal: str, member: pb.ProcessSpec.ID) -> None:
    while member in resolver.look_up(strip_meta(journal)).header.route.members:
        await asyncio.sleep(LAST_ANSWER_SECONDS)
    await asyncio.sleep(LAST_ANSWER_SECONDS)
    raise Unavailable(f"broker {member.suffix} no longer holds journal {journal}")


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
    call: grpc.aio.Call | Call,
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
