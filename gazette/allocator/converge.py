"""The next safe step from an item's assignments towards the wanted ones. No I/O."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Generic

from gazette.allocator.state import Assignment, ClusterState, Member, MemberId, S, V
from gazette.etcd.operations import Check, CreateRevisionIs, Delete, ModRevisionIs, Op, Put

# Keeps any one item's step well within a transaction.
_MOST_ADDED = 32


@dataclass
class Step:
    """Changes that commit together, and only if the checks hold."""

    checks: set[Check] = field(default_factory=set)
    ops: list[Op] = field(default_factory=list)


class Planner(Generic[S, V]):
    """Plans steps for distinct items against one state, counting earlier steps as done."""

    def __init__(self, state: ClusterState[S, V]) -> None:
        self._state = state
        self._loads = Counter({member: len(state.assigned_to(*member)) for member in state.members})
        self._primaries = state.primary_counts.copy()

    def step(self, item_id: str, wanted: Collection[MemberId] | None) -> Step:
        """With `wanted` unknown, only replace a lost primary, or clear away a deleted item."""
        state, step = self._state, Step()
        current = state.assignments_of(item_id)
        item = state.items.get(item_id)
        if item is None:
            if current and item_id not in state.unreadable_items:
                step.checks.add(CreateRevisionIs(state.item_key(item_id), 0))
                for assignment in current:
                    self._remove(step, assignment)
            return step

        consistent = {a.key for a in current if state.scheme.is_consistent(a, current)}
        kept = list(current)
        if wanted is not None:
            for assignment in self._spare(current, wanted, consistent, item.spec):
                self._remove(step, assignment)
                kept.remove(assignment)
            if step.ops:
                # A removal is safe only while the replicas that it counts on are as we saw them.
                step.checks.add(ModRevisionIs(item.key, item.mod_revision))
                step.checks.update(map(_unchanged, kept))
            self._add_missing(step, item_id, current, wanted)

        kept.sort(key=lambda a: a.slot)
        if kept and kept[0].slot != 0:
            heir = min(kept, key=lambda a: (a.key not in consistent, self._as_primary(a.member_id)))
            self._move(step, heir, 0)
        # Tidying waits, or it would fail the transactions by which replicas become consistent.
        elif not step.ops and wanted is not None and len(consistent) == len(kept):
            misplaced = next(((a, slot) for slot, a in enumerate(kept) if a.slot > slot), None)
            if misplaced:
                self._move(step, *misplaced)
            elif len(kept) > 1 and {a.member_id for a in kept} == set(wanted):
                self._even_out_primaries(step, kept[0], kept[1:])
        return step

    def crowded_primaries(self) -> list[MemberId]:
        """The members that would give up a primary to the least loaded one."""
        members = self._state.members
        lightest = min(map(self._as_primary, members), default=math.inf)
        return [member for member in members if lightest < self._as_primary(member, added=-1)]

    def _spare(
        self,
        current: Sequence[Assignment[V]],
        wanted: Collection[MemberId],
        consistent: set[str],
        spec: S,
    ) -> list[Assignment[V]]:
        """Unwanted assignments, fullest member first, while enough consistent ones remain."""
        surplus = len(consistent) - self._state.scheme.replication(spec)
        unwanted = [a for a in current if a.member_id not in wanted]
        spare = []
        for assignment in sorted(unwanted, key=lambda a: -self._fullness(a.member_id)):
            surplus -= assignment.key in consistent
            if surplus < 0:
                break
            spare.append(assignment)
        return spare

    def _add_missing(
        self,
        step: Step,
        item_id: str,
        current: Sequence[Assignment[V]],
        wanted: Collection[MemberId],
    ) -> None:
        holders = {a.member_id for a in current}
        missing = [m for m in wanted if m not in holders and self._fullness(m) < 1]
        missing.sort(key=lambda member: (self._as_primary(member), member))
        first_slot = max((a.slot + 1 for a in current), default=0)
        for slot, member_id in enumerate(missing[:_MOST_ADDED], first_slot):
            member = self._state.members[member_id]
            step.checks.add(_unchanged(member))
            self._put(step, item_id, member_id, slot, b"", member.lease)

    def _even_out_primaries(
        self, step: Step, primary: Assignment[V], replicas: list[Assignment[V]]
    ) -> None:
        heir = min(replicas, key=lambda a: self._as_primary(a.member_id))
        if self._as_primary(heir.member_id) < self._as_primary(primary.member_id, added=-1):
            self._move(step, heir, 0)
            # The old primary starts again as a new replica, so its status must not carry over.
            self._remove(step, primary)
            self._put(step, primary.item_id, primary.member_id, heir.slot, b"", primary.lease)

    def _as_primary(self, member: MemberId, added: int = 0) -> float:
        """What one more primary adds to the sum of primaries² ÷ limit over all members.

        A swap must lower that sum, so swaps cannot go round in circles.
        """
        limit = self._limit(member)
        return (2 * (self._primaries[member] + added) + 1) / limit if limit else math.inf

    def _fullness(self, member: MemberId) -> float:
        limit = self._limit(member)
        return self._loads[member] / limit if limit else math.inf

    def _limit(self, member_id: MemberId) -> int:
        member = self._state.members.get(member_id)
        return member.effective_limit if member else 0

    def _move(self, step: Step, old: Assignment[V], slot: int) -> None:
        self._remove(step, old)
        self._put(step, old.item_id, old.member_id, slot, old.raw, old.lease)

    def _remove(self, step: Step, assignment: Assignment[V]) -> None:
        step.checks.add(_unchanged(assignment))
        step.ops.append(Delete(assignment.key))
        self._loads[assignment.member_id] -= 1
        self._primaries[assignment.member_id] -= assignment.slot == 0

    def _put(
        self, step: Step, item_id: str, member: MemberId, slot: int, value: bytes, lease: int
    ) -> None:
        step.ops.append(Put(self._state.assignment_key(item_id, member, slot), value, lease))
        self._loads[member] += 1
        self._primaries[member] += slot == 0


def _unchanged(entry: Member | Assignment[V]) -> Check:
    return ModRevisionIs(entry.key, entry.mod_revision)
