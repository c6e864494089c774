import asyncio
import gc
import re
import threading

import aiohttp
import grpc
import pytest

from gazette.fragment.clouds.s3 import S3Store
from gazette.fragment.folder import FolderStore
from gazette.journal.client import JournalClient
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.labels import label_set
from tests.broker.calls import Calls, spec_of
from tests.broker.load import metrics_of, stored
from tests.support.brokers import BrokerProcess
from tests.support.outside.s3 import s3_server  # noqa: F401
from tests.support.waiting import DEADLINE, eventually

NAME = "some/journal"


async def health(calls, url, **fields):
    request = pb.FragmentStoreHealthRequest(fragment_store=url, **fields)
    return await calls.stub.FragmentStoreHealth(request)


async def shows(broker, name, value):
    async def is_shown():
        return (await metrics_of(broker.endpoint))[name] == value

    await eventually(is_shown, f"{name} to be {value}")


async def test_an_outage_of_s3_delays_persisting_shows_and_loses_nothing(brokers, s3_server):  # noqa: F811
    url, broker = s3_server.store_url(), await brokers.start()
    failing = f'gazette_store_failing{{store="{url.partition("?")[0]}"}}'
    lines = [b"%02000d" % i for i in range(4)]
    async with Calls(broker.endpoint) as calls:
        await calls.append(await calls.create(NAME, stores=[url], length=1024))
        assert (await health(calls, url, check_delete=True)).status == pb.OK
        s3_server.stop()
        try:
            for line in [*lines, None]:
                assert (await calls.append(NAME, *filter(None, [line]))).status == pb.OK
            verdict, _ = await asyncio.gather(health(calls, url), shows(broker, failing, 1))
            assert verdict.status == pb.FRAGMENT_STORE_UNHEALTHY
            assert "s3://" in verdict.store_health_error
            # Other brokers in this process add to the figure.
            assert (await metrics_of(broker.endpoint))["gazette_spool_backlog_bytes"] >= 8000
            assert await calls.content(NAME) == b"".join(lines)
        finally:
            s3_server.start()

        async def is_all_stored():
            return len(await calls.persisted(NAME)) == len(lines)

        await eventually(is_all_stored, "the backlog to be stored")
        await shows(broker, failing, 0)
        first = (await calls.fragments(NAME, signatureTTL={"seconds": 60})).fragments[0]
    async with aiohttp.request("GET", first.signed_url) as response:
        assert response.status == 200
    assert stored(None, NAME, url) == b"".join(lines)


@pytest.mark.long
async def test_gazette_serve_on_s3_is_replaced_during_an_outage(brokers, etcd, s3_server, tmp_path):  # noqa: F811
    url, lines = s3_server.store_url(), [b"%02000d" % i for i in range(4)]

    async def read(endpoint, **options):
        async with JournalClient(endpoint, patience=DEADLINE, **options) as client:
            return b"".join([chunk.data async for chunk in client.read(NAME)])

    with BrokerProcess(etcd, tmp_path, prefix=brokers.prefix) as old:
        async with JournalClient(old.endpoint, patience=DEADLINE) as client:
            await client.apply([pb.ApplyRequest.Change(upsert=spec_of(NAME, stores=[url]))])
            await client.append(NAME, lines[0])
            await eventually(lambda: stored(None, NAME, url), "the first write to be stored")
            s3_server.stop()
            try:
                for line in lines[1:3]:
                    await client.append(NAME, line)
                new = await brokers.start()
                old.process.terminate()
                await eventually(lambda: "the exit waits" in old.output(), "the exit to wait")
            finally:
                s3_server.start()
        assert await asyncio.to_thread(old.process.wait, DEADLINE) == 0
    assert stored(None, NAME, url) == b"".join(lines[:3])

    async with JournalClient(new.endpoint, patience=DEADLINE) as client:
        assert (await client.append(NAME, lines[3])).commit.begin == 6000
    assert await read(new.endpoint) == b"".join(lines)
    served = (await metrics_of(new.endpoint))["gazette_broker_read_bytes_total"]
    assert await read(new.endpoint, direct_reads=True) == b"".join(lines)
    # Only the open spool passed through the broker.
    assert (await metrics_of(new.endpoint))["gazette_broker_read_bytes_total"] - served == 2000


async def test_a_bucket_that_hangs_holds_up_no_reader_of_another(brokers, s3_server, monkeypatch):  # noqa: F811
    stuck, freed = [], threading.Event()

    def hang(store, key):
        stuck.append(key)
        freed.wait()
        return []

    async with Calls((await brokers.start()).endpoint) as calls:
        await calls.append(await calls.create("in/s3", stores=[s3_server.store_url()]), b"far")
        await calls.append(await calls.create("in/folder"), b"near")
        await eventually(lambda: calls.persisted("in/s3"), "the first to be stored")
        await eventually(lambda: calls.persisted("in/folder"), "the second to be stored")
        monkeypatch.setattr(S3Store, "_download", hang)
        reads = [calls.stub.Read(pb.ReadRequest(journal="in/s3")) for _ in range(16)]
        try:
            await eventually(lambda: len(stuck) >= 8, "the reads to hang")
            assert await asyncio.wait_for(calls.content("in/folder"), DEADLINE) == b"near"
        finally:
            for read in reads:
                read.cancel()
            freed.set()


async def test_stores_that_were_only_checked_or_refused_are_not_kept(calls, name):
    assert (await health(calls, "file:///passing/checked/")).status == pb.OK
    spec = spec_of(name, stores=["file:///passing/refused/"])
    assert (await calls.apply(upsert=spec, expect_mod_revision=1)).status != pb.OK
    gc.collect()
    kept = [each.url for each in gc.get_objects() if type(each) is FolderStore]
    assert not [url for url in kept if "passing" in url]


