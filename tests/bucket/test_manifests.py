"""What real brokers leave in a store is enough to read it, with none of them running."""

import asyncio
import json
import logging
import threading

import pytest

import gazette
from gazette.broker.spool.describer import Describer
from gazette.errors import DataError, NotFound
from gazette.fragment import manifests
from gazette.fragment.stores import Stores, list_fragments
from gazette.journal.client import JournalClient
from gazette.journal.deletion import Deleter
from gazette.message.catalog import resolve_topic
from gazette.message.lifecycle import journals_to_delete
from gazette.protocol import broker_pb2 as pb
from tests.releases.apps import APPLICATIONS
from tests.releases.history import unpack
from tests.support.dev import in_process_dev
from tests.support.outside.s3 import s3_server
from tests.support.waiting import DEADLINE, eventually

__all__ = ["s3_server"]


class Click(gazette.Message):
    user: str


class Wider(gazette.Message):
    user: str
    page: str = "/"


def recorded_fields(root, topic):
    file = root / manifests.FOLDER / topic / "part-000" / manifests.NAME
    record = json.loads(file.read_text())["record"] if file.exists() else None
    return record and list(record["versions"][-1]["schema"]["properties"])


async def read_all(path, topic):
    async with gazette.AsyncClient(path=path) as client:
        return [message async for message in client.read(topic)]


async def test_a_topic_in_s3_is_read_with_the_readers_own_credentials(
    tmp_path, s3_server, monkeypatch, caplog
):
    for name, value in s3_server.environment.items():
        monkeypatch.setenv(name, value)
    url = s3_server.store_url()
    topic = gazette.Topic("shop/clicks", Click, partitions=3, key="user", stores=[url])
    async with in_process_dev(tmp_path) as dev, gazette.AsyncClient(dev.broker_endpoint) as client:
        await client.publish(topic, [Click("ann"), Click("ann")])

    assert await read_all(url, topic) == [Click("ann")] * 2
    assert len(await read_all(url.partition("/?")[0].replace("s3:", "s3a:"), topic)) == 2
    # Neither a broker's listing nor an engine's meets anything but fragments.
    with caplog.at_level(logging.WARNING):
        caplog.clear()
        assert list(list_fragments(Stores().get(url), "shop"))
        assert not caplog.records
    if s3_server.checks_signatures:
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "another-dummy")
        with pytest.raises(gazette.Unavailable, match="cannot list"):
            await read_all(url, topic)


async def test_the_manifest_follows_the_record_and_goes_with_the_topic(tmp_path):
    topic = gazette.Topic("clicks", Click)
    async with in_process_dev(tmp_path) as dev, gazette.AsyncClient(dev.broker_endpoint) as client:
        root = dev.folder.fragments
        await client.publish(topic, [])
        await eventually(lambda: recorded_fields(root, "clicks") == ["user"])
        assert await read_all(root, topic) == []
        await client.publish(gazette.Topic("clicks", Wider), Wider("ann"))
        await eventually(lambda: recorded_fields(root, "clicks") == ["user", "page"])

        async with JournalClient(dev.broker_endpoint) as journals:
            deleter = Deleter(journals, root)
            await deleter.delete(await journals_to_delete(deleter, "clicks"))
    with pytest.raises(NotFound):
        await read_all(root, topic)


async def test_a_cluster_that_only_reads_a_store_leaves_its_manifests_alone(tmp_path, stored):
    async with in_process_dev(tmp_path) as dev, JournalClient(dev.broker_endpoint) as client:
        stored.root = dev.folder.fragments
        stored.describe("theirs")
        for name, flags in [(stored.journal, pb.JournalSpec.O_RDONLY), ("own/journal", 0)]:
            spec = pb.JournalSpec(name=name, replication=1, flags=flags)
            spec.fragment.length, spec.fragment.compression_codec = 1 << 20, pb.GZIP
            spec.fragment.refresh_interval.seconds = 60
            spec.fragment.stores.append("file:///")
            await client.apply([pb.ApplyRequest.Change(upsert=spec)])
            await client.fragments(name)
        store = Stores(stored.root).get("file:///")
        await eventually(lambda: manifests.read(store, "own/journal"))
    assert manifests.read(store, stored.journal).identity == "theirs"


async def test_the_topics_of_the_first_release_get_manifests(tmp_path):
    unpack("release-1/dev.tar.xz", tmp_path)
    topic = next(iter(APPLICATIONS)).outputs[0]
    async with in_process_dev(tmp_path) as dev, gazette.AsyncClient(dev.broker_endpoint) as client:
        expected = [note async for note in client.read(topic)]
        await eventually(lambda: recorded_fields(dev.folder.fragments, topic.name))

    assert expected
    assert await read_all(dev.folder.fragments, topic) == expected


