"""Tokens on every route, of brokers that replicate and proxy to one another."""

import base64

import aiohttp
import grpc
import pytest

from gazette.fragment.names import Fragment
from gazette.journal.client import JournalClient
from gazette.protocol import broker_pb2 as pb
from gazette.protocol import extension_pb2
from gazette.protocol.extension_pb2_grpc import BrokerExtensionStub
from gazette.protocol.labels import label_set
from gazette.rpc.security import Security
from gazette.rpc.tokens import Capability
from tests.broker.calls import Calls, spec_of

SECURITY = Security(auth_keys=base64.b64encode(bytes(range(32))).decode())
EVERYTHING = Capability(62)
OURS, THEIRS = "ours/journal", "theirs/journal"


def spec_for(name, team):
    return spec_of(name, replication=2, labels=label_set({"team": team}))


def bearer(capability, selector="", seconds=600):
    return [("authorization", f"Bearer {SECURITY.sign(capability, selector, seconds=seconds)}")]


async def first(call):
    response, *_ = [each async for each in call]
    return response


@pytest.fixture
async def door(brokers):
    """A broker that holds no journal, so that it calls the others for everything."""
    for zone in "ab":
        await brokers.start(zone, security=SECURITY)
    door = await brokers.start(limit=0, security=SECURITY)
    async with JournalClient(door.endpoint, security=SECURITY, patience=60) as client:
        specs = [spec_for(OURS, "us"), spec_for(THEIRS, "them")]
        await client.apply([pb.ApplyRequest.Change(upsert=spec) for spec in specs])
        await client.append(OURS, b"ours")
        await client.append(THEIRS, b"secret")
    async with Calls(door.endpoint) as calls, aiohttp.ClientSession(door.endpoint) as calls.http:
        yield calls


def journal_calls(stub, name):
    content = [pb.AppendRequest(journal=name), pb.AppendRequest(content=b"!"), pb.AppendRequest()]
    return [
        (Capability.READ, lambda m: first(stub.Read(pb.ReadRequest(journal=name), metadata=m))),
        (
            Capability.READ,
            lambda m: stub.ListFragments(pb.FragmentsRequest(journal=name), metadata=m),
        ),
        (Capability.APPEND, lambda m: stub.Append(content, metadata=m)),
    ]


async def test_every_route_needs_its_capability(door):
    stub, extension = door.stub, BrokerExtensionStub(door.channel)
    health = pb.FragmentStoreHealthRequest(fragment_store="file:///")
    change = pb.ApplyRequest(changes=[{"upsert": spec_of("some/new")}])

    async def replicate(metadata):
        return [response async for response in stub.Replicate([], metadata=metadata)]

    for needed, call in [
        *journal_calls(stub, OURS),
        (Capability.READ, lambda m: stub.FragmentStoreHealth(health, metadata=m)),
        (Capability.LIST, lambda m: first(stub.List(pb.ListRequest(), metadata=m))),
        (
            Capability.LIST,
            lambda m: extension.Defaults(extension_pb2.DefaultsRequest(), metadata=m),
        ),
        (Capability.APPLY, lambda m: stub.Apply(change, metadata=m)),
        (Capability.REPLICATE, replicate),
    ]:
        for wrong in ([], bearer(EVERYTHING ^ needed), bearer(needed, seconds=-60)):
            with pytest.raises(grpc.RpcError) as refusal:
                await call(wrong)
            assert refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED
        assert not getattr(await call(bearer(needed)), "status", pb.OK)

    for needed, method, path, body, status in [
        (Capability.READ, "GET", f"/{OURS}", None, 206),
        (Capability.READ, "HEAD", f"/{OURS}", None, 206),
        (Capability.APPEND, "PUT", f"/{OURS}", "!", 204),
        (Capability.LIST, "POST", "/v1/journals/list", "{}", 200),
        (Capability.READ, "POST", "/v1/journals/read", f'{{"journal": "{OURS}"}}', 200),
    ]:
        for headers, expected in [
            ([], 401),
            (bearer(EVERYTHING ^ needed), 401),
            (bearer(needed), status),
        ]:
            async with door.http.request(method, path, data=body, headers=headers) as response:
                assert response.status == expected, (method, path)


async def test_a_journal_outside_the_selector_looks_absent_and_cannot_be_taken(door):
    stub, narrow = door.stub, bearer(EVERYTHING, "team=us")
    for name, status in [(OURS, pb.OK), (f"{THEIRS};meta", pb.JOURNAL_NOT_FOUND)]:
        for _, call in journal_calls(stub, name):
            response = await call(narrow)
            assert (response.status, bool(response.header.route.members)) == (status, not status)
    for token in (narrow, bearer(Capability.LIST, "prefix=ours/")):
        listed = await first(stub.List(pb.ListRequest(), metadata=token))
        assert [journal.spec.name for journal in listed.journals] == [OURS]
    for method in ("GET", "PUT"):
        assert (await door.http.request(method, f"/{THEIRS}", headers=narrow)).status == 404
    for route, body in [("list", {}), ("read", {"journal": THEIRS})]:
        text = await (
            await door.http.post(f"/v1/journals/{route}", json=body, headers=narrow)
        ).text()
        assert (OURS if route == "list" else "JOURNAL_NOT_FOUND") in text
        assert THEIRS not in text
    assert THEIRS not in await (await door.http.get("/debug/metrics")).text()

    changes = [{"upsert": spec_for(THEIRS, "us")}, {"upsert": spec_for(OURS, "them")}]
    for change in [*changes, {"delete": THEIRS}]:
        request = pb.ApplyRequest(changes=[change | {"expect_mod_revision": -1}])
        with pytest.raises(grpc.RpcError, match="does not cover"):
            await stub.Apply(request, metadata=narrow)

    header = (
        await first(stub.Read(pb.ReadRequest(journal=THEIRS), metadata=bearer(Capability.READ)))
    ).header
    peer = 1 - header.route.primary
    header.process_id.CopyFrom(header.route.members[peer])
    opening = pb.ReplicateRequest(
        header=header, proposal=Fragment(THEIRS, 9, 9).to_proto(), acknowledge=True
    )
    async with Calls(header.route.endpoints[peer]) as calls:
        refused = await first(calls.stub.Replicate([opening], metadata=narrow))
    assert refused.status == pb.JOURNAL_NOT_FOUND


async def test_a_blocking_read_and_a_watch_end_cleanly_with_their_token(door):
    token = bearer(EVERYTHING, seconds=2)
    reading = door.stub.Read(pb.ReadRequest(journal=OURS, block=True), metadata=token)
    watching = door.stub.List(pb.ListRequest(watch=True), metadata=token)
    assert b"".join([response.content async for response in reading]) == b"ours"
    assert [len(response.journals) async for response in watching] == [2, 0]


async def test_a_token_for_some_journals_probes_only_their_stores(door, tmp_path):
    async def check(store, selector):
        request = pb.FragmentStoreHealthRequest(fragment_store=store)
        token = bearer(Capability.READ, selector)
        return (await door.stub.FragmentStoreHealth(request, metadata=token)).status

    for store, selector in [("file:///", "team=nobody"), ("file:///elsewhere/", "team=us")]:
        with pytest.raises(grpc.RpcError, match="no journal that uses"):
            await check(store, selector)
    assert list(tmp_path.rglob("health-check")) == []
    assert await check("file:///", "team=us") == pb.OK
    assert len(list(tmp_path.rglob("health-check"))) == 1
