"""Heads and ranges are exact through a replica that is new, stale, or trusts its store."""

import asyncio
import os
import socket

import pytest

from gazette.errors import DataError, Unavailable
from gazette.fragment.verifying import BLOCK_BYTES
from gazette.journal import peer
from gazette.journal.client import JournalClient
from gazette.protocol import broker_pb2 as pb
from tests.journal.go_replica import GoReplica
from tests.journal.test_client_faults import not_yet
from tests.support.waiting import eventually

DAY = 24 * 3600


def join(*replicas, others=()):
    members = [each.id for each in replicas] + [{"suffix": each} for each in others]
    route = pb.Route(members=members, endpoints=[*(each.endpoint for each in replicas), *others])
    for each in replicas:
        each.route = route


@pytest.fixture
async def new():
    async with GoReplica("new") as new:
        yield new


@pytest.fixture
async def old(new):
    async with GoReplica("old") as old:
        join(new, old)
        yield old


@pytest.fixture
async def reader(new):
    async with JournalClient(new.endpoint, patience=0.2) as client:
        yield client


async def pieces(chunks):
    return [(chunk.offset, chunk.data) async for chunk in chunks]


async def content(chunks):
    return b"".join([chunk.data async for chunk in chunks])


@pytest.mark.parametrize("listed", [0, 3])
async def test_a_new_replica_does_not_shorten_the_journal(new, old, reader, listed):
    old.hold(0, b"abc", age=5)
    old.hold(3, b"def")
    if listed:
        new.hold(0, b"abc", age=5)
    assert await reader.head("shop/a") == 6
    assert await content(reader.read("shop/a")) == b"abcdef"
    assert await content(reader.read_range("shop/a", 1, 5)) == b"bcde"


async def test_an_append_finds_the_head_that_no_replica_knows_and_resumes_nothing(new, old, reader):
    new.true_head = 6
    assert await reader.head("shop/a") == 6
    assert new.appends[0][0].suspend == pb.AppendRequest.SUSPEND_NO_RESUME
    with pytest.raises(Unavailable, match=r"offsets 0 to 6 .* still being uploaded"):
        await content(reader.read("shop/a"))


async def test_a_broker_that_vouches_for_its_head_is_asked_once(broker, client):
    broker.read_steps.append([not_yet(7, 7)])
    assert await client.head("shop/a") == 7
    assert (len(broker.reads), broker.appends) == (1, [])


@pytest.mark.parametrize("is_frozen", [False, True])
async def test_a_frozen_replica_may_know_better_but_a_dead_one_cannot(
    new, reader, monkeypatch, is_frozen
):
    monkeypatch.setattr(peer, "QUIET_SECONDS", 0.05)
    new.hold(0, b"abc", age=5)
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        join(new, others=[f"http://127.0.0.1:{listener.getsockname()[1]}"])
        if is_frozen:
            monkeypatch.setattr(peer, "PROBE_SECONDS", 1)
            listener.listen()
            with pytest.raises(Unavailable, match="may hold more"):
                await reader.head("shop/a")
        else:
            assert await reader.head("shop/a") == 3


async def test_replicas_that_cannot_be_dialled_get_one_warning(new, reader, caplog):
    new.hold(0, b"abc")
    new.route = pb.Route(members=[{}, {}], endpoints=["unix:/absent/a", "unix:/absent/b"])
    assert [await reader.head("shop/a") for _ in range(2)] == [3, 3]
    assert caplog.text.count("cannot dial the brokers") == 1


@pytest.mark.parametrize("begin", [None, 0])
async def test_a_jump_over_what_another_replica_holds_is_not_taken(new, old, reader, begin):
    old.hold(0, b"abc")
    old.hold(6, b"ghi")
    for each in (new, old):
        each.hold(3, b"def", age=5)
        each.hold(9, b"jkl", age=DAY)  # As it looks to a broker whose clock is ahead.
    assert await content(reader.read_range("shop/a", begin, 12)) == b"abcdefghijkl"


async def test_pruned_bytes_are_named_though_a_stale_index_lists_them(new, old, reader):
    old.held[old.hold(0, b"abc", age=DAY)] = None
    for each in (new, old):
        each.hold(3, b"def", age=5)
    with pytest.raises(DataError, match="shop/a no longer holds offsets 1 to 3"):
        await content(reader.read_range("shop/a", 1, 6))
    assert await pieces(reader.read_range("shop/a", None, 6)) == [(3, b"def")]


@pytest.mark.parametrize("age", [5, 3600, DAY])
async def test_a_gap_of_any_age_is_an_error_unless_allowed(new, old, reader, age):
    for each in (new, old):
        each.hold(0, b"abc", age=DAY)
        each.hold(9, b"jkl", age=age)
    old.hold(6, b"ghi", age=age)
    with pytest.raises(DataError, match="offsets 3 to 6"):
        await content(reader.read_range("shop/a", None, 12))
    assert await content(reader.read_range("shop/a", 0, 12, allow_gaps=True)) == b"abcghijkl"


async def test_a_range_waits_for_an_upload(new):
    new.hold(3, b"def")
    async with JournalClient(new.endpoint, patience=None) as client:
        asked = []
        find = new._find
        new._find = lambda offset: asked.append(offset) or find(offset)
        reading = asyncio.create_task(content(client.read_range("shop/a", 0, 6)))
        await eventually(lambda: len(asked) > 2)
        new.hold(0, b"abc", age=0)
        assert await reading == b"abcdef"


async def test_a_range_past_the_head_is_an_error(new, reader):
    new.hold(0, b"abc")
    with pytest.raises(DataError, match="ends before offset 9, which it once reached"):
        await content(reader.read_range("shop/a", 0, 9, allow_gaps=True))


@pytest.mark.parametrize(("begin", "end"), [(0, 0), (0, 10), (BLOCK_BYTES + 5, 0)])
async def test_no_byte_of_a_damaged_fragment_gets_past_the_client(new, reader, begin, end):
    data = os.urandom(3 * BLOCK_BYTES)
    fragment = new.hold(0, data, age=5)
    new.held[fragment] = data[:100] + bytes([data[100] ^ 1]) + data[101:]
    with pytest.raises(DataError, match=f"{fragment.path} in store file:/// is damaged.*restore"):
        await anext(reader.read("shop/a", begin, end_offset=end))


async def test_slices_of_a_fragment_fetch_all_of_it_only_once(new, reader):
    new.hold(7, data := os.urandom(3 * BLOCK_BYTES), age=5)
    for begin in (10, BLOCK_BYTES + 10, 2 * BLOCK_BYTES + 10):
        found = await content(reader.read_range("shop/a", begin, begin + 9))
        assert found == data[begin - 7 : begin + 2]
    assert new.sent < 2 * len(data) + BLOCK_BYTES
