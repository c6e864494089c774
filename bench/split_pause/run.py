"""A shard takes a trickle of messages for a key in each of its halves, and is split.

The pause is the longest time between two outputs of one key, as a reader of committed messages
sees them, from the start of the command until a while after its end. So it covers the warming, and
the start of the trimming. That reader checks that every total comes once and in order.
"""

import asyncio
import itertools
import subprocess
import sys
import time
from functools import partial

import gazette
from bench import harness, losses, report
from bench.split_pause.app import Addition, Totals, additions, totals
from bench.take_over.app import ROW_BYTES
from gazette.message.ranges import WHOLE

_BLOCKS_IN_1_GB = 10_000
_ROWS_PER_BLOCK = 100
_WATCHED_AFTER_SECONDS = 2.0
_CHECKED_BLOCKS = 100  # Those whose names share all but two digits.
_KEYS = [
    next(key for n in itertools.count() if half.owns(key := f"key-{n}")) for half in WHOLE.parts(2)
]


def main(repeats: int) -> None:
    sizes = {"1 GB": _BLOCKS_IN_1_GB, "10 MB": _BLOCKS_IN_1_GB // 100}
    runs = report.in_turn(repeats, {n: partial(_run, harness.scaled(b)) for n, b in sizes.items()})
    report.record(
        "A shard in RocksDB is split: the pause of its keys",
        "s",
        runs,
        report.at_most(1, system="1 GB"),
        report.at_most(2, system="1 GB", of="10 MB"),
        pick=lambda outcome: outcome[0],
    )
    report.record("The whole command", "s", runs, pick=lambda outcome: outcome[1])


def split(consumer: str) -> None:
    command = [sys.executable, "-m", "gazette.cli.gazctl", "shards", "split", "-l", "id"]
    command.append(f"--consumer.address={consumer}")
    subprocess.run(command, cwd=harness.ROOT, check=True, capture_output=True)


def _run(blocks: int) -> tuple[float, float]:
    application = "bench.split_pause.app:Totals"
    with (
        harness.dev_cluster() as cluster,
        harness.consumer(cluster, application) as first,
        harness.consumer(cluster, application) as second,
    ):
        try:
            return asyncio.run(_measure(cluster.broker, first.address, blocks))
        finally:  # At once, so that neither waits to hand over.
            first.process.kill()
            second.process.kill()


async def _measure(broker: str, consumer: str, blocks: int) -> tuple[float, float]:
    seen: dict[str, list[float]] = {key: [] for key in _KEYS}

    async def trickle() -> None:
        while True:
            await client.publish(additions, [Addition(key) for key in _KEYS])
            await asyncio.sleep(losses.TICK_SECONDS)

    async def check() -> None:
        async for output in client.read(totals, block=True):
            seen[output.key].append(time.monotonic())
            if output.total != len(seen[output.key]):
                raise harness.WrongResult(f"output {len(seen[output.key])} is {output}")

    async def check_ballast(after: gazette.Position) -> None:
        asked = client.query(Totals.ballast_bytes, prefix="block-000", after=after, _timeout=600)
        expected = min(blocks, _CHECKED_BLOCKS) * _ROWS_PER_BLOCK * ROW_BYTES
        if (found := sum(await asked)) != expected:
            raise harness.WrongResult(f"{found} bytes of ballast are left of {expected}")

    async with gazette.AsyncClient(broker, consumer=consumer) as client:
        ballast = (Addition(f"block-{n:05}", _ROWS_PER_BLOCK) for n in range(blocks))
        await check_ballast(loaded := await client.publish(additions, ballast))
        async with asyncio.TaskGroup() as tasks:
            duties = [tasks.create_task(duty) for duty in (trickle(), check())]
            await losses.until(lambda: all(seen.values()))
            began = time.monotonic()
            await asyncio.to_thread(split, consumer)
            took, until = time.monotonic() - began, time.monotonic() + _WATCHED_AFTER_SECONDS
            await losses.until(lambda: all(times[-1] > until for times in seen.values()))
            for duty in duties:
                duty.cancel()
        await check_ballast(loaded)
    pairs = (pair for times in seen.values() for pair in itertools.pairwise(times))
    return max(later - earlier for earlier, later in pairs if later > began), took
