"""Who watches whom, and whom it would be rash to evict. No I/O."""

import zlib
from collections.abc import Callable, Iterable
from urllib.parse import urlsplit

from gazette.allocator.standing import Standing
from gazette.allocator.state import ClusterState, Member, MemberId, S, V
from gazette.etcd.operations import Check, ModRevisionIs, NoPutAfter


def address_of(member: Member) -> tuple[str, int] | None:
    """Its host and port, if it is reached by TCP."""
    try:
        url = urlsplit(member.endpoint)
        default = {"http": 80, "https": 443}.get(url.scheme)
        return (url.hostname, url.port or default) if url.hostname and default else None
    except ValueError:
        return None


def watched_by(witness: MemberId, members: Iterable[Member]) -> list[Member]:
    """Members stand in a ring. Each is watched by the next two, and by the next on another host
    and in another zone, who outlive it when those are lost whole.

    A loss only brings the others closer, so it never takes a witness off a member that is dying.
    """
    ring = sorted((m for m in members if m.standing), key=lambda m: zlib.crc32(m.key.encode()))
    at = next((index for index, member in enumerate(ring) if member.id == witness), None)
    if at is None:
        return []
    watched, hosts, zones = [], set[str](), set[str]()  # Of those between it and the witness.
    own_host = host_of(ring[at])
    for distance in range(1, len(ring)):
        member = ring[at - distance]
        host = host_of(member)
        is_ours = (
            distance <= 2
            or (host != own_host and hosts <= {host})
            or (member.zone != witness[0] and zones <= {member.zone})
        )
        if is_ours and host and member.standing != Standing.EXEMPT:
            watched.append(member)
        hosts.add(host)
        zones.add(member.zone)
    return watched


def survivors(
    state: ClusterState[S, V], suspect: Member, lives_in_replicas: Callable[[S], bool]
) -> list[Member] | None:
    """Members that between them hold all that only replicas hold of the suspect's items.

    None if it has the last replica of one. Evicting it would then restore nothing if it is dead,
    and would do harm that no fence prevents if it is not.
    """
    chosen: dict[MemberId, Member] = {}
    for item_id, held in state.assigned_to(*suspect.id).items():
        item = state.items.get(item_id)
        if item is None or not lives_in_replicas(item.spec):
            continue
        others = {
            member.id: member
            for a in state.assignments_of(item_id)
            if a.raw and a is not held
            # A restart has none of what its earlier life held.
            if (member := state.members.get(a.member_id)) and member.lease == a.lease
        }
        if not others:
            return None
        if chosen.keys().isdisjoint(others):
            chosen.update([others.popitem()])
    return list(chosen.values())


def still_replicated(
    state: ClusterState[S, V],
    revision: int,
    suspect: Member,
    kept: list[Member],
    lives_in_replicas: Callable[[S], bool],
    room: int,
) -> list[Check] | None:
    """At most `room` checks that the survivors still hold what they held at this revision.

    A transaction has no room to name every assignment. But an allocator takes one away only after
    a write to some item or assignment, unless its item has a surplus of consistent replicas now.
    None if even those are too many to name, which they are not for long.
    """
    checks: list[Check] = [NoPutAfter(state.item_key(""), revision)]
    # Shards' statuses are written all the time, and their last replica is no loss.
    if any(lives_in_replicas(item.spec) for item in state.items.values()):
        checks.append(NoPutAfter(f"{state.root}/assign/", revision))
    others: list[Check] = []
    holders = {member.id for member in kept}
    for item_id in state.assigned_to(*suspect.id):
        if (item := state.items.get(item_id)) and lives_in_replicas(item.spec):
            current = state.assignments_of(item_id)
            consistent = sum(state.scheme.is_consistent(a, current) for a in current)
            named = checks if consistent > state.scheme.replication(item.spec) else others
            named += [
                ModRevisionIs(a.key, a.mod_revision) for a in current if a.member_id in holders
            ]
    return (checks + others)[:room] if len(checks) <= room else None


def host_of(member: Member) -> str:
    address = address_of(member)
    return address[0] if address else ""
