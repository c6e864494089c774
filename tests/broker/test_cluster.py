"""Clusters on real etcd, under load, that lose and gain brokers."""

import asyncio
import contextlib

import pytest

from gazette.etcd.client import EtcdClient
from gazette.protocol import broker_pb2 as pb
from tests.broker.calls import Calls
from tests.broker.load import Load, stored
from tests.support.brokers import BrokerProcess
from tests.support.waiting import eventually


@pytest.fixture
def spawn(etcd, brokers, tmp_path):
    with contextlib.ExitStack() as stack:

        async def spawn(zone, *flags):
            process = BrokerProcess(
                etcd, tmp_path, "--etcd.lease=60s", *flags, prefix=brokers.prefix, zone=zone
            )
            stack.push(process.launch())
            await asyncio.to_thread(process.start)
            return process

        yield spawn


async def revoke(etcd, brokers, zone=""):
    async with EtcdClient([etcd]) as client:
        members = await client.get_prefix(f"{brokers.prefix}/members/{zone}")
        await asyncio.gather(*(client.revoke(member.lease) for member in members))


async def primary_zones(load):
    return {j.route.members[j.route.primary].zone for j in await load.client.list("")}


async def test_killing_one_of_two_zones_loses_no_acknowledged_byte(brokers, spawn, tmp_path):
    # One of them leads the allocation. Their leases outlast the test: they have to be evicted.
    doomed = await asyncio.gather(*(spawn("a", "--etcd.lease=10m") for _ in range(2)))
    survivors = [await brokers.start("b"), await brokers.start("b")]
    async with Load.on(survivors[0].endpoint, 4, replication=2) as load:
        assert "a" in await primary_zones(load)
        await load.progress()
        for process in doomed:
            process.kill(machine=True)
        await load.progress()
        assert await primary_zones(load) == {"b"}
    await load.check_served(survivors[1].endpoint)
    await asyncio.gather(*(survivor.stop() for survivor in survivors))
    load.check_stored(tmp_path)


@pytest.mark.long
async def test_a_frozen_broker_is_replaced_and_does_no_harm_on_waking(
    etcd, brokers, spawn, tmp_path
):
    frozen, door = await spawn("a"), await brokers.start("b")
    async with Load.on(door.endpoint, 4, replication=2) as load:
        assert await primary_zones(load) == {"a", "b"}  # It is a primary, and also a peer.
        other = await brokers.start("b")
        frozen.freeze()
        await revoke(etcd, brokers, "a#")  # As its expiry would, without the wait.
        await load.progress()
        frozen.resume()

        async def has_rejoined():
            return any(j.route.members[0].zone == "a" for j in await load.client.list(""))

        await eventually(has_rejoined, "the woken broker to be given journals")
        await load.progress()
    assert await asyncio.to_thread(frozen.stop) == 0
    await load.check_served(door.endpoint)
    await asyncio.gather(door.stop(), other.stop())
    load.check_stored(tmp_path)


async def test_restarts_and_scaling_lose_nothing_and_surface_no_error(brokers, tmp_path):
    door = await brokers.start(limit=0)  # Stands in for a load balancer.
    running = [await brokers.start(zone) for zone in "aab"]
    async with Load.on(door.endpoint, 4, replication=2) as load:
        for index, old in enumerate(running):
            await old.stop()
            running[index] = await brokers.start(old.config.zone, id=old.id)
            await load.progress()
        running += [await brokers.start(zone) for zone in "ab"]
        await load.progress()
        await asyncio.gather(*(old.stop() for old in running[:3]))
        await load.progress()
    await load.check_served(door.endpoint)
    await asyncio.gather(*(last.stop() for last in running[3:]))
    load.check_stored(tmp_path)


async def test_revoking_every_lease_loses_nothing_and_needs_nobody(etcd, brokers, tmp_path):
    running = [await brokers.start(zone, seal_patience=30) for zone in "abc"]
    async with Load.on(running[0].endpoint, 2, replication=3) as load:
        for _ in range(2):
            await revoke(etcd, brokers)
            await load.progress()
    await load.check_served(running[0].endpoint)
    await asyncio.gather(*(broker.stop() for broker in running))
    load.check_stored(tmp_path)


@pytest.mark.long
async def test_a_stalled_proxied_read_holds_up_neither_others_nor_an_exit(brokers, spawn, tmp_path):
    holder, exiting = await asyncio.gather(
        brokers.start(limit=1), spawn("local", "--broker.limit=1")
    )
    async with Calls(exiting.endpoint) as calls, Calls(holder.endpoint) as direct:
        names = [await calls.create(n, codec=pb.NONE, length=1 << 30) for n in ("one/j", "two/j")]
        primaries = {(await calls.append(n)).header.process_id.suffix: n for n in names}
        large, own = primaries[holder.id], primaries[exiting.id]
        await direct.append(large, *100 * [bytes(1 << 20)])
        for line in (b"first\n", b"only in the spool\n"):
            await calls.append(own, line)
        stalled = calls.stub.Read(pb.ReadRequest(journal=large))
        assert (await stalled.read()).write_head == 100 << 20

        assert (await calls.append(large, b"tail")).status == pb.OK
        assert await calls.content(large, offset=100 << 20) == b"tail"
        exiting.process.terminate()
        await eventually(lambda: exiting.process.poll() is not None, "the exit")
        assert exiting.process.returncode == 0
        assert stored(tmp_path, own) == b"first\nonly in the spool\n"
