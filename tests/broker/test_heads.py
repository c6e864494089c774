"""Whichever replica is asked, its answer covers every acknowledged append, or it fails."""

import asyncio

import aiohttp
import grpc
import pytest

from gazette.broker.reading import gaps, heads
from gazette.broker.replication import agreement
from gazette.broker.spool.persister import Persister
from gazette.errors import Unavailable
from gazette.etcd.operations import Delete, Put
from gazette.journal.client import JournalClient
from gazette.journal.gaps import UnfilledGap
from gazette.protocol import broker_pb2 as pb
from tests.broker.load import stored
from tests.broker.routes import JOURNAL, Route
from tests.support.waiting import eventually


async def get(member, method="GET"):
    url = f"{member.running.endpoint}/{JOURNAL}"
    async with aiohttp.ClientSession() as http, http.request(method, url) as response:
        return response.status, response.headers.get("X-Write-Head"), await response.read()


async def assert_whole(member, content):
    calls = member.calls
    read, [head], listing, got, described = await asyncio.gather(
        calls.content(JOURNAL),
        calls.responses(JOURNAL, offset=-1),
        calls.fragments(JOURNAL),
        get(member),
        get(member, "HEAD"),
    )
    assert read == content
    assert (head.write_head, head.exact_head) == (len(content), True)
    listed = {o for each in listing.fragments for o in range(each.spec.begin, each.spec.end)}
    assert listed == set(range(len(content)))
    assert got == (206, str(len(content)), content)
    assert described == (206, str(len(content)), b"")


async def assert_refused(member):
    calls = member.calls
    for request in (
        calls.content(JOURNAL),
        calls.responses(JOURNAL, offset=-1),
        calls.fragments(JOURNAL),
    ):
        with pytest.raises(grpc.RpcError, match="cannot tell where journal"):
            await request
    assert [(await get(member, method))[0] for method in ("GET", "HEAD")] == [503, 503]


async def add_replica(route):
    newcomer = await route.start()
    spec = route.spec(replication=len(route.members))
    await newcomer.calls.apply(upsert=spec, expect_mod_revision=-1)
    await eventually(lambda: newcomer.local, "the journal to be assigned")
    return newcomer


def store_only(monkeypatch, is_stored):
    upload = Persister._upload

    async def upload_some(persister, spool):
        if not is_stored(spool.fragment):
            raise Unavailable("the store refuses this one")
        return await upload(persister, spool)

    monkeypatch.setattr(Persister, "_upload", upload_some)


async def test_a_newcomer_says_nothing_of_the_head_until_it_is_synchronised(brokers, monkeypatch):
    async with Route.of(brokers, 2) as route:
        async with route.members[0].local.turn:
            newcomer = await add_replica(route)
            monkeypatch.setattr(heads, "PATIENCE_SECONDS", 0.05)
            await assert_refused(newcomer)
            monkeypatch.undo()
        await assert_whole(newcomer, b"one two ")


async def test_a_follower_that_leaves_and_returns_at_once_is_synchronised_anew(brokers):
    async with Route.of(brokers, 2) as route:
        primary, follower = route.members
        view, old = primary.resolver.view, follower.replica
        async with primary.local.turn:  # So that it sees the route only before and after.
            await view.etcd.txn([], [Delete(follower.resolver.look_up(JOURNAL).assignment.key)])
            await eventually(lambda: follower.local and follower.replica is not old, "its return")
            await view.wait_for(follower.resolver.view.revision)
        await primary.calls.append(JOURNAL, b"three")
        await assert_whole(follower, b"one two three")


async def test_a_follower_waits_to_hear_that_its_last_commit_is_agreed(brokers, monkeypatch):
    async with Route.of(brokers, 3) as route:
        primary, follower, _ = route.members
        monkeypatch.setattr(agreement.Agreement, "_tell", lambda *_: None)
        await primary.calls.append(JOURNAL, b"three")
        monkeypatch.setattr(heads, "PATIENCE_SECONDS", 0.05)
        await assert_refused(follower)
        monkeypatch.undo()
        await primary.calls.append(JOURNAL)
        await assert_whole(follower, b"one two three")


@pytest.mark.parametrize("role", [0, 1], ids=["primary", "follower"])
async def test_a_replica_that_has_not_heard_of_its_removal_gives_no_head(
    brokers, monkeypatch, role
):
    async with Route.of(brokers, 2) as route:
        stale, other = route.members[role], route.members[1 - role]
        view = stale.resolver.view
        monkeypatch.setattr(view._mirror, "_apply", lambda commit: None)
        await view.etcd.revoke(view.members[stale.running.config.zone, stale.running.id].lease)
        await route.start()
        assert (await route.append(other, b"three")).commit.end == 13
        monkeypatch.setattr(heads, "PATIENCE_SECONDS", 0.2)
        await assert_refused(stale)


async def test_nor_does_the_one_replica_of_a_suspended_journal(brokers, monkeypatch):
    async with Route.of(brokers, 1) as route:
        [stale] = route.members
        await stale.calls.append(JOURNAL, suspend=pb.AppendRequest.SUSPEND_NOW)
        view = stale.resolver.view
        monkeypatch.setattr(view._mirror, "_apply", lambda commit: None)
        await view.etcd.revoke(view.members[stale.running.config.zone, stale.running.id].lease)
        assert (await route.append(await route.start(), b"three")).commit.end == 13
        monkeypatch.setattr(heads, "PATIENCE_SECONDS", 0.2)
        await assert_refused(stale)


