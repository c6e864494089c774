"""Recovery after lost replies, lost input and pruning."""

import asyncio
import contextlib
import os
import threading
from types import SimpleNamespace

import pytest

import gazette
from gazette.consumer.admin.client import ShardClient
from gazette.journal import appending
from gazette.journal.client import JournalClient
from gazette.message.catalog import resolve_topic
from gazette.message.publisher import Publisher
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.consumer_pb2 import ApplyRequest, ReplicaStatus
from gazette.recoverylog.staging import StagedFiles
from gazette.store import JSONFileStore
from tests.support.apps import Click, counter
from tests.support.consumers import assert_each_total_once, failure_of, notes_of, running, settled
from tests.support.dev import DevProcess
from tests.support.waiting import eventually


@pytest.fixture
async def journals(dev):
    async with JournalClient(dev.broker) as client:
        yield client


async def use_small_fragments(journals, name):
    spec = (await journals.get(name)).spec
    spec.fragment.length = 1024
    spec.fragment.refresh_interval.FromSeconds(1)
    await journals.apply([pb.ApplyRequest.Change(upsert=spec, expect_mod_revision=-1)])


async def count(client, application, clicks=1):
    position = await client.publish(application.clicks, [Click("ann")] * clicks)
    return await client.query(application.total, user="ann", after=position)


def rewriting(name):
    """Each commit rewrites the whole state, so the log grows quickly and most of it dies."""

    class Rewriting(counter(name)):
        def open_store(self, shard):
            return JSONFileStore(shard)

        def consume(self, txn, click):
            txn.store.state["total"] = txn.store.state.get("total", 0) + 1
            txn.store.state["ballast"] = os.urandom(1000).hex()

        @gazette.query(key="user")
        def total(self, store, user: str) -> int:
            return store.state.get("total", 0)

    return Rewriting


def pruning(dev):
    return {"hint_interval": 0.02, "prune_interval": 0.1, "file_root": dev.directory / "fragments"}


def stored_bytes(dev, log):
    total = 0
    for path in (dev.directory / "fragments" / log).glob("0*"):
        begin, end, _ = path.name.split("-")
        total += int(end, 16) - int(begin, 16)
    return total


async def test_commit_whose_reply_is_lost_counts_once_after_a_fail_over(dev, monkeypatch):
    application = counter("lost-reply")
    append_once, lost = appending.append_once, asyncio.Event()

    async def lose_reply(peer, request, data, *others):
        response = await append_once(peer, request, data, *others)
        if request.journal.startswith("recovery/") and b"ann" in data:
            lost.set()
            await asyncio.Event().wait()  # The primary ends without ever hearing of it.
        return response

    async with contextlib.AsyncExitStack() as standby:
        async with running(application, dev, zone="first") as primary:
            assert await count(primary, application, 2) == 2
            client = await standby.enter_async_context(running(application, dev, zone="second"))
            await settled(client, replicas=2)
            monkeypatch.setattr(appending, "append_once", lose_reply)
            await primary.publish(application.clicks, [Click("ann")] * 3)
            await asyncio.wait_for(lost.wait(), 60)
            monkeypatch.undo()
        shards = await standby.enter_async_context(ShardClient(client.endpoint))
        assert await count(client, application) == 6
        await shards.stat("lost-reply-000", await client.publish(application.clicks, Click("ann")))
        assert_each_total_once([t async for t in client.read(application.totals)], {"ann": 7})


@pytest.mark.long
@pytest.mark.parametrize("remedy", ["accept-loss", "min_offset"])
@pytest.mark.parametrize("awaiting_ack", [False, True], ids=["unread", "unacknowledged"])
async def test_expired_input_is_named_with_remedies_that_work(dev, journals, awaiting_ack, remedy):
    application = counter(f"expired-{awaiting_ack}-{remedy}")
    partitions = await resolve_topic(journals, application.clicks)
    [journal] = partitions.journals
    await use_small_fragments(journals, journal)
    upstream = Publisher(transactional=awaiting_ack)
    upstream.add_all(partitions, [Click("lost")] * 50)

    async with running(application, dev) as client:
        await count(client, application)
        if awaiting_ack:
            doomed = (await journals.append(journal, upstream.take()[journal])).commit
            await count(client, application)
    if not awaiting_ack:
        doomed = (await journals.append(journal, upstream.take()[journal])).commit
    await journals.append(journal, b'{"user": "kept"}' + b" " * 1024 + b"\n")
    await journals.append(journal, upstream.ack_intents().get(journal, b"\n"))

    async def index():
        return [found.spec for found in await journals.fragments(journal)]

    async def persisted():
        return all(spec.mod_time for spec in (await index())[:-1])

    async def expired():
        return (await index())[0].begin == doomed.end

    await eventually(persisted, "the fragments to be stored")
    for path in (dev.directory / "fragments" / journal).iterdir():
        if int(path.name.split("-")[0], 16) < doomed.end:
            path.unlink()
    await eventually(expired, "the broker to notice")

    async with running(application, dev) as client, ShardClient(client.endpoint) as shards:
        error = await failure_of(client)
        assert f"{journal} no longer holds offsets {doomed.begin} to {doomed.end}" in error
        assert f"min_offset to {doomed.end}" in error and "shards accept-loss" in error
        [shard] = (await shards.list()).shards
        if remedy == "accept-loss":
            [cost] = await shards.accept_loss(shard.spec.id)
            assert f"{doomed.end - doomed.begin} bytes that the shard has not consumed" in cost
        else:
            shard.spec.sources[0].min_offset = doomed.end
            await shards.apply([ApplyRequest.Change(upsert=shard.spec, expect_mod_revision=-1)])
        await settled(client)
        assert await count(client, application) == 2 + awaiting_ack
        assert await client.query(application.total, user="kept") == 1


