"""Injects faults into a cluster of real processes, and checks the promises.

Exits with 1 on an anomaly, and with 2 if a run left what the promises cover and so proved nothing.
"""

import argparse
import asyncio
import shutil
import signal
import statistics
import sys
import tempfile
from collections import Counter
from pathlib import Path

import uvloop

from tests.chaos.cluster import LEASE, services
from tests.chaos.run import run
from tests.chaos.schedule import KINDS, plan, replication_of

_SHOWN_ANOMALIES = 10


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--seed", type=seeds, default="1", help="a number, or a range like 1-20")
    parser.add_argument("--minutes", type=positive, default=5, help="about how long each seed runs")
    parser.add_argument("--lease", type=int, choices=range(2, 21), default=LEASE, metavar="SECONDS")
    parser.add_argument("--pace", type=positive, default=1, help="of the workload")
    parser.add_argument("--plan", action="store_true", help="only print the schedules")
    parser.add_argument("--keep", action="store_true", help="keep histories and logs in any case")
    parser.add_argument(
        "--planted",
        nargs="*",
        metavar="BUG",
        help="show that these bugs are caught; by default all",
    )
    return parser.parse_args()


def seeds(text):
    first, _, last = text.partition("-")
    if not (chosen := range(int(first), int(last or first) + 1)):
        raise ValueError(text)
    return chosen


def positive(text):
    if not 0 < float(text) < float("inf"):
        raise ValueError(text)
    return float(text)


def announce(seed, arguments):
    episodes = plan(seed, arguments.minutes, arguments.lease)
    flags = f"--seed={seed} --minutes={arguments.minutes:g} --lease={arguments.lease}"
    flags += f" --pace={arguments.pace:g}"
    print(f"python -m tests.chaos {flags}   # {replication_of(seed)} replicas")
    for number, episode in enumerate(episodes, 1):
        print(
            f"episode {number}{', which lasts until all works in spite of it' * episode.outlasted}"
        )
        for fault in episode.faults:
            print(f"  {fault}")
    return episodes


def summary(outcomes):
    faults = sum(outcome.faults.total() for outcome in outcomes)
    operations = sum(outcome.verdict.operations for outcome in outcomes)
    anomalies = sum(len(outcome.verdict.anomalies) for outcome in outcomes)
    void = sum(bool(outcome.void) for outcome in outcomes)
    counts = f"{faults} faults injected, {operations} operations checked, {anomalies} anomalies"
    return counts + f"; {void} of {len(outcomes)} runs void" * bool(void)


async def campaign(arguments):
    outcomes = []
    async with services() as shared:
        for seed in arguments.seed:
            episodes = announce(seed, arguments)
            directory = Path(tempfile.mkdtemp(prefix=f"gazette-chaos-{seed}-"))
            options = {"replication": replication_of(seed), "lease": arguments.lease}
            try:
                outcome = await run(
                    shared, directory, episodes, seed=seed, pace=arguments.pace, **options
                )
            except BaseException:
                print(f"the history and logs are in {directory}")
                raise
            outcomes.append(outcome)
            for rule, text in outcome.verdict.anomalies[:_SHOWN_ANOMALIES]:
                print(f"ANOMALY {rule}: {text}")
            if outcome.void:
                print(f"VOID: {outcome.void}. If the machine was starved, try a longer --lease.")
            if outcome.verdict.anomalies or outcome.void or arguments.keep:
                print(f"the history and logs are in {directory}")
            else:
                shutil.rmtree(directory)
            print(f"seed {seed}: {summary([outcome])}\n")
    apart = set(KINDS).difference(*(outcome.verdict.overlaps for outcome in outcomes))
    print(
        "splits overlapped every kind of fault", *(["but", ", ".join(sorted(apart))] * bool(apart))
    )
    kinds = sum((outcome.faults for outcome in outcomes), Counter())
    print("faults:", ", ".join(f"{count} {kind}" for kind, count in sorted(kinds.items())))
    if waits := [wait for outcome in outcomes for wait in outcome.verdict.recoveries]:
        median, longest = statistics.median(waits), max(waits)
        print(f"progress resumed in {median:.1f} s at the median, and {longest:.1f} s at most")
    print(f"{sum(outcome.pruned for outcome in outcomes)} fragments of recovery logs were pruned")
    print(summary(outcomes))
    if any(outcome.verdict.anomalies for outcome in outcomes):
        return 1
    return 2 * any(outcome.void for outcome in outcomes)


async def until_signal(coroutine):
    """Only the first signal counts, so that none interrupts the cleaning up."""
    task = asyncio.current_task()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(
            number, lambda: task.cancelling() or task.cancel()
        )
    try:
        return await coroutine
    except asyncio.CancelledError:
        print("interrupted")
        return 130


def main():
    arguments = parse_arguments()
    sys.stdout.reconfigure(line_buffering=True)
    if arguments.plan:
        for seed in arguments.seed:
            announce(seed, arguments)
        return 0
    if sys.platform != "linux":
        return "these runs need Linux, for /proc and prlimit"
    if arguments.planted is not None:
        from tests.chaos.planted import hunt

        return uvloop.run(until_signal(hunt(arguments.planted, arguments.keep)))
    return uvloop.run(until_signal(campaign(arguments)))


if __name__ == "__main__":
    sys.exit(main())
