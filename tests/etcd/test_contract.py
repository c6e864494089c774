"""The embedded server and a real etcd must agree on all of this."""

import asyncio
from contextlib import aclosing

import grpc
import pytest

from gazette.errors import InvalidInput, NotFound
from gazette.etcd.encoding import prefix_range
from gazette.etcd.endpoints import HistoryLost
from gazette.etcd.operations import CreateRevisionIs, Delete, Get, KeyValue, ModRevisionIs, Put
from gazette.etcd.stubs import rpc
from gazette.rpc.channels import open_channel
from tests.support.waiting import eventually


@pytest.fixture
async def channel(endpoint):
    async with open_channel(endpoint) as channel:
        yield channel


async def test_a_key_keeps_its_create_revision_until_it_is_deleted(etcd, p):
    first = await etcd.put(p + "é", b"1")
    second = await etcd.put(p + "é", b"2")
    assert await etcd.get(p + "é") == KeyValue(p + "é", b"2", first, second, 0)
    await etcd.txn([], [Delete(p + "é")])
    assert await etcd.get(p + "é") is None
    third = await etcd.put(p + "é", b"")
    assert await etcd.get(p + "é") == KeyValue(p + "é", b"", third, third, 0)


async def test_a_transaction_is_one_revision_and_reads_its_own_writes(etcd, p):
    before = await etcd.put(p + "a", b"1")
    result = await etcd.txn(
        [ModRevisionIs(p + "a", before), CreateRevisionIs(p + "b", 0), ModRevisionIs(p + "c", 0)],
        [Get(p + "b"), Put(p + "b", b"2"), Delete(p + "a"), Get(p + "a"), Get(p + "b")],
    )
    assert result.succeeded and result.revision == before + 1
    assert result.values == [None, None, KeyValue(p + "b", b"2", before + 1, before + 1)]


async def test_a_failed_check_runs_the_other_branch_and_no_change_makes_no_revision(etcd, p):
    revision = await etcd.put(p + "a", b"1")
    result = await etcd.txn([CreateRevisionIs(p + "a", 0)], [Put(p + "a", b"2")], [Get(p + "a")])
    assert (result.succeeded, result.revision, result.values[0].value) == (False, revision, b"1")
    assert (await etcd.txn([], [Delete(p + "absent")])).revision == revision


async def test_128_checks_and_operations_are_the_most(etcd, p):
    checks = [ModRevisionIs(f"{p}{i}", 0) for i in range(129)]
    puts = [Put(f"{p}{i}", b"") for i in range(129)]
    for too_many in [(checks, []), ([], puts), ([], [], puts)]:
        with pytest.raises(InvalidInput, match="too many operations"):
            await etcd.txn(*too_many)
    assert (await etcd.txn(checks[:128], puts[:128])).succeeded


@pytest.mark.parametrize(
    ("ops", "error", "text"),
    [
        (lambda k: [Put(k, b"1"), Put(k, b"2")], InvalidInput, "duplicate key"),
        (lambda k: [Delete(k), Put(k, b"2")], InvalidInput, "duplicate key"),
        (lambda k: [Put("", b"")], InvalidInput, "key is not provided"),
        (lambda k: [Put(k, b"", keep_lease=True)], InvalidInput, "key not found"),
        (lambda k: [Put(k, b"x", keep_value=True)], InvalidInput, "value is provided"),
        (lambda k: [Put(k, b"", lease=12345)], NotFound, "lease not found"),
        (lambda k: [Put(k, bytes(1600 << 10))], InvalidInput, "too large"),
        (lambda k: [Put(k, bytes(3 << 20))], InvalidInput, "larger than max"),
    ],
)
async def test_a_refused_transaction_writes_nothing(etcd, p, ops, error, text):
    with pytest.raises(error, match=text):
        await etcd.txn([], [Put(p + "first", b""), *ops(p + "k")])
    assert await etcd.get_prefix(p) == []


async def test_a_prefix_is_read_in_order_and_may_exceed_grpcs_default_message_size(etcd, p):
    await etcd.txn([], [Put(p[:-1], b"before"), Put(p[:-1] + "0", b"after")])
    for name in "ecabd":
        await etcd.put(p + name, bytes(1 << 20))
    assert [kv.key for kv in await etcd.get_prefix(p)] == [p + name for name in "abcde"]


@pytest.mark.parametrize("compact", [False, True])
async def test_pages_are_of_one_revision(etcd, p, monkeypatch, compact):
    await etcd.txn([], [Put(f"{p}{i}", b"old") for i in range(7)])
    read_page, rewritten = etcd._range, []

    async def rewrite_after_the_first_page(**fields):
        page = await read_page(**fields)
        if not rewritten:
            rewritten.append(await etcd.txn([], [Put(f"{p}{i}", b"new") for i in range(9)]))
            if compact:
                await etcd.compact(rewritten[0].revision)
        return page

    monkeypatch.setattr(etcd, "_range", rewrite_after_the_first_page)
    values = [kv.value for kv in (await etcd.snapshot(p, page_keys=2)).values]
    assert values == ([b"new"] * 9 if compact else [b"old"] * 7)