async def test_a_long_outage_refuses_appends_and_an_exit_waits_it_out(brokers, tmp_path):
    broker = await brokers.start(max_backlog_bytes=3000)
    async with Calls(broker.endpoint) as calls:
        await calls.append(await calls.create(NAME, stores=["file:///store/"], length=1024))
        await eventually((tmp_path / "store").exists, "the manifest's folder")
        (blocked := tmp_path / "store" / NAME.partition("/")[0]).write_text("a file, not a folder")
        taken = []

        async def refusal():
            response = await calls.append(NAME, line := b"%02000d" % len(taken))
            return response if response.status else taken.append(line)

        refused = await eventually(refusal, "the backlog to be full")
    assert refused.status == pb.FRAGMENT_STORE_UNHEALTHY
    assert "waiting to be persisted" in refused.store_health_error
    stopping = asyncio.create_task(broker.stop())
    await asyncio.wait([stopping], timeout=1)
    assert not stopping.done()
    blocked.unlink()
    await stopping
    assert stored(tmp_path, NAME, "file:///store/") == b"".join(taken)


async def test_a_store_that_is_slow_but_never_fails_slows_its_own_appenders(
    brokers,
    s3_server,  # noqa: F811
    monkeypatch,
):
    put, freed = S3Store.put, threading.Event()
    broker = await brokers.start(max_backlog_bytes=5000)
    async with Calls(broker.endpoint) as calls:
        await calls.append(await calls.create(NAME, stores=[s3_server.store_url()], length=1024))
        await calls.create("in/folder")
        monkeypatch.setattr(S3Store, "put", lambda *arguments: freed.wait() and put(*arguments))
        try:
            answers = [await calls.append(NAME, bytes(2000)) for _ in range(20)]
            assert sum(answer.status == pb.OK for answer in answers) <= 5
            assert answers[-1].status == pb.FRAGMENT_STORE_UNHEALTHY
            assert "more slowly than" in answers[-1].store_health_error
            assert (await calls.append("in/folder", b"elsewhere")).status == pb.OK
        finally:
            freed.set()
        await shows(broker, "gazette_spool_backlog_bytes", 0)
        assert (await calls.append(NAME, b"again")).status == pb.OK


async def test_a_template_names_the_folder_and_an_unclean_result_loses_nothing(calls, name):
    template = 'y={{ .Spool.FirstAppendTime.Format "2006" }}/{{ .Spool.Registers.ValueOf "who" }}'
    await calls.create(name, template=template, length=1024)
    for who in ("ann", ".."):
        await calls.append(name, bytes(2000), union_registers=label_set({"who": who}))
    await calls.append(name)

    async def both():
        return len(found := await calls.persisted(name)) == 2 and found

    first, second = await eventually(both, "both fragments to be stored")
    assert re.fullmatch(r"y=2\d{3}/ann", first.path_postfix)
    assert not second.path_postfix
    assert await calls.content(name) == bytes(4000)


async def test_with_file_only_every_store_is_the_file_root(brokers, tmp_path):
    broker = await brokers.start(file_only=True)
    async with Calls(broker.endpoint) as calls:
        await calls.append(await calls.create(NAME, stores=["file:///elsewhere/"]), b"content")
    await broker.stop()
    assert stored(tmp_path, NAME) == b"content"


async def test_metrics_count_calls_bytes_and_assignments(cluster, calls, name):
    before = await metrics_of(cluster.broker_endpoint)
    await calls.append(await calls.create(name), b"12345")
    await calls.content(name, offset=2)
    await calls.append("no/such", b"x")
    risen = await metrics_of(cluster.broker_endpoint) - before
    completed = 'gazette_journal_server_completed_totals{{operation="{}",status="{}"}}'.format
    expected = {
        completed("Append", "ok"): 1,
        completed("Append", "JOURNAL_NOT_FOUND"): 1,
        completed("Read", "ok"): 1,
        "gazette_spool_commit_bytes_total": 5,
        "gazette_broker_appended_bytes_total": 5,
        "gazette_broker_read_bytes_total": 3,
        'gazette_broker_assignments{role="primary"}': 1,
        f'gazette_write_head{{journal="{name}"}}': 5,
    }
    assert {key: risen[key] for key in expected} == expected


async def test_a_peer_that_alone_cannot_persist_keeps_a_bounded_backlog(
    brokers, tmp_path, monkeypatch
):
    monkeypatch.setattr("gazette.broker.replication.follower.PEER_PERSIST_DELAY_SECONDS", 0)
    primary = await brokers.start("a")
    async with Calls(primary.endpoint) as calls:
        await calls.create(NAME, stores=["file:///store/"], length=1024, replication=2)
        await calls.append(NAME)
        (apart := tmp_path / "apart").mkdir()
        (apart / "store").write_text("a file, where the folder should be")
        await brokers.start("b", file_root=apart, max_backlog_bytes=3000)

        async def outcome():
            try:
                return pb.Status.Name((await calls.append(NAME, bytes(2000))).status)
            except grpc.RpcError as error:
                return error.details()

        async def is_refused():
            return "waiting to be persisted" in await outcome()

        async def is_taken():
            return await outcome() == "OK"

        await eventually(is_refused, "the peer's backlog to be full")
        assert await is_refused()
        (apart / "store").unlink()
        await eventually(is_taken, "the peer to catch up")
