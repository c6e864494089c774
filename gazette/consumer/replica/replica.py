"""One assignment of a shard to this process: a standby, and in time perhaps the primary."""

import asyncio
import contextlib
import logging
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

from gazette.consumer.backfill.claims import Claims
from gazette.consumer.losses.record import Accepted
from gazette.consumer.replica import failures
from gazette.consumer.replica.health import Health
from gazette.consumer.replica.hints import StoredHints
from gazette.consumer.replica.monitor import Monitor
from gazette.consumer.replica.primary import Primary
from gazette.consumer.replica.standby import Standby
from gazette.consumer.replica.status import StatusReporter
from gazette.consumer.runtime import Runtime
from gazette.consumer.setup.scheme import ShardAssignment, recovery_log_of
from gazette.consumer.splitting.parent import Splitter
from gazette.consumer.splitting.requests import end_attempt
from gazette.consumer.splitting.warming import WarmCopy, Warming, remove
from gazette.consumer.tasks import first_cause, running
from gazette.consumer.txn.inbox import LostInput
from gazette.consumer.txn.loop import TransactionLoop
from gazette.errors import Fenced, Unavailable
from gazette.etcd.operations import CreateRevisionIs, Delete
from gazette.journal.statuses import UncertainHead
from gazette.protocol.consumer_pb2 import ReplicaStatus, ShardSpec
from gazette.recoverylog.player import Recovered
from gazette.rpc.backoff import Backoff

_log = logging.getLogger(__name__)

_LONGEST_BACKOFF_SECONDS = 5.0
# After a failure that may pass. Each attempt plays the log again, and fills a full disk again.
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 1.0, 30.0


