"""Our clients and consumers against Go's broker."""

import contextlib
import os

import msgspec
import pytest

import gazette
from gazette.journal.appender import Appender
from gazette.journal.client import JournalClient
from gazette.message.catalog import list_partitions, resolve_topic
from gazette.message.record.document import record_in
from gazette.protocol.labels import label_set
from gazette.protocol.selectors import parse_selector
from tests.interop.go import GoBroker
from tests.interop.specs import creation, read
from tests.support.brokers import fresh_prefix
from tests.support.tls import KEYS
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("files")


@pytest.fixture(scope="module")
def broker(etcd, root, certificates):
    flags = [*certificates.server_flags("broker"), f"--broker.auth-keys={KEYS}"]
    with GoBroker(etcd, root, *flags, prefix=fresh_prefix(), secure=True) as broker:
        yield broker


@pytest.fixture
async def client(broker, certificates, root):
    security = certificates.client(auth_keys=KEYS)
    async with JournalClient(broker.endpoint, security=security, patience=60) as client:
        yield client


async def test_appends_of_every_kind_are_read_back(client, certificates, root):
    async def stream():
        for piece in pieces:
            yield piece

    pieces = [os.urandom(1_500_000) for _ in range(4)]
    await client.apply([creation("data/a")])
    await client.append("data/a", b"first")
    await client.append_stream("data/a", stream())
    async with contextlib.AsyncExitStack() as stack:
        appender = Appender(client)  # Its numbered attempts are a field that Go does not know.
        stack.push_async_callback(appender.close)
        end = await appender.append("data/a", b"last")
    whole = b"".join([b"first", *pieces, b"last"])
    assert await client.head("data/a") == end == len(whole)
    assert await read(client, "data/a") == whole
    assert await read(client, "data/a", 3, end_offset=70_000) == whole[3:70_000]

    async def all_but_the_spool_is_stored():
        return all(each.spec.backing_store for each in (await client.fragments("data/a"))[:-1])

    await eventually(all_but_the_spool_is_stored)
    security = certificates.client(auth_keys=KEYS)
    async with JournalClient(client.address, security=security, file_root=root) as direct:
        assert await read(direct, "data/a", 3) == whole[3:]


async def test_refusals_become_our_errors(client):
    await client.apply([creation("fenced/a")])
    await client.append("fenced/a", b"x", union_registers=label_set({"author": "new"}))
    with pytest.raises(gazette.Fenced):
        await client.append("fenced/a", b"y", check_registers=parse_selector("author=old"))
    with pytest.raises(gazette.Conflict):
        await client.append("fenced/a", b"y", offset=7)
    with pytest.raises(gazette.Conflict):
        await client.apply([creation("fenced/a")])
    with pytest.raises(gazette.NotFound):
        await read(client, "fenced/absent")


async def test_a_watch_gives_whole_snapshots(client):
    async with contextlib.aclosing(client.watch("prefix=watched/")) as snapshots:
        assert len((await anext(snapshots)).journals) == 0
        for begin, end in [(0, 25), (25, 60)]:
            await client.apply([creation(f"watched/{number}") for number in range(begin, end)])
            assert len((await anext(snapshots)).journals) == end


async def test_suspension_reset_head_and_store_health(client):
    await client.apply([creation("idle/a")])
    assert await client.suspend("idle/a")
    assert (await client.head("idle/a"), await read(client, "idle/a")) == (0, b"")
    await client.append("idle/a", b"awake")
    assert await client.reset_head("idle/a") == 5
    assert await read(client, "idle/a") == b"awake"
    await client.store_health("file:///", check_delete_prefix="idle/")
    with pytest.raises(gazette.Unavailable, match="file:///absent/ is unhealthy"):
        await client.store_health("file:///absent/")


async def test_go_honours_the_limits_of_our_tokens(client, certificates):
    await client.apply([creation("open/a"), creation("secret/a")])
    capability = gazette.Capability.LIST | gazette.Capability.READ
    token = gazette.Security(auth_keys=KEYS).sign(capability, "name:prefix=open/")
    async with JournalClient(client.address, security=certificates.client(auth_token=token)) as c:
        assert [each.spec.name for each in await c.list("")] == ["open/a"]
        with pytest.raises(gazette.NotFound):
            await read(c, "secret/a")
        with pytest.raises(gazette.Unauthorized, match="APPEND"):
            await c.append("open/a", b"x")


async def test_connection_mistakes_are_named(broker, certificates):
    for address, security, advice in [
        (broker.endpoint, certificates.client(mutual=False), "client certificate"),
        (broker.endpoint.replace("https", "http"), certificates.client(), "https://"),
    ]:
        async with JournalClient(address, security=security, patience=0) as client:
            with pytest.raises(gazette.Unavailable, match=advice):
                await client.list("")


async def test_a_topics_record_is_kept_and_changed(client):
    def topic(*fields):
        kind = msgspec.defstruct("Wide", [("user", str), *fields])
        options = {"partitions": 2, "key": "user", "stores": ["file:///"], "replication": 1}
        return gazette.Topic("wide", kind, **options)

    await resolve_topic(client, topic(), use="write")
    fields = [(f"f{os.urandom(8).hex()}", int, 0) for _ in range(200)]  # Several labels' worth.
    await resolve_topic(client, topic(*fields), use="write")
    record = record_in(await list_partitions(client, "wide"))
    assert (record.key, record.version, len(record.schema["properties"])) == (("user",), 2, 201)
