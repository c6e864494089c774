import contextlib

import pytest

from gazette.journal.client import JournalClient
from gazette.journal.routing import preferred_member
from gazette.protocol import broker_pb2 as pb
from tests.journal.scripted_broker import ScriptedBroker
from tests.support.waiting import eventually


def route_to(broker):
    return pb.Route(members=[broker.id], endpoints=[broker.endpoint])


async def test_appends_go_straight_to_the_primary_and_fall_back_when_it_goes(broker, client):
    async with ScriptedBroker("second") as primary:
        broker.route = primary.route = route_to(primary)

        async def reaches_primary():
            await client.append("shop/a", b"x")
            return primary.appends

        await eventually(reaches_primary)
        forwarded = len(broker.appends)
        await client.append("shop/a", b"direct")
        assert len(broker.appends) == forwarded
    await client.append("shop/a", b"afterwards")
    assert broker.contents()[-1] == b"afterwards"


@pytest.mark.parametrize(("name", "cluster_id"), [("second", 2), ("third", 1)])
async def test_an_endpoint_that_leads_to_some_other_broker_gets_no_append(
    broker, client, name, cluster_id
):
    async with ScriptedBroker(name, cluster_id) as stranger:
        broker.route = route_to(stranger)
        broker.route.members[0].suffix = "second"

        async def was_asked():
            await client.append("shop/a", b"x")
            return stranger.listings

        await eventually(was_asked)
        for _ in range(10):
            await client.append("shop/a", b"x")
        assert stranger.appends == []


@pytest.mark.parametrize(
    ("writing", "zone", "address", "expected"),
    [
        (True, "east", "http://east", 1),
        (False, "east", "http://west", 0),
        (False, "", "http://west", 2),
        (False, "", "http://elsewhere", 1),
    ],
)
def test_writes_need_the_primary_and_reads_prefer_a_near_member(writing, zone, address, expected):
    zones = ["east", "north", "west"]
    route = pb.Route(
        members=[pb.ProcessSpec.ID(zone=name, suffix="broker") for name in zones],
        endpoints=[f"http://{name}" for name in zones],
        primary=1,
    )
    assert preferred_member(route, writing=writing, zone=zone, address=address) == expected
    route.primary = -1
    assert preferred_member(route, writing=True, zone=zone, address=address) is None


async def test_another_member_stands_in_for_an_address_that_has_gone():
    async with ScriptedBroker("second") as second, contextlib.AsyncExitStack() as stack:
        async with ScriptedBroker() as first:
            endpoints = [first.endpoint, second.endpoint]
            first.route = pb.Route(members=[first.id, second.id], endpoints=endpoints)
            client = await stack.enter_async_context(JournalClient(first.endpoint, patience=60))
            await client.append("shop/a", b"before")
        await client.append("shop/b", b"after")
        assert (first.contents(), second.contents("shop/b")) == ([b"before"], [b"after"])
