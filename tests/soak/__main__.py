"""Checks that brokers and consumers use no more as time passes, or when they are overloaded.

Exits with 1 on a finding, and then keeps the logs and samples.
"""

import argparse
import asyncio
import json
import shutil
import sys
import tempfile
from pathlib import Path

import uvloop

from tests.chaos.__main__ import positive, until_signal
from tests.chaos.apps import STAGES
from tests.chaos.cluster import services
from tests.chaos.workload import Workload
from tests.soak import judge
from tests.soak.cluster import SoakCluster, Stuck, expect_progress, take_final_counts
from tests.soak.counts import Counts
from tests.soak.overload import BOUNDED, Overload, Unbounded
from tests.soak.usage import Usage, sampling

_LEASE = 20


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__)
    parser.add_argument("--minutes", type=positive, default=30, help="of steady load")
    parser.add_argument("--pace", type=positive, default=1, help="1 is about 40 requests a second")
    parser.add_argument("--only", choices=["soak", "overload"])
    parser.add_argument("--keep", action="store_true", help="keep logs and samples in any case")
    return parser.parse_args()


async def soak(cluster, workload, minutes):
    print(f"steady load for {minutes:g} minutes")
    seconds, before = minutes * 60, workload.counts.total()
    async with sampling(cluster.members.values(), min(5, seconds / 60)) as series:
        await asyncio.sleep(seconds)
    (cluster.directory / "samples.json").write_text(json.dumps(series))
    await expect_progress(cluster, workload)
    print(f"  {workload.counts.total() - before} operations. Use at the end, and its drift:")
    drifts = {name: judge.drift(samples) for name, samples in series.items()}
    print_row("", Usage._fields)
    for name, drift in drifts.items():
        last = judge.final_level(series[name])
        print_row(name, [f"{last.shown(r)} ({drift.shown(r, '+')})" for r in Usage._fields])
    return judge.excesses(drifts, judge.FLAT)


async def overload(cluster, workload):
    findings = []
    for phase, run in Overload(cluster, workload).phases.items():
        async with sampling(cluster.members.values(), 1) as series:
            try:
                print(f"{phase}: {await run()}")
            except Unbounded as error:
                findings.append(f"{phase}: {error}")
            await expect_progress(cluster, workload)
        surges = {name: judge.surge(samples) for name, samples in series.items()}
        findings += [f"{phase}: {excess}" for excess in judge.excesses(surges, BOUNDED)]
        for role, members in (("brokers", cluster.brokers), ("consumers", cluster.consumers)):
            most = judge.peak([surges[member.name] for member in members])
            print_row(role, [f"{r} {most.shown(r, '+')}" for r in Usage._fields])
    return findings


def print_row(name, cells):
    print(f"  {name:10}", *(f"{cell:>22}" for cell in cells))


async def run(arguments, directory):
    counts, findings = Counts(), []
    async with (
        services() as shared,
        SoakCluster(shared, directory, counts, lease=_LEASE).running() as cluster,
        Workload(cluster, pace=arguments.pace).running() as workload,
    ):
        try:
            await expect_progress(cluster, workload)
            if arguments.only != "overload":
                findings += await soak(cluster, workload, arguments.minutes)
            if arguments.only != "soak":
                findings += await overload(cluster, workload)
            await take_final_counts(cluster, workload)
        except* Stuck as errors:
            findings += map(str, errors.exceptions)
        findings += counts.findings([stage.name for stage in STAGES])
    for finding in findings:
        print(f"FINDING {finding}")
    print(f"{counts.published.total()} events counted, {len(findings)} findings")
    return int(bool(findings))


def main():
    arguments, status = parse_arguments(), 1
    sys.stdout.reconfigure(line_buffering=True)
    if sys.platform != "linux":
        return "these runs need Linux, for /proc"
    directory = Path(tempfile.mkdtemp(prefix="gazette-soak-"))
    try:
        return (status := uvloop.run(until_signal(run(arguments, directory))))
    finally:
        if status or arguments.keep:
            print(f"the logs and samples are in {directory}", file=sys.stderr)
        else:
            shutil.rmtree(directory)


if __name__ == "__main__":
    sys.exit(main())
