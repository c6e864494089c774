"""One empty journal on a fresh cluster, ours or Go's, and the loads that our client puts on it."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from bench import brokers, go, harness, report
from gazette.journal.client import JournalClient
from gazette.protocol import broker_pb2 as pb
from gazette.rpc import loops

JOURNAL = "bench/journal"
REPLICATIONS = (1, 3)


@dataclass(frozen=True)
class Hosted:
    primary: str  # Clients dial it, so that no call is forwarded.
    brokers: list[harness.Served]


@contextlib.contextmanager
def hosted(system: str, replication: int, disks: bool = False) -> Iterator[Hosted]:
    """As many brokers as replicas, with default settings. Fragments go uncompressed to a folder."""
    if system == go.NAME:
        go.require()
    with brokers.site() as site, contextlib.ExitStack() as stack:
        broker = site.broker if system == report.OURS else partial(go.broker, site)

        def start(index: int) -> harness.Served:
            flags = [f"--broker.id=broker-{index}", *([site.disk(index)] if disks else [])]
            served = stack.enter_context(broker(*flags))
            stack.callback(served.process.kill)  # Nobody is left to take its journal.
            return served

        with ThreadPoolExecutor() as threads:
            started = list(threads.map(start, range(replication)))
        yield Hosted(loops.run(_create(started[0].address, replication)), started)


async def _create(address: str, replication: int) -> str:
    change = brokers.creation(JOURNAL, replication)
    change.upsert.fragment.compression_codec = pb.NONE
    async with JournalClient(address, patience=60) as client:
        await client.apply([change])
        route = (await client.append(JOURNAL)).header.route
    if len(route.members) != replication:
        raise harness.WrongResult(f"the journal has {len(route.members)} replicas")
    return route.endpoints[route.primary]


async def time_appends(append: Callable[[], Awaitable[object]], count: int, at_once: int) -> float:
    """The seconds that so many appends take, each awaited by one of `at_once` writers."""
    turns = iter(range(count))

    async def write() -> None:
        for _ in turns:
            await append()

    began = time.perf_counter()
    await asyncio.gather(*(write() for _ in range(at_once)))
    return time.perf_counter() - began


async def time_read(address: str, content: bytes, count: int) -> float:
    """The seconds that reading the journal into memory takes. It must hold `count` of `content`."""
    found, size = bytearray(b"\1") * (len(content) * count), len(content)
    async with JournalClient(address) as client:
        if (head := await client.head(JOURNAL)) != len(found):
            raise harness.WrongResult(f"the journal has {head} bytes, not {len(found)}")
        view, began = memoryview(found), time.perf_counter()
        async for chunk in client.read(JOURNAL, end_offset=head):
            view[chunk.offset : chunk.offset + len(chunk.data)] = chunk.data
        seconds = time.perf_counter() - began
    if any(found[at : at + size] != content for at in range(0, len(found), size)):
        raise harness.WrongResult("the journal reads back wrong")
    return seconds
