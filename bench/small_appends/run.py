"""Each writer waits until its last append is durable before it makes the next.

Our public client and Go's AppendService both send in one call what queued during the one before,
and those two are judged. Both brokers are also timed with a call for each append.
"""

import itertools
import os
from functools import partial

import gazette
from bench import go, harness, one_journal, report
from bench.one_journal import JOURNAL
from gazette.journal.client import JournalClient
from gazette.rpc import loops

SIZE = 100
AT_ONCE = 64
COUNT = 100_000
CALL_COUNT = 20_000
RPC_COUNT = 4000
CALLS = "Gazette, a call on a link for each"
RPCS = "Gazette, an RPC from Go's client for each"
GO_RPCS = "Go Gazette, an RPC for each"
_PADDING = "x" * 29  # Makes a line of SIZE bytes, with its UUID.


class Numbered(gazette.Message):
    n: int
    text: str


def main(repeats: int) -> None:
    count, call_count, rpc_count = map(harness.scaled, (COUNT, CALL_COUNT, RPC_COUNT))
    for replication in one_journal.REPLICATIONS:
        systems = {
            report.OURS: partial(by_our_client, replication, count),
            go.NAME: partial(by_gos_client, go.NAME, replication, count, coalesce=True),
            CALLS: partial(by_separate_calls, replication, call_count),
            RPCS: partial(by_gos_client, report.OURS, replication, rpc_count),
            GO_RPCS: partial(by_gos_client, go.NAME, replication, call_count),
        }
        report.record(
            f"Small appends, {AT_ONCE} at once, replication {replication}",
            "appends/s",
            report.in_turn(repeats, systems),
            report.at_least(1, of=go.NAME),
            report.ratio(system=CALLS, of=GO_RPCS),
            report.ratio(system=RPCS, of=GO_RPCS),
        )


def by_our_client(replication: int, count: int, disks: bool = False) -> float:
    topic = gazette.Topic.from_selector(f"name={JOURNAL}", Numbered)
    first = 10_000_000  # So that all numbers have as many digits.
    numbers = itertools.count(first)

    async def publish_all(address: str) -> float:
        async def publish() -> None:
            await client.publish(topic, Numbered(next(numbers), _PADDING))

        async with gazette.AsyncClient(address) as client:
            await publish()
            seconds = await one_journal.time_appends(publish, count, AT_ONCE)
            end = (await client.publish(topic, Numbered(next(numbers), _PADDING)))[JOURNAL]
            found = sorted([message.n async for message in client.read(topic)])
        if found != list(range(first, first + count + 2)) or end != SIZE * len(found):
            raise harness.WrongResult(f"{len(found)} messages read back, in {end} bytes")
        return seconds

    with one_journal.hosted(report.OURS, replication, disks) as hosted:
        return count / loops.run(publish_all(hosted.primary))


def by_separate_calls(replication: int, count: int) -> float:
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


def by_gos_client(system: str, replication: int, count: int, coalesce: bool = False) -> float:
    go.require()
    with one_journal.hosted(system, replication) as hosted:
        load = {"size": SIZE, "count": count, "concurrency": AT_ONCE, "coalesce": coalesce}
        appended = go.drive("append", broker=hosted.primary, journal=JOURNAL, **load)
    return count / float(appended["seconds"])
