"""What a shard may pass, and what it may not, in the less usual losses."""

import asyncio

import pytest

import gazette
from gazette.allocator.view import ClusterView
from gazette.consumer.losses.outputs import Resets
from gazette.consumer.losses.record import Accepted
from gazette.consumer.setup.provision import etcd_root
from gazette.consumer.setup.scheme import ShardScheme
from gazette.etcd.client import EtcdClient
from gazette.fragment.resets import STRIDE
from gazette.message.catalog import ensure_journals, resolve_topic
from gazette.message.publisher import Publisher
from gazette.protocol import broker_pb2 as pb
from tests.consumer.replica.test_losses import accept, journals_of, scene  # noqa: F401
from tests.consumer.replica.test_recovery import count, use_small_fragments
from tests.spark.read.test_stream_reader import Stream
from tests.support.apps import Click, counter
from tests.support.consumers import failure_of, notes_of, running, settled
from tests.support.waiting import eventually

# ruff: noqa: F811


@pytest.fixture
async def view_of(dev):
    async with EtcdClient([dev.etcd]) as etcd:
        yield lambda name: ClusterView(etcd, etcd_root(name), ShardScheme())


async def test_a_restart_does_not_hide_the_loss_of_a_source_that_no_commit_names(scene, view_of):
    async def passable(*sources):
        resets, view = Resets(scene.journals), view_of("grown")
        accepted = await resets.begin_term(view, "grown-000", ["first", *sources], [], ["first"])
        return [source for source in sources if accepted.of(source)]

    await ensure_journals(scene.journals, ["first", "before", "after"], labels=pb.LabelSet())
    assert await passable("before") == []
    for journal in "before", "after":
        await scene.journals.append(journal, b"lost")
    await scene.lose()
    assert await passable("before", "after") == ["after"]


async def test_gaps_that_were_accepted_hide_nothing_of_journals_made_anew(scene, view_of):
    application, view = counter("anew"), view_of("anew")
    journals = vars(journals_of(application)).values()
    former = await Accepted.load(view, "anew-000")
    await former.with_more({journal: [(1, STRIDE)] for journal in journals}).store(view)
    for total in 1, 2:
        async with running(application, scene) as client:
            assert await count(client, application) == total
    assert not any((await Accepted.load(view, "anew-000")).gaps.values())


@pytest.mark.long
@pytest.mark.parametrize(("kind", "total"), [("log", 3), ("input", 2)])
async def test_the_last_fragment_of_a_journal_can_be_given_up(scene, kind, total):
    application = counter(f"last-{kind}")
    journal = getattr(journals_of(application), kind)
    async with running(application, scene) as client:
        await count(client, application)
        await scene.store(journal)
        kept = await scene.journals.head(journal)
        if kind == "log":
            await count(client, application)
    async with gazette.AsyncClient(scene.broker) as client:
        if kind == "input":
            await client.publish(application.clicks, Click("ann"))
    await scene.store(journal)
    await use_small_fragments(scene.journals, journal)
    for path in (scene.folder / journal).glob(f"{kept:016x}-*"):
        path.unlink()
    await eventually(lambda: scene.journals.gaps(journal), "the broker to notice")

    async with running(application, scene) as client:
        assert "accept-loss" in (await eventually(lambda: notes_of(client), "a note"))[0]
        [cost] = await accept(client, application)
        assert f"{journal} is lost from offset {kept}" in cost
        await settled(client)
        assert await count(client, application) == total


async def test_a_transaction_open_across_a_loss_counts_what_is_left_of_it_once(scene):
    application = counter("open-across")
    journals, upstream = journals_of(application), Publisher(transactional=True)
    partitions = await resolve_topic(scene.journals, application.clicks)

    async def send(n):
        upstream.add(partitions, Click("ann", n))
        await scene.journals.append(journals.input, upstream.take()[journals.input])

    async with running(application, scene) as client:
        await send(10)
        await scene.store(journals.input)
        await send(100)
        assert await count(client, application) == 1
    await scene.lose(keep=[journals.log, journals.output])
    await send(1000)
    await scene.journals.append(journals.input, upstream.ack_intents()[journals.input])
    async with running(application, scene) as client:
        await failure_of(client)
        twice = [accept(client, application) for _ in range(2)]
        told = await asyncio.gather(*twice, return_exceptions=True)
        assert sum(isinstance(costs, list) and len(costs) for costs in told) == 1
        await settled(client)
        assert await count(client, application) == 1012


async def test_a_spark_stream_waits_with_its_journal_and_fails_at_its_reset(scene, caplog):
    clicks = counter("streamed").clicks
    async with gazette.AsyncClient(scene.broker) as client:
        await client.publish(clicks, Click("ann"))  # A journal's first append is stored at once.
        [journal] = await client.publish(clicks, Click("ann"))
    stream = Stream(broker=scene.broker, topic=clicks.name)
    assert await asyncio.to_thread(stream.batch) == [1, 1]

    await scene.crash()
    assert await scene.journals.is_waiting(journal)
    assert await asyncio.to_thread(stream.batch) == []
    assert "the stream waits" in caplog.text
    with pytest.raises(gazette.DataError, match="lost all its replicas"):
        await asyncio.to_thread(stream.reader().prepareForTriggerAvailableNow)
    await scene.journals.reset_head(journal)
    with pytest.raises(gazette.DataError, match="has a gap"):
        await asyncio.to_thread(stream.batch)
