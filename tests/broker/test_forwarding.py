"""A broker that forwards to a primary which the test plays. No forwarded call may hang."""

import asyncio
import contextlib
import socket

import grpc
import pytest

from gazette.etcd.client import EtcdClient
from gazette.etcd.operations import Delete
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.broker_pb2_grpc import JournalServicer, add_JournalServicer_to_server
from gazette.rpc.server import Server
from tests.broker.calls import Calls
from tests.support.waiting import DEADLINE, eventually

JOURNAL = "some/journal"
HTTP2_SETTINGS = b"\0\0\0\4\0\0\0\0\0"


class Forwarding:
    def __init__(self, brokers, etcd, stack):
        self._brokers, self._stack = brokers, stack
        self.etcd = etcd

    async def to(self, endpoint, *, is_ours=False, **options):
        self._is_ours = is_ours
        broker = await self._brokers.start(limit=0, **options)
        self.resolver = broker.broker._resolver
        self.calls = await self._stack.enter_async_context(Calls(broker.endpoint))
        self._process = pb.ProcessSpec(id={"zone": "z", "suffix": "remote"}, endpoint=endpoint)
        self.lease, _ = await self.etcd.grant(600)
        await self.offer(limit=9)
        await self.calls.create(JOURNAL)
        await eventually(lambda: self.resolver.view.assignments_of(JOURNAL), "a primary")

    async def offer(self, limit):
        spec = pb.BrokerSpec(process_spec=self._process, journal_limit=limit)
        spec.keeps_epochs = self._is_ours
        key = f"{self._brokers.prefix}/members/z#remote"
        await self.etcd.put(key, spec.SerializeToString(), self.lease)

    async def under_way(self, call):
        before, task = len(self.resolver.listeners), asyncio.create_task(call)
        await eventually(lambda: len(self.resolver.listeners) > before, "it to be forwarded")
        return task


class SlowPrimary(JournalServicer):
    def __init__(self):
        self.may_answer = asyncio.Event()
        self.linked, self.linked_calls_ended = [], 0

    async def Append(self, requests, context):
        await self.may_answer.wait()
        return pb.AppendResponse(status=pb.WRONG_APPEND_OFFSET)

    ListFragments = Append

    async def append_by_link(self, context):
        try:
            while (message := await context.read()) is not None:
                self.linked.append(pb.AppendRequest.FromString(message).content)
            return (await self.Append((), context)).SerializeToString()
        finally:
            self.linked_calls_ended += 1


@pytest.fixture
async def forwarding(etcd, brokers):
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback((client := EtcdClient([etcd])).close)
        yield Forwarding(brokers, client, stack)


@pytest.fixture
def listener():
    """Like a broker that is starting, it has bound its port and accepts nobody."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        yield listener


@pytest.fixture
async def slow():
    server, primary = Server("127.0.0.1", 0), SlowPrimary()
    add_JournalServicer_to_server(primary, server.grpc)
    server.links.handlers["Append"] = primary.append_by_link
    primary.endpoint = server.endpoint
    await server.start()
    yield primary
    await server.stop(0)


def endpoint_of(listener):
    return f"http://127.0.0.1:{listener.getsockname()[1]}"


async def assert_unavailable(call, cause):
    with pytest.raises(grpc.RpcError, match=cause) as failure:
        await asyncio.wait_for(call, DEADLINE)
    assert failure.value.code() == grpc.StatusCode.UNAVAILABLE


async def test_an_append_ends_if_the_primary_leaves_while_it_is_dialled(forwarding, listener):
    await forwarding.to(endpoint_of(listener))
    append = await forwarding.under_way(forwarding.calls.append(JOURNAL, b"x"))
    await forwarding.etcd.revoke(forwarding.lease)
    await assert_unavailable(append, "broker remote")


@pytest.mark.parametrize("is_ours", [False, True], ids=["by gRPC", "by a link"])
async def test_calls_end_if_a_live_broker_leaves_the_route(forwarding, slow, is_ours):
    await forwarding.to(slow.endpoint, is_ours=is_ours)
    append = await forwarding.under_way(forwarding.calls.append(JOURNAL, b"x"))
    listing = await forwarding.under_way(forwarding.calls.fragments(JOURNAL))
    await forwarding.offer(limit=0)
    [assignment] = forwarding.resolver.view.assignments_of(JOURNAL)
    await forwarding.etcd.txn([], [Delete(assignment.key)])
    for call in (append, listing):
        await assert_unavailable(call, "no longer holds")
    assert slow.linked == [b"", b"x", b""] * is_ours


async def test_a_link_does_not_commit_what_the_caller_abandons(forwarding, slow):
    await forwarding.to(slow.endpoint, is_ours=True)
    call = await forwarding.calls.begin(JOURNAL, b"half")
    await eventually(lambda: b"half" in slow.linked, "it to be forwarded")
    await call.done_writing()
    with pytest.raises(grpc.RpcError, match="rolled back"):
        await call
    await eventually(lambda: slow.linked_calls_ended, "the primary to hear of it")
    assert slow.linked == [b"", b"half"]


async def test_an_append_ends_if_the_primary_falls_silent(forwarding, listener):
    await forwarding.to(endpoint_of(listener), peer_patience=1)
    append = await forwarding.under_way(forwarding.calls.append(JOURNAL, bytes(1 << 20)))
    connection, _ = await asyncio.get_running_loop().sock_accept(listener)
    with connection:
        connection.send(HTTP2_SETTINGS)
        await assert_unavailable(append, "does not answer")


async def test_an_append_waits_for_a_primary_that_is_only_slow(forwarding, slow):
    await forwarding.to(slow.endpoint, peer_patience=1)
    append = await forwarding.under_way(forwarding.calls.append(JOURNAL, b"x"))
    assert not (await asyncio.wait([append], timeout=2.5))[0]
    slow.may_answer.set()
    assert (await append).status == pb.WRONG_APPEND_OFFSET
