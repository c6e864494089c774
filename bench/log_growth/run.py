"""Overwrites the same 10 MB, lets pruning settle, and then recovers on a new process."""

import asyncio
import time
from functools import partial

import gazette
from bench import ballast, harness, report
from gazette.consumer.admin.client import ShardClient
from gazette.consumer.config import ConsumerConfig
from gazette.journal.client import JournalClient

_ROWS = 10_000
_ROWS_PER_BLOCK = 100
_PRUNE_SECONDS = 2


def main(repeats: int) -> None:
    """Pruning takes long to settle, and sizes hardly vary, so each runs once."""
    for store in ("RocksDB", "SQLite"):
        systems = {
            f"{rounds * _ROWS:,} updates": partial(_run, f"bench.ballast:In{store}", rounds)
            for rounds in (harness.scaled(5), 10 * harness.scaled(5))
        }
        runs, (few, many) = report.in_turn(1, systems), systems
        growth = report.ratio(system=many, of=few)
        report.record(f"Recovery log written, {store}", "MB", runs, pick=lambda run: run[0] / 1e6)
        report.record(
            f"Recovery log kept, {store}", "MB", runs, growth, pick=lambda run: run[1] / 1e6
        )
        note = "from the process being ready until its first answer"
        report.record(f"Recovery, {store}", "s", runs, growth, pick=lambda run: run[2], note=note)


def _run(application: str, rounds: int) -> tuple[int, int, float]:
    blocks = [ballast.Block(first, _ROWS_PER_BLOCK) for first in range(0, _ROWS, _ROWS_PER_BLOCK)]
    with harness.dev_cluster() as cluster:
        fragments = cluster.file_root
        flags = f"--consumer.prune-interval={_PRUNE_SECONDS}s", f"--consumer.file-root={fragments}"
        with (
            harness.consumer(cluster, application, *flags) as first,
            gazette.Client(cluster.broker, consumer=first.address) as client,
        ):
            # Each round commits before the next, so that no transaction merges two updates.
            for done in range(1, rounds + 1):
                position = client.publish(ballast.blocks, blocks)
                ballast.check_written(client, position, done * _ROWS)
            written = asyncio.run(_settle(cluster.broker, first.address))
        names = [path.name.split("-") for path in fragments.glob("recovery/*/*/0*")]
        stored = sum(int(end, 16) - int(begin, 16) for begin, end, _ in names)
        with (
            harness.consumer(cluster, application) as second,
            gazette.Client(cluster.broker, consumer=second.address) as client,
        ):
            began = time.monotonic()
            ballast.check_written(client, position, rounds * _ROWS)
            return written, stored, time.monotonic() - began


async def _settle(broker: str, consumer: str) -> int:
    """Wait until the backup hints have caught up and been used. Returns the log's length."""
    async with JournalClient(broker) as journals, ShardClient(consumer) as shards:
        [shard] = (await shards.list()).shards
        log = f"{shard.spec.recovery_log_prefix}/{shard.spec.id}"
        await asyncio.sleep(ConsumerConfig.hint_interval)
        async with asyncio.timeout(300):
            while (hints := await shards.hints(shard.spec.id)).backup_hints[
                0
            ] != hints.primary_hints:
                await asyncio.sleep(1)
        await asyncio.sleep(2 * _PRUNE_SECONDS)
        return await journals.head(log)
