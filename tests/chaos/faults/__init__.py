"""Each kind of fault, as a context that injects it and, on leaving, mends it."""

import asyncio
import contextlib
import signal

from gazette.errors import GazetteError
from tests.chaos.adaptations import CRASH_AFTER_COMMIT
from tests.chaos.apps import Tally, TallyWithTaps
from tests.chaos.cluster import BROKERS, CONSUMERS, ETCD_NODES
from tests.chaos.faults.contents import flipped_bits, poisoned
from tests.chaos.faults.splits import split_off_and_disabled, splitting
from tests.chaos.network import CLIENT, Spoiler
from tests.support.waiting import eventually

_TRAFFIC_AWAITED_SECONDS = 20
_STALL_SECONDS = 1.2
_DELAY_STEP_SECONDS = 0.4


class Injector:
    def __init__(self, cluster, workload, store):
        self._cluster, self._network = cluster, cluster.network
        self._workload, self._store = workload, store

    def resolve(self, names):
        def holder(item, _, slot):
            return self._cluster.holders(item)[int(slot)] if slot else item

        return [holder(*name.partition("#")) for name in names]

    def inject(self, fault, names, others):
        """The context gives what can tell whether the fault `was_felt`, if that is in doubt."""
        return getattr(self, f"_{fault.kind.replace('-', '_')}")(names, others, fault.amount)

    def turned_out_as(self, fault, names):
        """A consumer that had nothing to commit has died at some other moment."""
        if fault.kind == "crash-before-ack":
            is_missed = self._cluster.members[names[0]].process.status != -signal.SIGKILL
            return "kill" if is_missed else fault.kind
        return fault.kind

    def _kill(self, names, *_):
        """The process alone, so its keeper gives up the lease."""
        return self._cluster.members[names[0]].ended_by(signal.SIGKILL)

    def _crash_before_ack(self, names, *_):
        return self._cluster.members[names[0]].ended_by(CRASH_AFTER_COMMIT)

    def _lose_machine(self, names, *_):
        """The keeper dies too, and the address refuses connections."""
        return self._cluster.members[names[0]].ended_by(signal.SIGKILL, whole_machine=True)

    @contextlib.asynccontextmanager
    async def _lose_zone(self, names, *_):
        """Its machines vanish without a word, as in a loss of power."""
        async with contextlib.AsyncExitStack() as stack:
            await stack.enter_async_context(self._cut(names, [*self._network.doors, CLIENT]))
            for name in names:
                member = self._cluster.members[name]
                ending = member.ended_by(signal.SIGKILL, whole_machine=True, silently=True)
                await stack.enter_async_context(ending)
            yield
            for name in names:
                self._network.doors[name].close()

    @contextlib.asynccontextmanager
    async def _stall_then_lose_zone(self, names, zone, *_):
        """One broker hears nothing from its peers, and then those of the other zone die."""
        history = self._cluster.history
        async with contextlib.AsyncExitStack() as stack:
            async with self._cut(names, BROKERS):
                since = history.now()
                await asyncio.sleep(_STALL_SECONDS)
                await stack.enter_async_context(self._lose_zone(zone))
                history.record("stalled", broker=names[0], since=since)
            yield

    @contextlib.asynccontextmanager
    async def _delay_across_move(self, names, *_):
        """Requests to a broker are held and retried. It gets them once its journals have left."""
        member = self._cluster.members[names[0]]
        spoiler = Spoiler(
            frozenset([*CONSUMERS, *BROKERS, CLIENT]), frozenset(names), hangs_up=True
        )
        async with self._spoil(spoiler):
            await asyncio.sleep(_DELAY_STEP_SECONDS)
        await asyncio.sleep(_DELAY_STEP_SECONDS)
        async with self._depose(names):
            await asyncio.sleep(_DELAY_STEP_SECONDS)
        yield [spoiler]
        while not member.registration:
            await asyncio.sleep(0.05)
        spoiler.deliver_late()

    @contextlib.asynccontextmanager
    async def _freeze(self, names, *_):
        member = self._cluster.members[names[0]]
        await eventually(lambda: member.is_running)
        process = member.process
        process.signal(signal.SIGSTOP)
        try:
            yield
            # Past the lease, however long etcd takes to end it.
            await eventually(
                lambda: process.ended.is_set() or not member.registration,
                f"{member.name} to lose its lease",
            )
        finally:
            process.signal(signal.SIGCONT)

    @contextlib.asynccontextmanager
    async def _depose(self, names, *_):
        """Its lease is revoked while it cannot hear etcd, so it works on beside its successor."""
        async with self._cut(names, ETCD_NODES) as spoilers:
            while member := self._cluster.members[names[0]].registration:
                with contextlib.suppress(GazetteError):
                    await self._cluster.etcd.revoke(member.lease)
                await asyncio.sleep(0.05)
            yield spoilers

    @contextlib.asynccontextmanager
    async def _refuse(self, names, *_):
        """It looks dead but is not: a firewall rejects its callers, and it cannot reach etcd."""
        door = self._network.doors[names[0]]
        async with self._cut(names, ETCD_NODES) as spoilers:
            door.close()
            try:
                yield spoilers
            finally:
                await door.open()

    @contextlib.asynccontextmanager
    async def _restart(self, names, *_):
        """One after another, each once the last is back."""

        async def roll():
            for member in map(self._cluster.members.get, names):
                while not member.registration:
                    await asyncio.sleep(0.05)
                async with member.ended_by(signal.SIGTERM):
                    pass
                while not member.registration:
                    await asyncio.sleep(0.05)

        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(roll())
            yield

    @contextlib.asynccontextmanager
    async def _lose_etcd_leader(self, *_):
        def leader():
            return next((n for n, node in nodes.items() if node.is_leader()), None)

        nodes = self._cluster.etcd_nodes
        name = await eventually(lambda: asyncio.to_thread(leader), "etcd to have a leader")
        self._network.doors[name].close(gently=True)
        nodes[name].kill()
        try:
            yield
        finally:
            nodes[name].launch()
        await self._network.doors[name].open()
        await asyncio.to_thread(nodes[name].wait_healthy)

    @contextlib.asynccontextmanager
    async def _lose_store(self, names, *_):
        door = self._network.doors[names[0]]
        door.close()
        try:
            yield
        finally:
            await door.open()

    def _flip_bits(self, journals, *_):
        return flipped_bits(self._cluster, self._store, journals)

    def _crash_handler(self, names, *_):
        return poisoned(self._cluster, names[0], self._workload.next_event_id)

    def _add_journal(self, names, *_):
        return self._workload.additions.new_feed(names[0])

    def _split(self, names, keys, *_):
        return splitting(self._cluster, names[0], keys[0])

    def _split_and_rest(self, names, keys, *_):
        return split_off_and_disabled(self._cluster, self._store, names[0], keys[0])

    def _add_source(self, names, *_):
        """By a rolling upgrade."""
        self._cluster.versions[Tally] = TallyWithTaps
        self._workload.additions.has_taps = True
        return self._restart(names)

    def _cut(self, names, others, *_):
        ends = frozenset(names), frozenset(others)
        return self._spoil(Spoiler(*ends), Spoiler(*reversed(ends)))

    def _one_way(self, names, others, *_):
        return self._spoil_until_felt(names, others, lambda *ends: [Spoiler(*ends)])

    def _drop_replies(self, names, others, *_):
        """Requests between the two arrive, whichever of them asks."""

        def both_ways(*ends):
            return [Spoiler(*way, loses_replies=True) for way in (ends, ends[::-1])]

        return self._spoil_until_felt(names, others, both_ways)

    @contextlib.asynccontextmanager
    async def _spoil_until_felt(self, names, others, spoilers_between):
        """No seed decides where work is placed, so a link may be idle. Its others then follow."""
        spoilers = spoilers_between(frozenset(names), frozenset(others))
        async with self._spoil(*spoilers):
            yield spoilers
        if any(each.was_felt for each in spoilers):
            return
        rest = frozenset([*BROKERS, *CONSUMERS, CLIENT]).difference(names)
        spoilers += (wider := spoilers_between(frozenset(names), rest))
        with contextlib.suppress(TimeoutError):
            async with self._spoil(*wider), asyncio.timeout(_TRAFFIC_AWAITED_SECONDS):
                while not any(each.was_felt for each in wider):
                    await asyncio.sleep(0.5)

    @contextlib.asynccontextmanager
    async def _spoil(self, *spoilers):
        with self._network.spoiling(*spoilers):
            yield spoilers

    @contextlib.asynccontextmanager
    async def _full_disk(self, names, *_):
        self._cluster.members[names[0]].fill_disk(True)
        try:
            yield
        finally:
            self._cluster.members[names[0]].fill_disk(False)

    @contextlib.asynccontextmanager
    async def _skew(self, names, _, seconds):
        """The clock jumps, and jumps back."""
        self._cluster.members[names[0]].skew_clock(seconds)
        yield
        self._cluster.members[names[0]].skew_clock(0)
