"""The chaos suite's cluster, set up to run for long without faults."""

import asyncio
import time

from tests.chaos.apps import STAGES
from tests.chaos.cluster import CONSUMERS, LOGS, Cluster

PATIENCE = 300


class Stuck(Exception):
    pass


class SoakCluster(Cluster):
    def _spec(self, journal):
        # A broker's index has an entry for each fragment, until the journal is pruned.
        spec = super()._spec(journal)
        if journal not in LOGS:
            spec.fragment.length = 64 << 10
        return spec

    def _run_command(self, member):
        words = super()._run_command(member)
        return [word.replace("tests.chaos.apps:", "tests.soak.apps:") for word in words]


async def wait(obstacle):
    deadline = time.monotonic() + PATIENCE
    while what := obstacle():
        if time.monotonic() > deadline:
            raise Stuck(f"still waiting for {what} after {PATIENCE} s")
        await asyncio.sleep(0.2)


async def expect_progress(cluster, workload):
    since = cluster.history.now()
    await wait(lambda: workload.stalled_since(since) or cluster.unsettled())


async def take_final_counts(cluster, workload):
    workload.stop_writing()
    await wait(lambda: not workload.is_drained and "every event to reach the ledger")
    for stage, keys in STAGES.items():
        member = next(each for each in cluster.consumers if CONSUMERS[each.name] is stage)
        for key in keys:
            async with asyncio.timeout(PATIENCE):
                while not await workload.query(member, key, final=True):
                    await asyncio.sleep(0.2)
