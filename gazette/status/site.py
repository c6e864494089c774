"""What a broker or a consumer tells the page."""

from collections import Counter
from collections.abc import Callable, Sequence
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


class Place(msgspec.Struct):
    journal: str
    offset: str
    """As text, since a browser's numbers cannot hold every offset."""


class ShardRow(msgspec.Struct):
    id: str
    primary: ReplicaRow | None
    standbys: list[ReplicaRow]
    lag: int | None
    """Bytes of input not yet committed; None if unknown."""
    lag_seconds: float | None
    errors: list[str]
    notes: list[str]
    remedy: str = ""
    place: Place | None = None
    """Of the message that it failed on."""
    keys: str = ""
    """Its range and share, unless it has all the keys of its partition."""
    busy: float | None = None


class Series(msgspec.Struct):
    """One sample of a chart. The page draws a counter as its rate."""

    title: str
    kind: Literal["counter", "gauge"]
    unit: Literal["bytes", "messages", "seconds"]
    value: float
    unknown: int = 0
    """How many shards the value leaves out."""


class Stage(msgspec.Struct):
    """An application in the picture, between the topics that it reads and writes."""

    name: str
    inputs: list[str]
    outputs: list[str]
    shards: int
    failed: int
    running: int
    rate: float
    lag_seconds: float | None
    dead_letters: int
    has_more_letters: bool
    """Not all could be counted."""


class Report(msgspec.Struct):
    shards: list[ShardRow]
    series: list[Series]
    stages: list[Stage] = []


class Site(Protocol):
    """Each listing holds only what the claims cover."""

    title: str
    view: ClusterView[Any, Any]
    client: JournalClient
    absence: Callable[[], str]
    """Why the process is no member of its cluster now, if it is none."""

    def journal_names(self, claims: Claims) -> list[str]: ...

    def may_read(self, journal: str, claims: Claims) -> bool: ...

    def shard_ids(self, claims: Claims) -> list[str] | None:
        """Failed ones first. None where there are no shards to know of."""

    async def report(self, shown: Sequence[str], claims: Claims) -> Report:
        """Rows for the `shown` shards. The rest is of all shards."""


def members_of(view: ClusterView[Any, Any]) -> list[Member]:
    members = []
    for (zone, suffix), member in sorted(view.members.items()):
        held = Counter(each.slot == 0 for each in view.assigned_to(zone, suffix).values())
        members.append(
            Member(zone, suffix, member.endpoint, held[True], held[False], member.exiting)
        )
    return members
