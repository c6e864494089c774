"""A local copy of the keys under a prefix, kept current by a watch."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Mapping

from gazette.errors import Unavailable
from gazette.etcd.client import EtcdClient
from gazette.etcd.endpoints import HistoryLost
from gazette.etcd.operations import Commit, KeyValue, Origin

log = logging.getLogger(__name__)

RETRY_SECONDS = 0.1
# How long wait_for() trusts the watch before it asks whether any event is on its way.
QUIET_SECONDS = 0.25


class Mirror:
    """Between awaits, `values` is exactly what etcd held at `revision`.

    `on_change` gets each transaction's changes (None for a deleted key) once they are applied.
    """

    def __init__(
        self,
        etcd: EtcdClient,
        prefix: str,
        on_change: Callable[[Mapping[str, KeyValue | None]], None],
    ) -> None:
        self.values: dict[str, KeyValue] = {}
        self.revision = 0
        self.loads = 0  # Each passes over whatever came and went since the last change.
        self.origin = Origin()
        self._etcd = etcd
        self._prefix = prefix
        self._on_change = on_change
        self._changed = asyncio.Event()
        self._asking = False

    async def load(self) -> None:
        """Read everything, and apply the difference from what we held as one change."""
        snapshot = await self._etcd.snapshot(self._prefix)
        if snapshot.revision < self.revision:
            log.warning(
                "etcd went back from revision %d to %d: its data was replaced",
                self.revision,
                snapshot.revision,
            )
        fresh = {kv.key: kv for kv in snapshot.values}
        changes: dict[str, KeyValue | None] = dict.fromkeys(self.values.keys() - fresh.keys())
        changes.update((key, kv) for key, kv in fresh.items() if self.values.get(key) != kv)
        self.loads += 1
        self._apply(Commit(snapshot.origin, snapshot.revision, changes))

    async def watch(self) -> None:
        """Follow etcd until cancelled, through outages and compactions."""
        must_load, warned_at = not self.revision, None
        while True:
            try:
                if must_load:
                    await self.load()
                    must_load = False
                await self._follow()
            except HistoryLost as error:
                log.info("reading %s again: %s", self._prefix, error)
                must_load = True
            except Unavailable as error:
                if warned_at != self.revision:
                    log.warning("the watch of %s broke, and will resume: %s", self._prefix, error)
                warned_at = self.revision
            await asyncio.sleep(RETRY_SECONDS)

    async def next_change(self) -> None:
        await self._changed.wait()

    async def wait_for(self, revision: int) -> None:
        """Wait until the copy includes `revision`, even one that touched none of our keys."""
        while self.revision < revision:
            changed = self._changed
            try:
                async with asyncio.timeout(QUIET_SECONDS):
                    await changed.wait()
            except TimeoutError:
                await self._pass_over_other_keys()

    async def _follow(self) -> None:
        commits = self._etcd.watch(self._prefix, self.revision, self.origin.cluster_id)
        async with contextlib.aclosing(commits):
            async for commit in commits:
                if commit.revision > self.revision:
                    self._apply(commit)

    async def _pass_over_other_keys(self) -> None:
        if self._asking:
            return
        self._asking, asked_at = True, self.revision
        try:
            with contextlib.suppress(Unavailable):
                now = await self._etcd.unchanged_through(self._prefix, asked_at, len(self.values))
                if self.revision == asked_at < now:
                    self._apply(Commit(self.origin, now, {}))
        finally:
            self._asking = False

    def _apply(self, commit: Commit) -> None:
        for key, kv in commit.changes.items():
            if kv is None:
                self.values.pop(key, None)
            else:
                self.values[key] = kv
        self.origin, self.revision = commit.origin, commit.revision
        self._changed.set()
        self._changed = asyncio.Event()
        if commit.changes:
            self._on_change(commit.changes)
