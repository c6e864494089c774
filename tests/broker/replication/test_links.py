"""A call on a link does what the same call does by gRPC."""

import asyncio
import contextlib
import itertools
import random
import re
from pathlib import Path

import grpc
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gazette.journal.client import JournalClient
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.labels import label_set
from gazette.protocol.selectors import parse_selector
from gazette.rpc.channels import ChannelPool, open_channel
from gazette.rpc.link.frames import LEAST_WINDOW
from gazette.rpc.loops import LoopThread
from gazette.rpc.security import Security
from gazette.rpc.server import Server
from gazette.rpc.tokens import Capability
from tests.broker.calls import Calls, spec_of
from tests.support.brokers import BrokerCluster
from tests.support.tls import KEYS, Certificates
from tests.support.waiting import DEADLINE, eventually

NOISE = random.Random(0).randbytes(2 << 20)
SIGNER = Security(auth_keys=KEYS)
TOKENS = {
    "good": SIGNER.metadata(Capability.APPEND | Capability.READ),
    "none": (),
    "only lists": SIGNER.metadata(Capability.LIST),
    "elsewhere": SIGNER.metadata(Capability.APPEND | Capability.READ, parse_selector("team=them")),
    "expired": (("authorization", f"Bearer {SIGNER.sign(Capability(62), seconds=-60)}"),),
}
ENDINGS = {
    "commits": [b""],
    "stops short": [],
    "goes on": [b"", pb.AppendRequest(content=b"more").SerializeToString()],
    "sets a parameter": [pb.AppendRequest(content=b"x", offset=1).SerializeToString(), b""],
    "is garbled": [b"\xff\xff", b""],
}


def mostly(usual, others):
    return st.sampled_from([usual] * 3 * len(others) + list(others))


owners = st.sampled_from("ab")
parameters = st.fixed_dictionaries(
    {"offset": mostly(0, [-1, 1, 100])},
    optional={
        "check_registers": owners.map(lambda owner: parse_selector(f"owner={owner}")),
        "union_registers": owners.map(lambda owner: label_set({"owner": owner})),
        "writer": st.just(1),
        "attempt": st.integers(1, 3),
    },
)
sizes = st.lists(mostly(100, [1, 200_000]) | mostly(100, [len(NOISE)]), max_size=3)
tokens = mostly("good", TOKENS)
appends = st.tuples(tokens, parameters, sizes, mostly("commits", ENDINGS))
reads = st.tuples(tokens, mostly(0, [-2, -1, 1, 150]), mostly(0, [1, 120]))


class Twins:
    """Two replicas under TLS and tokens, and journals that are each called in only one way."""

    def __init__(self, brokers, certificates):
        self.brokers, self.certificates = brokers, certificates
        self.security = certificates.client(auth_keys=KEYS)
        self.pool = ChannelPool(self.security)
        self.serials = itertools.count()

    async def start(self):
        options = {"security": self.certificates.server(auth_keys=KEYS)}
        for zone in "ab":
            broker = await self.brokers.start(zone, **options)
        self.client = JournalClient(broker.endpoint, security=self.security, patience=DEADLINE)

    async def stop(self):
        await self.client.close()
        await self.pool.close()
        await self.brokers.__aexit__()

    async def history(self, way, appends, reads):
        name = f"twins/{next(self.serials)}"
        spec = spec_of(name, replication=2, stores=(), length=1 << 30)
        await self.client.apply([pb.ApplyRequest.Change(upsert=spec)])
        route = (await self.client.append(name)).header.route
        outcomes = []

        async def call(member, method, token, messages, understand):
            try:
                answers = await way(route.endpoints[member], method, TOKENS[token], messages)
                outcomes.append(understand(answers))
            except grpc.RpcError as error:
                cause = re.sub(r"\d+ s ago", "", error.details().replace(name, ""))
                outcomes.append((error.code(), cause))

        for token, fields, sizes, ending in appends:
            requests = [pb.AppendRequest(journal=name, **fields)]
            requests += [pb.AppendRequest(content=NOISE[:size]) for size in sizes]
            messages = [each.SerializeToString() for each in requests] + ENDINGS[ending]
            await call(route.primary, "Append", token, messages, appended)
        for member, (token, offset, end) in itertools.product(range(2), [*reads, ("good", 0, 0)]):
            request = pb.ReadRequest(journal=name, offset=offset, end_offset=end)
            await call(member, "Read", token, [request.SerializeToString()], read)
        return outcomes

    async def by_link(self, endpoint, method, token, messages):
        link = await eventually(self.pool.dialler(endpoint).link)
        call, answers = link.call(method, token), []
        for message in messages:
            await call.write(message)
        await call.done_writing()
        while (answer := await call.read()) is not None:
            answers.append(answer)
        return answers

    async def by_grpc(self, endpoint, method, token, messages):
        # Blocking calls, as grpcio's asyncio client may hide an early answer behind a failed write.
        def converse():
            with self.blocking_channel(endpoint) as channel:
                method_of = channel.stream_stream(f"/protocol.Journal/{method}")
                return list(method_of(iter(messages), metadata=token))

        return await asyncio.to_thread(converse)

    def blocking_channel(self, endpoint):
        files = (self.certificates.ca, self.certificates.key, self.certificates.cert)
        credentials = grpc.ssl_channel_credentials(*(Path(each).read_bytes() for each in files))
        target, options = endpoint.removeprefix("https://"), [("grpc.enable_http_proxy", 0)]
        return grpc.secure_channel(target, credentials, options)


