import asyncio
import re

import aiohttp

from gazette.protocol import broker_pb2 as pb
from gazette.protocol.labels import label_set
from tests.broker.calls import Calls
from tests.broker.load import metrics_of, stored
from tests.support.s3 import s3_server  # noqa: F401
from tests.support.waiting import eventually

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


async def test_a_long_outage_refuses_appends_and_an_exit_waits_it_out(brokers, tmp_path):
    broker = await brokers.start(max_backlog_bytes=3000)
    async with Calls(broker.endpoint) as calls:
        await calls.append(await calls.create(NAME, stores=["file:///store/"], length=1024))
        (tmp_path / "store").write_text("a file, where the folder should be")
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
    (tmp_path / "store").unlink()
    await stopping
    assert stored(tmp_path, NAME, "file:///store/") == b"".join(taken)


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
