"""Samples the resident memory of brokers, with their lease keepers, while they work."""

import asyncio
import hashlib
import os
from collections.abc import Awaitable, Iterator, Sequence

import psutil

from bench import brokers, harness, report
from gazette.fragment.names import Fragment
from gazette.journal.client import JournalClient
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.broker_pb2_grpc import JournalStub
from gazette.rpc.channels import open_channel

JOURNALS = 1000
APPEND_MEBIBYTES = 1024


def main(repeats: int) -> None:
    journals, mebibytes = harness.scaled(JOURNALS), harness.scaled(APPEND_MEBIBYTES)
    runs = report.in_turn(repeats, {report.OURS: lambda: _with_journals(journals)})
    report.record(f"Broker's peak memory, {journals:,} journals", "MB", runs, report.at_most(300))
    runs = report.in_turn(repeats, {report.OURS: lambda: _with_large_append(mebibytes)})
    report.record(
        f"Broker's peak memory, one append of {mebibytes:,} MiB, two replicas", "MB", runs
    )


def _with_journals(journals: int) -> float:
    with brokers.site() as site, site.broker() as broker:
        return asyncio.run(_peak([broker], _use_journals(broker.address, journals)))


def _with_large_append(mebibytes: int) -> float:
    with brokers.site() as site, site.broker() as one, site.broker() as other:
        primary = asyncio.run(_create_large(one.address))
        return asyncio.run(_peak([one, other], _append_large(primary, mebibytes)))


def _megabytes(broker: harness.Served) -> float:
    process = psutil.Process(broker.process.pid)
    return float(sum(each.memory_info().rss for each in [process, *process.children()])) / 1e6


async def _peak(served: Sequence[harness.Served], work: Awaitable[None]) -> float:
    task, peak = asyncio.ensure_future(work), 0.0
    while not task.done():
        await asyncio.wait([task], timeout=0.1)
        peak = max(peak, *map(_megabytes, served))
    task.result()
    return peak


async def _use_journals(address: str, journals: int) -> None:
    async def use(name: str) -> None:
        content = name.encode() * 100
        for _ in range(2):
            await client.append(name, content)
        responses = stub.Read(pb.ReadRequest(journal=name))
        if b"".join([response.content async for response in responses]) != 2 * content:
            raise harness.WrongResult(f"journal {name} reads back with other content")

    async with JournalClient(address, patience=60) as client, open_channel(address) as channel:
        stub = JournalStub(channel)
        for start in range(0, journals, 100):
            names = [f"bench/journal-{number:04}" for number in range(journals)[start:][:100]]
            await client.apply([brokers.creation(name, 1) for name in names])
            await asyncio.gather(*map(use, names))


async def _create_large(address: str) -> str:
    async with JournalClient(address, patience=60) as client:
        await client.apply([brokers.creation("bench/large", 2)])
        route = (await client.append("bench/large", b"first")).header.route
    return route.endpoints[route.primary]


async def _append_large(address: str, mebibytes: int) -> None:
    chunk, digest = os.urandom(1 << 20), hashlib.sha1()

    def requests() -> Iterator[pb.AppendRequest]:
        yield pb.AppendRequest(journal="bench/large")
        for _ in range(mebibytes):
            digest.update(chunk)
            yield pb.AppendRequest(content=chunk)
        yield pb.AppendRequest()

    async with open_channel(address) as channel:
        commit = Fragment.from_proto((await JournalStub(channel).Append(requests())).commit)
    if (commit.length, commit.sum) != (mebibytes << 20, digest.digest()):
        raise harness.WrongResult(f"the append was committed as {commit}")
