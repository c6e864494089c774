"""A commit that reached only one replica reaches them all, without the store."""

import errno
import os

import grpc
import pytest

from gazette.errors import Unavailable
from gazette.protocol import broker_pb2 as pb
from tests.broker.routes import JOURNAL, Route


@pytest.mark.parametrize("holder", ["primary", "peer"])
async def test_every_replica_gets_a_commit_that_only_one_holds(brokers, holder):
    async with Route.of(brokers, 3, stores=()) as route:
        lone = route.members[holder == "peer"]
        registers = pb.LabelSet(labels=[{"name": "author", "value": "lone"}])
        await commit_on(route, [lone], stranded := os.urandom(2_500_000), registers)

        assert (await route.append(lone, b" three")).registers == registers
        for member in route.members:
            await member.calls.content(JOURNAL)  # Waits for the word that all have the last append.
            held = await member.calls.content(JOURNAL, held_only=True)
            assert held == b"one two " + stranded + b" three"


async def commit_on(route, members, content, registers=None):
    """As if the stream had broken once the commit had reached these replicas."""
    primary = route.members[0].local
    async with primary.turn:
        primary.pipeline.abort(Unavailable("the stream broke"))
        for replica in (member.replica for member in members):
            replica.claim(writer := object())
            await replica.add(writer, content, 0, None)
            assert replica.spool.propose(replica.spool.extended(), registers or pb.LabelSet())
            replica.release(writer)


def fill_disk(member):
    def write(position, content):
        raise OSError(errno.ENOSPC, "No space left on device")

    member.replica.write = write


async def test_a_replica_that_missed_the_first_append_is_not_taken_for_a_new_one(brokers):
    async with Route.of(brokers, 3, content=(), stores=()) as route:
        primary, follower, _ = route.members
        await commit_on(route, [primary, follower], b"first")
        await route.append(primary)
        for member in route.members:
            await member.calls.content(JOURNAL)
            assert await member.calls.content(JOURNAL, held_only=True) == b"first"


async def test_a_primary_with_a_full_disk_does_not_move_on_without_a_peer_s_bytes(brokers):
    async with Route.of(brokers, 3, stores=()) as route:
        primary, holder, _ = route.members
        fill_disk(primary)
        await commit_on(route, [holder], b"three")
        with pytest.raises(grpc.RpcError, match="needs room or must be stopped"):
            await primary.calls.append(JOURNAL)
        assert [member.replica.write_head for member in route.members] == [8, 8, 8]

        del primary.replica.write
        assert (await route.append(primary)).commit.end == 13
        assert await primary.calls.content(JOURNAL, held_only=True) == b"one two three"


async def test_a_primary_that_leaves_with_a_full_disk_passes_a_peer_s_bytes_on(brokers):
    async with Route.of(brokers, 3, stores=()) as route:
        primary, holder, other = route.members
        fill_disk(primary)
        await commit_on(route, [holder], b"three")
        newcomer = await route.start()
        await primary.running.stop()
        for member in (holder, other, newcomer):
            await member.calls.content(JOURNAL)
            assert await member.calls.content(JOURNAL, offset=8, held_only=True) == b"three"
