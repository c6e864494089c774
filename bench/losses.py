"""The ways in which a server is lost, and how long the work that it did then stands still."""

import asyncio
import bisect
import contextlib
import itertools
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from enum import Enum
from typing import Any

import psutil

from bench import go, harness, report

TICK_SECONDS = 0.005  # Between the small writes that flow throughout.
_STEADY_WRITES = 50
_PATIENCE_SECONDS = 600

Runs = Mapping[str, list[float] | harness.Absent]


class Loss(Enum):
    KILLED = signal.SIGKILL
    FROZEN = signal.SIGSTOP
    STOPPED = signal.SIGTERM


class Timeline:
    """When each of a series of writes was begun, and when it was known to be committed."""

    def __init__(self) -> None:
        self.begun: list[float] = []
        self.committed: list[float] = []

    async def steady(self) -> None:
        """Until a good number of writes that have yet to begin are committed."""
        goal = len(self.begun) + _STEADY_WRITES
        await until(lambda: len(self.committed) >= goal)

    def outage(self, loss: Loss, lost_at: float) -> float:
        """Until the first commit of a write begun after the loss. A server that is stopped works
        on until it hands over, so then it is the longest time without a commit."""
        if loss is not Loss.STOPPED:
            return self.committed[bisect.bisect(self.begun, lost_at)] - lost_at
        since = self.committed[bisect.bisect(self.committed, lost_at) - 1 :]
        return max(later - earlier for earlier, later in itertools.pairwise(since))


async def inflict(
    loss: Loss, servers: Sequence[harness.Served], timelines: Sequence[Timeline]
) -> float:
    """The longest outage. A kill or a freeze takes the children too, as in a container."""
    await asyncio.gather(*(timeline.steady() for timeline in timelines))
    everyone = _with_children(servers)
    lost_at = time.monotonic()
    try:
        if loss is Loss.STOPPED:
            _signal(everyone[: len(servers)], loss.value)
            await until(lambda: all(served.process.poll() is not None for served in servers))
        else:
            _signal(everyone, signal.SIGSTOP)  # So that no lease keeper sees its worker die.
            _signal(everyone, loss.value)
        await asyncio.gather(*(timeline.steady() for timeline in timelines))
    finally:
        _signal(everyone, signal.SIGKILL)
    return max(timeline.outage(loss, lost_at) for timeline in timelines)


def cut_power(servers: Sequence[harness.Served]) -> None:
    """As far as signals can: no process outlives another, but the page cache stays."""
    everyone = _with_children(servers)
    _signal(everyone, signal.SIGSTOP)
    _signal(everyone, signal.SIGKILL)
    for served in servers:
        served.process.wait()


async def until(condition: Callable[[], object]) -> None:
    async with asyncio.timeout(_PATIENCE_SECONDS):
        while not condition():
            await asyncio.sleep(0.02)


def all_at_once(repeats: int, systems: Mapping[str, Callable[[], float]]) -> Runs:
    """As `report.in_turn`, for runs that only wait for leases to end."""
    with ThreadPoolExecutor(repeats * len(systems)) as pool:
        futures = {
            name: iter([pool.submit(run) for _ in range(repeats)]) for name, run in systems.items()
        }
    return report.in_turn(repeats, {n: lambda f=f: next(f).result() for n, f in futures.items()})


def record(what: str, killed: Runs, stopped: Runs, frozen: Runs, note: str) -> None:
    sooner = report.at_least(20, system=go.NAME, of=report.OURS)
    report.record(f"{what}: SIGKILL of every process", "s", killed, sooner, note=note)
    beside: dict[str, Any] = {f"{name}, killed": killed[name] for name in (report.OURS, go.NAME)}
    report.record(
        f"{what}: longest pause in a graceful hand-over",
        "s",
        {**stopped, **beside},
        report.at_least(4 * 20, system=f"{go.NAME}, killed", of=report.OURS),
        report.ratio(of=f"{report.OURS}, killed"),
        report.ratio(system=go.NAME, of=report.OURS),
        note="The bound is a quarter of the bound on a take-over after SIGKILL.",
    )
    report.record(
        f"{what}: every process frozen",
        "s",
        frozen,
        report.ratio(system=go.NAME, of=report.OURS),
        note="Each waits out its default lease. Without the 1 GB, and all rounds at once.",
    )


def _with_children(servers: Sequence[harness.Served]) -> list[psutil.Process]:
    parents = [psutil.Process(served.process.pid) for served in servers]
    return [*parents, *(child for each in parents for child in each.children(recursive=True))]


def _signal(processes: Sequence[psutil.Process], number: int) -> None:
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)
