import contextlib

import grpc
import pytest

from gazette.etcd.client import EtcdClient
from gazette.etcd.embedded.server import EmbeddedEtcd
from gazette.etcd.mirror import Mirror
from gazette.etcd.operations import Delete, Put
from gazette.etcd.stubs import mvcc, rpc
from gazette.rpc import channels
from tests.support.etcd import RealEtcd, Relay, running


@contextlib.asynccontextmanager
async def mirrored(endpoint, prefix):
    """A watching mirror, and the changes that it reported after loading."""
    changes = []
    async with EtcdClient([endpoint]) as etcd:
        mirror = Mirror(etcd, prefix, changes.append)
        await mirror.load()
        changes.clear()
        async with running(mirror.watch()):
            yield mirror, changes


async def assert_equals_a_fresh_read(mirror, etcd, prefix):
    fresh = await etcd.snapshot(prefix)
    await mirror.wait_for(fresh.revision)
    assert mirror.values == {kv.key: kv for kv in fresh.values}


async def test_a_key_deleted_and_at_once_recreated_shows_as_both(endpoint, etcd, p):
    await etcd.put(p + "k", b"")
    async with mirrored(endpoint, p) as (mirror, changes):
        await etcd.txn([], [Delete(p + "k")])
        await mirror.wait_for(await etcd.put(p + "k", b""))
        assert changes == [{p + "k": None}, {p + "k": await etcd.get(p + "k")}]


async def test_a_watch_cut_inside_a_transaction_shows_it_whole_and_once(endpoint, etcd, p):
    async with Relay(endpoint) as link, mirrored(link.endpoint, p) as (mirror, changes):
        await mirror.wait_for(await etcd.put(p + "first", b""))
        link.cut_replies_after = 50_000
        await etcd.txn([], [Put(f"{p}{i}", bytes(1000)) for i in range(100)])
        await assert_equals_a_fresh_read(mirror, etcd, p)
        assert (link.cuts, list(map(len, changes))) == (1, [1, 100])


async def test_a_watch_too_far_behind_for_one_message_reads_afresh(endpoint, etcd, p, monkeypatch):
    limit = "grpc.max_receive_message_length"
    monkeypatch.setattr(channels, "_OPTIONS", [*{**dict(channels._OPTIONS), limit: 50_000}.items()])
    async with EtcdClient([endpoint]) as limited:
        mirror = Mirror(limited, p, lambda changes: None)
        await mirror.load()
        for version in range(10):
            await etcd.put(p + "k", bytes([version]) * 10_000)
        async with running(mirror.watch()):
            await assert_equals_a_fresh_read(mirror, etcd, p)


async def test_a_compacted_watch_reports_the_difference(endpoint, etcd, p):
    await etcd.txn([], [Put(p + name, b"") for name in ("same", "gone", "changed")])
    async with Relay(endpoint) as link, mirrored(link.endpoint, p) as (mirror, changes):
        link.refusing = True
        link.cut()
        await etcd.txn([], [Delete(p + "gone")])
        await etcd.compact(await etcd.put(p + "changed", b"new"))
        link.refusing = False
        await assert_equals_a_fresh_read(mirror, etcd, p)
        assert changes == [{p + "gone": None, p + "changed": await etcd.get(p + "changed")}]


async def test_waiting_for_a_revision_of_other_keys_ends(endpoint, etcd, p):
    async with mirrored(endpoint, p) as (mirror, changes):
        revision = await etcd.put(p[:-1], b"elsewhere")
        await mirror.wait_for(revision)
        assert mirror.revision >= revision and not changes


async def test_a_restart_of_etcd_is_ridden_out(p):
    with RealEtcd() as server:
        async with mirrored(server.endpoint, p) as (mirror, _):
            server.kill()
            server.start()
            async with EtcdClient([server.endpoint]) as etcd:
                await mirror.wait_for(await etcd.put(p + "k", b""))
                await assert_equals_a_fresh_read(mirror, etcd, p)


@pytest.mark.parametrize("second_file", ["first.db", "empty.db"])
async def test_a_restart_of_the_embedded_server_is_followed(tmp_path, p, second_file):
    server = EmbeddedEtcd(tmp_path / "first.db")
    await server.start()
    async with EtcdClient([server.endpoint]) as etcd:
        await etcd.put(p + "kept", b"")
        await etcd.put(p + "leased", b"", (await etcd.grant(60))[0])
        async with mirrored(server.endpoint, p) as (mirror, _):
            await server.stop()
            server = EmbeddedEtcd(tmp_path / second_file, port=server.port)
            await server.start()
            while p + "leased" in mirror.values:
                await mirror.next_change()
            await assert_equals_a_fresh_read(mirror, etcd, p)
    await server.stop()


class ScriptedEtcd(rpc.KVServicer, rpc.WatchServicer):
    """Sends history as a server that is far ahead does: every header bears its own revision."""

    async def Range(self, request, context):
        return rpc.RangeResponse(header=rpc.ResponseHeader(revision=1), count=0)

    async def Watch(self, requests, context):
        first = (await anext(aiter(requests))).create_request.start_revision
        header = rpc.ResponseHeader(revision=5)
        await context.write(rpc.WatchResponse(header=header, created=True))
        for revision in range(max(first, 2), 6)[:2]:  # Then the stream ends, and must resume.
            kv = mvcc.KeyValue(key=b"/%d" % revision, mod_revision=revision)
            await context.write(rpc.WatchResponse(header=header, events=[mvcc.Event(kv=kv)]))


async def test_responses_that_share_a_header_revision_are_all_applied():
    server = grpc.aio.server()
    rpc.add_KVServicer_to_server(ScriptedEtcd(), server)
    rpc.add_WatchServicer_to_server(ScriptedEtcd(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    async with mirrored(f"http://127.0.0.1:{port}", "/") as (mirror, changes):
        await mirror.wait_for(5)
    await server.stop(None)
    assert [list(change) for change in changes] == [["/2"], ["/3"], ["/4"], ["/5"]]
