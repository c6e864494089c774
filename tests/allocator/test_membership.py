"""Members in this process, on a real etcd."""

import pytest

from gazette.allocator.membership import Membership
from gazette.errors import InvalidInput, Unavailable
from gazette.etcd.embedded.server import EmbeddedEtcd
from gazette.etcd.operations import Delete, Put
from tests.allocator.toy import ToyMember, process
from tests.support.etcd import Relay
from tests.support.waiting import eventually

ALL_PRIMARY = dict.fromkeys("wxyz", 0)


def half_primary(member):
    held = member.membership.local_assignments().values()
    return sorted(a.slot for a in held if a.value) == [0, 0, 1, 1]


async def test_members_join_share_the_work_and_hand_it_over_as_they_exit(endpoint, view):
    a, b, c = (ToyMember(endpoint, view.root, name, ready=name != "c") for name in "abc")
    async with a.running():
        await eventually(lambda: a.slots() == ALL_PRIMARY)
        async with b.running():
            await eventually(lambda: half_primary(a) and half_primary(b))
            async with c.running():
                await c.membership.joined()
                await a.view.wait_for(c.view.revision)
                a.membership.exit()
                await eventually(lambda: len(c.slots()) == 4)
                assert not a.run.done() and len(a.slots()) == 4

                c.ready = True
                await a.run
                await eventually(lambda: half_primary(b) and half_primary(c))
                b.membership.exit()  # Nobody could replace it, so it does not wait.
                await b.run
                await eventually(lambda: c.slots() == ALL_PRIMARY)
                c.membership.exit()
                await c.run
    assert len(await view.etcd.get_prefix(view.root)) == 4


async def test_members_that_return_together_share_the_primaries_from_the_start(endpoint, view):
    a, b = (ToyMember(endpoint, view.root, name, company_seconds=600) for name in "ab")
    led = set()
    view.observe(lambda _: led.update(i for i, x in view.assigned_to(*a.id).items() if not x.slot))
    async with a.running():
        await a.membership.joined()
        async with b.running():
            await eventually(lambda: half_primary(a) and half_primary(b))
            await view.wait_for(a.view.revision)
            assert len(led) == 2


async def test_a_leader_whose_company_does_not_come_goes_on_alone(endpoint, view):
    async with ToyMember(endpoint, view.root, "a", company_seconds=0.05).running() as a:
        await eventually(lambda: a.slots() == ALL_PRIMARY)


async def test_a_cancelled_leader_leaves_at_once_and_the_next_takes_over(endpoint, view):
    a, b = (ToyMember(endpoint, view.root, name, lease=600) for name in "ab")
    async with a.running():
        await a.membership.joined()
        async with b.running():
            await eventually(lambda: half_primary(b))
            a.run.cancel()
            await eventually(lambda: b.slots() == ALL_PRIMARY)
            assert b.view.route_of("w").endpoints == ["unix:///b"]


@pytest.mark.parametrize("how", ["revoke its lease", "delete its key"])
async def test_a_member_that_is_thrown_out_drops_its_work_and_rejoins(endpoint, view, how):
    async with ToyMember(endpoint, view.root, "a", lease=600).running() as a:
        await eventually(lambda: a.slots() == ALL_PRIMARY)
        old, dropped = a.view.members[a.id], set()
        a.membership.observe(lambda ids: dropped.update(ids - set(a.slots())))
        if how == "revoke its lease":
            await view.etcd.revoke(old.lease)
        else:
            await view.etcd.txn([], [Delete(old.key)])
        await eventually(lambda: dropped == set("wxyz") and a.slots() == ALL_PRIMARY)
        assert a.view.members[a.id].lease != old.lease


async def test_a_member_cut_off_drops_its_work_by_its_own_clock(endpoint, view):
    async with Relay(endpoint) as link:
        a = ToyMember(link.endpoint, view.root, "a", lease=2)
        async with a.running():
            await eventually(lambda: a.slots() == ALL_PRIMARY)
            told = []
            a.membership.observe(told.append)
            link.refusing = True
            link.cut()
            await eventually(lambda: a.id not in view.members)
            assert a.slots() == {} and len(a.view.assigned_to(*a.id)) == 4
            await eventually(lambda: told and told[-1] == set("wxyz"))
            link.refusing = False
            await eventually(lambda: a.slots() == ALL_PRIMARY)


@pytest.mark.parametrize("request_holds", [b"/members/zone-a#a", b"/assign/"])
async def test_a_lost_reply_costs_neither_the_lease_nor_the_work(endpoint, view, request_holds):
    async with Relay(endpoint) as link:
        link.lose_reply_to = request_holds
        leases = set()
        view.observe(lambda _: leases.update(member.lease for member in view.members.values()))
        async with ToyMember(link.endpoint, view.root, "a", lease=600).running() as a:
            await view.etcd.put(view.item_key("w"), b"2")
            await eventually(lambda: link.cuts)
            await view.etcd.put(view.item_key("later"), b"1")
            await eventually(lambda: a.slots() == {**ALL_PRIMARY, "later": 0})
            assert len(leases) == 1


async def test_a_batch_that_arrives_after_its_timeout_cannot_commit(endpoint, view, monkeypatch):
    a, delayed = ToyMember(endpoint, view.root, "a"), []
    send = a.view.etcd.txn

    async def delay_the_first_assignments(checks, ops, otherwise=()):
        if not delayed and "/assign/" in ops[0].key:
            delayed.append((checks, ops))
            raise Unavailable("timed out")
        return await send(checks, ops, otherwise)

    monkeypatch.setattr(a.view.etcd, "txn", delay_the_first_assignments)
    async with a.running():
        await eventually(lambda: a.slots() == ALL_PRIMARY)
        assert not (await view.etcd.txn(*delayed[0])).succeeded


async def test_a_deleted_assignment_comes_back_as_a_new_one(endpoint, view):
    async with ToyMember(endpoint, view.root, "a", ready=False).running() as a:
        old = await eventually(lambda: a.membership.local_assignments().get("w"))
        seen = []
        a.membership.observe(lambda _: seen.append(a.membership.local_assignments().get("w")))
        await view.etcd.txn([], [Delete(old.key)])
        await eventually(lambda: len(seen) == 2)
        assert seen[0] is None and seen[1].create_revision > old.create_revision


async def test_a_second_process_with_the_same_id_waits_and_says_why(endpoint, view, caplog):
    first, second = (ToyMember(endpoint, view.root, "a") for _ in range(2))
    async with first.running():
        await eventually(lambda: first.slots() == ALL_PRIMARY)
        async with second.running():
            await eventually(lambda: "another process has that id" in caplog.text)
            assert second.slots() == {}
            first.membership.exit()
            await eventually(lambda: second.slots() == ALL_PRIMARY)


async def test_a_member_rejoins_a_restarted_embedded_server(tmp_path):
    server = EmbeddedEtcd(tmp_path / "etcd.db")
    await server.start()
    async with ToyMember(server.endpoint, "/r", "a", lease=600).running() as a:
        await a.view.etcd.txn([], [Put(a.view.item_key("w"), b"1")])
        old = await eventually(lambda: a.membership.local_assignments().get("w"))
        await server.stop()
        await server.start()
        await eventually(lambda: a.membership.local_assignments().get("w", old).lease != old.lease)
    await server.stop()


@pytest.mark.parametrize("zone", ["", "two words", "a#b"])
async def test_an_id_that_would_break_the_keys_is_refused(view, zone):
    with pytest.raises(InvalidInput, match="zone"):
        Membership(view, process(zone, "a"), 1, 10)
