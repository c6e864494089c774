"""Splits, by an operator whose command keeps being killed."""

import asyncio
import contextlib
import math
import random
import signal

from gazette.consumer.replica.hints import StoredHints
from gazette.consumer.setup.ranges import range_of, root_of
from gazette.consumer.setup.scheme import recovery_log_of
from gazette.errors import GazetteError
from gazette.etcd.operations import ModRevisionIs, Put
from gazette.journal.client import JournalClient
from gazette.message.partitions import Partitions
from gazette.protocol.broker_pb2 import ApplyRequest
from gazette.protocol.consumer_pb2 import ShardSpec
from gazette.recoverylog.hints import hinted_segments
from tests.chaos.apps import STAGES

# Each run of the command may live twice as long as the last, as a busy machine is slow to start it.
_FIRST_SECONDS, _LONGEST_SECONDS = (0.2, 1.0), 8
_PRUNING_SECONDS = 7  # Two rounds of it.
_CREATION_SECONDS = _REST_SECONDS = 0.5


@contextlib.asynccontextmanager
async def splitting(cluster, stage_name, key):
    """Of whichever shard has the key. It goes on beside the block, whose end waits for it."""
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(_split(cluster, stage_name, key))
        yield


@contextlib.asynccontextmanager
async def split_off_and_disabled(cluster, store, stage_name, key):
    """The new half rests until the other has no more use for the start of their history."""

    async def set_disabled(disable):
        while (item := view.items[child]).spec.disable != disable:
            spec = ShardSpec.FromString(item.spec.SerializeToString())
            spec.disable = disable
            put = Put(item.key, spec.SerializeToString())
            result = await view.etcd.txn([ModRevisionIs(item.key, item.mod_revision)], [put])
            await view.wait_for(result.revision)

    async def has_moved_on():
        every = [*await hints.all(), await hints.in_store()]
        return all(each and hinted_segments(each)[0].first_offset >= first_end for each in every)

    view, parent, child = await _split(cluster, stage_name, key)
    await set_disabled(True)
    hints = StoredHints(view.etcd, parent)
    inherited = hinted_segments(await StoredHints(view.etcd, view.items[child].spec).best())
    async with JournalClient(cluster.brokers[0].door.url) as client:
        # Hints move on only as the brokers find their own uploads in the store.
        log = await client.get(hints.log)
        log.spec.fragment.refresh_interval.FromSeconds(1)
        await client.apply([ApplyRequest.Change(upsert=log.spec, expect_mod_revision=-1)])
        yield
        first_end = math.inf
        while not await has_moved_on():
            await asyncio.sleep(_REST_SECONDS)
            closed = [each.spec.end for each in await client.fragments(hints.log)][:-1]
            first_end = min([first_end, *(n for n in closed if n > inherited[0].first_offset)])
    await asyncio.sleep(_PRUNING_SECONDS)
    await store.look()
    await store.record_pruned_needs()
    await set_disabled(False)


async def _split(cluster, stage_name, key):
    stage = next(stage for stage in STAGES if stage.name == stage_name)
    view, topic = cluster.shard_views[stage], stage.sources[0]
    root = f"{stage.name}-{Partitions(topic, topic.journal_names()).index_for_key(key):03}"
    specs = (item.spec for item in view.items.values())
    spec = next(spec for spec in specs if root_of(spec) == root and range_of(spec).owns(key))
    child = range_of(spec).parts(2)[1].shard_id(root)
    # With small fragments, so that it is pruned too. Failing that, the consumer creates it.
    with contextlib.suppress(GazetteError, TimeoutError):
        async with asyncio.timeout(_CREATION_SECONDS):
            await cluster.create(recovery_log_of(spec).removesuffix(spec.id) + child)
    cluster.history.record("splitting", shard=spec.id, child=child)
    seconds = random.uniform(*_FIRST_SECONDS)
    while child not in view.items:
        members = [m for m in cluster.consumers if m.role == stage.name]
        member = random.choice([m for m in members if m.registration] or members)
        command = ["gazctl", "shards", "split", f"-lid={spec.id}"]
        command.append(f"--consumer.address=http://127.0.0.1:{member.port}")
        process = await cluster.processes.start(command, cluster.directory / "gazctl.log")
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while child not in view.items and not process.ended.is_set():
                    await asyncio.sleep(0.02)
        process.signal(signal.SIGKILL)
        seconds = min(2 * seconds, _LONGEST_SECONDS)
        await asyncio.sleep(_REST_SECONDS * (child not in view.items))
    cluster.history.record("split", shard=spec.id, child=child)
    return view, spec, child
