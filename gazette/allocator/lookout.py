"""The keeper's watch on what its worker is doing, for whoever takes over its items."""

import asyncio
import contextlib
import logging
import math
import shutil
import time
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec
import psutil
from msgspec.structs import replace

from gazette.allocator.whereabouts import (
    EXPENDABLE_FILE,
    WATCHED_FILE,
    Cause,
    Sighting,
    crash_dump,
    last_sightings,
    sightings,
)
from gazette.errors import GazetteError
from gazette.etcd.client import EtcdClient
from gazette.etcd.operations import MAX_TXN_OPS, Delete, Op, Put

log = logging.getLogger(__name__)

_LOOK_SECONDS = 0.1
_RETRIAL_SILENCES = 3
# A death is put down to memory if the process is still growing, and has grown by half and by this
# much during one call. Taking memory is work, so a call that only waits is not the cause.
_SWOLLEN_BYTES = 128 << 20
_SWELLING_CPU_SECONDS = 0.02
_GROWING_BYTES = 1 << 20
_GROWING_SECONDS = 2.0
_SIZES_KEPT = 6000


class Lookout:
    """`heard_at` gives the time of the worker's last heartbeat."""

    def __init__(
        self,
        etcd: EtcdClient,
        worker: int,
        folder: Path,
        silence_seconds: float,
        heard_at: Callable[[], float],
    ) -> None:
        self._etcd = etcd
        self._worker = worker
        self._folder = folder
        self._silence_seconds = silence_seconds
        self._heard_at = heard_at
        self._sizes: deque[tuple[float, int]] = deque(maxlen=_SIZES_KEPT)
        self._grew_at = self._grew_to = 0.0
        self._accused: list[Sighting] = []

    def silence_allowed(self) -> float:
        """A call that is only slow gets to finish the second time."""
        retrial = any(sighting.retrial for sighting in sightings(self._folder))
        return self._silence_seconds * (_RETRIAL_SILENCES if retrial else 1)

    async def run(self) -> None:
        with contextlib.suppress(OSError):
            (self._folder / WATCHED_FILE).touch()
        with contextlib.suppress(psutil.Error):
            await self._watch(psutil.Process(self._worker))

    async def report_death(self) -> None:
        accused = {(s.term, s.since): s.cause for s in self._accused}
        found = [
            replace(s, cause=s.cause or accused.get((s.term, s.since)))
            for s in last_sightings(self._folder)
        ]
        if dump := crash_dump(self._folder):
            log.error("%s", dump)
        for s in found:
            if s.place and s.cause:
                log.error("process %d died (%s) in %s", self._worker, s.cause, s.place)
        if await self._send([_put(sighting) for sighting in found]):
            shutil.rmtree(self._folder, ignore_errors=True)

    async def _watch(self, worker: psutil.Process) -> None:
        silence, looked_at = 0.0, time.monotonic()
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            before, looked_at = looked_at, time.monotonic()
            # Time for which the worker was stopped, alone or with us, is not its fault.
            silence += min(looked_at - before, 1.0)
            if self._heard_at() > before or (silence > 1.0 and is_stopped(worker)):
                silence = 0.0
            if silence > self._silence_seconds and silence > self.silence_allowed():
                await self._deal_with_hang(worker, silence)
            elif size := worker.memory_info().rss:
                await self._follow_memory(worker, looked_at, size)

    async def _deal_with_hang(self, worker: psutil.Process, silence: float) -> None:
        calls = [s for s in sightings(self._folder) if s.place]
        hung = [replace(s, cause=Cause.HANG, last=True) for s in calls]
        if hung != self._accused:
            for s in hung:
                log.error("process %d has hung for %.0f s in %s", self._worker, silence, s.place)
            await self._accuse(hung)
        # Nothing in it can run, not even a signal handler. Once dead, it can be restarted.
        hopeless = hung and silence > _RETRIAL_SILENCES * self._silence_seconds
        if hopeless and (self._folder / EXPENDABLE_FILE).exists():
            worker.kill()

    async def _follow_memory(self, worker: psutil.Process, now: float, size: int) -> None:
        """Reported ahead, since a container's OOM killer takes the keeper too."""
        self._sizes.append((now, size))
        if size > self._grew_to + _GROWING_BYTES:
            self._grew_at = now
        if self._grew_at == now or size < self._grew_to:
            self._grew_to = size
        swollen = []
        if now - self._grew_at < _GROWING_SECONDS:
            swollen = [s for s in sightings(self._folder) if s.place and self._has_swollen(s.since)]
        cpu = {t.id: t.user_time + t.system_time for t in worker.threads()} if swollen else {}
        await self._accuse(
            [
                replace(s, cause=Cause.MEMORY)
                for s in swollen
                if cpu.get(s.native_thread, math.inf) - s.cpu_before >= _SWELLING_CPU_SECONDS
            ]
        )

    def _has_swollen(self, since: float) -> bool:
        before = next((n for at, n in reversed(self._sizes) if at <= since), self._sizes[0][1])
        return self._sizes[-1][1] - before >= max(_SWOLLEN_BYTES, before // 2)

    async def _accuse(self, calls: list[Sighting]) -> None:
        if calls == self._accused:
            return
        # A hang has cost the lease, even if it ends.
        cleared = {s.key for s in self._accused if not s.last} - {s.key for s in calls}
        self._accused = calls
        await self._send([*map(_put, calls), *map(Delete, cleared)])

    async def _send(self, ops: Sequence[Op]) -> bool:
        try:
            for start in range(0, len(ops), MAX_TXN_OPS):
                await self._etcd.txn([], ops[start : start + MAX_TXN_OPS])
        except GazetteError:
            return False
        return True


def is_stopped(process: psutil.Process) -> bool:
    return process.status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)


def _put(sighting: Sighting) -> Put:
    return Put(sighting.key, msgspec.json.encode(sighting))
