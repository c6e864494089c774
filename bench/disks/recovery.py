"""How long journals take no appends, when one broker with a disk is killed and when all are."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from bench import brokers, harness, losses, report
from bench.losses import Loss
from bench.zone_loss.run import write_through
from gazette.journal.client import JournalClient
from gazette.rpc import loops

_CALLS_AT_ONCE = 100


class Resumption(NamedTuple):
    """Seconds until every journal has acknowledged an append."""

    from_ready: float
    from_launch: float


def after_one_kill() -> float:
    """The broker that started first, and so leads the allocation."""
    with brokers.site() as site, contextlib.ExitStack() as stack:
        served = _start(site, stack, [0]) + _start(site, stack, [1, 2, 3])
        run = write_through(report.OURS, Loss.KILLED, served, blocks=1, lost=1, replication=3)
        return asyncio.run(run)


def after_outages(journals: int, outages: int) -> list[Resumption]:
    """Each time, every journal has an append that is on the disks and not in the store."""
    names = [f"bench/journal-{number:04}" for number in range(journals)]
    seconds = []
    with brokers.site() as site, contextlib.ExitStack() as stack:
        served = _start(site, stack, range(3))
        loops.run(_create(served[0].address, names))
        appends = 0
        for _ in range(outages):
            # Two, as a journal's very first append is stored at once.
            for _ in range(1 if appends else 2):
                loops.run(_append_to_each(served[0].address, names, appends))
                appends += 1
            losses.cut_power(served)
            launched_at = time.monotonic()
            served = _start(site, stack, range(3))
            ready_at = time.monotonic()
            loops.run(_append_to_each(served[0].address, names, appends))
            now = time.monotonic()
            seconds.append(Resumption(now - ready_at, now - launched_at))
            appends += 1
        loops.run(_check(served[0].address, names, appends))
    return seconds


def _start(
    site: brokers.Site, stack: contextlib.ExitStack, numbers: Sequence[int]
) -> list[harness.Served]:
    def start(number: int) -> harness.Served:
        served = stack.enter_context(site.broker(f"--broker.zone=zone-{number}", site.disk(number)))
        stack.callback(served.process.kill)  # Nobody needs what a graceful exit would persist.
        return served

    with ThreadPoolExecutor(len(numbers)) as threads:
        return list(threads.map(start, numbers))


async def _create(address: str, names: Sequence[str]) -> None:
    async with JournalClient(address, patience=60) as client:
        for start in range(0, len(names), 100):
            await client.apply([brokers.creation(name, 3) for name in names[start : start + 100]])


async def _append_to_each(address: str, names: Sequence[str], number: int) -> None:
    async with JournalClient(address, patience=120) as client:
        await _for_each(names, lambda name: client.append(name, _line(name, number)))


async def _check(address: str, names: Sequence[str], appends: int) -> None:
    async def check(name: str) -> None:
        content = b"".join([chunk.data async for chunk in client.read(name)])
        # An append whose reply was lost has been made again.
        lines = list(dict.fromkeys(content.splitlines(keepends=True)))
        if lines != [_line(name, number) for number in range(appends)]:
            raise harness.WrongResult(f"journal {name} reads back as {content!r}")

    async with JournalClient(address, patience=120) as client:
        await _for_each(names, check)


async def _for_each(names: Sequence[str], call: Callable[[str], Awaitable[object]]) -> None:
    waiting = iter(names)

    async def work() -> None:
        for name in waiting:
            await call(name)

    await asyncio.gather(*(work() for _ in range(_CALLS_AT_ONCE)))


def _line(name: str, number: int) -> bytes:
    return f"{name} {number}\n".encode()