def appended(answers):
    (response,) = map(pb.AppendResponse.FromString, answers)
    response.header.Clear()
    response.commit.journal = ""
    return response


def read(answers):
    responses = [pb.ReadResponse.FromString(each) for each in answers]
    first, last = responses[0], responses[-1]
    return first.offset, last.status, last.write_head, b"".join(r.content for r in responses)


@pytest.fixture(scope="module")
def twins(etcd, tmp_path_factory):
    folder, thread = tmp_path_factory.mktemp("twins"), LoopThread()
    twins = Twins(BrokerCluster(etcd, folder), Certificates(folder / "tls"))
    with contextlib.closing(thread):
        thread.call(twins.start())
        yield thread, twins
        thread.call(twins.stop())


@settings(max_examples=settings().max_examples // 5)
@given(st.lists(appends, min_size=2, max_size=6), st.lists(reads, max_size=2))
def test_any_calls_end_alike_and_leave_the_same_replicas(twins, appends, reads):
    thread, twins = twins
    linked = thread.call(twins.history(twins.by_link, appends, reads))
    assert linked == thread.call(twins.history(twins.by_grpc, appends, reads))


async def test_our_client_and_our_replicas_take_links(brokers):
    members = [await brokers.start(zone) for zone in "ab"]
    async with JournalClient(members[0].endpoint, patience=DEADLINE) as client:
        await client.apply([pb.ApplyRequest.Change(upsert=spec_of("some/journal", replication=2))])
        await client.append("some/journal", b"one")
        async with contextlib.aclosing(client.read("some/journal", block=True)) as chunks:
            await anext(chunks)
            waiting = asyncio.ensure_future(anext(chunks))
            servers = [member.broker._server.links for member in members]
            await eventually(
                lambda: sum(len(server.tasks) for server in servers) == 2, "a read and replication"
            )
            await client.append("some/journal", b"two")
            assert (await waiting).data == b"two"


async def test_readers_that_crowd_a_link_get_the_same_bytes_in_smaller_chunks(cluster, calls, name):
    await calls.create(name)
    await calls.append(name, NOISE)
    async with JournalClient(cluster.broker_endpoint, patience=DEADLINE) as client:
        idle = [client.read(name, len(NOISE), block=True) for _ in range(64)]
        waiting = [asyncio.ensure_future(anext(each)) for each in idle]

        async def is_read_in_small_chunks():
            chunks = [chunk async for chunk in client.read(name, 5)]
            assert b"".join(chunk.data for chunk in chunks) == NOISE[5:]
            assert all(NOISE.startswith(chunk.data, chunk.offset) for chunk in chunks)
            return max(len(chunk.data) for chunk in chunks) == LEAST_WINDOW // 2

        await eventually(is_read_in_small_chunks)
        for each in waiting:
            each.cancel()
        await asyncio.wait(waiting)


async def test_content_that_only_the_peers_could_spool_is_rolled_back(brokers, monkeypatch):
    members = {broker.id: broker for broker in [await brokers.start(zone) for zone in "ab"]}
    async with Calls(members["broker-0"].endpoint) as calls:
        name = await calls.create("some/journal", replication=2)
        route = (await calls.append(name, b"one ")).header.route
        await eventually(lambda: calls.persisted(name), "the first fragment to be stored")
        primary = members[route.members[route.primary].suffix]
        local = primary.broker._resolver.local_journals[name]

        def fail(*arguments):
            raise OSError("the disk is full")

        with monkeypatch.context() as patch, pytest.raises(grpc.RpcError, match="disk is full"):
            patch.setattr(local.replica, "write", fail)
            await calls.append(name, b"lost")
        pipeline = local.pipeline
        assert (await calls.append(name, b"two")).commit.begin == 4
        assert local.pipeline is pipeline
    for member in members.values():
        async with Calls(member.endpoint) as calls:
            assert await calls.content(name) == b"one two"


async def test_a_read_is_refused_before_its_request_is_awaited(brokers):
    broker, pool = await brokers.start(security=SIGNER), ChannelPool()
    async with contextlib.AsyncExitStack() as stack, asyncio.timeout(DEADLINE):
        stack.push_async_callback(pool.close)
        link = await eventually(pool.dialler(broker.endpoint).link, "a link")
        with pytest.raises(grpc.RpcError) as refusal:
            await link.call("Read", ()).read()
    assert refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED


@pytest.mark.parametrize("takes_links", [True, False])
async def test_only_a_peer_that_takes_links_is_pinged(takes_links, monkeypatch):
    server, pool, pinged = Server("127.0.0.1", 0), ChannelPool(), []

    def noting(*arguments, pings):
        pinged.append(pings)
        return open_channel(*arguments, pings=pings)

    monkeypatch.setattr("gazette.rpc.channels.open_channel", noting)
    server.links.handlers = {"Read": None} if takes_links else {}
    await server.start()
    dialler = pool.dialler(server.endpoint)

    async def has_answered():
        return await dialler.link() or dialler.is_declined

    await eventually(has_answered, "an answer to the greeting")
    pool.get(server.endpoint)
    await pool.close()
    await server.stop(0)
    assert pinged == [takes_links]