class Replica:
    def __init__(
        self, runtime: Runtime, spec: ShardSpec, assignment: ShardAssignment, warming: Warming
    ) -> None:
        self._runtime = runtime
        self._warming = warming
        self._copy = warming.adopt(spec)  # The files that a split has warmed for the next term.
        self._spec = spec
        self._assignment = assignment
        self._promoted = asyncio.Event()
        self._backoff = Backoff(longest=_LONGEST_BACKOFF_SECONDS)
        self._retries = Backoff(_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS)
        self._read_through: Mapping[str, int] = {}  # Of the latest attempt, if it was a primary.
        self.dismissed = False
        self.status = StatusReporter(runtime.view, lambda: self._assignment)
        self._role: Standby | Primary | None = None
        log = recovery_log_of(spec)
        self._monitor = Monitor(
            runtime, spec.id, log, self.status, lambda: self._role, self._promoted.is_set
        )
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
    def transactions(self) -> TransactionLoop | None:
        """Present while this replica is a running primary."""
        return self._role.transactions if isinstance(self._role, Primary) else None

    @property
    def primary(self) -> Primary | None:
        """Present while it is running."""
        return self._role if isinstance(self._role, Primary) and self._role.transactions else None

    @property
    def health(self) -> Health | None:
        """Present from its promotion on, whether or not it runs."""
        return self._monitor.measure_health()

    async def run(self) -> None:
        """Until `dismissed` is set and the task cancelled. A failed one stays, to say why."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.status.run())
            tasks.create_task(self._monitor.run())
            while True:
                began = time.monotonic()
                try:
                    await self._live()
                except Exception as raised:
                    error = first_cause(raised)
                # A task group that fails while it is being cancelled raises only the failure.
                if self.dismissed:
                    raise asyncio.CancelledError
                lasted = time.monotonic() - began
                if isinstance(error, Unavailable | Fenced | UncertainHead):
                    await self._pause_after_setback(error, lasted)
                elif failures.may_pass(error):
                    await self._pause_after_failure(error, lasted)
                else:
                    return self._fail(error)

    def on_end(self, _: object) -> None:
        """Also if its task was cancelled before it began."""
        if self._copy is not None:
            self._copy.discard()

    async def _pause_after_setback(self, error: BaseException, lasted: float) -> None:
        self._monitor.setback = f"recovering again after: {error}"
        self.status.report(ReplicaStatus.BACKFILL)
        self._monitor.look()
        if lasted > 2 * _LONGEST_BACKOFF_SECONDS:
            self._backoff.reset()
        await self._backoff.wait()

    async def _pause_after_failure(self, error: BaseException, lasted: float) -> None:
        self._fail(error, "the cause may pass, so it will try again by itself")
        if lasted > 2 * _LONGEST_RETRY_SECONDS:
            self._retries.reset()
        await self._retries.wait()
        if failures.is_disk_full(error):
            await self._yield_to_standby()
        self._monitor.setback = f"recovering again after: {error}"

    async def _live(self) -> None:
        """One term as the primary follows another only at a split."""
        self._read_through = {}
        splitter: Splitter | None = None
        while True:
            copy, self._copy = self._copy, None
            # Never reused: after any failure, local files may be ahead of the log.
            directory = (
                copy.directory if copy else Path(tempfile.mkdtemp(dir=self._runtime.directory))
            )
            try:
                recovered = await self._recover(directory, copy, splitter)
                splitter = Splitter(self._runtime, self._warming, lambda: self._spec)
                await self._serve(directory, recovered, splitter)
            except BaseException:
                if copy is not None:
                    copy.discard()
                if splitter is not None:
                    splitter.discard()
                await remove(directory)
                raise
            self._copy = splitter.copy
            self._warming.remove_later(directory)

    async def _recover(
        self, directory: Path, copy: WarmCopy | None, splitter: Splitter | None
    ) -> Recovered | None:
        try:
            if copy is None:
                await Claims(self._runtime.view).revoke(self._spec.id)
                recovered = await self._stand_by(directory)
            else:
                await self._confirmed_promotion()
                recovered = await copy.take_over()
        finally:
            self._role = None
        if splitter is not None:
            recovered = await splitter.finish(recovered, self._assignment)
        await end_attempt(self._runtime.view, self._spec.id)
        return recovered

    async def _serve(
        self, directory: Path, recovered: Recovered | None, splitter: Splitter
    ) -> None:
        """Returns only if the shard is ready to split."""
        primary = self._role = Primary(
            self._runtime, lambda: self._spec, self._assignment, directory, recovered
        )
        try:
            async with running(splitter.prepare(primary)):
                await primary.run(lambda: self._reach(ReplicaStatus.PRIMARY))
        finally:
            self._read_through = primary.read_through
            self._monitor.note_end(primary)
            self._role = None

    async def _stand_by(self, directory: Path) -> Recovered | None:
        """Returns once promoted."""
        if recovery_log_of(self._spec) is None:
            self._reach(ReplicaStatus.STANDBY)
            await self._confirmed_promotion()
            return None
        self.status.report(ReplicaStatus.BACKFILL)
        view, client = self._runtime.view, self._runtime.client
        hints = StoredHints(view.etcd, self._spec)
        accepted = await Accepted.load_for(view, self._spec.id, client, [hints.log])
        standby = self._role = Standby(client, hints, directory, accepted.of(hints.log))
        return await standby.run(
            lambda: self._reach(ReplicaStatus.STANDBY), self._confirmed_promotion
        )

    async def _confirmed_promotion(self) -> None:
        await self._promoted.wait()
        # Our view may be stale, and a deposed primary must not fence its successor in turn.
        assignment, backoff = self._assignment, Backoff()
        while True:
            try:
                held = await self._runtime.view.etcd.get(assignment.key)
                break
            except Unavailable as error:
                self._monitor.setback = f"waiting to confirm its promotion: {error}"
                await backoff.wait()
        if held is None or held.create_revision != assignment.create_revision:
            raise Fenced(f"its assignment to {assignment.suffix} has ended")

    def _reach(self, code: ReplicaStatus.Code.ValueType) -> None:
        _log.info("shard %s is %s here", self._spec.id, ReplicaStatus.Code.Name(code))
        if code == ReplicaStatus.PRIMARY or not self._promoted.is_set():
            self._monitor.setback = ""
        self.status.report(code)
        self._monitor.look()

    def _fail(self, error: BaseException, setback: str = "") -> None:
        text = failures.describe(error)
        _log.error("shard %s failed: %s", self._spec.id, text)
        # At offset 0, a shard needs nothing that retention has removed.
        stopped_at = {journal: at for journal, at in self._read_through.items() if at}
        self.status.report_stop(stopped_at | (error.needed if isinstance(error, LostInput) else {}))
        self.status.fail(text)
        self._monitor.setback = setback
        self._monitor.look()

    async def _yield_to_standby(self) -> None:
        """Its disk may have room. Ending the assignment is what promotes it."""
        view, ours = self._runtime.view, self._assignment
        codes = [each.value.code for each in view.assignments_of(self._spec.id)]
        if ours.slot == 0 and ReplicaStatus.STANDBY in codes[1:]:
            with contextlib.suppress(Unavailable):
                held = CreateRevisionIs(ours.key, ours.create_revision)
                await view.etcd.txn([held], [Delete(ours.key)])
