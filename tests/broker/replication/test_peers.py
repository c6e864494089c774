"""A primary whose one peer is played by the test, and a peer whose primary is."""

import asyncio

import grpc
import pytest

from gazette.etcd.client import EtcdClient
from gazette.fragment.names import Fragment
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.broker_pb2_grpc import JournalServicer, add_JournalServicer_to_server
from gazette.rpc.server import Server
from tests.broker.calls import Calls, spec_of
from tests.broker.load import stored
from tests.support.waiting import eventually

JOURNAL = "some/journal"


class ScriptedPeer(JournalServicer):
    """Acknowledges everything, unless it is frozen or has a refusal to give."""

    def __init__(self, etcd, prefix):
        self.etcd, self.prefix = EtcdClient([etcd]), prefix
        self.server = Server("127.0.0.1", 0)
        add_JournalServicer_to_server(self, self.server.grpc)
        self.is_frozen = self.hangs_up = False
        self.refusal = None
        self.unanswered = []
        self.openings = []

    async def join(self):
        await self.server.start()
        process = pb.ProcessSpec(id={"zone": "z", "suffix": "peer"}, endpoint=self.server.endpoint)
        spec = pb.BrokerSpec(process_spec=process, journal_limit=9)
        lease, _ = await self.etcd.grant(600)
        await self.etcd.put(f"{self.prefix}/members/z#peer", spec.SerializeToString(), lease)

    async def Replicate(self, requests, context):
        async for request in requests:
            if request.HasField("header"):
                self.openings.append(request.header)
                if refusal := self.refusal:
                    self.refusal = None
                    yield await refusal(request.header)
                    return
            if self.hangs_up and request.acknowledge:
                self.hangs_up = False
                return
            if request.acknowledge and self.is_frozen:
                self.unanswered.append(request.proposal)
            elif request.acknowledge:
                yield pb.ReplicateResponse()


@pytest.fixture
async def pair(etcd, brokers):
    peer, opened = ScriptedPeer(etcd, brokers.prefix), []

    async def pair(**options):
        primary = await brokers.start("a", **options)
        opened.append(calls := Calls(primary.endpoint))
        await calls.create(JOURNAL, replication=2)
        await calls.append(JOURNAL)
        await peer.join()

        async def is_replicated():
            return (await calls.append(JOURNAL)).status == pb.OK

        await eventually(is_replicated, "the peer to be assigned")
        for content in (b"one ", b"two "):
            await calls.append(JOURNAL, content)
        await eventually(lambda: calls.persisted(JOURNAL), "the first fragment to be stored")
        return primary, peer, calls

    yield pair
    await opened[0].channel.close()
    await peer.server.stop(0)
    await peer.etcd.close()


async def test_a_deposed_primary_persists_only_what_a_peer_acknowledged(pair, brokers, tmp_path):
    primary, peer, calls = await pair()
    peer.is_frozen = True
    doubtful = await calls.begin(JOURNAL, b"doubtful", b"")
    await doubtful.done_writing()
    await eventually(lambda: any(each.end == 16 for each in peer.unanswered), "the proposal")
    assert await calls.content(JOURNAL) == b"one two "

    await peer.etcd.revoke((await peer.etcd.get(f"{brokers.prefix}/members/a#{primary.id}")).lease)
    with pytest.raises(grpc.RpcError):
        await doubtful
    await primary.stop()
    assert stored(tmp_path, JOURNAL) == b"one two "


async def test_a_frozen_peer_fails_the_append_and_a_thawed_one_confirms_it(pair, tmp_path):
    _, peer, calls = await pair(peer_patience=2)
    peer.is_frozen = True
    with pytest.raises(grpc.RpcError, match=r"broker peer .* is stalled") as failure:
        await calls.append(JOURNAL, b"three ")
    assert failure.value.code() == grpc.StatusCode.UNAVAILABLE
    peer.is_frozen = False

    async def is_revealed():
        return await calls.content(JOURNAL) == b"one two three "

    await eventually(is_revealed, "the primary to synchronise by itself")


async def test_a_primary_that_is_told_of_a_later_route_waits_for_it_and_starts_again(pair, brokers):
    _, peer, calls = await pair()
    later, may_answer = [], asyncio.Event()

    async def wrong_route(header):
        await may_answer.wait()
        spec = spec_of(JOURNAL, replication=2).SerializeToString()
        later.append(await peer.etcd.put(f"{brokers.prefix}/items/{JOURNAL}", spec))
        response = pb.ReplicateResponse(status=pb.WRONG_ROUTE, header=header)
        response.header.route.primary, response.header.etcd.revision = 1, later[0]
        return response

    peer.refusal, peer.hangs_up = wrong_route, True
    with pytest.raises(grpc.RpcError, match="ended its replication stream"):
        await calls.append(JOURNAL)
    appending = asyncio.ensure_future(calls.append(JOURNAL, b"three"))
    may_answer.set()
    assert (await appending).commit.begin == 8
    await eventually(lambda: later and peer.openings[-1].etcd.revision >= later[0], "a new stream")


async def test_a_peer_refuses_a_stream_on_another_route_and_keeps_its_primary(brokers):
    running = {broker.id: broker for broker in [await brokers.start(zone) for zone in "ab"]}
    async with Calls(running["broker-0"].endpoint) as calls:
        await calls.create(JOURNAL, replication=2)
        header = (await calls.append(JOURNAL, b"one ")).header
        follower = header.route.members[1 - header.route.primary]
        stale = pb.Header(process_id=follower, route=header.route, etcd=header.etcd)
        stale.route.members[header.route.primary].suffix = "deposed"
        far = Fragment(JOURNAL, 99, 99).to_proto()
        async with Calls(running[follower.suffix].endpoint) as peer:
            opening = pb.ReplicateRequest(header=stale, proposal=far, acknowledge=True)
            [response] = [each async for each in peer.stub.Replicate([opening])]
        assert (response.status, response.header.route) == (pb.WRONG_ROUTE, header.route)
        assert (await calls.append(JOURNAL, b"two")).commit.begin == 4
