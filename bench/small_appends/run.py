"""No append is merged with another: each is committed and acknowledged by itself."""

import os
from functools import partial

from bench import go, harness, one_journal, report
from bench.one_journal import JOURNAL
from gazette.journal.client import JournalClient
from gazette.rpc import loops

SIZE = 100
AT_ONCE = 64
COUNT = 20_000
RPC_COUNT = 4000
RPCS = "Gazette, an RPC from Go's client for each"


def main(repeats: int) -> None:
    count, rpc_count = harness.scaled(COUNT), harness.scaled(RPC_COUNT)
    for replication in one_journal.REPLICATIONS:
        systems = {
            report.OURS: partial(by_our_client, replication, count),
            RPCS: partial(by_gos_client, report.OURS, replication, rpc_count),
            go.NAME: partial(by_gos_client, go.NAME, replication, count),
        }
        report.record(
            f"Small appends, {AT_ONCE} at once, replication {replication}",
            "appends/s",
            report.in_turn(repeats, systems),
            report.at_least(1, of=go.NAME),
            report.ratio(system=RPCS, of=go.NAME),
        )


def by_our_client(replication: int, count: int) -> float:
    content, ends = os.urandom(SIZE), set()

    async def append_all(address: str) -> float:
        async def append() -> None:
            ends.add((await client.append(JOURNAL, content)).commit.end)

        async with JournalClient(address) as client:
            await client.append(JOURNAL)
            return await one_journal.time_appends(append, count, AT_ONCE)

    with one_journal.hosted(report.OURS, replication) as hosted:
        seconds = loops.run(append_all(hosted.primary))
        loops.run(one_journal.time_read(hosted.primary, content, count))
    if ends != set(range(SIZE, SIZE * count + 1, SIZE)):
        raise harness.WrongResult("the appends were not each given their own offsets")
    return count / seconds


def by_gos_client(system: str, replication: int, count: int) -> float:
    go.require()
    with one_journal.hosted(system, replication) as hosted:
        load = {"size": SIZE, "count": count, "concurrency": AT_ONCE}
        appended = go.drive("append", broker=hosted.primary, journal=JOURNAL, **load)
    return count / float(appended["seconds"])
