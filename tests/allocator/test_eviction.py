"""A witness in this process, and members whose port resets and refuses for one reason or another.

Leases are too long to run out, so a member that vanishes was evicted.
"""

import asyncio
import contextlib
import logging
import signal

import psutil
import pytest

from gazette.allocator import presence, tripwire, witness
from gazette.allocator.standing import Standing, with_standing
from gazette.errors import Unavailable
from gazette.etcd.operations import Delete, Put
from gazette.rpc.server import Server
from tests.allocator.test_keeper import WORKER, connected_keeper, worker
from tests.allocator.toy import READY, ToyMember, ToyScheme, process
from tests.support.ports import free_port
from tests.support.tls import Certificates
from tests.support.waiting import eventually

LEASE = 600


class Door:
    """A member's port as its peers see it, through a firewall that can start to reject."""

    def __init__(self):
        self._port = free_port()
        self.url = f"http://127.0.0.1:{self._port}"
        self.callers = []

    async def open(self):
        def admit(reader, writer):
            self.callers.append(writer)

        self._server = await asyncio.start_server(admit, "127.0.0.1", self._port)

    async def watched(self, by=1):
        await eventually(lambda: len(self.callers) >= by, "a witness to connect")

    def reset(self):
        while self.callers:
            self.callers.pop().transport.abort()

    def reject(self):
        self._server.close()
        self.reset()


@pytest.fixture
async def new_door():
    with contextlib.ExitStack() as stack:

        async def make():
            await (door := Door()).open()
            stack.callback(door.reject)
            return door

        yield make


@pytest.fixture
async def door(new_door):
    return await new_door()


@pytest.fixture
def logged(caplog, monkeypatch):
    monkeypatch.setattr(witness, "FIRST_REST_SECONDS", 0.01)
    caplog.set_level(logging.INFO, witness.__name__)
    return lambda words: caplog.text.count(words)


async def plant(view, name, url, standing=Standing.WATCHED, holding=""):
    """The keys that a dead member leaves behind. Returns its lease."""
    lease, _ = await view.etcd.grant(LEASE)
    value = ToyScheme().encode_member(process("z", name, url), 100, False)
    for item, slot in holding:
        await view.etcd.put(view.assignment_key(item, ("z", name), slot), READY, lease)
    value = with_standing(value, standing) if standing else value
    await view.wait_for(await view.etcd.put(view.member_key("z", name), value, lease))
    return lease


async def test_a_live_member_behind_a_rejecting_firewall_stays_however_busy(
    endpoint, view, door, logged, monkeypatch
):
    monkeypatch.setattr(witness, "ANSWER_SECONDS", 20)  # How soon it answers is for benchmarks.

    async def reject_and_hear_an_answer():
        answers = logged("answered")
        await door.watched()
        door.reject()
        await eventually(lambda: logged("answered") > answers or logged("evicted"))
        assert not logged("evicted") and view.members[WORKER].lease == lease
        await door.open()

    async with (
        worker(endpoint, view, LEASE, door.url) as member,
        ToyMember(endpoint, view.root, "b", ready=False).running(),
    ):
        keeper, lease = await connected_keeper(member), view.members[WORKER].lease
        keeper.suspend()
        try:
            await reject_and_hear_an_answer()  # From the worker.
        finally:
            keeper.resume()

        member.terminate()  # It drains until b is ready, which is never.
        await eventually(lambda: view.members[WORKER].exiting)
        await reject_and_hear_an_answer()

        member.stdin.write(b"%d\n" % LEASE)  # Holds the GIL.
        await reject_and_hear_an_answer()

        member.send_signal(signal.SIGSTOP)
        await reject_and_hear_an_answer()
        assert view.members[WORKER].exiting


async def test_silence_or_a_reset_alone_is_no_evidence_and_a_wrong_guess_is_not_repeated(
    endpoint, view, door, logged
):
    async with (
        worker(endpoint, view, LEASE, door.url) as member,
        ToyMember(endpoint, view.root, "b").running() as b,
    ):
        frozen, old = (
            [psutil.Process(member.pid), await connected_keeper(member)],
            view.members[WORKER],
        )
        try:
            for each in frozen:
                each.suspend()
            for _ in range(3):
                await door.watched()
                door.reset()
            await door.watched()
            assert (await view.etcd.get(old.key)).mod_revision == old.mod_revision

            door.reject()  # Now nothing tells it from a dead one.
            await eventually(lambda: b.slots() == dict.fromkeys("wxyz", 0))
            assert logged("evicted") == 1
            await door.open()
        finally:
            frozen[0].resume()
            with contextlib.suppress(psutil.NoSuchProcess):  # The worker ends its old keeper.
                frozen[1].resume()
        await eventually(lambda: len(b.view.assigned_to(*WORKER)) == 4)
        again = b.view.members[WORKER]
        assert again.lease != old.lease and again.standing == Standing.EXEMPT
        assert not door.callers


async def test_an_exemption_ends(endpoint, view, door, monkeypatch):
    monkeypatch.setattr(presence, "EXEMPT_LEASES", 0.5 / LEASE)
    a, b = (
        ToyMember(endpoint, view.root, n, lease=LEASE, url=u)
        for n, u in [("a", door.url), ("b", None)]
    )
    async with a.running():
        await a.membership.joined()
        old = a.view.members[a.id]
        await view.etcd.revoke(old.lease)
        await eventually(lambda: view.members.get(a.id, old).lease != old.lease)
        async with b.running():
            await door.watched()


