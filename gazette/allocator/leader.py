"""The leader's loop: solve in the background, and commit one checked batch at a time."""

import asyncio
import contextlib
import logging
from typing import Generic

from gazette.allocator.agenda import Agenda
from gazette.allocator.converge import Step
from gazette.allocator.problem import Placement, Problem, forced_placement
from gazette.allocator.state import Member, S, V
from gazette.allocator.view import ClusterView
from gazette.errors import GazetteError, Unavailable
from gazette.etcd.operations import CreateRevisionIs, Put

log = logging.getLogger(__name__)

RETRY_SECONDS = 0.25


class Leader(Generic[S, V]):
    """Allocates as `member`, the oldest one, until cancelled or its key is gone."""

    def __init__(self, view: ClusterView[S, V], member: Member) -> None:
        self._view = view
        self._member = member
        self._agenda = Agenda(view)
        self._work = asyncio.Event()
        self._questions = asyncio.Event()

    async def run(self) -> None:
        self._view.observe(self._on_change)
        try:
            async with asyncio.TaskGroup() as tasks:
                solving = tasks.create_task(self._keep_solving())
                await self._keep_converging()
                solving.cancel()
        finally:
            self._view.unobserve(self._on_change)

    def _on_change(self, item_ids: set[str]) -> None:
        self._agenda.note(item_ids)
        self._work.set()

    async def _keep_converging(self) -> None:
        while (leader := self._view.leader()) and leader.lease == self._member.lease:
            self._work.clear()
            # Promotions go first: they need no solution, and a solve competes for the CPU.
            if self._agenda.needs_solving and not self._agenda.has_headless_items:
                self._questions.set()
            planned = self._agenda.next_batch(leader)
            if planned is None:
                await self._work.wait()
                continue
            batch, item_ids = planned
            if not item_ids:
                await asyncio.sleep(0)
            elif not await self._commit(batch):
                self._agenda.note(item_ids)

    async def _keep_solving(self) -> None:
        while True:
            await self._questions.wait()
            self._questions.clear()
            if not self._agenda.needs_solving:
                continue
            question = self._agenda.question()
            placement = forced_placement(question.problem)
            if placement is None:
                placement = await asyncio.to_thread(_solve, question.problem)
            self._agenda.answer(question, placement)
            self._work.set()

    async def _commit(self, batch: Step) -> bool:
        """Returns only when the view shows the outcome, so no step is ever planned twice."""
        planned_at = self._view.revision
        try:
            result = await self._view.etcd.txn(list(batch.checks), batch.ops)
        except GazetteError as error:
            log.warning("%s: assignments will be retried: %s", self._view.root, error)
            await self._settle_doubt()
            return False
        # A check fails only because of some change that we had not seen.
        await self._view.wait_for(result.revision if result.succeeded else planned_at + 1)
        return result.succeeded

    async def _settle_doubt(self) -> None:
        """An unanswered transaction may yet commit, unless we touch the key that it checks."""
        key = self._member.key
        ours = CreateRevisionIs(key, self._member.create_revision)
        touch = Put(key, b"", keep_lease=True, keep_value=True)
        while True:
            await asyncio.sleep(RETRY_SECONDS)
            try:
                result = await self._view.etcd.txn([ours], [touch])
            except Unavailable:
                continue
            await self._view.wait_for(result.revision)
            return


async def await_company(view: ClusterView[S, V], seconds: float) -> None:
    """Wait a moment for more members, if none holds anything and some item needs more.

    After a total outage they return together. The first would become the primary of everything,
    only to hand most of it over again.
    """
    if any(view.assigned_to(*member) for member in view.members):
        return
    needed = max((view.scheme.replication(item.spec) for item in view.items.values()), default=0)
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while len(view.members) < needed:
                await view.next_change()


def _solve(problem: Problem) -> Placement:
    from gazette.allocator.solver import solve  # Slow to import, so not on the event loop.

    return solve(problem)