async def test_a_replica_that_left_and_returned_unseen_starts_empty(brokers, monkeypatch):
    async with Route.of(brokers, 2) as route:
        primary, follower = route.members
        view, own = follower.resolver.view, follower.resolver.look_up(JOURNAL).assignment
        async with primary.local.turn:
            follower.replica.claim(writer := object())
            await follower.replica.add(writer, b"never agreed", 0, None)
            assert follower.replica.spool.propose(follower.replica.spool.extended(), pb.LabelSet())
            with monkeypatch.context() as patch:  # As if etcd had compacted these changes away.
                patch.setattr(view._mirror, "_apply", (missed := []).append)
                await view.etcd.txn([], [Delete(own.key)])
                result = await view.etcd.txn([], [Put(own.key, b"", own.lease)])
                await eventually(lambda: any(c.revision >= result.revision for c in missed))
            await view.load()
            await primary.resolver.reach(result.revision)
        await route.append(primary, b"three")
        await assert_whole(follower, b"one two three")


async def test_the_replicas_vouch_for_the_head_while_etcd_is_away(brokers, monkeypatch):
    async def fail(*arguments):
        raise Unavailable("etcd is away")

    async with Route.of(brokers, 3) as route:
        for member in route.members:
            monkeypatch.setattr(member.resolver.view.etcd, "txn", fail)
        await route.members[0].calls.append(JOURNAL, b"three")
        for member in route.members:
            await assert_whole(member, b"one two three")


async def test_a_newcomer_reads_from_its_peers_what_is_not_stored_and_does_not_jump_it(
    brokers, monkeypatch, tmp_path
):
    store_only(monkeypatch, lambda fragment: fragment.begin >= 8)
    async with Route.of(brokers, 2, length=1024) as route:
        newcomer = await add_replica(route)
        for content in (b"3" * 2000, b"four"):
            await route.append(newcomer, content)
        await eventually(lambda: newcomer.calls.persisted(JOURNAL), "a later fragment's listing")
        await assert_whole(newcomer, b"one two " + b"3" * 2000 + b"four")


async def test_bytes_that_left_with_their_broker_are_an_error_and_not_the_end(
    brokers, monkeypatch, tmp_path
):
    monkeypatch.setattr(gaps, "UPLOAD_SECONDS", 0)
    async with Route.of(brokers, 1) as route:
        await eventually(lambda: stored(tmp_path, JOURNAL) == b"one ", "the first upload")
        store_only(monkeypatch, lambda fragment: False)
        newcomer = await add_replica(route)
        await route.append(newcomer)
        await route.members[0].running.crash()
        await eventually(lambda: newcomer.resolver.look_up(JOURNAL).is_primary, "the promotion")

        for request in (newcomer.calls.content(JOURNAL), newcomer.calls.fragments(JOURNAL)):
            with pytest.raises(grpc.RpcError, match="cannot find bytes 4 to 8"):
                await request
        with pytest.raises(aiohttp.ClientPayloadError):
            await get(newcomer)
        async with JournalClient(newcomer.running.endpoint, patience=0) as client:
            with pytest.raises(UnfilledGap, match="offsets 4 to 8"):
                await anext(client.read_range(JOURNAL, 4, 8))


async def test_a_late_upload_of_the_oldest_bytes_does_not_pass_for_pruning(brokers, monkeypatch):
    monkeypatch.setattr(gaps, "UPLOAD_SECONDS", 0)
    store_only(monkeypatch, lambda fragment: fragment.begin >= 8)
    async with Route.of(brokers, 1, length=1024) as route:
        newcomer = await add_replica(route)
        for content in (b"3" * 2000, b"four"):
            await route.append(newcomer, content)
        await route.members[0].running.crash()
        await eventually(lambda: newcomer.resolver.look_up(JOURNAL).is_primary, "the promotion")
        await eventually(lambda: newcomer.calls.persisted(JOURNAL), "a later fragment's listing")

        with pytest.raises(grpc.RpcError, match="cannot find bytes 0 to"):
            await newcomer.calls.content(JOURNAL)


async def test_a_late_upload_does_not_pass_for_pruning_of_the_bytes_before_it(
    brokers, monkeypatch, tmp_path
):
    monkeypatch.setattr(gaps, "UPLOAD_SECONDS", 0)
    async with Route.of(brokers, 1, length=1024) as route:
        await eventually(lambda: stored(tmp_path, JOURNAL) == b"one ", "the first upload")
        (first,) = tmp_path.rglob(f"{0:016x}-*")
        store_only(monkeypatch, lambda fragment: fragment.begin >= 8)
        newcomer = await add_replica(route)
        for content in (b"3" * 2000, b"four"):
            await route.append(newcomer, content)
        await route.members[0].running.crash()
        await eventually(lambda: newcomer.resolver.look_up(JOURNAL).is_primary, "the promotion")
        await eventually(lambda: any(tmp_path.rglob(f"{8:016x}-*")), "a later upload")
        await newcomer.replica.fresh_listing()
        first.unlink()
        await newcomer.replica.fresh_listing()

        with pytest.raises(grpc.RpcError, match="cannot find bytes 0 to"):
            await newcomer.calls.content(JOURNAL)


async def test_a_primary_does_not_deny_an_end_that_its_only_follower_has_shown(
    brokers, monkeypatch
):
    async with Route.of(brokers, 2) as route:
        primary, follower = route.members
        ((_, stream),) = primary.local.pipeline.peers
        stream._on_response = (held_up := []).append
        appending = asyncio.create_task(primary.calls.append(JOURNAL, b"three"))
        await eventually(lambda: held_up and follower.replica.write_head == 13, "the commit")

        monkeypatch.setattr(heads, "PATIENCE_SECONDS", 0.05)
        with pytest.raises(grpc.RpcError, match="cannot tell where journal"):
            await primary.calls.content(JOURNAL, end_offset=13)
        del stream._on_response
        for response in held_up:
            stream._on_response(response)
        await appending
        assert await primary.calls.content(JOURNAL, end_offset=13) == b"one two three"
