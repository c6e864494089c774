"""Backfills without Spark: each task runs in this process, on a real broker."""

import asyncio
import collections
import dataclasses
import datetime
import threading

import pytest

import gazette
from gazette.consumer.backfill.run import BackfillConfig, backfill_shard, begin_backfill
from gazette.consumer.transaction import context_of
from gazette.errors import Conflict, Fenced
from gazette.etcd.client import EtcdClient
from gazette.journal.client import JournalClient
from gazette.message.catalog import resolve_topic
from gazette.message.publisher import Publisher
from gazette.protocol import broker_pb2 as pb
from tests.support.apps import Click, Total, counter
from tests.support.consumers import assert_each_total_once, running
from tests.support.waiting import DEADLINE, eventually

CLICKS = [Click(f"user-{n % 7}") for n in range(300)]


def config_of(dev, file_root=None):
    return BackfillConfig(dev.broker, dev.etcd, gazette.Security(), gazette.Security(), file_root)


async def backfill(app, config):
    async with begin_backfill(app, config) as run:
        for task in run.tasks:
            await backfill_shard(app, config, task)
        return await run.progress()


async def publish(dev, app, clicks):
    async with gazette.AsyncClient(dev.broker) as client:
        return await client.publish(app.clicks, clicks)


async def outputs(dev, app):
    async with gazette.AsyncClient(dev.broker) as client:
        return [total async for total in client.read(app.totals)]


async def check_live(dev, app, history):
    """A consumer carries on, and all counts once: the history and what comes after it."""
    expected = collections.Counter(click.user for click in history + CLICKS)
    async with running(app, dev) as client:
        shards = await client.query(app.everything, after=await client.publish(app.clicks, CLICKS))
        assert {user: n for shard in shards for user, n in shard.items()} == expected
        await eventually(
            lambda: _at_least(dev, app, expected.total()), "the last outputs to be acknowledged"
        )
    assert_each_total_once(await outputs(dev, app), expected)


async def _at_least(dev, app, count):
    return len(await outputs(dev, app)) >= count


def pausing(name):
    """Its first instance stops at the user "pause", with outputs sent but not committed."""

    class Pausing(counter(name)):
        reached, resume = threading.Event(), threading.Event()

        def consume(self, txn, click):
            super().consume(txn, click)
            if click.user == "pause" and not self.reached.is_set():
                context_of(txn).outputs.flush()
                self.reached.set()
                self.resume.wait(DEADLINE)

    return Pausing


async def test_a_consumer_carries_on_from_the_heads_at_which_a_backfill_began(dev):
    app, config = counter("handed-on", partitions=2), config_of(dev)
    await publish(dev, app, CLICKS)
    async with begin_backfill(app, config) as run:
        await publish(dev, app, CLICKS[:10])
        for task in run.tasks:
            await backfill_shard(app, config, task)
        progress = await run.progress()

    assert (progress.messages, progress.shards_done, progress.shards) == (300, 2, 2)
    assert str(progress).startswith("100% of")
    assert len(await outputs(dev, app)) == 300
    async with EtcdClient([dev.etcd]) as etcd:
        assert await etcd.get("/gazette/hints/handed-on/handed-on-001.primary")
        assert await etcd.get_prefix("/gazette/consumers/handed-on/backfill") == []
    assert (await backfill(app, config)).messages == 10
    await check_live(dev, app, CLICKS + CLICKS[:10])


async def test_an_open_transaction_and_half_a_line_at_the_head_wait_for_the_consumer(dev):
    app, publisher = counter("open-at-head"), Publisher(transactional=True)
    assert (await backfill(app, config_of(dev))).messages == 0
    await publish(dev, app, CLICKS)
    async with JournalClient(dev.broker) as client:
        publisher.add_all(await resolve_topic(client, app.clicks), CLICKS)
        [(journal, pending)] = publisher.take().items()
        await client.append(journal, pending + b'{"user":')

        assert (await backfill(app, config_of(dev))).messages == 300

        await client.append(journal, b'"late"}\n' + publisher.ack_intents()[journal])
    await check_live(dev, app, [*CLICKS, *CLICKS, Click("late")])


