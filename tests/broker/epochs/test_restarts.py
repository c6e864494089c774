"""A broker that returns on its disk does not wait for the lease of its earlier run."""

import pytest

from gazette.allocator import witness
from gazette.allocator.membership import Membership
from tests.broker.epochs.outage import Outage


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
