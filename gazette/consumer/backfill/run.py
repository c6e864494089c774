"""Runs an application over history, with each shard in the hands of a temporary primary.

It is the primary that a consumer would run, fence and hints included, but that its input ends.
"""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from gazette.allocator.view import ClusterView
from gazette.consumer.backfill.claims import Claims, Tally
from gazette.consumer.lookups import aliases_of
from gazette.consumer.losses.record import Accepted
from gazette.consumer.replica.hints import StoredHints
from gazette.consumer.replica.primary import Primary
from gazette.consumer.runtime import Runtime, scratch_directory
from gazette.consumer.setup.provision import etcd_root, provision, tied_to_record
from gazette.consumer.setup.scheme import ShardAssignment, ShardScheme, ShardView, recovery_log_of
from gazette.consumer.setup.wiring import AnyApplication, wire
from gazette.consumer.tasks import first_cause, running, uninterrupted
from gazette.consumer.txn.threads import Turns
from gazette.errors import InvalidInput, NotFound, Unavailable
from gazette.etcd.client import EtcdClient
from gazette.journal.client import JournalClient
from gazette.protocol.consumer_pb2 import ShardSpec
from gazette.recoverylog.player import Player, Recovered
from gazette.rpc.security import Security

_log = logging.getLogger(__name__)

_REPORT_SECONDS = 1.0
_CLEAN_UP_SECONDS = 10.0
# Long enough for a dead broker's journals to move. After that, the task is tried again.
_PATIENCE_SECONDS = 60.0


@dataclass(frozen=True)
class BackfillConfig:
    broker: str
    etcd: str
    security: Security
    etcd_security: Security
    file_root: str | None = None
    direct_reads: bool = True


@dataclass(frozen=True)
class ShardTask:
    run: int
    shard: str
    heads: Mapping[str, int]
    """Where its sources and lookups ended as the run began."""


@dataclass(frozen=True)
class BackfillProgress:
    """Bytes count from the start of the journals; messages from where each task took up."""

    shards_done: int
    shards: int
    bytes_read: int
    bytes_total: int
    messages: int

    def __str__(self) -> str:
        percent = 100 * self.bytes_read // self.bytes_total if self.bytes_total else 100
        return (
            f"{percent}% of {self.bytes_total / 1e6:,.1f} MB read, {self.messages:,} messages "
            f"consumed, {self.shards_done} of {self.shards} shards done"
        )


class Run:
    """The coordinator's side: what there is to do, and how far it has come."""

    def __init__(self, claims: Claims, tasks: list[ShardTask]) -> None:
        self._claims = claims
        self.tasks = tasks

    async def progress(self) -> BackfillProgress:
        """Raises if a consumer has started."""
        self._claims.refuse_consumers()
        return self.sum_up(await self._claims.tallies())

    def sum_up(self, tallies: list[Tally]) -> BackfillProgress:
        return BackfillProgress(
            sum(tally.done for tally in tallies),
            len(self.tasks),
            sum(tally.bytes_read for tally in tallies),
            sum(sum(task.heads.values()) for task in self.tasks),
            sum(tally.messages for tally in tallies),
        )


async def check_ready(application: type[AnyApplication], config: BackfillConfig) -> None:
    """Refuse what `begin_backfill` would: servers that are away, or consumers that run."""
    if not application.sources:
        raise InvalidInput(f"{application.name} reads no topic, so it has no history to backfill")
    async with (
        _watching(application, config) as view,
        JournalClient(config.broker, security=config.security) as client,
    ):
        Claims(view).refuse_consumers()
        await client.defaults()


@contextlib.asynccontextmanager
async def begin_backfill(
    application: type[AnyApplication], config: BackfillConfig
) -> AsyncIterator[Run]:
    """Create the shards and fix their heads. Leaving the block stops any task that still runs."""
    if not application.sources:
        raise InvalidInput(
            f"{application.name} reads no topic, so a backfill would not know where its input "
            "ends; run it with `gazette run`"
        )
    async with _watching(application, config) as view:
        claims = Claims(view)
        claims.refuse_consumers()
        async with JournalClient(
            config.broker, security=config.security, file_root=config.file_root
        ) as client:
            await provision(wiring := await wire(client, application), view, client)
            specs = [item.spec for _, item in sorted(view.items.items()) if not item.spec.disable]
            aliases = aliases_of(wiring.lookups)
            shared = {alias: await client.head(alias, whole=True) for alias in aliases}
            heads = [await _heads_of(client, spec) | shared for spec in specs]
        run = await claims.begin_run()
        try:
            yield Run(claims, [ShardTask(run, s.id, h) for s, h in zip(specs, heads, strict=True)])
        finally:
            with contextlib.suppress(Unavailable):  # Keys that stay behind hinder nobody.
                await uninterrupted(claims.end_run(run), _CLEAN_UP_SECONDS)


