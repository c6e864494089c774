import asyncio
import json

import aiohttp
import pytest

import gazette
from gazette.consumer.admin.client import ShardClient
from gazette.journal.client import JournalClient
from gazette.protocol.consumer_pb2 import ApplyRequest, ReplicaStatus, ShardSpec
from gazette.protocol.labels import label_set
from gazette.protocol.selectors import parse_selector
from gazette.protocol.validation import validate
from gazette.rpc.tokens import Capability
from tests.support.apps import Click, counter
from tests.support.consumers import failure_of, http_get, running, settled
from tests.support.waiting import eventually


async def test_any_member_lists_and_stats_every_shard(dev):
    application = counter("stat", partitions=2)
    async with running(application, dev) as first, running(application, dev) as second:
        await settled(first, replicas=2)
        position = await first.publish(application.clicks, [Click(user) for user in "abcdef"])
        for client in (first, second):
            async with ShardClient(client.endpoint) as shards:
                listed = await shards.list()
                validate(listed)
                assert [shard.spec.id for shard in listed.shards] == ["stat-000", "stat-001"]
                [only] = (await shards.list("id=stat-001")).shards
                assert len(only.status) == len(only.route.members) == 2
                stats = [await eventually_stat(shards, s.spec.id, position) for s in listed.shards]
                assert {j: o for stat in stats for j, o in stat.read_through.items()} == position
                with pytest.raises(gazette.NotFound):
                    await shards.stat("absent")
        # Progress counts complete transactions, so their outputs are there to read.
        assert len([total async for total in first.read(application.totals)]) == 6


async def eventually_stat(shards, shard, position):
    """Primaries may still be evening out between the two members."""

    async def stat():
        try:
            return await shards.stat(shard, position)
        except gazette.Unavailable:
            return None

    return await eventually(stat, f"the primary of {shard}")


async def test_stat_reports_outputs_and_passes_duplicates(dev):
    application = counter("stat-duplicates")
    async with (
        running(application, dev) as client,
        ShardClient(client.endpoint) as shards,
        JournalClient(dev.broker) as journals,
    ):
        position = await client.publish(application.clicks, Click("ann"))
        [journal], [output] = position, application.totals.journal_names()
        stat = await eventually_stat(shards, "stat-duplicates-000", position)
        assert stat.publish_at == {output: await journals.head(output)}

        line = b"".join([chunk.data async for chunk in journals.read(journal)])
        end = (await journals.append(journal, line)).commit.end
        assert (await shards.stat("stat-duplicates-000", {journal: end})).read_through[
            journal
        ] == end
        assert await client.query(application.total, user="ann") == 1


async def test_applied_source_takes_effect_and_stale_revision_is_refused(dev):
    application = counter("applied")
    extra = gazette.Topic("applied-extra", Click, key="user")
    async with running(application, dev) as client, ShardClient(client.endpoint) as shards:
        await client.query(
            application.everything, after=await client.publish(application.clicks, Click("ann"))
        )
        position = await client.publish(extra, Click("ann", 10))
        [shard] = (await shards.list()).shards
        shard.spec.sources.add(journal="applied-extra/part-000")
        change = ApplyRequest.Change(upsert=shard.spec, expect_mod_revision=shard.mod_revision)
        await shards.apply([change])
        assert await client.query(application.total, user="ann", after=position) == 11
        with pytest.raises(gazette.Conflict):
            await shards.apply([change])
        await shards.apply([ApplyRequest.Change(delete=shard.spec.id, expect_mod_revision=-1)])
        assert not (await shards.list()).shards


