"""Times each message from its publication until a reader has the committed output that it caused.

Messages leave on a fixed schedule, through each system's own publisher, which waits for none of
them. All count up one key, so each total tells which message it answers.
"""

import asyncio
import contextlib
import functools
import time
from collections.abc import AsyncIterator

import numpy as np

import gazette
from bench import brokers, go, harness, report
from bench.keyed_count.gazette_app import Total, topic, totals
from bench.keyed_count.workload import Event
from gazette.rpc import loops

_RATE = 1000
_MESSAGES = 8000
_TARGETS = {50: 1.2, 99: 3}  # For each percentile, in multiples of Go's time.
_EVENT = Event("user-000001", 1, "/catalog/item/000001")


def main(repeats: int) -> None:
    count = harness.scaled(_MESSAGES)
    runs = report.in_turn(repeats, {report.OURS: lambda: _ours(count), go.NAME: lambda: _go(count)})
    for percent, bound in _TARGETS.items():
        report.record(
            f"Publish to committed output, p{percent}",
            "ms",
            runs,
            report.at_most(bound, of=go.NAME),
            pick=functools.partial(_percentile, percent),
            note=f"{count:,} messages at {_RATE:,} a second; RocksDB, replication 1",
        )


def _percentile(percent: int, values: list[float]) -> float:
    return float(np.percentile(values, percent))


def _ours(count: int) -> list[float]:
    with (
        brokers.site() as site,
        site.broker("--broker.default-store=file:///", "--broker.default-replication=1") as broker,
        harness.consumer(site.cluster(broker), "bench.keyed_count.gazette_app:PublishingCount"),
    ):
        return loops.run(_exchange(broker.address, count))


async def _exchange(broker: str, count: int) -> list[float]:
    """The milliseconds of each message, after one exchange that opens the streams."""
    sent_at: list[float] = []
    milliseconds = []

    async def schedule() -> AsyncIterator[Event]:
        began = time.perf_counter()
        for index in range(count):
            if (early := began + index / _RATE - time.perf_counter()) > 0:
                await asyncio.sleep(max(early, 0.001))  # The loop would spin for less.
            sent_at.append(time.perf_counter())
            yield _EVENT

    async def receive(total: int) -> None:
        if (found := await anext(outputs)) != Total(_EVENT.key, total):
            raise harness.WrongResult(f"output {total} is {found}")

    async with (
        asyncio.timeout(60 + 10 * count / _RATE),
        gazette.AsyncClient(broker) as writer,
        gazette.AsyncClient(broker) as reader,
        contextlib.aclosing(reader.read(totals, block=True)) as outputs,
        asyncio.TaskGroup() as tasks,
    ):
        await writer.publish(topic, _EVENT)
        await receive(1)
        tasks.create_task(writer.publish(topic, schedule()))
        for index in range(count):
            await receive(index + 2)
            milliseconds.append((time.perf_counter() - sent_at[index]) * 1000)
    return milliseconds


def _go(count: int) -> list[float]:
    with brokers.site() as site, go.broker(site) as broker:
        go.create_journals(broker.address, "events", "totals")
        flags = ["--count.store=rocksdb", "--count.output=totals"]
        with go.consumer(site.cluster(broker), *flags) as consumer:
            go.create_shard(consumer, "events")
            go.committed(consumer, 0)
            journals = {"broker": broker.address, "journal": "events", "output": "totals"}
            return list(go.drive("output", count=count, rate=_RATE, **journals)["latencies_ms"])