async def test_unchanged_through_notices_any_write_or_deletion(etcd, p):
    seen = (await etcd.txn([], [Put(p + "a", b""), Put(p + "b", b"")])).revision
    elsewhere = await etcd.put(p[:-1], b"")
    assert await etcd.unchanged_through(p, seen, 2) == elsewhere
    written = await etcd.put(p + "b", b"")
    assert await etcd.unchanged_through(p, seen, 2) == 0
    await etcd.txn([], [Delete(p + "a")])
    assert await etcd.unchanged_through(p, written, 2) == 0


async def test_plain_puts_ranges_and_deletes(channel, p):
    kv, span, key = rpc.KVStub(channel), prefix_range(p), p.encode()
    for name in (b"a", b"b", b"a"):
        put = await kv.Put(rpc.PutRequest(key=key + name, value=name, prev_kv=True))
    assert put.prev_kv.version == 1 and put.header.cluster_id and put.header.member_id
    found = await kv.Range(rpc.RangeRequest(**span, limit=1, keys_only=True))
    assert (found.count, found.more, found.kvs[0].value, found.kvs[0].version) == (2, True, b"", 2)
    for value, expected in [(b"a", True), (b"b", False)]:
        less = rpc.Compare(key=key + b"a", target="VALUE", result="LESS", value=value + b"0")
        equal = rpc.Compare(key=key + b"a", target="VALUE", value=value)
        assert (await kv.Txn(rpc.TxnRequest(compare=[less, equal]))).succeeded == expected
    assert (await kv.DeleteRange(rpc.DeleteRangeRequest(**span))).deleted == 2
    assert (await kv.Range(rpc.RangeRequest(**span, revision=put.header.revision))).count == 2
    with pytest.raises(grpc.RpcError, match="future revision"):
        await kv.Range(rpc.RangeRequest(**span, revision=put.header.revision + 100))


async def test_revoking_a_lease_deletes_its_keys_in_one_revision(etcd, p):
    lease, _ = await etcd.grant(60)
    await etcd.txn([], [Put(p + name, b"1", lease) for name in "abc"])
    changes = [
        Put(p + "a", b"2", keep_lease=True),
        Put(p + "b", b"", keep_lease=True, keep_value=True),
        Put(p + "c", b"free"),
    ]
    revision = (await etcd.txn([], changes)).revision
    held = [(kv.value, kv.lease, kv.mod_revision) for kv in await etcd.get_prefix(p)]
    assert held == [(b"2", lease, revision), (b"1", lease, revision), (b"free", 0, revision)]
    await etcd.revoke(lease)
    await etcd.revoke(lease)
    async with aclosing(etcd.watch(p, revision)) as commits:
        assert (await anext(commits)).changes == {p + "a": None, p + "b": None}
    assert await etcd.renew(lease) == 0


async def test_a_lease_expires_unless_it_is_renewed(etcd, p):
    (kept, seconds), (left, _) = await etcd.grant(2), await etcd.grant(2)
    await etcd.txn([], [Put(p + "kept", b"", kept), Put(p + "left", b"", left)])

    async def the_other_expired():
        assert await etcd.renew(kept) == seconds
        await asyncio.sleep(0.1)
        return await etcd.get(p + "left") is None

    await eventually(the_other_expired)
    assert await etcd.get(p + "kept")
    await etcd.revoke(kept)


async def test_a_watch_replays_history_then_follows(etcd, p):
    start = await etcd.put(p + "seen", b"")
    revisions = [await etcd.put(f"{p}{i}", b"") for i in range(70)]
    await etcd.put(p[:-1], b"elsewhere")
    async with aclosing(etcd.watch(p, start)) as commits:
        assert [(await anext(commits)).revision for _ in revisions] == revisions
        at = (await etcd.txn([], [Delete(p + "0"), Put(p + "new", b"v")])).revision
        changes = (await anext(commits)).changes
    assert changes == {p + "0": None, p + "new": KeyValue(p + "new", b"v", at, at)}


async def test_compaction_ends_only_the_watches_that_need_what_it_dropped(etcd, p):
    first, second, third = [await etcd.put(p + "k", value) for value in (b"1", b"2", b"3")]
    await etcd.compact(second)
    with pytest.raises(HistoryLost):
        await anext(etcd.watch(p, first))
    with pytest.raises(HistoryLost, match="compacted"):
        await etcd.compact(second)
    async with aclosing(etcd.watch(p, second)) as commits:
        assert (await anext(commits)).revision == third


async def test_watches_share_a_stream_and_end_singly(channel, etcd, p):
    stream, ids = rpc.WatchStub(channel).Watch(), []
    for name in "ab":
        create = rpc.WatchCreateRequest(key=(p + name).encode())
        await stream.write(rpc.WatchRequest(create_request=create))
        ids.append((await stream.read()).watch_id)
    await stream.write(rpc.WatchRequest(cancel_request=rpc.WatchCancelRequest(watch_id=ids[0])))
    assert (await stream.read()).canceled
    await etcd.put(p + "a", b"1")
    await etcd.put(p + "b", b"2")
    response = await stream.read()
    stream.cancel()
    assert (response.watch_id, [event.kv.value for event in response.events]) == (ids[1], [b"2"])
