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
from gazette.consumer.tasks import first_cause, running, uninterrupted
from gazette.consumer.tenure import Runtime, Tenure
from gazette.errors import Fenced, GazetteError, Unavailable
from gazette.protocol.consumer_pb2 import ReplicaStatus, ShardSpec
from gazette.recoverylog.player import Player, Recovered
from gazette.rpc.backoff import Backoff

_log = logging.getLogger(__name__)

_EXPLAIN_SECONDS = 1.0
_LONGEST_BACKOFF_SECONDS = 5.0
_REMOVAL_SECONDS = 10.0


class Replica:
    def __init__(self, runtime: Runtime, spec: ShardSpec, assignment: ShardAssignment) -> None:
        self._runtime = runtime
        self._spec = spec
        self._assignment = assignment
        self._promoted = asyncio.Event()
        self._tenure: Tenure | None = None
        self._backoff = Backoff(longest=_LONGEST_BACKOFF_SECONDS)
        self._setback = ""
        self.dismissed = False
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
        """Until `dismissed` is set and the task cancelled. A failed one stays, to say why."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.status.run())
            tasks.create_task(self._explain_waits())
            while True:
                try:
                    await self._live()
                except Exception as raised:
                    error = first_cause(raised)
                # A task group that fails while it is being cancelled raises only the failure.
                if self.dismissed:
                    raise asyncio.CancelledError
                if not isinstance(error, Unavailable | Fenced):
                    self._fail(error)
                    return
                self._setback = f"recovering again after: {error}"
                self.status.report(ReplicaStatus.BACKFILL)
                self._explain()
                await self._backoff.wait()

    async def _live(self) -> None:
        # Never reused: after any failure, local files may be ahead of the log.
        directory = Path(tempfile.mkdtemp(dir=self._runtime.directory))
        try:
            if self._setback:
                await self._confirm_assignment()
            recovered = await self._stand_by(directory)
            self._tenure = Tenure(
                self._runtime, lambda: self._spec, self._assignment, directory, recovered
            )
            await self._tenure.run(lambda: self._reach(ReplicaStatus.PRIMARY))
        finally:
            self._tenure = None
            removal = asyncio.to_thread(shutil.rmtree, directory, ignore_errors=True)
            await uninterrupted(removal, _REMOVAL_SECONDS)

    async def _confirm_assignment(self) -> None:
        # Our view may be stale, and a deposed primary must not fence its successor in turn.
        assignment = self._assignment
        held = await self._runtime.view.etcd.get(assignment.key)
        if held is None or held.create_revision != assignment.create_revision:
            raise Fenced(f"its assignment to {assignment.suffix} has ended")

    async def _stand_by(self, directory: Path) -> Recovered | None:
        """Follow the recovery log until promoted, then take it over."""
        if recovery_log_of(self._spec) is None:
            self._reach(ReplicaStatus.STANDBY)
            await self._promoted.wait()
            return None
        self.status.report(ReplicaStatus.BACKFILL)
        hints = await StoredHints(self._runtime.view.etcd, self._spec).best()
        player = Player(self._runtime.client, hints, directory)

        async def report_standby() -> None:
            await player.tailing.wait()
            self._reach(ReplicaStatus.STANDBY)

        async def hand_off() -> None:
            await self._promoted.wait()
            player.hand_off()

        async with running(report_standby(), hand_off()):
            return await player.play()

    def _reach(self, code: ReplicaStatus.Code.ValueType) -> None:
        _log.info("shard %s is %s here", self._spec.id, ReplicaStatus.Code.Name(code))
        if code == ReplicaStatus.PRIMARY or not self._promoted.is_set():
            self._setback = ""
        self.status.report(code)
        self._explain()

    async def _explain_waits(self) -> None:
        while self.status.current.code != ReplicaStatus.FAILED:
            self._explain()
            await asyncio.sleep(_EXPLAIN_SECONDS)
            if self.status.current.code == ReplicaStatus.PRIMARY and not self._setback:
                self._backoff.reset()

    def _explain(self) -> None:
        journals = [recovery_log_of(self._spec) or ""]
        if self._tenure is not None:
            journals += [source.journal for source in self._spec.sources]
            journals += [
                j for topic in self._runtime.wiring.outputs.values() for j in topic.journals
            ]
        stall = next(filter(None, map(self._runtime.client.stalls.of, journals)), "")
        note = stall or self._setback or (self._tenure.explain_wait() if self._tenure else "")
        if self.status.explain(note) and note:
            _log.warning("shard %s: %s", self._spec.id, note)

    def _fail(self, error: BaseException) -> None:
        if isinstance(error, GazetteError):
            text = "\n".join([str(error), *getattr(error, "__notes__", ())])
        else:
            text = "".join(traceback.format_exception(error))
        _log.error("shard %s failed: %s", self._spec.id, text)
        self.status.fail(text)
