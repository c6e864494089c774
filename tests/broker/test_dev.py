import asyncio
import threading

import grpc
import pytest

from gazette.broker.spool import disk, durable
from gazette.errors import DataError, InvalidInput
from gazette.fragment.stores import Stores, list_fragments
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.labels import label_set
from tests.broker.calls import Calls
from tests.support.dev import in_process_dev
from tests.support.waiting import DEADLINE, eventually

ANN = label_set({"author": "ann"})


@pytest.mark.parametrize("stores", [["file:///"], []], ids=["stored", "no store"])
async def test_a_restart_keeps_bytes_and_registers(tmp_path, stores):
    async with in_process_dev(tmp_path) as cluster, Calls(cluster.broker_endpoint) as calls:
        await calls.create("a/bc", stores=stores)
        await calls.append("a/bc", b"one ", union_registers=ANN)
        await calls.append("a/bc", b"two ")
    stored = list_fragments(Stores(cluster.folder.fragments).get("file:///"), "a/bc")
    assert sorted(fragment.end for fragment in stored) == ([4, 8] if stores else [])
    assert len(list(cluster.folder.spools.glob("*.spool"))) == (0 if stores else 2)

    async with in_process_dev(tmp_path) as cluster, Calls(cluster.broker_endpoint) as calls:
        assert (await calls.append("a/bc", b"three")).registers == ANN
        assert await calls.content("a/bc") == b"one two three"


async def test_a_journal_created_again_inherits_no_spool(tmp_path):
    async with in_process_dev(tmp_path) as cluster, Calls(cluster.broker_endpoint) as calls:
        await calls.create("a/bc")
        await calls.append("a/bc", b"old", union_registers=ANN)
        await calls.apply(delete="a/bc", expect_mod_revision=-1)
        await calls.create("a/bc")
        assert not (await calls.append("a/bc", b"new")).registers.labels
    async with in_process_dev(tmp_path) as cluster, Calls(cluster.broker_endpoint) as calls:
        assert await calls.content("a/bc") == b"new"


async def test_nobody_learns_of_an_append_before_it_is_synced(tmp_path, monkeypatch):
    syncs, goes_on = [], threading.Event()

    def slow_sync(descriptor):
        syncs.append(descriptor)
        goes_on.wait(DEADLINE)

    async with in_process_dev(tmp_path) as cluster, Calls(cluster.broker_endpoint) as calls:
        await calls.create("a/bc")
        await calls.append("a/bc")
        monkeypatch.setattr(disk, "sync", slow_sync)
        appends = [asyncio.create_task(calls.append("a/bc", b"x")) for _ in range(10)]

        def all_are_spooled():
            files = cluster.folder.spools.glob("*.spool")
            return sum(len(f.read_bytes()[durable.CONTENT_START :]) for f in files) == 10

        await eventually(all_are_spooled, "the appends to reach the spool")
        [answer] = await calls.responses("a/bc")
        is_any_acknowledged = any(append.done() for append in appends)
        goes_on.set()
        assert (answer.status, answer.write_head) == (pb.OFFSET_NOT_YET_AVAILABLE, 0)
        assert not is_any_acknowledged
        await asyncio.gather(*appends)
        assert len(syncs) <= 3


async def test_a_failed_sync_stops_the_broker_and_acknowledges_nothing(tmp_path, monkeypatch):
    def failing_sync(descriptor):
        raise OSError("No space left on device")

    with pytest.raises(DataError, match="No space left"):
        async with in_process_dev(tmp_path) as cluster, Calls(cluster.broker_endpoint) as calls:
            await calls.create("a/bc")
            await calls.append("a/bc")
            monkeypatch.setattr(disk, "sync", failing_sync)
            with pytest.raises(grpc.RpcError):
                await calls.append("a/bc", b"x")
            await cluster.wait()


async def test_a_folder_serves_one_cluster_at_a_time(cluster):
    with pytest.raises(InvalidInput, match="another gazette dev is using"):
        await in_process_dev(cluster.folder.path.parent).__aenter__()


async def test_a_folder_of_a_newer_format_is_refused(tmp_path):
    (tmp_path / "dev").mkdir()
    (tmp_path / "dev/format").write_text("3\n")
    with pytest.raises(DataError, match="has format '3'"):
        await in_process_dev(tmp_path).__aenter__()
