"""Samples the resident memory of brokers, with their lease keepers, while they work."""

import asyncio
import hashlib
import os
import time
from collections.abc import Awaitable, Iterator, Sequence

import psutil

from bench import brokers, harness
from gazette.fragment.names import Fragment
from gazette.journal.client import JournalClient
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.broker_pb2_grpc import JournalStub
from gazette.rpc.channels import open_channel

JOURNALS = 1000
APPEND_MEBIBYTES = 1024


def main(repeats: int) -> None:
    print(f"Peak resident MB of a broker and its lease keeper; median (range) of {repeats}")
    peaks = []
    for _ in range(repeats):
        with brokers.site() as site, site.broker() as broker:
            peaks.append(asyncio.run(_peak([broker], _use_journals(broker.address))))
    print(f"{JOURNALS:,} journals, each written and read: {harness.spread(peaks)}", flush=True)

    idle, peaks, seconds = [], [], []
    for _ in range(repeats):
        with brokers.site() as site, site.broker() as one, site.broker() as other:
            primary = asyncio.run(_create_large(one.address))
            idle.append(max(map(_megabytes, (one, other))))
            began = time.monotonic()
            peaks.append(asyncio.run(_peak([one, other], _append_large(primary))))
            seconds.append(time.monotonic() - began)
    print(
        f"one append of 1 GiB to two replicas: {harness.spread(peaks)}, "
        f"from {harness.spread(idle)} before it, in {harness.spread(seconds, '.1f')} s"
    )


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


async def _use_journals(address: str) -> None:
    async def use(name: str) -> None:
        content = name.encode() * 100
        for _ in range(2):
            await client.append(name, content)
        responses = stub.Read(pb.ReadRequest(journal=name))
        if b"".join([response.content async for response in responses]) != 2 * content:
            raise harness.WrongResult(f"journal {name} reads back with other content")

    async with JournalClient(address, patience=60) as client, open_channel(address) as channel:
        stub = JournalStub(channel)
        for start in range(0, JOURNALS, 100):
            names = [f"bench/journal-{number:04}" for number in range(start, start + 100)]
            await client.apply([brokers.creation(name, 1) for name in names])
            await asyncio.gather(*map(use, names))


async def _create_large(address: str) -> str:
    async with JournalClient(address, patience=60) as client:
        await client.apply([brokers.creation("bench/large", 2)])
        route = (await client.append("bench/large", b"first")).header.route
    return route.endpoints[route.primary]


async def _append_large(address: str) -> None:
    chunk, digest = os.urandom(1 << 20), hashlib.sha1()

    def requests() -> Iterator[pb.AppendRequest]:
        yield pb.AppendRequest(journal="bench/large")
        for _ in range(APPEND_MEBIBYTES):
            digest.update(chunk)
            yield pb.AppendRequest(content=chunk)
        yield pb.AppendRequest()

    async with open_channel(address) as channel:
        commit = Fragment.from_proto((await JournalStub(channel).Append(requests())).commit)
    if (commit.length, commit.sum) != (APPEND_MEBIBYTES << 20, digest.digest()):
        raise harness.WrongResult(f"the append was committed as {commit}")
