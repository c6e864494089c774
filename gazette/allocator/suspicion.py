"""Who watches whom, and whom it would be rash to evict. No I/O."""

import zlib
from collections.abc import Callable, Iterable
from urllib.parse import urlsplit

from gazette.allocator.standing import Standing
from gazette.allocator.state import ClusterState, Member, MemberId, S, V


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


def host_of(member: Member) -> str:
    address = address_of(member)
    return address[0] if address else ""
