import asyncio
import contextlib
from collections import Counter

import pytest

import gazette
from gazette.consumer.admin.client import ShardClient
from gazette.consumer.backfill.run import BackfillConfig, backfill_shard, begin_backfill
from gazette.consumer.setup.provision import etcd_root
from gazette.etcd.client import EtcdClient
from gazette.etcd.operations import Delete
from gazette.journal.client import JournalClient
from gazette.message.catalog import ensure_journals
from gazette.protocol import broker_pb2 as pb
from gazette.protocol import consumer_pb2 as cpb
from gazette.protocol.labels import CONTENT_TYPE, CSV, label_set
from tests.support.apps import Click, Total, counter
from tests.support.consumers import notes_of, running
from tests.support.waiting import eventually


class Scene:
    """A counter of the journals with a label. Each message's user is its journal's short name."""

    def __init__(self, name, dev, journals, etcd):
        self.name, self.dev, self.journals, self.etcd = name, dev, journals, etcd
        self.root = etcd_root(name)
        self.sent = Counter()
        self.position = gazette.Position()
        self.application = counter(name)
        self.application.sources = (self.selector(),)

    def selector(self, group="in", type=Click, **settings):
        return gazette.Topic.from_selector(f"{self.name}={group}", type, **settings)

    def running(self, **settings):
        return running(self.application, self.dev, **settings)

    async def add(self, *users, group="in", **labels):
        names = [f"{self.name}/{user}" for user in users]
        await ensure_journals(self.journals, names, labels=label_set({self.name: group, **labels}))

    async def relabel(self, user, group):
        found = await self.journals.get(f"{self.name}/{user}")
        found.spec.labels.CopyFrom(label_set({self.name: group}))
        change = pb.ApplyRequest.Change(expect_mod_revision=found.mod_revision, upsert=found.spec)
        await self.journals.apply([change])

    async def delete(self, user):
        change = pb.ApplyRequest.Change(expect_mod_revision=-1, delete=f"{self.name}/{user}")
        await self.journals.apply([change])

    async def send(self, *users):
        for user in users:
            journal = f"{self.name}/{user}"
            done = await self.journals.append(journal, b'{"user":"%s"}\n' % user.encode())
            self.position |= {journal: done.commit.end}
            self.sent[user] += 1

    async def specs(self):
        found = await self.etcd.get_prefix(f"{self.root}/items/")
        return [cpb.ShardSpec.FromString(entry.value) for entry in found]

    async def dealt(self):
        return [[s.journal.partition("/")[2] for s in spec.sources] for spec in await self.specs()]

    async def check(self, client):
        """Each message has counted once, in state and in output."""
        counts = await client.query(self.application.everything, after=self.position)
        assert sum(map(Counter, counts), Counter()) == self.sent

        async def outputs():
            found = Counter([total.user async for total in client.read(self.application.totals)])
            return found.total() >= self.sent.total() and found

        assert await eventually(outputs, "the outputs") == self.sent


@pytest.fixture
async def scene(dev, request):
    name = request.node.name.removeprefix("test_")[:40].replace("[", "-").strip("]_")
    async with JournalClient(dev.broker) as journals, EtcdClient([dev.etcd]) as etcd:
        yield Scene(name, dev, journals, etcd)


@pytest.mark.long
@pytest.mark.parametrize("lost", ["", "sources", "items/"], ids=["plain", "release", "no-specs"])
async def test_first_in_order_is_added(scene, lost):
    await scene.add("m", "z")
    await scene.send("m", "z")
    async with scene.running() as client:
        await scene.check(client)
    if lost:
        found = await scene.etcd.get_prefix(f"{scene.root}/{lost}")
        assert found
        await scene.etcd.txn([], [Delete(entry.key) for entry in found])
    await scene.add("a")
    await scene.send("a", "m")
    async with scene.running() as client:
        await scene.check(client)
    assert await scene.dealt() == [["m"], ["z"], ["a"]]


@pytest.mark.long
async def test_racing_consumers_give_each_new_journal_one_shard(scene):
    await scene.add("m")
    async with contextlib.AsyncExitStack() as stack:
        clients = [
            await stack.enter_async_context(scene.running(id=f"racer-{i}")) for i in range(4)
        ]
        await asyncio.gather(*map(scene.add, "zaybx"))
        await scene.send(*"abmxyz")
        await scene.check(clients[0])
    assert sorted(await scene.dealt()) == [[user] for user in "abmxyz"]


async def test_journal_that_leaves_and_returns_keeps_its_shard(scene):
    await scene.add("m", "z")
    await scene.send("m", "z")
    async with scene.running() as client:
        await scene.check(client)
        await scene.relabel("m", "out")
        await scene.add("a")
        await scene.send("a")
        await scene.check(client)
    async with scene.running() as client:
        await scene.relabel("m", "in")
        await scene.send("m", "z")
        await scene.check(client)
    assert await scene.dealt() == [["m"], ["z"], ["a"]]