@pytest.mark.long
async def test_log_stays_bounded_under_ten_times_the_updates(dev, journals):
    application, log = rewriting("bounded"), "recovery/bounded/bounded-000"
    async with running(application, dev, **pruning(dev)) as client:
        await use_small_fragments(journals, log)
        for _ in range(10):
            await count(client, application)
        written_by_ten = await journals.head(log)
        for _ in range(100):
            await count(client, application)
        assert await journals.head(log) > 5 * written_by_ten

        async def uploaded():
            return all(found.spec.mod_time for found in (await journals.fragments(log))[:-1])

        await eventually(uploaded, "the log to reach the store")
        await eventually(lambda: stored_bytes(dev, log) < written_by_ten, "pruning")
    async with running(application, dev) as client:
        assert await count(client, application) == 111


@pytest.mark.long
async def test_every_set_of_hints_recovers_after_repeated_failures_and_pruning(dev, journals):
    working, log = rewriting("pruned"), "recovery/pruned/pruned-000"

    class Failing(working):
        def finalize(self, txn):
            raise RuntimeError("just after recovery")

    async def apply(shards, **change):
        await shards.apply([ApplyRequest.Change(expect_mod_revision=-1, upsert=spec, **change)])

    async with (
        running(working, dev, **pruning(dev)) as client,
        ShardClient(client.endpoint) as shards,
    ):
        await use_small_fragments(journals, log)
        spec = (await shards.list()).shards[0].spec
        spec.hint_backups = 3
        await apply(shards)
        for _ in range(20):
            await count(client, working)
        await client.publish(working.clicks, Click("ann"))
    for _ in range(5):
        async with running(Failing, dev, **pruning(dev)) as client:
            await client.publish(working.clicks, Click("ann"))
            assert "just after recovery" in await failure_of(client)
    async with (
        running(working, dev, **pruning(dev)) as client,
        ShardClient(client.endpoint) as shards,
    ):
        assert await count(client, working) == 27
        written = await journals.head(log)
        await eventually(lambda: stored_bytes(dev, log) < written / 2, "pruning")
        await count(client, working)
    async with running(working, dev, limit=0) as client, ShardClient(client.endpoint) as shards:
        found = await shards.hints(spec.id)
    assert len(found.backup_hints) == 3

    for number, stored in enumerate([found.primary_hints, *found.backup_hints]):
        async with running(working, dev, limit=0) as idle, ShardClient(idle.endpoint) as shards:
            await apply(shards, primary_hints=stored.hints)
        async with running(working, dev) as client:
            assert await count(client, working) == 29 + number


async def test_cold_start_needs_only_hints_and_the_blob_store_and_shows_progress(
    tmp_path, monkeypatch, caplog
):
    application, log = counter("cold"), "recovery/cold/cold-000"
    apply, release = StagedFiles.apply, threading.Event()

    def slow_disk(files, changes):
        release.wait(60)
        apply(files, changes)

    with DevProcess(tmp_path) as dev:
        async with running(application, dev) as client:
            assert await count(client, application, 5) == 5
        dev.stop()
        dev.start()
        monkeypatch.setattr(StagedFiles, "apply", slow_disk)
        caplog.set_level("INFO")
        async with JournalClient(dev.broker) as journals:
            assert stored_bytes(dev, log) == await journals.head(log)
        async with running(application, dev) as client, ShardClient(client.endpoint) as shards:

            async def lagging():
                return [s for s in (await shards.list()).shards[0].status if s.log_lag]

            [status] = await eventually(lagging, "the lag to show")
            assert status.code == ReplicaStatus.BACKFILL
            assert "shard cold-000 is recovering: at" in caplog.text
            release.set()
            assert await count(client, application) == 6


async def test_shard_waits_for_a_broker_that_is_away_and_says_so(dev, tmp_path):
    application = counter("away")
    with DevProcess(tmp_path) as brokers:
        split = SimpleNamespace(broker=brokers.broker, etcd=dev.etcd)
        async with running(application, split) as client:
            assert await count(client, application) == 1
            brokers.kill()
            [note] = await eventually(lambda: notes_of(client), "a note")
            assert brokers.broker in note
            await asyncio.to_thread(brokers.start)
            assert await count(client, application) == 2


async def test_pruning_that_cannot_reach_the_store_says_so(dev, caplog):
    application = counter("rootless")
    async with running(application, dev, hint_interval=0.02, prune_interval=0.05):
        await eventually(lambda: "cannot prune recovery/rootless" in caplog.text, "a warning")
