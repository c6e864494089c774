"""What a broker or a consumer tells the page."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, Literal, Protocol

import msgspec

from gazette.allocator.view import ClusterView
from gazette.journal.client import JournalClient
from gazette.rpc.tokens import Claims


class Member(msgspec.Struct):
    zone: str
    id: str
    endpoint: str
    primaries: int
    replicas: int
    exiting: bool


class ReplicaRow(msgspec.Struct):
    member: str
    code: str
    log_lag: int


class ShardRow(msgspec.Struct):
    id: str
    primary: ReplicaRow | None
    standbys: list[ReplicaRow]
    lag: int | None
    """Bytes of input not yet committed; None if unknown."""
    errors: list[str]
    notes: list[str]


class Series(msgspec.Struct):
    """One sample of a chart. The page draws a counter as its rate."""

    title: str
    kind: Literal["counter", "gauge"]
    unit: Literal["bytes", "messages"]
    value: float


class Site(Protocol):
    """Each listing holds only what the claims cover."""

    title: str
    view: ClusterView[Any, Any]
    client: JournalClient

    def journal_names(self, claims: Claims) -> list[str]: ...

    def may_read(self, journal: str, claims: Claims) -> bool: ...

    def shard_ids(self, claims: Claims) -> list[str] | None:
        """Failed ones first. None where there are no shards to know of."""

    async def describe_shards(self, ids: Sequence[str], claims: Claims) -> list[ShardRow]: ...

    def series(self, shown: Sequence[ShardRow]) -> list[Series]: ...


def members_of(view: ClusterView[Any, Any]) -> list[Member]:
    members = []
    for (zone, suffix), member in sorted(view.members.items()):
        held = Counter(each.slot == 0 for each in view.assigned_to(zone, suffix).values())
        members.append(
            Member(zone, suffix, member.endpoint, held[True], held[False], member.exiting)
        )
    return members