async def test_deleted_journal_leaves_its_shard_answering(scene):
    async def is_noted():
        return any(f"{scene.name}/m" in note for note in await notes_of(client))

    await scene.add("m", "z")
    await scene.send("m", "z")
    # What is not stored goes with its journal, whose namesake then uses those offsets again.
    await scene.journals.append(f"{scene.name}/m", b"")  # This closes a first fragment.
    stored = scene.dev.directory / "fragments" / scene.name / "m"
    await eventually(lambda: [*stored.glob("0*.gz")], "the first fragment to be stored")
    async with scene.running() as client:
        await scene.check(client)
        await scene.delete("m")
        await eventually(is_noted, "a note of the deleted journal")
        await scene.check(client)
    await scene.add("a")
    await scene.send("a")
    async with scene.running() as client:
        await scene.check(client)
        await eventually(is_noted, "a note of the deleted journal")
        await scene.add("m")
        with contextlib.suppress(gazette.Conflict):
            await scene.journals.reset_head(f"{scene.name}/m")
        await scene.send("m")
        await scene.check(client)
    assert await scene.dealt() == [["m"], ["z"], ["a"]]


async def test_several_sources_grow_apart_and_keep_their_types(scene):
    class Other(gazette.Message):
        user: str
        n: int = 0

    scene.application.sources = (scene.selector(), scene.selector("other", Other))
    await scene.add("m")
    await scene.add("n", group="other")
    async with scene.running() as client:
        await scene.add("b", group="other")
        await scene.send("b", "m", "n")
        counts = await client.query(scene.application.everything, after=scene.position)
        assert counts == [{"m": 1, "n": 0}, {"b": 0}]
    await scene.relabel("b", "out")
    await scene.add("a")
    await scene.send("a", "b")
    async with scene.running() as client:
        counts = await client.query(scene.application.everything, after=scene.position)
        assert counts == [{"m": 1, "n": 0}, {"a": 1, "b": 0}]
        assert Total("b", 0) in [total async for total in client.read(scene.application.totals)]


async def test_backfill_follows_journals_that_join_and_go(scene):
    config = BackfillConfig(
        scene.dev.broker, scene.dev.etcd, gazette.Security(), gazette.Security()
    )

    async def backfill():
        async with begin_backfill(scene.application, config) as run:
            return [
                (await backfill_shard(scene.application, config, t)).messages for t in run.tasks
            ]

    await scene.add("m", "z")
    await scene.send("m", "z")
    assert await backfill() == [1, 1]
    await scene.delete("m")
    await scene.add("a")
    await scene.send("a", "a")
    assert await backfill() == [0, 0, 2]
    async with scene.running() as client:
        await scene.check(client)


async def test_journal_of_another_content_type_gets_no_shard(scene, caplog):
    await scene.add("m")
    async with scene.running() as client:
        await scene.add("csv", **{CONTENT_TYPE: CSV})
        await scene.add("a")
        await scene.send("a")
        await scene.check(client)
    assert await scene.dealt() == [["m"], ["a"]]
    assert f"gets no shard: journal {scene.name}/csv holds" in caplog.text


@pytest.mark.parametrize("mapping", ["modulo", "rendezvous"])
async def test_keyed_query_by(scene, mapping, caplog):
    """Once a journal has joined, it is right or refused."""
    users = [f"user-{index}" for index in range(20)]
    scene.application.sources = (scene.selector(key="user", mapping=mapping),)
    await scene.add("m", "z")
    async with scene.running() as client:
        for count in (1, 2):
            topic = scene.selector(key="user", mapping=mapping)  # As a writer that has just begun.
            position = await client.publish(topic, map(Click, users))
            await client.query(scene.application.everything, after=position)
            answers = await asyncio.gather(
                *(client.query(scene.application.total, user=user) for user in users),
                return_exceptions=True,
            )
            refused = [answer for answer in answers if answer != count]
            assert all("/a has joined or left" in str(error) for error in refused)
            assert bool(refused) == (count == 2)
            await scene.add("a")
    assert (len(refused) == len(users)) == (mapping == "modulo")
    assert "Writers now send some keys to other journals" in caplog.text


async def test_second_spec_for_a_journal_that_joined_is_refused(scene):
    await scene.add("m")
    async with scene.running() as client, ShardClient(client.endpoint) as shards:
        await scene.add("a")
        await scene.send("a")
        await scene.check(client)
        _, spec = await scene.specs()
        spec.id = "mine"
        with pytest.raises(gazette.InvalidInput, match="mine would consume it again"):
            await shards.apply([cpb.ApplyRequest.Change(upsert=spec)])


async def test_query_does_not_pretend_to_wait_for_another_application(dev, caplog):
    first, second = counter("relay-first"), counter("relay-second")
    async with running(second, dev) as client:
        upstream = await client.publish(first.clicks, Click("ann"))
        for ask, params in [(second.total, {"user": "ann"}), (second.everything, {})]:
            with pytest.raises(gazette.InvalidInput, match="cannot wait for relay-first-clicks"):
                await client.query(ask, after=upstream, **params)
        own = await client.publish(second.clicks, Click("ann"))
        assert await client.query(second.total, user="ann", after=upstream | own) == 1
    assert "queries do not wait for relay-first-clicks" in caplog.text


async def test_record_of_a_later_release_is_refused(scene):
    await scene.add("m")
    await scene.etcd.put(f"{scene.root}/sources", b'{"version": 2, "places": 7}')
    with pytest.raises(gazette.DataError, match="has version 2"):
        async with scene.running():
            pass
