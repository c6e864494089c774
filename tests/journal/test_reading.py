"""Reads that meet stores, holes and suspension."""

import asyncio
import contextlib
import gc
import os
import time

import psutil
import pytest

from gazette.errors import DataError, InvalidInput, Unavailable
from gazette.fragment import fetching
from gazette.fragment.folder import FolderStore
from gazette.journal import direct, reading, retries
from gazette.journal.client import JournalClient
from gazette.protocol import broker_pb2 as pb
from gazette.rpc import loops
from tests.journal.test_client import JOURNAL, creation
from tests.journal.test_client_faults import content, metadata, not_yet
from tests.support.dev import in_process_dev
from tests.support.ports import free_port
from tests.support.waiting import eventually

PIECES = [os.urandom(300_000) for _ in range(3)]
WHOLE = b"".join(PIECES)


async def read(client, *args, **options):
    return b"".join([chunk.data async for chunk in client.read(JOURNAL, *args, **options)])


@pytest.fixture
async def stored(tmp_path):
    """A real broker's client, with two fragments in the store and a third in the spool."""
    async with in_process_dev(tmp_path) as dev, JournalClient(dev.broker_endpoint) as client:
        change = creation(JOURNAL)
        change.upsert.fragment.length = 200_000
        await client.apply([change])
        for piece in PIECES:
            await client.append(JOURNAL, piece)

        async def persisted():
            return sum(bool(f.spec.backing_store) for f in await client.fragments(JOURNAL)) >= 2

        await eventually(persisted)
        client.files = sorted(tmp_path.glob(f"**/{JOURNAL}/*.raw"))
        client.root = client.files[0].parents[2]
        yield client


@pytest.fixture
def fetches(monkeypatch):
    """The offsets at which fragments were fetched directly."""
    offsets, fetch = [], fetching.read_fragment_url

    def noting(url, fragment, offset, **options):
        offsets.append(offset)
        return fetch(url, fragment, offset, **options)

    monkeypatch.setattr(fetching, "read_fragment_url", noting)
    return offsets


async def test_direct_reads_take_history_from_the_store_and_the_rest_from_the_broker(
    stored, fetches
):
    async with JournalClient(stored.address, direct_reads=True) as rootless:
        assert await read(rootless) == WHOLE
    assert fetches == []
    async with JournalClient(stored.address, file_root=stored.root) as client:
        assert await read(client, 7) == WHOLE[7:]
        assert fetches[:2] == [7, 300_000]
        for begin, end in [(5, 6), (299_999, 300_001), (0, 600_000), (500_000, 700_000)]:
            assert await read(client, begin, end_offset=end) == WHOLE[begin:end]
        async with contextlib.aclosing(client.read(JOURNAL, 599_999, block=True)) as chunks:
            assert await anext(chunks) == (599_999, WHOLE[599_999:600_000], 900_000, 600_000)
            await stored.append(JOURNAL, b"tail")
            async for chunk in chunks:
                if chunk.offset + len(chunk.data) == 900_004:
                    break
            assert chunk.data.endswith(b"tail")


@pytest.mark.parametrize("harm", ["altered", "missing"])
async def test_a_harmed_fragment_is_named_and_read_from_a_whole_copy_or_not_at_all(
    stored, tmp_path, harm, caplog
):
    copy = tmp_path / "copy" / JOURNAL / stored.files[0].name
    copy.parent.mkdir(parents=True)
    if harm == "altered":
        copy.write_bytes(PIECES[1])
    async with JournalClient(stored.address, file_root=tmp_path / "copy") as client:
        if harm == "altered":
            assert await read(client, end_offset=300_000) == PIECES[0]
            assert copy.stem in caplog.text
            stored.files[0].write_bytes(PIECES[2])
        with pytest.raises(DataError, match=copy.stem):
            await anext(client.read(JOURNAL, end_offset=10))


