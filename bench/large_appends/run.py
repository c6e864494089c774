"""Each system's own client appends random content and reads it back while it is fresh."""

import os
from functools import partial
from typing import NamedTuple

from bench import go, harness, one_journal, report
from bench.one_journal import JOURNAL
from gazette.journal.client import JournalClient
from gazette.rpc import loops

SIZE = 1 << 20
COUNT = 320


class Rates(NamedTuple):
    appended: float
    read: float


def main(repeats: int) -> None:
    count, target = harness.scaled(COUNT), report.at_least(1.5, of=go.NAME)
    for replication in one_journal.REPLICATIONS:
        systems = {report.OURS: ours, go.NAME: theirs}
        runs = report.in_turn(
            repeats, {name: partial(run, replication, count) for name, run in systems.items()}
        )
        where = f"replication {replication}"
        report.record(f"1 MiB appends, {where}", "MB/s", runs, target, pick=lambda r: r.appended)
        report.record(f"Read of those, {where}", "MB/s", runs, target, pick=lambda r: r.read)


def ours(replication: int, count: int, disks: bool = False) -> Rates:
    content = os.urandom(SIZE)

    async def append(address: str) -> float:
        async with JournalClient(address) as client:
            await client.append(JOURNAL)
            return await one_journal.time_appends(lambda: client.append(JOURNAL, content), count, 1)

    with one_journal.hosted(report.OURS, replication, disks) as hosted:
        appending = loops.run(append(hosted.primary))
        reading = loops.run(one_journal.time_read(hosted.primary, content, count))
    return _rates(count, appending, reading)


def theirs(replication: int, count: int) -> Rates:
    with one_journal.hosted(go.NAME, replication) as hosted:
        drive = partial(go.drive, broker=hosted.primary, journal=JOURNAL)
        appended = drive("append", size=SIZE, count=count, concurrency=1)  # It checks them too.
        read = drive("read")
    if read["bytes"] != SIZE * count:
        raise harness.WrongResult(f"Go's client read {read['bytes']} bytes")
    return _rates(count, appended["seconds"], read["seconds"])


def _rates(count: int, *seconds: float) -> Rates:
    return Rates(*(SIZE * count / 1e6 / each for each in seconds))
