"""What the leader has left to do: when to solve, and which items to step. No I/O."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Generic

from gazette.allocator.converge import Planner, Step
from gazette.allocator.problem import Placement, Problem
from gazette.allocator.state import ClusterState, Member, MemberId, S, V
from gazette.etcd.operations import MAX_TXN_OPS, ModRevisionIs

log = logging.getLogger(__name__)

# Bounds the time for which one batch holds the event loop.
_MOST_EXAMINED = 500


@dataclass(frozen=True)
class Question:
    """A problem for the solver, with what its indices stood for when it was posed."""

    problem: Problem
    item_ids: list[str]
    limits: dict[MemberId, int]


class Agenda(Generic[S, V]):
    """Work follows what changed, so a quiet cluster costs nothing however large it is."""

    def __init__(self, state: ClusterState[S, V]) -> None:
        self._state = state
        self._limits: dict[MemberId, int] = {}
        self._replication: dict[str, int] = {}
        self._wanted: dict[str, frozenset[MemberId]] = {}
        self.needs_solving = True
        # Ordered sets of items to look at. Those without a primary are not being served.
        self._headless: dict[str, None] = {}
        self._pending: dict[str, None] = {}
        # Items that lack a wanted member, which may be full for now.
        self._incomplete: set[str] = set()
        self._loads_reviewed: object = None
        self.note(state.item_ids())

    def note(self, item_ids: Iterable[str]) -> None:
        """Call after each change of the state, with the items that it touched."""
        state = self._state
        limits = {m: state.members[m].effective_limit for m in sorted(state.members)}
        if limits != self._limits:
            self._limits, self._wanted, self.needs_solving = limits, {}, True
        for item_id in sorted(item_ids):
            item = state.items.get(item_id)
            replication = state.scheme.replication(item.spec) if item else None
            if replication != self._replication.pop(item_id, None):
                self._wanted.pop(item_id, None)
                self.needs_solving = True
            if replication is not None:
                self._replication[item_id] = replication
            slots = [a.slot for a in state.assignments_of(item_id)]
            (self._headless if slots and 0 not in slots else self._pending)[item_id] = None

    @property
    def has_headless_items(self) -> bool:
        return bool(self._headless)

    def question(self) -> Question:
        self.needs_solving = False
        item_ids = sorted(self._replication)
        index = {member: i for i, member in enumerate(self._limits)}
        holders = (self._state.assignments_of(item_id) for item_id in item_ids)
        problem = Problem(
            replication=[self._replication[item_id] for item_id in item_ids],
            current=[[index[a.member_id] for a in of if a.member_id in index] for of in holders],
            zones=[zone for zone, _ in self._limits],
            limits=list(self._limits.values()),
        )
        return Question(problem, item_ids, self._limits)

    def answer(self, question: Question, placement: Placement) -> None:
        """Adopt as much of a placement as still applies."""
        if question.limits != self._limits:
            return
        members, asked = list(question.limits), question.problem.replication
        for item_id, replication, chosen in zip(question.item_ids, asked, placement, strict=True):
            wanted = frozenset(members[i] for i in chosen)
            if (
                self._replication.get(item_id) == replication
                and self._wanted.get(item_id) != wanted
            ):
                self._wanted[item_id] = wanted
                self._pending[item_id] = None
        self._report_shortfall(question, placement)

    def next_batch(self, leader: Member) -> tuple[Step, list[str]] | None:
        """A transaction (perhaps empty) and its items, or None when there is nothing to look at.

        The state must include every earlier batch. If this one fails, note() its items again.
        """
        if not self._headless and not self._pending:
            self._review_loads()
        queue = self._headless or self._pending
        if not queue:
            return None
        planner = Planner(self._state)
        # A leader that has been replaced commits nothing.
        batch = Step({ModRevisionIs(leader.key, leader.mod_revision)})
        stepped: list[str] = []
        for item_id, _ in list(zip(queue, range(_MOST_EXAMINED), strict=False)):
            wanted = self._wanted.get(item_id)
            step = planner.step(item_id, wanted)
            if step.ops:
                checks = batch.checks | step.checks
                if stepped and max(len(checks), len(batch.ops) + len(step.ops)) > MAX_TXN_OPS:
                    break
                batch.checks = checks
                batch.ops += step.ops
                stepped.append(item_id)
            del queue[item_id]
            if wanted and wanted - {a.member_id for a in self._state.assignments_of(item_id)}:
                self._incomplete.add(item_id)
            else:
                self._incomplete.discard(item_id)
        return batch, stepped

    def _review_loads(self) -> None:
        """One item's step may have made room for another's, or left the primaries uneven."""
        state = self._state
        loads = [(m, len(state.assigned_to(*m)), state.primary_counts[m]) for m in self._limits]
        if loads == self._loads_reviewed:
            return
        self._loads_reviewed = loads
        self._pending.update(dict.fromkeys(sorted(self._incomplete)))
        for member in Planner(state).crowded_primaries():
            held = state.assigned_to(*member).values()
            self._pending.update((a.item_id, None) for a in held if a.slot == 0)

    def _report_shortfall(self, question: Question, placement: Placement) -> None:
        asked = question.problem.replication
        short = [
            item_id
            for item_id, replication, chosen in zip(
                question.item_ids, asked, placement, strict=True
            )
            if len(chosen) < replication
        ]
        staying = sum(map(bool, question.problem.limits))
        if short and staying:
            # A lone member without standbys is the usual state of a laptop.
            alone = staying == 1 and all(p or not r for r, p in zip(asked, placement, strict=True))
            log.log(
                logging.INFO if alone else logging.WARNING,
                "%s: no room for %d of %d replicas (first of %s) on %d member(s);"
                " start more members or raise their limits",
                self._state.root,
                sum(asked) - sum(map(len, placement)),
                sum(asked),
                short[0],
                staying,
            )
