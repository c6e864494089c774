"""When an exiting member may leave. No I/O."""

from enum import IntEnum

from gazette.allocator.state import ClusterState, MemberId, S, V


class Handover(IntEnum):
    """What staying would achieve, from least to most."""

    NOTHING = 0
    # Too few members remain to replace this one, but one of them may catch up and take over.
    SUCCESSOR = 1
    # The leader can move an item away without ever lowering its replication.
    REPLACEMENT = 2


def awaited_handover(state: ClusterState[S, V], leaving: MemberId) -> tuple[Handover, str]:
    """The strongest reason to stay, and an item that gives it."""
    staying = {m.id: m for m in state.members.values() if m.effective_limit and m.id != leaving}
    with_room = {i for i, m in staying.items() if len(state.assigned_to(*i)) < m.limit}
    reason = (Handover.NOTHING, "")
    for item_id in state.assigned_to(*leaving) if staying else ():
        item, current = state.items.get(item_id), state.assignments_of(item_id)
        if item is None:
            continue
        others = [a for a in current if a.member_id in staying]
        takers = with_room | {a.member_id for a in others}
        if len(takers) >= state.scheme.replication(item.spec):
            return Handover.REPLACEMENT, item_id
        if takers and not any(state.scheme.is_consistent(a, current) for a in others):
            reason = (Handover.SUCCESSOR, item_id)
    return reason
