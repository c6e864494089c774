"""Every broker is lost with its spools, and the heads are reset."""

import asyncio
import contextlib
from types import SimpleNamespace

import pytest

import gazette
from gazette.broker.append import rules
from gazette.consumer.admin.client import ShardClient
from gazette.consumer.losses import outputs
from gazette.fragment.resets import STRIDE
from gazette.journal.client import JournalClient
from gazette.message.catalog import ensure_journals
from gazette.protocol import broker_pb2 as pb
from gazette.recoverylog.fence import fence_of, held_by
from tests.cli.gazctl.harness import Gazctl
from tests.consumer.replica.test_recovery import count, rewriting, use_small_fragments
from tests.support.apps import Click, counter
from tests.support.brokers import BrokerCluster
from tests.support.consumers import failure_of, http_get, running, settled
from tests.support.ports import free_port
from tests.support.waiting import eventually


class Scene:
    def __init__(self, brokers, etcd, folder):
        self._brokers, self._port, self.folder = brokers, free_port(), folder
        self.broker, self.etcd = f"http://127.0.0.1:{self._port}", etcd
        self.journals = JournalClient(self.broker)
        self.due = set()  # Journals whose spools are to be rolled.

    async def start(self):
        self._running = await self._brokers.start(port=self._port, seal_patience=0.1)

    async def crash(self):
        await self._running.crash()
        await self.start()

    async def names(self):
        return [each.spec.name for each in await self.journals.list("")]

    async def store(self, *names):
        for name in names or await self.names():
            head = await self.journals.head(name)
            self.due.add(name)
            await self.journals.append(name)
            self.due.remove(name)
            if head:
                pattern = f"{name}/*-{head:016x}-*"
                await eventually(lambda: any(self.folder.glob(pattern)), "an upload")  # noqa: B023

    async def lose(self, *, keep=()):
        """What is not stored is lost, except in the journals to `keep`."""
        for name in keep:
            await self.store(name)
            await self.journals.suspend(name, force=True)
        written = {name for name in await self.names() if await self.journals.head(name)}
        await self.crash()
        for name in await self.names():
            assert await self.journals.is_waiting(name) == (name in written - {*keep})
            await self.journals.reset_head(name)


@pytest.fixture
async def scene(dev, tmp_path, monkeypatch):
    monkeypatch.setattr(outputs, "LOOK_SECONDS", 0.1)
    monkeypatch.setattr("gazette.broker.reading.gaps.UPLOAD_SECONDS", 0)
    monkeypatch.setattr("gazette.broker.upkeep.LEAST_SECONDS_BETWEEN_LISTINGS", 0.02)
    async with BrokerCluster(dev.etcd, tmp_path, default_replication=1) as brokers:
        scene = Scene(brokers, dev.etcd, tmp_path)
        is_due = rules.is_roll_due
        monkeypatch.setattr(
            rules,
            "is_roll_due",
            lambda spool, *rest: spool.journal in scene.due or is_due(spool, *rest),
        )
        await scene.start()
        async with scene.journals:
            yield scene


def journals_of(application):
    name = application.name
    return SimpleNamespace(
        input=f"{name}-clicks/part-000",
        output=f"{name}-totals/part-000",
        log=f"recovery/{name}/{name}-000",
    )


async def accept(client, application, **options):
    async with ShardClient(client.endpoint) as shards:
        return await shards.accept_loss(f"{application.name}-000", **options)


@pytest.mark.parametrize(
    ("lost", "named", "total", "published"),
    [
        (["input"], "input journal", 6, [1, 2, 3, 4, 5, 6]),
        (["output"], "outputs and ACKs", 6, [1, 2, 6]),
        (["log"], "recovery log", 6, [1, 2, 3, 4, 5, 3, 4, 5, 6]),
        (["log", "input", "output"], "recovery log", 3, [1, 2, 3]),
    ],
    ids=["input", "output", "log", "all"],
)
async def test_a_loss_fails_the_shard_until_it_is_accepted(scene, lost, named, total, published):
    application = counter("lost-" + "-".join(lost))
    journals = vars(journals_of(application))
    async with running(application, scene, hint_interval=0.05) as client:
        assert await count(client, application, 2) == 2
        await scene.store()
        assert await count(client, application, 3) == 5
        assert await accept(client, application) == []
        await scene.lose(keep=[name for kind, name in journals.items() if kind not in lost])
        if lost == ["output"]:  # It notices even while it is idle.
            assert named in await failure_of(client)

    async with running(application, scene) as client, ShardClient(client.endpoint) as shards:
        error = await failure_of(client)
        assert named in error and "gazctl shards accept-loss" in error
        costs = await accept(client, application, dry_run=True)
        assert len(costs) == len(lost)
        assert all(journals[kind] in cost for kind, cost in zip(lost, costs, strict=True))
        await shards.unassign([f"{application.name}-000"], only_failed=True)
        assert named in await failure_of(client)
        assert await accept(client, application) == costs
        await settled(client)
        assert await count(client, application) == total
        assert await accept(client, application) == []
        assert [each.total async for each in client.read(application.totals)] == published
    async with running(application, scene) as client:
        assert await count(client, application) == total + 1


async def test_a_primary_and_a_standby_that_saw_the_lost_commits_both_start_over(scene):
    application = counter("outlived")
    async with (
        running(application, scene, zone="east") as client,
        contextlib.AsyncExitStack() as other,
    ):
        await other.enter_async_context(running(application, scene, zone="west"))
        await settled(client, replicas=2)
        await count(client, application, 2)
        await scene.store()
        await count(client, application, 3)
        await scene.lose()
        await client.publish(application.clicks, Click("ann"))
        assert "accept-loss" in await failure_of(client)
        await accept(client, application)
        await settled(client, replicas=2)
        assert await count(client, application) == 4
        await other.aclose()
        await settled(client)
        assert await count(client, application) == 5


