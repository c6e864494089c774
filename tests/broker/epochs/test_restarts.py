"""A broker that returns on its disk waits for nothing, and does nothing, that it need not."""

import gc
import weakref

import pytest

from gazette.allocator import witness
from gazette.allocator.membership import Membership
from gazette.broker import service
from gazette.broker.epochs.leftovers import Leftovers
from gazette.broker.spool.folder import SpoolFolder
from gazette.protocol import broker_pb2 as pb
from tests.broker.epochs.outage import JOURNAL, Outage
from tests.broker.load import stored
from tests.support.waiting import eventually


@pytest.mark.parametrize("names", ["abcd", "efgh"], ids=["same ids", "new ids"])
async def test_no_lease_has_to_run_out_after_a_power_cut(brokers, tmp_path, monkeypatch, names):
    async def leave_the_lease(*_):
        pass

    monkeypatch.setattr(witness, "PREDECESSOR_ANSWER_SECONDS", 0)
    outage = Outage(brokers, tmp_path, disks=True, lease=3600)
    # The oldest leads the allocation, and this one has no spool to be known by.
    options = {"spool_folder": outage.folder("d"), "limit": 0, "lease": 3600}
    spare = await brokers.start("d", id="broker-d", **options)
    await outage.begin()
    outage.running["d"] = spare
    with monkeypatch.context() as patch:
        patch.setattr(Membership, "_give_up", leave_the_lease)
        await outage.crash("abcd")
    for old, new in zip("abcd", names, strict=True):
        outage.folder(old).rename(outage.folder(new))
    await outage.start(names)
    await outage.check_resumed()


async def test_a_broker_that_has_taken_the_id_since_is_left_alone(brokers, tmp_path, monkeypatch):
    monkeypatch.setattr(witness, "PREDECESSOR_ANSWER_SECONDS", 3)
    outage = await Outage(brokers, tmp_path, disks=True).begin()
    await outage.crash("a")
    outage.folder("a").rename(outage.folder("d"))
    await outage.start("a")
    view = outage.running["a"].broker._view
    before = view.members["a", "broker-a"]
    await outage.start("d")
    await outage.check_resumed()
    after = view.members[before.id]
    assert after.lease == before.lease
    assert after.mod_revision > before.mod_revision, "it was never asked"


async def test_a_tail_moves_to_the_new_spools_and_the_old_files_are_freed(
    brokers, tmp_path, monkeypatch
):
    outage = await Outage(brokers, tmp_path, disks=True, stamp_seconds=3600).begin()
    await eventually(lambda: stored(tmp_path, JOURNAL), "the first upload")
    await outage.crash("abc")
    monkeypatch.setattr(service, "COMPANY_SECONDS", 3600)
    old, add = weakref.WeakSet(), Leftovers.add
    with monkeypatch.context() as patch:
        patch.setattr(Leftovers, "add", lambda *given: (old.update(given[1].files), add(*given)))
        await outage.start("abc")
    await outage.answer(pb.OK)
    await eventually(lambda: (gc.collect(), not old)[1], "the old files to be closed")
    assert stored(tmp_path, JOURNAL) == b"one "
    await outage.crash("abc")
    for name in "abc":
        [left] = (folder := SpoolFolder(outage.folder(name))).open()
        assert (b"".join(left.chunks(4, 8)), left.can_vouch) == (b"two ", True)
        await folder.close()
    await outage.start("ceb")
    await outage.check_resumed()


async def test_a_tail_is_stored_at_once_if_brokers_are_lacking(brokers, tmp_path, monkeypatch):
    monkeypatch.setattr(service, "COMPANY_SECONDS", 0)
    outage = await Outage(brokers, tmp_path, disks=True, stamp_seconds=3600).begin()
    await outage.crash("abc")
    await outage.start("a")
    await eventually(lambda: stored(tmp_path, JOURNAL) == outage.content, "the tail's upload")


async def test_replicas_that_hold_nothing_can_vouch_for_that(brokers, tmp_path):
    outage = Outage(brokers, tmp_path, disks=True)
    await outage.start("abc")
    async with outage.calls() as calls:
        await calls.create(JOURNAL, replication=3)
    await outage.answer(pb.OK)
    await outage.crash("abc")
    for name in "abc":
        [left] = (folder := SpoolFolder(outage.folder(name))).open()
        await folder.close()
        assert (left.end, left.can_vouch) == (0, True)
