"""Pruning on a real broker and its folder of fragments."""

import asyncio
import subprocess
import sys

import pytest
import pytest_asyncio

from gazette.errors import Conflict
from gazette.fragment.stores import Stores, list_fragments
from gazette.journal.client import JournalClient
from gazette.message.catalog import ensure_journals
from gazette.protocol import recoverylog_pb2 as rpb
from gazette.protocol.labels import CONTENT_TYPE, RECOVERY_LOG, label_set
from gazette.recoverylog.pruning import is_needed, needed_segments, prune_log
from gazette.store import RocksDBStore
from tests.recoverylog.helpers import files_in
from tests.recoverylog.test_player import Shard
from tests.store import helpers
from tests.support.dev import in_process_dev
from tests.support.waiting import eventually

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def dev(tmp_path_factory):
    root = tmp_path_factory.mktemp("dev")
    async with in_process_dev(root) as cluster, JournalClient(cluster.broker_endpoint) as client:
        yield client, Stores(root / "dev/fragments")


@pytest.fixture
def stores(dev):
    return dev[1]


@pytest_asyncio.fixture(loop_scope="module")
async def shard(dev, tmp_path):
    shard = Shard(dev[0], tmp_path)
    shard.log += "/with/slashes"
    labels = label_set({CONTENT_TYPE: RECOVERY_LOG})
    await ensure_journals(shard.client, [shard.log], labels=labels, fragment_length=1024)
    yield shard
    for appender in shard.appenders:
        await appender.close()


async def uploaded(shard, stores):
    async def all_but_the_last():
        indexed = (await shard.client.fragments(shard.log))[:-1]
        return {f.spec.end for f in indexed} <= {f.end for f in stored(stores, shard)}

    await eventually(all_but_the_last)


def stored(stores, shard):
    return sorted(f for f in list_fragments(stores.get("file:///"), shard.log) if not f.postfix)


async def churned(shard, stores):
    """A primary, and the hints of its hand-off: an old file, a long dead stretch, a new file."""
    first = await shard.take_over()
    await first.commit("/old", b"o" * 1500)
    for n in range(8):
        await first.commit("/new", bytes([n]) * 1500)
    second = await shard.take_over()
    await uploaded(shard, stores)
    return second, second.recorder.hints()


async def test_every_set_of_hints_recovers_after_five_failed_starts_and_a_prune(shard, stores):
    primary, _ = await churned(shard, stores)
    hints = []
    for n in range(5):
        await primary.commit("/new", bytes([100 + n]) * 1500)
        primary = await shard.take_over(hints[-1] if hints else None)
        hints.append(primary.recorder.hints())
    await uploaded(shard, stores)
    before = stored(stores, shard)

    planned = await prune_log(shard.client, stores, shard.log, hints, dry_run=True)
    assert stored(stores, shard) == before
    report = await prune_log(shard.client, stores, shard.log, hints)
    assert report == planned and not report.skipped
    assert report.pruned_bytes > 7 * 1500
    assert stored(stores, shard) == list(report.kept)
    assert report.kept[0].end in [f.begin for f in report.pruned], "no hole between segments"

    for one in hints:
        player, directory = shard.player(one)
        await player.play_to_head()
        assert files_in(directory) == {"/old": b"o" * 1500, "/new": bytes([104]) * 1500}
    await primary.commit("/new", b"reading fenced nobody")
    assert files_in((await shard.take_over(hints[0])).directory)["/new"].startswith(b"reading")


async def test_a_log_is_left_alone_unless_all_is_known(shard, stores, tmp_path):
    _, hints = await churned(shard, stores)
    before = stored(stores, shard)
    foreign = rpb.FSMHints()
    foreign.CopyFrom(hints)
    foreign.log = "recovery/another"
    for given in ([], [hints, None], [hints, rpb.FSMHints(log=shard.log)], [foreign]):
        assert "hints" in (await prune_log(shard.client, stores, shard.log, given)).skipped
    assert "unhealthy" in (await prune_log(shard.client, Stores(), shard.log, [hints])).skipped
    assert stored(stores, shard) == before


async def test_an_unneeded_fragment_that_is_not_uploaded_aborts(shard, stores, monkeypatch):
    _, hints = await churned(shard, stores)
    index = await shard.client.fragments(shard.log)
    index[3].spec.backing_store = ""
    stores.get("file:///").remove(stored(stores, shard)[3].path)
    before = stored(stores, shard)
    monkeypatch.setattr(shard.client, "fragments", lambda _: asyncio.sleep(0, index))
    with pytest.raises(Conflict, match="select every shard"):
        await prune_log(shard.client, stores, shard.log, [hints])
    assert stored(stores, shard) == before


async def test_segments_pin_what_they_overlap_and_the_last_has_no_end():
    def node(number, first, last, log=""):
        segment = {"first_seq_no": number, "last_seq_no": number, "author": 1, "log": log}
        return {
            "fnode": number,
            "segments": [segment | {"first_offset": first, "last_offset": last}],
        }

    nodes = [node(1, 0, 10, "logs/parent"), node(3, 10, 20), node(5, 40, 50)]
    hints = [rpb.FSMHints(log="logs/fork", live_nodes=nodes)]
    for log, expected in {"logs/fork": [10, 40, 50, 60], "logs/parent": [0]}.items():
        needed = needed_segments(log, hints)
        assert [n for n in range(0, 70, 10) if is_needed(n, n + 10, needed)] == expected


RECOVER = """
import asyncio, json, sys
from pathlib import Path
from types import SimpleNamespace
from gazette.journal.client import JournalClient
from gazette.protocol.recoverylog_pb2 import FSMHints
from gazette.recoverylog.player import Player
from gazette.store import RocksDBStore

async def recover(address, log, directory):
    async with JournalClient(address) as client:
        await Player(client, FSMHints(log=log), Path(directory)).play_to_head()
    store = RocksDBStore(SimpleNamespace(id=log, directory=Path(directory), recorder=None))
    print(store.restore().sources["in"].read_through, dict(store))
    store.close()

asyncio.run(recover(*sys.argv[1:]))
"""


async def test_a_store_recovers_into_another_directory_and_process(shard, tmp_path):
    primary = await shard.take_over()
    state = {f"key/{n:04}": [n, str(n)] for n in range(2000)}

    def write():
        store = RocksDBStore(helpers.Shard(primary.directory, primary.recorder, id=shard.log))
        for offset, half in enumerate((list(state)[:1000], list(state)[1000:]), 1):
            store._db.flush()
            while store.maintain():
                pass
            store.update((key, state[key]) for key in half)
            store.commit(helpers.checkpoint(offset))
        store.close()

    await asyncio.to_thread(write)
    await primary.writer.barrier()
    command = [sys.executable, "-c", RECOVER, shard.client.address, shard.log, tmp_path / "other"]
    assert await asyncio.to_thread(subprocess.check_output, command, text=True) == f"2 {state}\n"


async def test_the_log_of_a_shard_whose_name_continues_ours_is_left_whole(shard, stores, tmp_path):
    nested = Shard(shard.client, tmp_path)
    nested.log, nested.appenders = f"{shard.log}/eu", shard.appenders
    await ensure_journals(shard.client, [nested.log], labels=label_set({}), fragment_length=1024)
    await churned(nested, stores)
    before = set(stored(stores, nested))
    _, hints = await churned(shard, stores)

    assert (await prune_log(shard.client, stores, shard.log, [hints])).pruned
    assert before <= set(stored(stores, nested))
