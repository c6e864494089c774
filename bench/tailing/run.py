"""One writer appends 100 bytes each millisecond. A reader follows on a connection of its own."""

import asyncio
import contextlib
import os
import statistics
import time
from functools import partial

from bench import go, harness, one_journal, report
from bench.one_journal import JOURNAL
from gazette.journal.client import JournalClient
from gazette.rpc import loops

SIZE = 100
RATE = 1000
COUNT = 3000


def main(repeats: int) -> None:
    count = max(harness.scaled(COUNT), 2)
    for replication in one_journal.REPLICATIONS:
        systems = {report.OURS: ours, go.NAME: theirs}
        runs = report.in_turn(
            repeats, {name: partial(run, replication, count) for name, run in systems.items()}
        )
        for percent in (50, 99):
            work = f"Append to tailing reader, p{percent}, replication {replication}"
            pick = partial(_percentile, percent)
            report.record(work, "ms", runs, report.at_most(3, of=go.NAME), pick=pick)


def ours(replication: int, count: int) -> list[float]:
    with one_journal.hosted(report.OURS, replication) as hosted:
        return loops.run(latencies(hosted.primary, count))


def theirs(replication: int, count: int) -> list[float]:
    with one_journal.hosted(go.NAME, replication) as hosted:
        load = {"size": SIZE, "count": count, "rate": RATE}
        tailed = go.drive("tail", broker=hosted.primary, journal=JOURNAL, **load)
    return list(tailed["latencies_ms"])


async def latencies(address: str, count: int) -> list[float]:
    """In milliseconds. As in Go's driver, one exchange before these opens the streams."""
    content, found = os.urandom(SIZE), bytearray()
    sent: list[float] = []
    arrived: list[float] = []

    async def write() -> None:
        began = time.perf_counter()
        for index in range(count):
            await asyncio.sleep(began + index / RATE - time.perf_counter())
            sent.append(time.perf_counter())
            await writer.append(JOURNAL, content)

    async with JournalClient(address) as writer, JournalClient(address) as reader:
        await writer.append(JOURNAL, content)
        chunks = reader.read(JOURNAL, block=True, end_offset=SIZE * (count + 1))
        async with contextlib.aclosing(chunks), asyncio.TaskGroup() as tasks:
            found += (await anext(chunks)).data
            tasks.create_task(write())
            async for chunk in chunks:
                arrived += [time.perf_counter()] * (len(chunk.data) // SIZE)
                found += chunk.data
    if found != content * (count + 1):
        raise harness.WrongResult("the reader was given other bytes than were appended")
    return [1000 * (end - start) for start, end in zip(sent, arrived, strict=True)]


def _percentile(percent: int, values: list[float]) -> float:
    return statistics.quantiles(values, n=100, method="inclusive")[percent - 1]