async def backfill_shard(
    application: type[AnyApplication],
    config: BackfillConfig,
    task: ShardTask,
    factory: Callable[[], AnyApplication] | None = None,
) -> Tally:
    """Take the shard over, and return once all up to its heads is committed."""
    client = JournalClient(
        config.broker,
        security=config.security,
        patience=_PATIENCE_SECONDS,
        direct_reads=config.direct_reads,
        file_root=config.file_root if config.direct_reads else None,
    )
    async with client, _watching(application, config) as view:
        if task.shard not in view.items:
            raise NotFound(f"shard {task.shard} was deleted during its backfill")
        spec, claims = view.items[task.shard].spec, Claims(view)
        wiring = await wire(client, application, factory)
        claim = await claims.claim(task.run, task.shard)
        reporter = _Reporter(claims, claim, task)
        with scratch_directory(None) as scratch:
            directory = scratch / "shard"
            directory.mkdir()
            async with running(reporter.run()), tied_to_record(wiring, view) as wiring:
                runtime = Runtime(wiring, view, client, Turns(), scratch)
                recovered = await _take_over(runtime, spec, directory)
                primary = Primary(runtime, lambda: spec, claim, directory, recovered, task.heads)
                reporter.primary = primary
                await primary.run(lambda: None)
        tally = Tally(sum(task.heads.values()), primary.consumed, done=True)
        await claims.report(claim, tally)
        return tally


class _Reporter:
    """Tells the coordinator of progress, and ends the task once its claim is lost."""

    def __init__(self, claims: Claims, claim: ShardAssignment, task: ShardTask) -> None:
        self._claims = claims
        self._claim = claim
        self._heads = task.heads
        self._last = Tally()
        self.primary: Primary | None = None

    async def run(self) -> None:
        warned = ""
        while True:
            await asyncio.sleep(_REPORT_SECONDS)
            try:
                await self._claims.report(self._claim, self._tally())
                wait = self.primary.explain_wait() if self.primary else ""
            except Unavailable as error:
                wait = str(error)
            if wait and wait != warned:
                _log.warning("shard %s: %s", self._claim.item_id, wait)
            warned = wait

    def _tally(self) -> Tally:
        if self.primary is None or self.primary.transactions is None:
            return self._last
        offsets = self.primary.transactions.progress.read_through
        read = sum(min(offsets.get(journal, 0), head) for journal, head in self._heads.items())
        self._last = Tally(read, self.primary.consumed)
        return self._last


async def _take_over(runtime: Runtime, spec: ShardSpec, directory: Path) -> Recovered | None:
    if recovery_log_of(spec) is None:
        return None
    hints = await StoredHints(runtime.view.etcd, spec).best()
    accepted = await Accepted.load_for(runtime.view, spec.id, runtime.client, [hints.log])
    player = Player(runtime.client, hints, directory, accepted.of(hints.log))
    player.hand_off()
    return await player.play()


async def _heads_of(client: JournalClient, spec: ShardSpec) -> dict[str, int]:
    heads = {}
    for source in spec.sources:
        with contextlib.suppress(NotFound):  # Its shard knows whether that is a failure.
            heads[source.journal] = await client.head(source.journal, whole=True)
    return heads


@contextlib.asynccontextmanager
async def _watching(
    application: type[AnyApplication], config: BackfillConfig
) -> AsyncIterator[ShardView]:
    try:
        async with EtcdClient(config.etcd.split(","), security=config.etcd_security) as etcd:
            view = ClusterView(etcd, etcd_root(application.name), ShardScheme())
            await view.load()
            async with running(view.watch()):
                yield view
    except ExceptionGroup as group:
        cause = first_cause(group)
        raise cause from cause.__cause__
