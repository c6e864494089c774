"""One assignment of a shard to this process: a standby, and in time perhaps the primary."""

import asyncio
import logging
import shutil
import tempfile
import traceback
from pathlib import Path

from gazette.consumer.query_desk import QueryDesk
from gazette.consumer.scheme import ShardAssignment, recovery_log_of
from gazette.consumer.status import StatusReporter
from gazette.consumer.stored_hints import StoredHints
from gazette.consumer.tenure import Runtime, Tenure
from gazette.errors import Fenced, GazetteError, Unavailable
from gazette.protocol.consumer_pb2 import ReplicaStatus, ShardSpec
from gazette.recoverylog.player import Player, Recovered
from gazette.rpc.backoff import Backoff

_log = logging.getLogger(__name__)


class Replica:
    def __init__(self, runtime: Runtime, spec: ShardSpec, assignment: ShardAssignment) -> None:
        self._runtime = runtime
        self._spec = spec
        self._assignment = assignment
        self._promoted = asyncio.Event()
        self._tenure: Tenure | None = None
        self._backoff = Backoff()
        self.status = StatusReporter(runtime.view, lambda: self._assignment)
        self.update(spec, assignment)

    def continues_as(self, spec: ShardSpec, assignment: ShardAssignment) -> bool:
        """Whether this replica can serve the assignment as it is now, or must be replaced."""
        same_key = assignment.create_revision == self._assignment.create_revision
        reading = self._promoted.is_set()
        return (
            (same_key or assignment.slot < self._assignment.slot)
            and recovery_log_of(spec) == recovery_log_of(self._spec)
            and not (reading and spec.sources != self._spec.sources)
        )

    def update(self, spec: ShardSpec, assignment: ShardAssignment) -> None:
        self._spec = spec
        self._assignment = assignment
        self.status.assignment_changed()
        if assignment.slot == 0:
            self._promoted.set()

    @property
    def queries(self) -> QueryDesk | None:
        """Present while this replica runs transactions."""
        loop = self._tenure and self._tenure.transactions
        return loop.queries if loop else None

    async def run(self) -> None:
        """Until cancelled. A failed replica stays, to go on saying why."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.status.run())
            note = ""
            while True:
                try:
                    await self._live(note)
                except Exception as raised:
                    error = first_cause(raised)
                if not isinstance(error, Unavailable | Fenced):
                    self._fail(error)
                    return
                note = f"recovering again after: {error}"
                _log.warning("shard %s is %s", self._spec.id, note)
                self.status.report(ReplicaStatus.BACKFILL, note)
                await self._backoff.wait()

    async def _live(self, note: str) -> None:
        # Never reused: after any failure, local files may be ahead of the log.
        directory = Path(tempfile.mkdtemp(dir=self._runtime.directory))
        try:
            if note:
                await self._confirm_assignment()
            recovered = await self._stand_by(directory, note)
            self._tenure = Tenure(
                self._runtime, lambda: self._spec, self._assignment, directory, recovered
            )
            await self._tenure.run(self._report_primary)
        finally:
            self._tenure = None
            await asyncio.to_thread(shutil.rmtree, directory, ignore_errors=True)

    async def _confirm_assignment(self) -> None:
        # Our view may be stale, and a deposed primary must not fence its successor in turn.
        assignment = self._assignment
        held = await self._runtime.view.etcd.get(assignment.key)
        if held is None or held.create_revision != assignment.create_revision:
            raise Fenced(f"its assignment to {assignment.suffix} has ended")

    async def _stand_by(self, directory: Path, note: str) -> Recovered | None:
        """Follow the recovery log until promoted, then take it over."""
        if recovery_log_of(self._spec) is None:
            self.status.report(ReplicaStatus.STANDBY, note)
            await self._promoted.wait()
            return None
        self.status.report(ReplicaStatus.BACKFILL, note)
        hints = await StoredHints(self._runtime.view.etcd, self._spec).best()
        player = Player(self._runtime.client, hints, directory)

        async def report_standby() -> None:
            await player.tailing.wait()
            self.status.report(ReplicaStatus.STANDBY, note)

        async def hand_off() -> None:
            await self._promoted.wait()
            player.hand_off()

        async with asyncio.TaskGroup() as tasks:
            reporting = tasks.create_task(report_standby())
            tasks.create_task(hand_off())
            recovered = await player.play()
            reporting.cancel()
        return recovered

    def _report_primary(self, note: str) -> None:
        if self.status.current.code != ReplicaStatus.PRIMARY:
            _log.info("shard %s is primary here", self._spec.id)
        elif not note:
            self._backoff.reset()  # It has stayed up since the last report.
        elif note != self.status.current.note:
            _log.warning("shard %s: %s", self._spec.id, note)
        self.status.report(ReplicaStatus.PRIMARY, note)

    def _fail(self, error: BaseException) -> None:
        if isinstance(error, GazetteError):
            text = "\n".join([str(error), *getattr(error, "__notes__", ())])
        else:
            text = "".join(traceback.format_exception(error))
        _log.error("shard %s failed: %s", self._spec.id, text)
        self.status.fail(text)


def first_cause(error: BaseException) -> BaseException:
    """Task groups wrap the failure that ended them."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
