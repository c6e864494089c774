"""One run: a cluster and its workload go through episodes of faults, and are then judged."""

import asyncio
import contextlib
import logging
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from gazette.errors import GazetteError
from gazette.journal.client import JournalClient
from tests.chaos import stacks
from tests.chaos.apps import GATHERED, RATES, STAGES, TAPS, TRAIL, Gather
from tests.chaos.checker import Verdict, check_file
from tests.chaos.cluster import CONSUMERS, RAW_JOURNALS, TOPIC_JOURNALS, Cluster
from tests.chaos.faults import Injector
from tests.chaos.history import History
from tests.chaos.watchers import RouteWatcher, ShardWatcher, StoreWatcher
from tests.chaos.workload import STREAMS, Workload

BOUND_SECONDS = 60
_STACKS_SECONDS = 5


@dataclass
class Outcome:
    directory: Path
    verdict: Verdict = None
    faults: Counter = field(default_factory=Counter)
    pruned: int = 0
    void: str = ""  # Why the run left what the promises cover, if it did.


class _CutShort(Exception):
    pass


async def run(
    services, directory, episodes, *, seed=0, pace=1.0, bound=BOUND_SECONDS, say=print, **options
):
    """Options are the cluster's."""
    outcome, history = Outcome(directory), History(directory / "history.jsonl")
    stages = [
        {"name": s.name, "inputs": s.sources[0].journal_names()}
        | {"outputs": s.outputs[0].journal_names()}
        for s in STAGES
    ]
    stages[0]["inputs"] += TAPS.journal_names()
    stages[-1]["lookup"] = RATES.journal_names()
    stages.insert(0, {"name": Gather.name, "inputs": [], "outputs": GATHERED.journal_names()})
    history.record("setup", stages=stages, trail=TRAIL, bound=bound, streams=STREAMS)
    logging.basicConfig(
        filename=directory / "client.log", format="%(asctime)s %(name)s: %(message)s", force=True
    )
    with contextlib.closing(history):
        async with Cluster(services, directory, history, **options).running() as cluster:
            await _Run(cluster, Workload(cluster, seed, pace), outcome, bound, say).go(episodes)
    outcome.verdict = check_file(directory / "history.jsonl")
    return outcome


