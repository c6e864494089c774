"""The loop around a real store, with commits whose outcome the test decides."""

import asyncio
import contextlib
import threading
from types import SimpleNamespace

import pytest

import gazette
from gazette.consumer.query.definition import queries_of
from gazette.consumer.txn.committer import Commit
from gazette.consumer.txn.loop import TransactionLoop
from gazette.consumer.txn.processor import Processor
from gazette.consumer.txn.threads import ShardThread, Turns
from gazette.protocol.consumer_pb2 import ShardSpec
from gazette.protocol.durations import from_seconds
from gazette.testing.journals import wire_in_memory
from tests.support.apps import counter
from tests.support.waiting import eventually

SOURCE = "fenced-clicks/part-000"
LINE = b'{"user": "ann"}\n'


class OneLine:
    async def head(self, journal, expected):
        return len(LINE)

    async def read_range(self, journal, offset, end, **options):
        yield SimpleNamespace(offset=0, data=LINE, write_head=len(LINE))
        await asyncio.Future()


async def test_commit_that_fails_during_a_query_is_not_reported_as_progress(tmp_path):
    asked, failed = threading.Event(), threading.Event()
    durable = asyncio.get_running_loop().create_future()

    class Slow(counter("fenced")):
        @gazette.query
        def wait(self, store) -> bool:
            asked.set()
            return failed.wait(30)

    async def commit(processor):
        processor.prepare()
        return Commit(durable, {}, processor.sequencer.read_through())

    shard = gazette.Shard("fenced-000", "fenced-000", (SOURCE,), tmp_path, None)
    processor = Processor(wire_in_memory(Slow, None), shard, lambda _: None, {})
    spec = ShardSpec(id=shard.id, max_txn_duration=from_seconds(1))
    with (
        contextlib.closing(processor.store),
        contextlib.closing(ShardThread("", Turns())) as thread,
    ):
        committer = SimpleNamespace(commit=commit, is_log_backed_up=False)
        loop = TransactionLoop(shard.fqn, lambda: spec, OneLine(), thread, processor, committer)
        running = asyncio.create_task(loop.run())
        reaching = asyncio.create_task(loop.progress.reach({SOURCE: len(LINE)}))
        asking = asyncio.create_task(
            loop.queries.ask(queries_of(Slow)["wait"], {}, {SOURCE: len(LINE)})
        )
        assert await asyncio.to_thread(asked.wait, 30)
        durable.set_exception(gazette.Fenced("another primary has taken over"))
        await asyncio.wait([loop.last_commit.complete])
        failed.set()
        with pytest.RaisesGroup(gazette.Fenced):
            await running
        for waiter in (reaching, asking):
            with pytest.raises(gazette.Unavailable):
                await waiter
        assert loop.progress.read_through == {SOURCE: 0}


async def test_upkeep_waits_for_a_log_that_is_backed_up(tmp_path):
    slices = []

    class Asked(counter("fenced")):
        @gazette.query
        def slices_so_far(self, store) -> int:
            return len(slices)

    async def commit(processor):
        processor.prepare()
        return Commit(Commit.finished().durable, {}, processor.sequencer.read_through())

    shard = gazette.Shard("fenced-000", "fenced-000", (SOURCE,), tmp_path, None)
    processor = Processor(wire_in_memory(Asked, None), shard, lambda _: None, {})
    processor.store.maintain = lambda: slices.append(None) or True
    spec = ShardSpec(id=shard.id, max_txn_duration=from_seconds(3600))
    with (
        contextlib.closing(processor.store),
        contextlib.closing(ShardThread("", Turns())) as thread,
    ):
        committer = SimpleNamespace(commit=commit, is_log_backed_up=True)
        loop = TransactionLoop(shard.fqn, lambda: spec, OneLine(), thread, processor, committer)
        running = asyncio.create_task(loop.run())
        await loop.progress.reach({SOURCE: len(LINE)})
        for _ in range(5):
            await loop.queries.ask(queries_of(Asked)["slices_so_far"], {}, {SOURCE: len(LINE)})
        assert len(slices) == 1  # Each commit gets one, so that upkeep keeps pace with writes.
        committer.is_log_backed_up = False
        await eventually(lambda: len(slices) > 3)
        loop.stop()
        await running
