"""Brokers without disks."""

import asyncio

import aiohttp
import pytest

import gazette
from gazette.broker.append import suspension
from gazette.broker.epochs import sweeping
from gazette.broker.replication.agreement import Agreement
from gazette.etcd.client import EtcdClient
from gazette.fragment.resets import STRIDE
from gazette.protocol import broker_pb2 as pb
from tests.broker.epochs.outage import JOURNAL, Outage
from tests.broker.load import metrics_of, stored
from tests.support.brokers import BrokerCluster
from tests.support.etcd import RealEtcd
from tests.support.waiting import eventually


@pytest.fixture
def outage(brokers, tmp_path):
    return Outage(brokers, tmp_path, disks=False)


async def keys(etcd, brokers):
    async with EtcdClient([etcd]) as client:
        return await client.get_prefix(f"/gazette/epochs-v1{brokers.prefix}#")


@pytest.mark.parametrize("groups", [["abc"], ["b", "c", "a"]], ids=["together", "in turn"])
async def test_other_brokers_go_on_after_a_clean_stop(outage, groups):
    await outage.begin()
    for names in groups:
        await outage.stop(names)
    await outage.start("def")
    await outage.check_resumed()


@pytest.mark.long
async def test_a_clean_stop_needs_no_etcd(tmp_path):
    with RealEtcd() as etcd:
        async with BrokerCluster(etcd.endpoint, tmp_path, lease=3) as brokers:
            outage = await Outage(brokers, tmp_path, disks=False, seal_patience=9).begin()
            etcd.kill()
            await outage.stop("abc")
            await asyncio.to_thread(etcd.start)
            await outage.start("def")
            await outage.check_resumed()


@pytest.mark.parametrize("size", [10, 100_000], ids=["in etcd", "in a note"])
async def test_an_append_that_followers_never_heard_was_agreed_is_kept(
    outage, size, tmp_path, monkeypatch
):
    await outage.begin()
    members = (response := await outage.answer(pb.OK)).header.route.members
    primary = members[response.header.route.primary].zone
    with monkeypatch.context() as patch:
        patch.setattr(Agreement, "reach", lambda *_: None)
        await outage.append(b"x" * size)
        for broker in outage.running.values():
            broker.broker._membership._lease.lose("the test says so")
            broker.broker._membership.exit()
        await outage.crash(primary)
        await outage.stop(list(outage.running))
    assert stored(tmp_path, JOURNAL) == b"one two "
    await outage.start("def")
    await outage.check_resumed()
    await outage.stop("def")
    assert stored(tmp_path, JOURNAL) == outage.content


@pytest.mark.long
@pytest.mark.parametrize("stores", [["file:///"], []], ids=["some stored", "nothing stored"])
async def test_a_journal_that_lost_its_brokers_names_them_until_it_is_reset(outage, stores):
    await outage.begin(stores=stores)
    await outage.crash("abc")
    await outage.start("def")
    assert (await outage.refusal()).endswith("broker-a, broker-b, broker-c")
    endpoint = outage.running["d"].endpoint
    series = f'gazette_journal_awaited_broker{{broker="broker-b",journal="{JOURNAL}"}}'
    assert (await metrics_of(endpoint))[series] == 1
    async with aiohttp.request("GET", f"{endpoint}/debug/status/overview") as page:
        assert "broker-a, broker-b" in (await page.json())["journals"]["rows"][0]["problem"]

    assert await outage.reset() == STRIDE
    assert series not in await metrics_of(endpoint)
    async with outage.calls() as calls:
        assert (await calls.append(JOURNAL, b"new")).commit.begin == STRIDE
    await outage.crash("def")
    await outage.start("ghi")
    assert "broker-d" in await outage.refusal()
    assert await outage.reset() == 2 * STRIDE


async def test_a_journal_that_waits_is_not_read_as_if_it_were_whole(outage):
    await outage.begin()
    await outage.crash("abc")
    await outage.start("def")
    await outage.refusal()
    topic = gazette.Topic.from_selector(f"name={JOURNAL}", dict)
    for broker in outage.running.values():
        async with gazette.AsyncClient(broker.endpoint) as client:
            with pytest.raises(gazette.DataError, match="may be on broker-a, broker-b, broker-c"):
                [message async for message in client.read(topic)]
        async with aiohttp.request("GET", f"{broker.endpoint}/{JOURNAL}") as response:
            assert (response.status, "broker-a" in await response.text()) == (409, True)


async def test_a_journal_keeps_its_fence_if_its_brokers_die_as_it_is_suspended(
    outage, tmp_path, monkeypatch
):
    rewrite, has_landed = suspension.rewrite, asyncio.Event()

    async def rewrite_and_hang(*arguments):
        await rewrite(*arguments)
        has_landed.set()
        await asyncio.Event().wait()

    await outage.begin()
    async with outage.calls() as calls:
        with monkeypatch.context() as patch:
            patch.setattr(suspension, "rewrite", rewrite_and_hang)
            call = await calls.begin(JOURNAL, b"", suspend=pb.AppendRequest.SUSPEND_NOW)
            await call.done_writing()
            await has_landed.wait()
        await eventually(lambda: stored(tmp_path, JOURNAL) == outage.content, "the upload")
        await outage.crash("abc")
    await outage.start("def")
    await outage.check_resumed()