@pytest.mark.parametrize(
    ("document", "problem"), [(b'{"version": 2}', "has version 2"), (b'{"vers', "is damaged")]
)
async def test_a_manifest_that_cannot_be_read_is_named(stored, document, problem):
    stored.describe()
    next(stored.root.rglob(manifests.NAME)).write_bytes(document)
    with pytest.raises(DataError, match=f"part-000/manifest.json in store .* {problem}"):
        await read_all(stored.root, stored.topic)


async def test_a_broker_that_stops_waits_for_a_manifest_that_it_is_writing(tmp_path, monkeypatch):
    write, has_begun, may_land = manifests.write, threading.Event(), threading.Event()

    def slow(*arguments):
        has_begun.set()
        may_land.wait(DEADLINE)
        write(*arguments)

    async def release_and_drain(describer):
        asyncio.get_running_loop().call_later(0.2, may_land.set)
        await drain(describer)

    drain = Describer.drain
    monkeypatch.setattr(manifests, "write", slow)
    monkeypatch.setattr(Describer, "drain", release_and_drain)
    async with in_process_dev(tmp_path) as dev, gazette.AsyncClient(dev.broker_endpoint) as client:
        await client.publish(gazette.Topic("clicks", Click), [])
        await eventually(has_begun.is_set)
    assert recorded_fields(dev.folder.fragments, "clicks") == ["user"]


@pytest.fixture
def held_write(monkeypatch):
    """The first write of a manifest lands only once it is let go."""
    write, has_begun, may_land = manifests.write, threading.Event(), threading.Event()

    def slow(*arguments):
        if not has_begun.is_set():
            has_begun.set()
            may_land.wait(DEADLINE)
        write(*arguments)

    monkeypatch.setattr(manifests, "write", slow)
    yield has_begun, may_land
    may_land.set()


async def test_a_change_during_a_slow_write_is_written_next(tmp_path, held_write):
    has_begun, may_land = held_write
    async with in_process_dev(tmp_path) as dev, gazette.AsyncClient(dev.broker_endpoint) as client:
        await client.publish(gazette.Topic("clicks", Click), [])
        await eventually(has_begun.is_set)
        await client.publish(gazette.Topic("clicks", Wider), [])
        may_land.set()
    assert recorded_fields(dev.folder.fragments, "clicks") == ["user", "page"]


async def test_a_write_that_outlasts_a_deletion_is_taken_back(tmp_path, held_write):
    has_begun, may_land = held_write
    async with in_process_dev(tmp_path) as dev, JournalClient(dev.broker_endpoint) as client:
        await resolve_topic(client, gazette.Topic("clicks", Click))
        await eventually(has_begun.is_set)
        deleter = Deleter(client, dev.folder.fragments)
        await deleter.delete(await journals_to_delete(deleter, "clicks"))
        may_land.set()
    assert not list(dev.folder.fragments.rglob(manifests.NAME))


async def test_a_deletion_finds_manifests_that_have_lost_their_journals(tmp_path, stored):
    async with in_process_dev(tmp_path) as dev, JournalClient(dev.broker_endpoint) as client:
        stored.root = dev.folder.fragments
        stored.describe(journal="rows/part-007").describe(journal="rows/inner/part-000")
        deleter = Deleter(client, stored.root)
        await deleter.delete(await journals_to_delete(deleter, "rows"))
    store = Stores(stored.root).get("file:///")
    assert list(manifests.journals_in(store, "rows")) == ["rows/inner/part-000"]


async def test_the_record_is_kept_up_while_its_journal_is_suspended(tmp_path):
    def clicks(kind):
        return gazette.Topic("clicks", kind, partitions=2)

    async with in_process_dev(tmp_path) as dev, JournalClient(dev.broker_endpoint) as client:
        await resolve_topic(client, clicks(Click), use="write")
        await eventually(lambda: recorded_fields(dev.folder.fragments, "clicks"))
        [first] = await client.list("name=clicks/part-000")
        first.spec.suspend.level = pb.JournalSpec.Suspend.FULL
        change = pb.ApplyRequest.Change(upsert=first.spec, expect_mod_revision=first.mod_revision)
        await client.apply([change])

        async def has_no_broker():
            [first] = await client.list("name=clicks/part-000")
            return not first.route.members

        await eventually(has_no_broker)
        await resolve_topic(client, clicks(Wider), use="write")
        await client.append("clicks/part-001", b'{"user":"ann","page":"/new"}\n')
    assert recorded_fields(dev.folder.fragments, "clicks") == ["user", "page"]
