"""Appends that are too fast, too slow or too late."""

import asyncio
import hashlib
import os

import grpc
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gazette.broker.append.body import READ_AHEAD_BYTES
from gazette.broker.append.rules import WRITERS_REMEMBERED, Attempts, RateLimit, lowest_rate
from gazette.fragment.names import Fragment
from gazette.protocol import broker_pb2 as pb
from tests.broker.calls import Calls
from tests.support.waiting import DEADLINE


def test_credit_starts_at_one_second_and_stops_at_ten():
    limit = RateLimit()
    assert [limit.charge(100, 100, now=0) for _ in range(3)] == [0, 1, 2]
    assert limit.charge(1100, 100, now=1000) == 1
    limit.forgive()
    assert limit.charge(50, 100, now=1000) == 0.5
    assert limit.charge(10**9, 0, now=1000) == 0
    assert [lowest_rate(0, 0), lowest_rate(0, 5), lowest_rate(7, 5)] == [0, 5, 5]


@given(st.lists(st.tuples(st.integers(1, 5000), st.floats(0, 3))))
def test_no_pattern_of_chunks_exceeds_the_rate(chunks):
    limit, now, total = RateLimit(), 0.0, 0
    for size, pause in chunks:
        now += limit.charge(size, 100, now)
        total += size
        assert total <= 100 * (now + 1) + 1e-6
        now += pause


def test_only_the_most_recent_writers_are_remembered():
    attempts = Attempts()
    for writer in range(1, WRITERS_REMEMBERED + 2):
        assert attempts.admit(writer, 5)
        assert not attempts.admit(1, 4)
    assert not attempts.admit(3, 4)
    assert attempts.admit(2, 4)


async def test_a_copy_that_lands_after_its_retry_is_refused(calls, name):
    await calls.create(name)
    late = await calls.begin(name, b"copy ", writer=7, attempt=1)
    await calls.append(name, b"retry ", writer=7, attempt=2)
    await late.write(pb.AppendRequest())
    await late.done_writing()
    with pytest.raises(grpc.RpcError, match="late copy"):
        await late
    await calls.append(name, b"other ", writer=8, attempt=1)
    await calls.append(name, b"plain")
    assert await calls.content(name) == b"retry other plain"


async def test_chunks_past_the_rate_are_delayed(calls, name):
    await calls.create(name, max_append_rate=1000)
    response = await calls.append(name, bytes(600), bytes(600))
    assert (response.commit.end, response.total_chunks) == (1200, 3)
    assert (await calls.append(name, bytes(1), bytes(1))).status == pb.OK
    await calls.create(f"{name}b", max_append_rate=1000)
    assert (await calls.append(f"{name}b", bytes(1100))).delayed_chunks == 1


async def test_a_hand_over_lifts_the_rate_for_the_append_that_it_waits_for(brokers):
    first = await brokers.start(max_append_rate=1)
    async with Calls(first.endpoint) as calls, asyncio.timeout(DEADLINE):
        await calls.append(await calls.create("slow/journal"))
        crawling = await calls.begin("slow/journal", bytes(10_000), b"")
        await crawling.done_writing()
        await brokers.start(max_append_rate=1)
        await first.stop()
        assert (await crawling).delayed_chunks == 1


async def test_a_large_append_that_stalls_steps_aside_and_then_lands_whole(brokers):
    running = [await brokers.start(zone, append_patience=600) for zone in "ab"]
    start, rest = os.urandom(12 * READ_AHEAD_BYTES), os.urandom(3 * READ_AHEAD_BYTES)
    async with Calls(running[0].endpoint) as calls, asyncio.timeout(DEADLINE):
        name = await calls.create("some/journal", replication=2, codec=pb.NONE)
        header = (await calls.append(name, b"first ")).header
    async with Calls(header.route.endpoints[header.route.primary]) as calls:
        stalled = await calls.begin(name, start[:1_000_000], start[1_000_000:])
        quick = [(await calls.append(name, b"quick ")).status for _ in range(5)]
        assert quick == [pb.OK] * 5
        for content in (rest, b""):
            await stalled.write(pb.AppendRequest(content=content))
        await stalled.done_writing()
        commit = Fragment.from_proto((await stalled).commit)
    assert (commit.begin, commit.sum) == (36, hashlib.sha1(start + rest).digest())
    for broker in running:
        async with Calls(broker.endpoint) as calls:
            assert await calls.content(name) == b"first " + 5 * b"quick " + start + rest


async def test_a_message_past_the_limit_is_refused_and_rolls_back(calls, name):
    await calls.create(name)
    with pytest.raises(grpc.RpcError):
        await calls.append(name, b"small", bytes(4 << 20 | 1))
    assert (await calls.append(name, b"next")).commit.begin == 0
