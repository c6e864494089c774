"""Brokers with --broker.dir."""

import asyncio
import hashlib
import os
import shutil
import threading

import grpc
import pytest

from gazette.broker import proxy
from gazette.broker.epochs import leftovers, records
from gazette.broker.reading import heads
from gazette.broker.spool import disk, persister
from gazette.broker.spool.durable import CONTENT_START
from gazette.broker.spool.folder import SpoolFolder
from gazette.errors import InvalidInput
from gazette.fragment.names import Fragment
from gazette.fragment.resets import STRIDE
from gazette.fragment.stores import Stores, write_fragment
from gazette.protocol import broker_pb2 as pb
from tests.broker.calls import Calls
from tests.broker.epochs.outage import ANN, JOURNAL, Outage
from tests.broker.load import stored
from tests.support.brokers import BrokerCluster
from tests.support.waiting import DEADLINE, eventually


@pytest.fixture
async def outage(brokers, tmp_path):
    return await Outage(brokers, tmp_path, disks=True).begin()


def fail(*_):
    raise OSError("made to fail")


def replica_of(outage, name):
    return outage.running[name].broker._resolver.local_journals[JOURNAL].replica


def spools(outage, name):
    return sorted(outage.folder(name).glob("*.spool"))


async def test_one_disk_is_enough_wherever_it_turns_up_and_late_ones_harm_nothing(outage, tmp_path):
    await outage.crash("abc")
    outage.folder("b").rename(outage.folder("d"))
    await outage.start("efd")
    await outage.check_resumed()
    await outage.start("ac")
    await outage.append(b"more ")
    await outage.stop(list(outage.running))
    assert stored(tmp_path, JOURNAL) == outage.content
    assert not any(spools(outage, name) for name in "acdef")


async def test_a_disk_of_an_earlier_route_vouches_for_nothing(outage):
    await outage.crash("a")
    await outage.start("d")
    await outage.append(b"three ")
    await outage.crash("bcd")
    await outage.start("aef")
    assert (await outage.refusal()).endswith("broker-b, broker-c, broker-d")
    await outage.start("d")
    await outage.check_resumed()


async def test_the_first_to_fail_still_counts_if_nothing_was_appended_since(outage):
    await outage.crash("a")
    await outage.answer(pb.INSUFFICIENT_JOURNAL_BROKERS)
    await outage.crash("bc")
    await outage.start("aef")
    await outage.check_resumed()


@pytest.mark.long
@pytest.mark.parametrize("left_out", ["nothing", "folder.json"])
async def test_a_copy_vouches_only_if_it_is_trusted(outage, left_out):
    folder, epochs = (broker := outage.running["a"].broker)._folder, broker._epochs
    await epochs.put_stamp(folder.run, await folder.next_stamp())
    await outage.crash("abc")
    shutil.copytree(outage.folder("a"), outage.folder("d"), ignore=shutil.ignore_patterns(left_out))
    await outage.start("def")
    await outage.refusal()
    await outage.stop("d")
    (outage.folder("d") / "trust").touch()
    await outage.start("d")
    await outage.check_resumed()
    assert not (outage.folder("d") / "trust").exists()


async def test_an_old_image_of_a_disk_vouches_for_nothing(brokers, tmp_path):
    outage = await Outage(brokers, tmp_path, disks=True, stamp_seconds=0.05).begin()
    broker, folder = outage.running["a"].broker, outage.folder("a")
    image = {p: p.read_bytes() for p in (folder / "folder.json", spools(outage, "a")[-1])}
    stamp = broker._folder._runs[broker._folder.run].stamp + 1
    while broker._epochs.stamps[broker._folder.run] <= stamp:
        await outage.append(b"later ")
    await outage.crash("abc")
    for path, content in image.items():
        path.write_bytes(content)
    await outage.start("aef")
    await outage.refusal()
    await outage.start("b")
    await outage.check_resumed()


