"""Tells the world what a replica is doing: in its status, its log and its gauges."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence

from gazette.consumer import metrics
from gazette.consumer.replica.health import Health, LagClock
from gazette.consumer.replica.primary import Primary
from gazette.consumer.replica.standby import Standby
from gazette.consumer.replica.status import StatusReporter
from gazette.consumer.runtime import Runtime
from gazette.protocol.consumer_pb2 import ReplicaStatus

_log = logging.getLogger(__name__)

_LOOK_SECONDS = 1.0
# A change of lag or of a count is a write to etcd, so it is reported less often than measured.
_LAG_REPORT_SECONDS = 3.0


class Monitor:
    def __init__(
        self,
        runtime: Runtime,
        shard_id: str,
        log: str | None,
        status: StatusReporter,
        role: Callable[[], Standby | Primary | None],
        is_promoted: Callable[[], bool],
    ) -> None:
        self._role = role
        self._is_promoted = is_promoted
        self._lag = LagClock()
        self._health = Health({}, 0, 0.0, 0.0, None)
        self._counted = 0, time.monotonic()
        self.setback = ""
        """Why the replica is recovering again, if it is."""
        self._runtime = runtime
        self._shard_id = shard_id
        self._fqn = runtime.view.item_key(shard_id)
        self._log = log
        self._status = status
        self._report_lag_at = time.monotonic() + _LOOK_SECONDS
        self._shown = ""
        self._remarked, self._remark_at = "", 0.0

    async def run(self) -> None:
        try:
            while True:
                self.look()
                self._measure_rate()
                await asyncio.sleep(_LOOK_SECONDS)
        finally:
            gauges = metrics.UP, metrics.LOG_OFFSET, metrics.LOG_LAG, metrics.READ_HEAD, metrics.LAG
            metrics.forget(self._fqn, *gauges, metrics.LAG_SECONDS, metrics.DEAD_LETTERS)

    def look(self) -> None:
        code = ReplicaStatus.Code.Name(self._status.current.code)
        if code != self._shown:
            metrics.forget(self._fqn, metrics.UP)
            self._shown = code
        metrics.UP.labels(self._fqn, code).set(1)
        note = self.setback if code == "FAILED" else self._obstacle()
        # Remarks are not logged here, as layers log for themselves.
        if self._status.explain(note or ("" if code == "FAILED" else self._remarks())) and note:
            _log.warning("shard %s: %s", self._shard_id, note)
        self._measure_playback()
        if isinstance(role := self._role(), Primary) and (loop := role.transactions):
            stalls, offsets = self._runtime.client.stalls, loop.progress.read_through
            self._status.report_stop({j: at for j, at in offsets.items() if stalls.of(j)})
            for journal, offset in offsets.items():
                metrics.READ_HEAD.labels(self._fqn, journal).set(offset)
                metrics.LAG.labels(self._fqn, journal).set(max(0, loop.head_of(journal) - offset))
        if health := self.measure_health():
            metrics.LAG_SECONDS.labels(self._fqn).set(health.lag_seconds)
            if health.dead_letters is not None:
                metrics.DEAD_LETTERS.labels(self._fqn).set(health.dead_letters)

    def measure_health(self) -> Health | None:
        if not self._is_promoted():
            return None
        now, is_reading = time.time(), False
        if isinstance(role := self._role(), Primary) and role.transactions:
            self._observe(now, role)
            stalls = map(self._runtime.client.stalls.of, role.read_through)
            is_reading = not (role.absence or any(stalls))
        self._health.busy = role.busy if isinstance(role, Primary) else 0.0
        self._lag.set_reading(now, is_reading)
        self._health.lag_seconds = self._lag.seconds(now)
        return self._health

    def note_end(self, primary: Primary) -> None:
        """Twice, as whatever it has not committed now stays behind."""
        for _ in range(2):
            self._observe(time.time(), primary)

    def _observe(self, now: float, primary: Primary) -> None:
        health, offsets, heads = self._health, dict(primary.read_through), primary.heads
        self._lag.observe(now, offsets, heads, primary.written_at)
        health.read_through, health.dead_letters = offsets, primary.dead_letters
        health.lag_bytes = sum(max(0, heads.get(name, 0) - at) for name, at in offsets.items())

    def _measure_rate(self) -> None:
        count = role.consumed if isinstance(role := self._role(), Primary) else 0
        (before, then), self._counted = self._counted, (count, now := time.monotonic())
        self._health.rate = max(0, count - before) / max(now - then, _LOOK_SECONDS)

    def _remarks(self) -> str:
        if not self._remarked or time.monotonic() > self._remark_at:
            self._remarked = role.remarks if isinstance(role := self._role(), Primary) else ""
            self._remark_at = time.monotonic() + _LAG_REPORT_SECONDS
        return self._remarked

    def _obstacle(self) -> str:
        primary = role if isinstance(role := self._role(), Primary) else None
        journals: Sequence[str] = primary.journals if primary else [self._log or ""]
        stall = next(filter(None, map(self._runtime.client.stalls.of, journals)), "")
        return stall or self.setback or (primary.explain_wait() if primary else "")

    def _measure_playback(self) -> None:
        player = role.player if isinstance(role := self._role(), Standby) else None
        lag = max(0, player.write_head - player.offset) if player else 0
        metrics.LOG_LAG.labels(self._fqn).set(lag)
        if player:
            metrics.LOG_OFFSET.labels(self._fqn).set(player.offset)
        if lag and time.monotonic() < self._report_lag_at:
            return
        self._status.report_lag(lag)
        if player and lag:
            self._report_lag_at = time.monotonic() + _LAG_REPORT_SECONDS
            if not player.tailing.is_set():
                _log.info(
                    "shard %s is recovering: at %s of %s bytes of %s",
                    *(self._shard_id, f"{player.offset:,}", f"{player.write_head:,}", self._log),
                )