async def test_a_direct_read_resumes_after_a_store_outage(stored, monkeypatch):
    fetch, outages = fetching.read_fragment_url, [Unavailable("the store is away")] * 2

    def failing(*args, **options):
        for number, piece in enumerate(fetch(*args, **options)):
            if number == 2 and outages:
                raise outages.pop()
            yield from (piece[: len(piece) // 2], piece[len(piece) // 2 :])
        if outages:
            raise outages.pop()

    monkeypatch.setattr(fetching, "read_fragment_url", failing)
    monkeypatch.setattr(direct, "FIRST_DETOUR_SECONDS", 0)
    async with JournalClient(stored.address, file_root=stored.root) as client:
        assert await read(client) == WHOLE
    assert not outages


async def test_a_store_that_only_the_brokers_reach_is_read_through_them(
    stored, fetches, monkeypatch, caplog
):
    nowhere = f"http://127.0.0.1:{free_port()}"
    monkeypatch.setattr(FolderStore, "signed_url", lambda _, path, seconds: f"{nowhere}/{path}")
    monkeypatch.setattr(direct, "FIRST_DETOUR_SECONDS", 600)
    async with JournalClient(stored.address, direct_reads=True) as client:
        assert await read(client, 7) == WHOLE[7:]
    assert fetches == [7]
    assert f"through the brokers for 600 s: cannot fetch {nowhere}" in caplog.text


def test_a_file_root_that_is_no_folder_is_refused(tmp_path):
    with pytest.raises(InvalidInput, match="absent is not a folder"):
        JournalClient("http://127.0.0.1:1", file_root=tmp_path / "absent")


async def test_a_read_can_begin_at_a_time(stored):
    long_ago = time.time() - 7200
    os.utime(stored.files[0], (long_ago, long_ago))
    since = int(long_ago) + 3600

    async def first_is_old():
        return await stored.fragments(JOURNAL, end_mod_time=since)

    assert [each.spec.end for each in await eventually(first_is_old)] == [300_000]
    assert await read(stored, begin_mod_time=since) == WHOLE[300_000:]


async def test_a_reader_of_a_suspended_journal_learns_what_expired_and_sees_it_resume(stored):
    change = creation("shop/idle")
    change.upsert.suspend.level, change.upsert.suspend.offset = pb.JournalSpec.Suspend.FULL, 70
    await stored.apply([change])
    assert [chunk[:2] async for chunk in stored.read("shop/idle", 5)] == [(70, b"")]
    async with contextlib.aclosing(stored.read("shop/idle", 70, block=True)) as chunks:
        following = asyncio.ensure_future(anext(chunks))
        assert await stored.head("shop/idle") == 70
        await stored.append("shop/idle", b"awake")
        assert (await following)[:2] == (70, b"awake")


async def test_a_jump_to_the_head_is_shown_and_is_no_hole(broker, client):
    broker.read_steps += [[not_yet(20, 20)]] * 2
    assert [chunk[:2] async for chunk in client.read(JOURNAL, begin_mod_time=5)] == [(20, b"")]


async def test_a_broker_that_has_yet_to_list_the_store_does_not_pass_for_empty(broker, client):
    persisted = {"spec": {"end": 3, "backing_store": "file:///"}}
    broker.fragment_pages[0] = pb.FragmentsResponse(fragments=[persisted])
    broker.append_steps += [pb.INSUFFICIENT_JOURNAL_BROKERS] * 2
    unlisted = not_yet(0, 0, exact=False)
    broker.read_steps += [[unlisted], [not_yet(3, 3)]]
    broker.read_steps += [[unlisted], [metadata(0, 3), content(0, b"abc"), not_yet(3, 3)]]
    assert (await client.head(JOURNAL), await read(client)) == (3, b"abc")


async def test_a_hole_that_opens_under_a_blocked_read_is_reported_until_it_fills(
    broker, monkeypatch
):
    monkeypatch.setattr(reading, "RECHECK_SECONDS", 0.2)
    monkeypatch.setattr(retries, "_FIRST_WARNING_SECONDS", 0)
    broker.read_steps.append([not_yet(5, 5)])
    broker.fragment_pages[5] = pb.FragmentsResponse(fragments=[{"spec": {"begin": 9, "end": 20}}])
    async with JournalClient(broker.endpoint, patience=None) as client:
        first = asyncio.ensure_future(anext(chunks := client.read(JOURNAL, 5, block=True)))
        await eventually(lambda: any(request.block for request in broker.reads))
        broker.read_steps += [[not_yet(5, 20)]] * 1000
        assert "offsets 5 to 9" in await eventually(lambda: client.stalls.of(JOURNAL))
        broker.read_steps.appendleft([metadata(5, 20), content(5, b"late"), None])
        assert (await first).data == b"late"
        assert client.stalls.of(JOURNAL) == ""
        await chunks.aclose()


def test_ten_thousand_abandoned_tailing_reads_leave_nothing_behind(tmp_path):
    async def break_out(client, times):
        for _ in range(times):
            async for _ in client.read(JOURNAL, block=True):
                break  # Without closing it, as a user might.

    async def what_remains_after(client, reads, most_tasks):
        await asyncio.gather(*(break_out(client, reads // 50) for _ in range(50)))
        for _ in range(3):  # A collected generator is closed by a task, and frees others.
            gc.collect()
            await asyncio.sleep(0.01)
            # The broker shares our loop, and each stream that it serves is a task.
            await eventually(lambda: len(asyncio.all_tasks()) <= most_tasks)
        return len(gc.get_objects()), psutil.Process().memory_info().rss

    async def scenario():
        async with in_process_dev(tmp_path) as dev, JournalClient(dev.broker_endpoint) as client:
            await client.apply([creation(JOURNAL)])
            await client.append(JOURNAL, b"x")
            most_tasks = len(asyncio.all_tasks()) + 5
            objects, memory = await what_remains_after(client, 1000, most_tasks)
            objects_later, memory_later = await what_remains_after(client, 9000, most_tasks)
            assert objects_later < objects + 4500  # Half an object for each read.
            assert memory_later < memory + (16 << 20)

    loops.run(scenario())