@pytest.mark.parametrize("name", ["from-store", "from-broker"])
async def test_history_comes_from_the_blob_store_unless_that_is_turned_off(dev, tmp_path, name):
    app = counter(name)
    await publish(dev, app, CLICKS)
    async with JournalClient(dev.broker) as client:
        journal = f"{name}-clicks/part-000"
        listed = await client.get(journal)
        listed.spec.fragment.length = 1024
        change = pb.ApplyRequest.Change(upsert=listed.spec, expect_mod_revision=-1)
        await client.apply([change])
        await publish(dev, app, CLICKS[:1])

        async def persisted():
            return (await client.fragments(journal))[0].spec.backing_store

        await eventually(persisted, "the fragment to be persisted")

    with pytest.raises(gazette.GazetteError, match=journal):
        await backfill(app, wrong_root := config_of(dev, str(tmp_path)))
    if name == "from-store":
        progress = await backfill(app, config_of(dev, str(dev.directory / "fragments")))
    else:
        progress = await backfill(app, dataclasses.replace(wrong_root, direct_reads=False))

    assert progress.messages == 301


async def test_a_second_attempt_fences_one_that_has_stalled(dev):
    app, config = pausing("retried"), config_of(dev)
    history = [*CLICKS, Click("pause"), *CLICKS]
    await publish(dev, app, history)
    async with begin_backfill(app, config) as run:
        stalled = asyncio.create_task(backfill_shard(app, config, run.tasks[0]))
        await eventually(app.reached.is_set, "the first attempt to stall")
        await backfill_shard(app, config, run.tasks[0])
        app.resume.set()
        with pytest.raises(Fenced):
            await stalled

    await check_live(dev, app, history)


async def test_a_consumer_that_starts_meanwhile_takes_over_and_counts_once(dev):
    app, config = pausing("overtaken"), config_of(dev)
    history = [*CLICKS, Click("pause"), *CLICKS]
    position = await publish(dev, app, history)
    async with begin_backfill(app, config) as run:
        task = asyncio.create_task(backfill_shard(app, config, run.tasks[0]))
        await eventually(app.reached.is_set, "the task to be under way")
        async with running(app, dev) as client, EtcdClient([dev.etcd]) as etcd:
            assert await client.query(app.total, user="pause", after=position) == 1
            assert await etcd.get_prefix("/gazette/consumers/overtaken/backfill-v1/") == []
            app.resume.set()
            with pytest.raises((Conflict, Fenced)):
                await task
            with pytest.raises(Conflict, match="while its consumers run"):
                await backfill_shard(app, config, run.tasks[0])
            with pytest.raises(Conflict, match="cannot backfill overtaken while its consumers"):
                await backfill(app, config)

    await check_live(dev, app, history)


async def test_a_task_cannot_outlive_its_run(dev):
    app, config = counter("cancelled"), config_of(dev)
    await publish(dev, app, CLICKS)
    async with begin_backfill(app, config) as first, begin_backfill(app, config) as second:
        with pytest.raises(Fenced, match="another backfill"):
            await backfill_shard(app, config, first.tasks[0])
    with pytest.raises(Fenced, match="it was cancelled"):
        await backfill_shard(app, config, second.tasks[0])

    assert await outputs(dev, app) == []


async def test_timers_wait_for_the_consumer(dev):
    class Timed(counter("timed")):
        def consume(self, txn, click):
            if click.n:
                txn.set_timer(click.user, datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC))
            else:
                txn.cancel_timer(click.user)

        def on_timer(self, txn, key):
            txn.publish(self.totals, Total(key, 1))

    between = [Click("other", 0)] * 2000
    await publish(dev, Timed, [Click("paid"), Click("unpaid"), *between, Click("paid", 0)])

    await backfill(Timed, config_of(dev))
    assert await outputs(dev, Timed) == []

    async with running(Timed, dev):
        assert await eventually(lambda: outputs(dev, Timed)) == [Total("unpaid", 1)]