async def test_failed_shard_stays_failed_until_unassigned(dev):
    broken = [True]

    class Flawed(counter("unassigned")):
        def begin(self, txn):
            assert not broken

    async with running(Flawed, dev) as client, ShardClient(client.endpoint) as shards:
        position = await client.publish(Flawed.clicks, Click("ann"))
        assert "AssertionError" in await failure_of(client)
        broken.clear()
        with pytest.raises(gazette.Unavailable, match="has stopped"):
            await shards.stat("unassigned-000")
        ids = ["unassigned-000"]
        assert (await shards.unassign(ids, only_failed=True, dry_run=True)).shards == ids
        assert (await shards.list()).shards[0].status[0].code == ReplicaStatus.FAILED
        assert (await shards.unassign(ids, only_failed=True)).shards == ids
        assert await client.query(Flawed.total, user="ann", after=position) == 1
        assert not (await shards.unassign(ids, only_failed=True)).shards

        async def hints():
            found = await shards.hints("unassigned-000")
            return found.primary_hints.hints.live_nodes and found

        found = await eventually(hints, "hints")
        assert found.primary_hints.hints.log == "recovery/unassigned/unassigned-000"
        assert len(found.backup_hints) == 1


async def test_list_and_stat_are_served_as_json(dev):
    application = counter("as-json")
    async with running(application, dev) as client, aiohttp.ClientSession() as http:
        position = await client.publish(application.clicks, Click("ann"))
        await client.query(application.everything, after=position)

        async def post(route, body):
            async with http.post(f"{client.endpoint}/v1/shards/{route}", data=body) as response:
                return response.status, await response.json()

        _, listed = await post("list", "{}")
        assert listed["shards"][0]["spec"]["id"] == "as-json-000"
        _, stat = await post(
            "stat", json.dumps({"shard": "as-json-000", "readThrough": {**position}})
        )
        assert stat["readThrough"] == {journal: str(end) for journal, end in position.items()}
        assert (await post("stat", "{not json"))[0] == 400


async def test_with_keys_every_route_needs_a_token_that_covers_the_shard(dev):
    application = counter("guarded", partitions=2)
    keys = gazette.Security(auth_keys="c2VjcmV0LWtleS1mb3ItdGhlLXRlc3RzLW9ubHktMzI=")

    def holder(capability, selector=""):
        return gazette.Security(auth_token=keys.sign(capability, parse_selector(selector)))

    async with running(application, dev, security=keys) as anonymous:
        address = anonymous.endpoint
        for route in ("query/everything", "debug/shards"):
            assert (await asyncio.to_thread(http_get, f"{address}/{route}"))[0] == 401
        async with ShardClient(address) as shards:
            with pytest.raises(gazette.Unauthorized):
                await shards.list()

        async with gazette.AsyncClient(dev.broker, consumer=address, security=keys) as client:
            assert await client.query(application.everything) == [{}, {}]
        narrow = holder(Capability.READ | Capability.LIST | Capability.APPLY, "id=guarded-000")
        async with gazette.AsyncClient(dev.broker, consumer=address, security=narrow) as client:
            with pytest.raises(gazette.Unauthorized):
                await client.query(application.everything)
        async with ShardClient(address, security=narrow) as shards:
            [shard] = (await shards.list()).shards
            assert shard.spec.id == "guarded-000"
            with pytest.raises(gazette.NotFound):
                await shards.hints("guarded-001")
            with pytest.raises(gazette.Unauthorized):
                await shards.unassign(["guarded-001"])
            other = ShardSpec(id="another", labels=label_set({"team": "red"}))
            other.max_txn_duration.FromSeconds(1)
            with pytest.raises(gazette.Unauthorized):
                await shards.apply([ApplyRequest.Change(upsert=other)])
        # What counts is the shard as it stands, not only what the request says of it.
        async with ShardClient(address, security=holder(Capability.APPLY, "team=red")) as shards:
            other.id = "guarded-001"
            with pytest.raises(gazette.Unauthorized):
                await shards.apply([ApplyRequest.Change(upsert=other, expect_mod_revision=-1)])
        unlabelled = holder(Capability.APPLY, f"!{shard.spec.labels.labels[0].name}")
        async with ShardClient(address, security=unlabelled) as shards:
            with pytest.raises(gazette.Unauthorized):
                await shards.unassign(["guarded-001"])
        async with ShardClient(address, security=holder(Capability.LIST)) as shards:
            with pytest.raises(gazette.Unauthorized):
                await shards.unassign(["guarded-000"])