async def test_a_pruned_log_keeps_what_its_stored_part_needs_and_is_pruned_again(scene):
    application = rewriting("pruned-and-lost")
    log = journals_of(application).log
    pruning = {"hint_interval": 0.02, "prune_interval": 0.05, "file_root": scene.folder}

    def oldest():
        return min(int(path.name[:16], 16) for path in (scene.folder / log).glob("0*"))

    async with running(application, scene, **pruning) as client:
        await use_small_fragments(scene.journals, log)
        for _ in range(5):
            await count(client, application)
        await eventually(oldest, "pruning")
        spec = (await scene.journals.get(log)).spec
        spec.fragment.length = 1 << 26
        await scene.journals.apply([pb.ApplyRequest.Change(upsert=spec, expect_mod_revision=-1)])
        await scene.store()
        async with ShardClient(client.endpoint) as shards:

            async def first_needed():
                found = await shards.hints(f"{application.name}-000")
                slots = found.primary_hints, *found.backup_hints
                nodes = (node for slot in slots for node in slot.hints.live_nodes)
                return min(node.segments[0].first_offset for node in nodes)

            async def only_unstored_is_hinted():
                await count(client, application)
                return await first_needed() > stored

            async def stored_part_is_hinted():
                return (await shards.hints(f"{application.name}-000")).in_store_hints.hints.log

            stored = await scene.journals.head(log)
            await eventually(stored_part_is_hinted, "hints of what is in the store")
            await eventually(only_unstored_is_hinted, "the hints to move on")
    await scene.lose()
    async with running(application, scene, **pruning) as client:
        await failure_of(client)
        assert "goes back to its last commit" in (await accept(client, application))[0]
        await settled(client)
        assert await count(client, application) == 6
        await use_small_fragments(scene.journals, log)
        for _ in range(3):
            await count(client, application)
        await eventually(lambda: oldest() >= STRIDE, "pruning past the gap")
    async with running(application, scene) as client:
        assert await count(client, application) == 10


async def test_a_log_that_a_lifecycle_rule_removed_is_rebuilt_from_the_input(scene):
    application = counter("expired-log")
    journals = journals_of(application)
    async with running(application, scene) as client:
        await count(client, application, 3)
    await scene.store()
    await scene.journals.append(journals.log, b"unstored")
    for path in (scene.folder / journals.log).iterdir():
        path.unlink()
    await scene.lose(keep=[journals.input, journals.output])
    async with running(application, scene) as client:
        await failure_of(client)
        [cost] = await accept(client, application)
        assert "starts empty" in cost
        await settled(client)
        assert await count(client, application) == 4


async def test_each_loss_takes_new_offsets_and_fences_every_writer_even_with_nothing_stored(scene):
    await ensure_journals(scene.journals, ["bare"], labels=pb.LabelSet())
    for losses in range(2):
        taken = await scene.journals.append("bare", b"claim", union_registers=fence_of(7))
        assert taken.commit.begin == losses * STRIDE
        await scene.store()
        for path in (scene.folder / "bare").iterdir():
            path.unlink()
        await scene.lose()
        with pytest.raises(gazette.Fenced):
            await scene.journals.append("bare", b"commit", check_registers=held_by(7))
    assert await scene.journals.head("bare") == 2 * STRIDE


async def test_gazctl_says_what_a_loss_costs_and_accepts_it(scene):
    application = counter("by-command")
    async with running(application, scene) as client:
        gazctl = Gazctl(BROKER_ADDRESS=scene.broker, CONSUMER_ADDRESS=client.endpoint)
        await count(client, application)
        await scene.store()
        await count(client, application)
        await scene.lose()
        await failure_of(client)
        told = await asyncio.to_thread(gazctl, "shards accept-loss -l id --dry-run")
        assert "published again" in told and told.endswith("Would accept the losses of 1 shard.\n")
        assert "Accepted the losses of 1" in await asyncio.to_thread(
            gazctl, "shards accept-loss -l id"
        )
        await settled(client)
        assert await count(client, application) == 2


async def test_those_who_start_afresh_pass_the_gap_and_those_with_a_position_do_not(scene):
    application = counter("afresh")
    clicks, journal = application.clicks, journals_of(application).input
    async with gazette.AsyncClient(scene.broker) as client:
        stored = await client.publish(clicks, Click("ann", 1))
        await scene.store()
        seen = await client.publish(clicks, Click("ann", 10))
        await scene.lose()
        await client.publish(clicks, [Click("ann", 100)] * 2)
        assert [click.n async for click in client.read(clicks)] == [1, 100, 100]
        for position in stored, seen:
            with pytest.raises(gazette.DataError, match="head was reset"):
                await anext(client.read(clicks, after=position))
            assert len([c async for c in client.read(clicks, after=position, allow_gaps=True)]) == 2
    status, body = await asyncio.to_thread(http_get, f"{scene.broker}/{journal}")
    assert (status, body.count("\n")) == (206, 3)
    async with running(application, scene) as client:
        assert await count(client, application) == 202
        assert await client.query(application.total, user="ann", after=stored) == 202
        with pytest.raises(gazette.QueryFailed, match="lost in a reset"):
            await client.query(application.total, user="ann", after=seen)