async def test_a_journal_that_was_never_written_waits_for_nobody(outage):
    await outage.start("abc")
    async with outage.calls() as calls:
        await calls.create(JOURNAL, replication=3)
    await outage.answer(pb.OK)
    await outage.crash("abc")
    await outage.start("def")
    await outage.append(b"first")


async def test_no_seal_counts_once_a_broker_without_epochs_has_led(outage, etcd, brokers):
    await outage.begin()
    await outage.stop("abc")
    process = pb.ProcessSpec(id={"zone": "go", "suffix": "gopher"}, endpoint="http://127.0.0.1:1")
    async with EtcdClient([etcd]) as client:
        lease, _ = await client.grant(600)
        member = pb.BrokerSpec(process_spec=process, journal_limit=9).SerializeToString()
        await client.put(f"{brokers.prefix}/members/go#gopher", member, lease)
        await client.put(f"{brokers.prefix}/assign/{JOURNAL}#go#gopher#0", b"", lease)
        await outage.start("def")
        epochs = outage.running["d"].broker._epochs
        await eventually(lambda: not epochs.get(JOURNAL).members, "the epoch to be voided")
        await client.revoke(lease)
    assert await outage.refusal() == ""


@pytest.mark.parametrize(("dropped", "offset"), [(b"", 4), (b"two ", STRIDE)])
async def test_a_journal_created_again_needs_a_gap_only_if_bytes_were_dropped(
    outage, tmp_path, dropped, offset
):
    await outage.start("abc")
    epochs = outage.running["a"].broker._epochs
    async with outage.calls() as calls:
        await calls.create(JOURNAL, replication=3)
        for content in filter(None, [b"one ", dropped]):
            await outage.append(content)
        await eventually(lambda: stored(tmp_path, JOURNAL), "the first upload")
        await calls.apply(delete=JOURNAL, expect_mod_revision=-1)
        await eventually(lambda: len(epochs.seals(JOURNAL)) == 3, "the seals")
        await calls.create(JOURNAL, replication=3)
    await outage.refusal()
    assert await outage.reset() == offset


async def test_a_journal_created_again_over_an_empty_store_uses_no_offset_again(
    outage, etcd, brokers, monkeypatch
):
    async def make_again():
        await calls.apply(delete=JOURNAL, expect_mod_revision=-1)
        await eventually(has_aged, "the seals to be swept")
        await calls.create(JOURNAL, replication=3, stores=[])
        await outage.answer(pb.OK)

    async def has_aged():
        names = [held.key.partition("#")[2] for held in await keys(etcd, brokers)]
        return names == [f"journals/{JOURNAL}"] and not epochs.get(JOURNAL).members

    monkeypatch.setattr(sweeping, "DELETED_SECONDS", 0)
    await outage.start("abc")
    epochs = outage.running["a"].broker._epochs
    async with outage.calls() as calls:
        await calls.create(JOURNAL, replication=3, stores=[])
        await outage.append(b"one ")
        await make_again()
        assert (await calls.append(JOURNAL, b"two ")).commit.begin == STRIDE
        await make_again()
        assert (await calls.append(JOURNAL, b"three")).commit.begin == 2 * STRIDE


@pytest.mark.parametrize("is_made_twice", [False, True])
async def test_deleting_the_fragments_that_hold_up_a_journal_frees_no_offset(
    outage, tmp_path, is_made_twice
):
    await outage.start("a")
    async with outage.calls() as calls:
        await calls.create(JOURNAL)
        await outage.append(b"one ")
        await eventually(lambda: stored(tmp_path, JOURNAL), "the first upload")
        await calls.apply(delete=JOURNAL, expect_mod_revision=-1)
        await calls.create(JOURNAL)
        await outage.refusal()
        if is_made_twice:
            await calls.apply(delete=JOURNAL, expect_mod_revision=-1)
        for fragment in (tmp_path / JOURNAL).glob("*.gz"):
            fragment.unlink()
        if is_made_twice:
            await calls.create(JOURNAL)
        await outage.answer(pb.OK)
        assert (await calls.append(JOURNAL, b"two ")).commit.begin == STRIDE


async def test_a_deleted_journal_leaves_no_key(outage, etcd, brokers, monkeypatch):
    monkeypatch.setattr(sweeping, "DELETED_REMEMBERED", 0)
    monkeypatch.setattr(sweeping, "DELETED_SECONDS", 0)
    await outage.begin()
    await outage.stop("abc")
    assert any("#seals/" in held.key for held in await keys(etcd, brokers))
    await outage.start("d")
    async with outage.calls() as calls:
        await calls.apply(delete=JOURNAL, expect_mod_revision=-1)

    async def are_gone():
        return not await keys(etcd, brokers)

    await eventually(are_gone, "the sweep")


async def test_a_metric_gives_the_age_of_the_oldest_byte_that_is_not_stored(outage):
    await outage.begin()
    brokers = [each.broker for each in outage.running.values()]

    def age():
        """Not by HTTP, which adds up the brokers of every test in this process."""
        samples = (sample for broker in brokers for sample in broker._samples())
        return max(value for name, _, value in samples if "unstored_age" in name)

    for broker in brokers:
        broker._resolver.local_journals[JOURNAL].replica.first_commit_time -= 1000
    assert 1000 <= age() < 1100
    async with outage.calls() as calls:
        await calls.append(JOURNAL, suspend=pb.AppendRequest.SUSPEND_NOW)
    await eventually(lambda: age() < 100, "the upload")