@pytest.mark.parametrize("harm", ["a flipped byte", "a missing file"])
async def test_a_damaged_spool_vouches_for_nothing(brokers, tmp_path, harm):
    outage = await Outage(brokers, tmp_path, disks=True).begin(stores=[])
    await outage.crash("abc")
    last = spools(outage, "a")[-1]
    if harm == "a missing file":
        last.unlink()
    else:
        last.write_bytes(last.read_bytes()[:CONTENT_START] + b"twX ")
    await outage.start("aef")
    await outage.refusal()
    await outage.crash("e")
    await outage.start("b")
    await outage.check_resumed()


async def test_a_stamp_that_could_not_be_written_is_raised_the_next_time(outage, monkeypatch):
    folder = outage.running["a"].broker._folder
    await folder.next_stamp()
    await outage.append(b"three ")
    await eventually(lambda: replica_of(outage, "a").agreed_end == 14)
    replica_of(outage, "a").files.record_agreement()
    await replica_of(outage, "a").files.syncing()
    with monkeypatch.context() as patch:
        patch.setattr(disk, "rename", fail)
        stamp = await folder.next_stamp()
    assert await folder.next_stamp() == stamp + 1


async def test_a_stop_without_the_store_keeps_the_proof_that_bytes_are_agreed(
    brokers, tmp_path, monkeypatch
):
    """Or they would hang on a cut, which enough restarts push out of the epoch."""
    monkeypatch.setattr(persister, "write_fragment", fail)
    outage = Outage(brokers, tmp_path, disks=True)
    await outage.start("a")
    async with outage.calls() as calls:
        await calls.create(JOURNAL)
    await outage.append(b"one ")
    await outage.answer(pb.OK)  # Which rolls the spool, as it holds the journal's first bytes.
    await outage.stop("a")
    [left] = (folder := SpoolFolder(outage.folder("a"))).open()
    await folder.close()
    assert left.end == left.agreed_end == 4


async def test_a_disk_whose_cut_is_forgotten_keeps_what_the_store_lacks(
    outage, tmp_path, monkeypatch
):
    for module in (records, leftovers):
        monkeypatch.setattr(module, "CUTS_REMEMBERED", 1)
    await eventually(lambda: stored(tmp_path, JOURNAL), "the first upload")
    with monkeypatch.context() as patch:
        patch.setattr(persister, "write_fragment", fail)
        await outage.crash("a")
        await outage.start("d")
        await outage.append(b"three ")
        await outage.crash("bc")
    await outage.start("ef")
    await outage.answer(pb.OK)
    await outage.stop("def")
    await outage.start("a")
    kept = await eventually(lambda: list(outage.folder("a").glob("*.damaged")), "them to be put by")
    assert any(path.read_bytes()[CONTENT_START:] == b"two " for path in kept)


async def test_brokers_that_the_route_names_but_cannot_serve_do_not_forward_in_circles(
    outage, monkeypatch
):
    """As after a power cut, until the leases of their former selves have run out."""
    forwarded, with_header = [], proxy._with_header

    def forward(*arguments):
        forwarded.append(arguments)
        assert len(forwarded) < 10
        return with_header(*arguments)

    for each in outage.running.values():
        monkeypatch.setattr(each.broker._membership, "local_assignments", dict)
    monkeypatch.setattr(proxy, "_with_header", forward)
    async with outage.calls() as calls:
        for ask in (calls.content, calls.fragments):
            with pytest.raises(grpc.RpcError, match="is joining or leaving"):
                await ask(JOURNAL)
    assert len(forwarded) == 2


async def test_a_disk_that_returns_after_a_reset_adds_nothing(outage, tmp_path):
    await outage.append(b"three ")
    await eventually(lambda: stored(tmp_path, JOURNAL), "the first upload")
    await outage.crash("abc")
    await outage.start("def")
    await outage.refusal()
    assert await outage.reset() == STRIDE
    old = spools(outage, "a")
    await outage.start("a")
    await eventually(lambda: not any(path.exists() for path in old), "the old spools to go")
    assert list(outage.folder("a").glob("*.damaged")), "acknowledged bytes are kept for a person"
    assert stored(tmp_path, JOURNAL) == b"one "
    assert (await outage.answer(pb.OK)).commit.end == STRIDE


