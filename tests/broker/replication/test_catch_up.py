"""A commit that reached only one replica reaches them all, without the store."""

import os

import pytest

from gazette.errors import Unavailable
from gazette.protocol import broker_pb2 as pb
from tests.broker.calls import Calls
from tests.support.waiting import eventually

JOURNAL = "some/journal"


@pytest.mark.parametrize("holder", ["primary", "peer"])
async def test_every_replica_gets_a_commit_that_only_one_holds(brokers, holder):
    running = [await brokers.start(zone) for zone in "abc"]
    async with Calls(running[0].endpoint) as calls:
        await calls.create(JOURNAL, replication=3, stores=())

        async def is_replicated():
            return (await calls.append(JOURNAL)).status == pb.OK

        await eventually(is_replicated, "three replicas")
        await calls.append(JOURNAL, b"one ")
        await calls.append(JOURNAL, b"two ")
        hosted = [each.broker._resolver.local_journals[JOURNAL] for each in running]
        primary, peer, _ = sorted(hosted, key=lambda local: local.pipeline is None)

        lone = (primary if holder == "primary" else peer).replica
        registers = pb.LabelSet(labels=[{"name": "author", "value": "lone"}])
        async with primary.turn:
            primary.pipeline.abort(Unavailable("the stream broke"))
            lone.claim(writer := object())
            await lone.add(writer, stranded := os.urandom(2_500_000), 0, None)
            assert lone.spool.propose(lone.spool.extended(), registers)
            lone.release(writer)

        assert (await calls.append(JOURNAL, b" three")).registers == registers
    for broker in running:
        async with Calls(broker.endpoint) as calls:
            held = await calls.content(JOURNAL, do_not_proxy=True)
        assert held == b"one two " + stranded + b" three"
