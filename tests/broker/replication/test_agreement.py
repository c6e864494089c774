"""No reader, and no store, gets a byte before every replica has it."""

import asyncio

import grpc
import pytest

from gazette.broker.replication import agreement
from gazette.protocol import broker_pb2 as pb
from tests.broker.load import stored
from tests.broker.routes import JOURNAL, Route
from tests.support.waiting import eventually


@pytest.fixture
async def route(brokers):
    async with Route.of(brokers, 3) as route:
        yield route


async def strand(route, content):
    """An append that the primary and one follower commit, and that the other never hears of."""
    primary, follower, stalled = route.members
    route.cut(stalled)
    end = primary.replica.spool.fragment.end + len(content)
    call = await primary.calls.begin(JOURNAL, content, b"")
    await call.done_writing()
    await eventually(lambda: follower.replica.spool.fragment.end == end, "the follower's commit")
    return call


async def test_a_commit_that_one_replica_lacks_is_shown_by_nobody(route):
    await strand(route, b"phantom")
    for member in route.members:
        responses = await member.calls.responses(JOURNAL, held_only=True)
        assert b"".join(each.content for each in responses) == b"one two "
        assert responses[-1].write_head == 8
        listing = await member.calls.fragments(JOURNAL, held_only=True)
        assert listing.fragments[-1].spec.end == 8


async def test_two_of_three_that_are_ousted_store_nothing_that_the_third_lacks(route, tmp_path):
    call = await strand(route, b"phantom")
    primary, follower, survivor = route.members
    await route.oust(primary, follower)
    with pytest.raises(grpc.RpcError):
        await call
    await asyncio.gather(primary.running.stop(), follower.running.stop())
    assert stored(tmp_path, JOURNAL) == b"one two "

    await survivor.calls.apply(upsert=route.spec(replication=1), expect_mod_revision=-1)
    assert (await route.append(survivor, b"genuine")).commit.begin == 8
    await survivor.running.stop()
    assert stored(tmp_path, JOURNAL) == b"one two genuine"


async def test_a_waiting_reader_on_a_follower_needs_no_timer_and_no_later_append(
    route, monkeypatch
):
    monkeypatch.setattr(agreement, "NOTICE_SECONDS", 3600)
    primary, follower, _ = route.members
    tail = follower.calls.stub.Read(pb.ReadRequest(journal=JOURNAL, offset=8, block=True))
    await eventually(lambda: follower.replica.waiting_readers, "the read to wait")
    await primary.calls.append(JOURNAL, b"three")
    assert (await tail.read()).write_head == 13
    assert (await tail.read()).content == b"three"


async def test_an_only_follower_shows_a_commit_without_being_told(brokers, monkeypatch):
    monkeypatch.setattr(agreement.Agreement, "_tell", lambda *_: None)
    async with Route.of(brokers, 2) as route:
        assert await route.members[1].calls.content(JOURNAL, held_only=True) == b"one two "


async def test_a_follower_shows_at_once_what_a_primary_of_go_s_kind_commits(route, monkeypatch):
    monkeypatch.setattr(agreement.Agreement, "stamp", lambda _, ask, *a: ask.SerializeToString())
    monkeypatch.setattr(agreement.Agreement, "_tell", lambda *_: None)
    await route.members[0].calls.append(JOURNAL, b"three")
    assert await route.members[1].calls.content(JOURNAL) == b"one two three"