async def test_a_spool_that_the_store_contradicts_is_set_aside(outage, tmp_path):
    await eventually(lambda: stored(tmp_path, JOURNAL), "the first upload")
    await outage.crash("abc")
    other = Fragment(JOURNAL, 4, 6, hashlib.sha1(b"Go").digest())
    write_fragment(Stores(tmp_path).get("file:///"), other, [b"Go"])
    await outage.start("abc")
    await outage.refusal()
    await eventually(lambda: list(outage.folder("a").glob("*.damaged")), "the spool to be put by")
    assert stored(tmp_path, JOURNAL) == b"one Go"


async def test_but_not_for_an_append_that_the_journal_went_on_without(outage, tmp_path):
    journals = [each.broker._resolver.local_journals[JOURNAL] for each in outage.running.values()]
    replica = journals[0].replica
    async with next(each for each in journals if each.pipeline).turn:
        replica.claim(writer := object())
        await replica.add(writer, b"on this disk alone", 0, None)
        assert replica.spool.propose(replica.spool.extended(), ANN)
        await replica.files.syncing()
        await outage.crash("abc")
    await outage.start("bef")
    await outage.check_resumed()
    await outage.stop("bef")
    await outage.start("a")
    await outage.stop("a")
    assert not list(outage.folder("a").glob("*.damaged"))
    assert stored(tmp_path, JOURNAL) == outage.content


async def test_a_read_that_spans_the_end_of_a_wait_does_not_end_short(outage, monkeypatch):
    await outage.crash("abc")
    await outage.start("def")
    await outage.refusal()
    resolvers = {name: each.broker._resolver for name, each in outage.running.items()}
    name = next(name for name, each in resolvers.items() if not each.look_up(JOURNAL).is_primary)
    replica = resolvers[name].local_journals[JOURNAL].replica

    async def resume_unheard(*_):
        monkeypatch.setattr(replica, "reveal", lambda end: None)
        await outage.start("a")
        await outage.answer(pb.OK)
        monkeypatch.setattr(heads, "PATIENCE_SECONDS", 0.05)

    monkeypatch.setattr(heads, "_list_if_lost", resume_unheard)
    async with Calls(outage.running[name].endpoint) as calls:
        with pytest.raises(grpc.RpcError, match=r"cannot tell where|left this broker"):
            await calls.content(JOURNAL)


async def test_a_start_in_another_cluster_leaves_the_spools_alone(outage, etcd, tmp_path):
    await outage.crash("abc")
    async with BrokerCluster(etcd, tmp_path) as others:
        await (await others.start(spool_folder=outage.folder("a"))).stop()
    await outage.start("aef")
    await outage.check_resumed()


async def test_a_folder_serves_one_broker_at_a_time(outage, etcd, tmp_path):
    with pytest.raises(InvalidInput, match="another broker is using"):
        await BrokerCluster(etcd, tmp_path).start(spool_folder=outage.folder("a"))


@pytest.mark.parametrize("slow", "abc")
async def test_an_append_waits_for_the_sync_of_every_replica(outage, slow, monkeypatch):
    inode, is_held, goes_on = spools(outage, slow)[-1].stat().st_ino, [], threading.Event()

    def sync(descriptor):
        if os.fstat(descriptor).st_ino == inode:
            is_held.append(True)
            goes_on.wait(DEADLINE)

    monkeypatch.setattr(disk, "sync", sync)
    replicas = {
        name: broker.broker._resolver.local_journals[JOURNAL].replica
        for name, broker in outage.running.items()
    }
    async with outage.calls() as calls:
        appending = asyncio.create_task(calls.append(JOURNAL, b"three "))
        try:
            others = [replica for name, replica in replicas.items() if name != slow]
            await eventually(lambda: is_held and all(r.files.synced_end == 14 for r in others))
            await calls.stub.Apply(pb.ApplyRequest())  # Time for answers that are on their way.
            assert not appending.done()
            assert [replica.agreed_end for replica in replicas.values()] == [8, 8, 8]
        finally:
            goes_on.set()
        assert (await appending).commit.end == 14
