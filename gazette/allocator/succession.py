"""Keeps those who may lead next from importing the solver while items wait for it."""

import asyncio
import importlib

from gazette.allocator.state import ClusterState, MemberId, S, V
from gazette.allocator.suspicion import host_of
from gazette.allocator.view import ClusterView

_LOOK_SECONDS = 0.5


async def prepare_to_lead(view: ClusterView[S, V], member: MemberId) -> None:
    """Import it once there is reason to. It is large, so most members never do."""
    while not may_have_to_solve(view, member):
        seen = view.changes_applied
        await asyncio.sleep(_LOOK_SECONDS)
        while view.changes_applied == seen:
            await view.next_change()
    await asyncio.to_thread(importlib.import_module, "gazette.allocator.solver")


def may_have_to_solve(state: ClusterState[S, V], member: MemberId) -> bool:
    """Whether the loss of the leader, or of its host or zone, would leave it a choice to make."""
    if (leader := state.leader()) is None:
        return False
    for place in (lambda m: m.id, host_of, lambda m: m.zone):
        left = [m for m in state.members.values() if place(m) != place(leader)]
        if len(left) > 1 and min(left, key=lambda m: m.create_revision).id == member:
            wanted = (state.scheme.replication(item.spec) for item in state.items.values())
            if any(0 < replicas < len(left) for replicas in wanted):
                return True
    return False
