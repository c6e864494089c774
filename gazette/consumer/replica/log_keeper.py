"""Keeps a primary's recovery log short: fresh hints, and pruning of what none of them needs."""

import asyncio
import contextlib
import logging
import time
from bisect import bisect_left
from collections.abc import Awaitable, Callable, Iterator

from gazette.consumer.replica.hints import StoredHints
from gazette.consumer.runtime import Runtime
from gazette.consumer.setup.ranges import later_relatives, range_key
from gazette.consumer.setup.scheme import ShardAssignment, ShardView
from gazette.errors import GazetteError, InvalidInput, Unavailable
from gazette.protocol.consumer_pb2 import ShardSpec
from gazette.protocol.recoverylog_pb2 import FSMHints
from gazette.recoverylog.pruning import prune_log

_log = logging.getLogger(__name__)

# Backups trail the primary hints by up to this many writes, and pruning trails the backups.
_WRITES_PER_BACKUP = 3


class LogKeeper:
    def __init__(
        self,
        runtime: Runtime,
        spec: ShardSpec,
        owner: ShardAssignment,
        snapshot: Callable[[], Awaitable[FSMHints]],
        barrier: Callable[[], Awaitable[int]],
    ) -> None:
        self._runtime = runtime
        self._spec = spec
        self._stored = StoredHints(runtime.view.etcd, spec, range_key(runtime.view, spec.id))
        self._owner = owner
        self._snapshot = snapshot
        self._barrier = barrier
        self._written: FSMHints | None = None
        self._unstored: list[tuple[int, FSMHints]] = []  # Each with an offset that they end by.

    async def run(self, handed_over: FSMHints) -> None:
        """Call once the store has opened, which shows that the hand-off's hints are good."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_hints(handed_over))
            tasks.create_task(self._keep_hints_in_store())
            if (seconds := self._runtime.config.prune_interval) is not None:
                tasks.create_task(self._keep_pruning(seconds))

    async def write_hints(self) -> None:
        hints = await self._snapshot()
        # Hints without files mean "play from 0", which pruning may have removed.
        if hints.live_nodes and hints != self._written:
            # Hints must not name operations that may never reach the log.
            end = await asyncio.shield(self._barrier())
            await self._stored.write_primary(hints, self._owner)
            self._written = hints
            self._unstored.append((end, hints))

    async def _keep_hints(self, handed_over: FSMHints) -> None:
        interval = self._runtime.config.hint_interval
        backup_at = 0.0
        while True:
            if time.monotonic() >= backup_at:
                with self._tolerating_refusal("backup hints"):
                    # Backups that stayed as of the start would pin the log from there on.
                    await self._stored.push_backup(self._written or handed_over, self._owner)
                    backup_at = time.monotonic() + _WRITES_PER_BACKUP * interval
            with self._tolerating_refusal("hints"):
                await self.write_hints()
            await asyncio.sleep(interval)

    async def _keep_hints_in_store(self) -> None:
        """All other hints are newer than the last upload, and so go with the brokers' spools."""
        while True:
            await asyncio.sleep(_WRITES_PER_BACKUP * self._runtime.config.hint_interval)
            if not self._unstored:
                continue
            with self._tolerating_refusal("hints of what is in the blob store"):
                index = [f.spec for f in await self._runtime.client.fragments(self._stored.log)]
                stored = max(
                    (fragment.end for fragment in index if fragment.backing_store), default=0
                )
                stored = min([stored, *(f.begin for f in index if not f.backing_store)])
                if ready := [hints for end, hints in self._unstored if end <= stored]:
                    await self._stored.write_in_store(ready[-1], self._owner)
                # A fragment is stored whole, so of the hints that end in one, the last will do.
                begins = [fragment.begin for fragment in index]
                last = {bisect_left(begins, each[0]): each for each in self._unstored}
                self._unstored = [each for each in last.values() if each[0] > stored]

    @contextlib.contextmanager
    def _tolerating_refusal(self, what: str) -> Iterator[None]:
        """etcd may be away, or find them too large. Older hints stay good, if slower to play."""
        try:
            yield
        except (Unavailable, InvalidInput) as error:
            _log.warning("cannot store the %s of shard %s: %s", what, self._owner.item_id, error)

    async def _keep_pruning(self, seconds: float) -> None:
        client, stores, log = self._runtime.client, self._runtime.blob_stores, self._stored.log
        told = before = ""
        while True:
            await asyncio.sleep(seconds)
            # These may yet become the hints of what is in the store, so they must stay playable.
            pending = [hints for _, hints in self._unstored[:1]]
            try:
                hints = await self._stored.all()
                if not all(one is not None and one.live_nodes for one in hints):
                    continue  # The shard is new, or keeps no files.
                hints += filter(None, [await self._stored.in_store(), *pending])
                hints += await hints_of_heirs(self._runtime.view, self._spec)
                obstacle = (await prune_log(client, stores, log, hints)).skipped
            except GazetteError as error:
                obstacle = str(error)
            # Only one that lasts is news: a fragment may just be on its way to the store.
            if obstacle and obstacle == before != told:
                _log.warning("cannot prune %s: %s", log, obstacle)
                told = obstacle
            before = obstacle


async def hints_of_heirs(view: ShardView, spec: ShardSpec) -> list[FSMHints]:
    """Of the shards that may need its log. Call it once the shard's own hints have been read.

    One that is split off later needs no more than its parent's hints did when they were read.
    """
    found: list[FSMHints] = []
    done: set[str] = set()
    while heirs := [id for id in await later_relatives(view, spec) if id not in done]:
        for id in heirs:
            heir = ShardSpec()
            heir.CopyFrom(view.items[id].spec if id in view.items else spec)
            heir.id = id
            stored = StoredHints(view.etcd, heir)
            every = [*await stored.all(), await stored.in_store()]
            found += [hints for hints in every if hints is not None and hints.live_nodes]
        done.update(heirs)
    return found