async def test_a_question_to_one_incarnation_does_not_evict_the_next_on_its_port(
    endpoint, view, door, logged, monkeypatch
):
    old = await plant(view, "a", door.url)
    b, restarted = ToyMember(endpoint, view.root, "b"), []
    send = b.view.etcd.txn

    async def restart_just_before_the_verdict(checks, ops, otherwise=()):
        is_verdict = ops == [Delete(view.member_key("z", "a"))]
        if is_verdict:
            await view.etcd.revoke(old)
            await door.open()
            lease = await plant(view, "a", door.url)
        result = await send(checks, ops, otherwise)
        restarted.extend([lease] if is_verdict else [])
        return result

    monkeypatch.setattr(b.view.etcd, "txn", restart_just_before_the_verdict)
    async with b.running():
        await door.watched()
        door.reject()
        (lease,) = await eventually(lambda: restarted)
        assert (await view.etcd.get(view.member_key("z", "a"))).lease == lease
        await door.watched()
        assert not logged("evicted")


@pytest.mark.parametrize("change", ["survivor unassigned", "suspect assigned", "item resumed"])
async def test_a_member_that_gets_a_last_replica_just_before_the_verdict_stays(
    endpoint, view, door, logged, monkeypatch, change
):
    """The other members lead no allocation, and an item of no replicas keeps nothing in them."""
    await view.etcd.put(view.item_key("y"), b"0")
    lease = await plant(view, "a", door.url, holding=[("w", 0), ("y", 0)])
    await plant(view, "other", "unix:///socket", Standing.ALOOF, holding=[("w", 1)])
    b = ToyMember(endpoint, view.root, "b", lives_in_replicas=bool)
    send, changes = (
        b.view.etcd.txn,
        {
            "survivor unassigned": Delete(view.assignment_key("w", ("z", "other"), 1)),
            "suspect assigned": Put(view.assignment_key("x", ("z", "a"), 0), READY, lease),
            "item resumed": Put(view.item_key("y"), b"1"),
        },
    )

    async def change_just_before_the_verdict(checks, ops, otherwise=()):
        if ops == [Delete(view.member_key("z", "a"))] and change in changes:
            await send([], [changes.pop(change)])
        return await send(checks, ops, otherwise)

    monkeypatch.setattr(b.view.etcd, "txn", change_just_before_the_verdict)
    async with b.running():
        await door.watched()
        door.reject()
        await eventually(lambda: logged("last replica") or logged("evicted"))
        assert change not in changes and not logged("evicted")


async def test_an_eviction_whose_reply_is_lost_still_frees_the_assignments(
    endpoint, view, door, monkeypatch
):
    await plant(view, "a", door.url, holding=[("w", 0)])
    b = ToyMember(endpoint, view.root, "b")
    send = b.view.etcd.txn

    async def lose_the_reply_to_the_verdict(checks, ops, otherwise=()):
        result = await send(checks, ops, otherwise)
        if ops == [Delete(view.member_key("z", "a"))]:
            raise Unavailable("the reply was lost")
        return result

    monkeypatch.setattr(b.view.etcd, "txn", lose_the_reply_to_the_verdict)
    async with b.running():
        await door.watched()
        door.reject()
        await eventually(lambda: b.slots().get("w") == 0, "b to take over")


async def test_a_go_member_is_not_dialled_nor_one_questioned_that_was_never_reached(
    endpoint, view, new_door, logged
):
    go, walled, dead = [await new_door() for _ in range(3)]
    walled.reject()
    async with ToyMember(endpoint, view.root, "b").running() as b:
        await b.membership.joined()
        await plant(view, "go", go.url, Standing.ALOOF)
        await plant(view, "walled", walled.url)
        await plant(view, "dead", dead.url)
        await dead.watched()
        dead.reject()
        await eventually(lambda: ("z", "dead") not in view.members)
        assert not go.callers and ("z", "go") in view.members
        assert view.members["z", "walled"].standing == Standing.WATCHED


async def test_a_tripwire_troubles_no_tls_server_and_trips_when_it_goes(
    tmp_path, caplog, monkeypatch
):
    monkeypatch.setattr(tripwire, "_RENEW_SECONDS", 0.01)
    server = Server("127.0.0.1", 0, security=Certificates(tmp_path).server())
    connect, connections = asyncio.open_connection, []

    async def hold_the_third_connection(*address):
        connections.append(await connect(*address))
        if len(connections) == 3:
            monkeypatch.setattr(tripwire, "_RENEW_SECONDS", LEASE)
        return connections[-1]

    monkeypatch.setattr(asyncio, "open_connection", hold_the_third_connection)
    await server.start()
    try:
        wire = asyncio.create_task(tripwire.tripped("localhost", server.port))
        await eventually(lambda: len(connections) == 3)
        assert not wire.done()
    finally:
        await server.stop(0)
    await eventually(wire.done)
    assert wire.result() is None
    assert not [record for record in caplog.records if record.name.startswith("gazette")]


async def test_of_two_that_hold_an_items_only_replicas_one_stays(endpoint, view, new_door, logged):
    doors = [await new_door() for _ in range(2)]
    for slot, door in enumerate(doors):  # The first leads, so nothing is assigned anew.
        await plant(view, f"m{slot}", door.url, holding=[("w", slot)])
    b = ToyMember(endpoint, view.root, "b", ready=False, lives_in_replicas=lambda spec: True)
    async with b.running():
        for door in doors:
            await door.watched()
        for door in doors:
            door.reject()
        await eventually(lambda: logged("last replica") + logged("evicted") == 2)
        assert logged("evicted") == 1