class _Run:
    def __init__(self, cluster, workload, outcome, bound, say):
        self._cluster, self._history, self._workload = cluster, cluster.history, workload
        self._outcome, self._bound, self._say = outcome, bound, say
        self._store, self._routes = StoreWatcher(cluster), RouteWatcher(cluster)
        self._injector = Injector(cluster, workload, self._store)
        cluster.run_beside(self._store.run())
        cluster.run_beside(ShardWatcher(cluster).run())

    async def go(self, episodes):
        complete = False
        async with self._workload.running(with_extras=True):
            try:
                await self._expect_progress("the start")
                for number, episode in enumerate(episodes, 1):
                    self._say(f"episode {number} begins at {self._history.now():.0f} s")
                    await self._go_through(episode, f"episode {number}")
                await self._drain()
                complete = True
            except* _CutShort as cut:
                self._say(f"stopping early: {cut.exceptions[0]}")
        if not self._outcome.void:
            await self._read_everything()
        self._outcome.pruned = self._store.pruned
        self._history.record("end", complete=complete)

    async def _go_through(self, episode, name):
        may_mend, injected = asyncio.Event(), []
        targets = [map(self._injector.resolve, (f.names, f.others)) for f in episode.faults]
        async with asyncio.TaskGroup() as tasks:
            suffering = [
                tasks.create_task(self._suffer(fault, *whom, injected, may_mend))
                for fault, whom in zip(episode.faults, targets, strict=True)
            ]
            await self._wait(lambda: len(injected) < len(suffering) and f"the faults of {name}")
            if episode.outlasted:
                await self._expect_progress(f"the faults of {name}")
            may_mend.set()
            await self._wait(lambda: not all(t.done() for t in suffering) and f"the end of {name}")
        await self._expect_progress(f"the end of {name}")
        await self._wait(self._cluster.unsettled)
        await self._wait_until_stored()
        for member in self._cluster.consumers:
            member.may_have_failed_shards = False
        self._cluster.poisoned.clear()

    async def _suffer(self, fault, names, others, injected, may_mend):
        await asyncio.sleep(fault.start)
        async with self._injector.inject(fault, names, others) as parts:
            self._history.record(
                "fault", kind=fault.kind, names=names, others=others, clock=time.strftime("%X")
            )
            injected.append(fault)
            kind = self._injector.turned_out_as(fault, names)
            while fault.awaits_successor and not self._cluster.has_primaries:
                await asyncio.sleep(0.05)
            await asyncio.sleep(fault.seconds)
            await may_mend.wait()
        # A link on which nothing was sent, or damage that nobody read, does not count as a fault.
        is_felt = not parts or any(part.was_felt for part in parts)
        self._outcome.faults[kind] += is_felt
        self._history.record("mended", kind=fault.kind, names=names, felt=is_felt)

    async def _expect_progress(self, after):
        self._history.record("expect", after=after)
        since = self._history.now()
        await self._wait(lambda: self._workload.stalled_since(since))

    async def _wait_until_stored(self):
        """Until then a fragment may have one copy only, on a broker that the next episode kills."""
        journals = self._cluster.journals
        async with JournalClient(self._cluster.brokers[0].door.url, patience=self._bound) as client:
            indexes = await asyncio.gather(*map(client.fragments, journals))
        closed = {
            j: found[-1].spec.begin for j, found in zip(journals, indexes, strict=True) if found
        }

        needed_from = await self._store.needed_from()

        def unstored():
            reached = self._store.stored_through(needed_from)
            return [f"{j} to be stored at {reached[j]}" for j in closed if reached[j] < closed[j]]

        await self._store.look()
        await self._store.record_pruned_needs()
        await self._wait(unstored)

    async def _drain(self):
        workload = self._workload
        workload.stop_writing()
        await self._wait(lambda: not workload.is_drained and "every event to reach the ledger")
        for stage, keys in STAGES.items():
            member = next(m for m in self._cluster.consumers if CONSUMERS[m.name] is stage)
            for key in keys:
                if not any([await workload.query(member, key, final=True) for _ in range(2)]):
                    self._history.record("stuck", what=f"the final state of {key}")

    async def _read_everything(self):
        """Outputs before their inputs, in case the chain is still running."""
        history = self._history
        broker = next((m for m in self._cluster.brokers if m.registration), None)
        async with JournalClient((broker or self._cluster.brokers[0]).door.url) as client:
            await self._store.record_fragments()
            feeds = self._workload.additions.feeds[1:]
            for journal in (
                *reversed(TOPIC_JOURNALS),
                *feeds,
                *RATES.journal_names(),
                *RAW_JOURNALS,
            ):
                try:
                    async with asyncio.timeout(self._bound):
                        head = await client.head(journal)
                        async for offset, data, *_ in client.read(journal, end_offset=head):
                            read = {"journal": journal, "offset": offset, "data": data}
                            history.record("read", via="final", **read)
                    history.record("head", journal=journal, offset=head)
                except (GazetteError, TimeoutError) as error:
                    history.record("error", what=f"the final read of {journal}", error=repr(error))

    async def _wait(self, obstacle):
        deadline = time.monotonic() + self._bound
        while True:
            if self._routes.orphaned:
                self._outcome.void = f"{self._routes.orphaned[0]} lost all of its replicas at once"
            if why := self._outcome.void or self._history.alarm:
                raise _CutShort(why)
            if not (what := obstacle()):
                return
            if time.monotonic() > deadline:
                self._history.raise_alarm("stuck", what=what)
                await self._log_stacks()
            await asyncio.sleep(0.05)

    async def _log_stacks(self):
        """At the end of each process's log. One that is frozen or blocked adds none."""
        logging.warning("stuck\n%s", stacks.stacks())
        members = [m for m in self._cluster.members.values() if m.registration]
        for member in members:
            member.process.signal(stacks.PRINT_STACKS)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_STACKS_SECONDS):
                while not all(stacks.LAST_LINE in m.log.read_text() for m in members):
                    await asyncio.sleep(0.1)
