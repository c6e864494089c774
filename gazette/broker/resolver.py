"""Which broker serves a journal, as this one sees the cluster."""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field

from gazette.allocator.membership import Membership
from gazette.allocator.state import Assignment
from gazette.broker.access import UNRESTRICTED, may_reach
from gazette.broker.append.rules import Attempts, RateLimit
from gazette.broker.config import BrokerConfig
from gazette.broker.epochs.records import IDLE, Term
from gazette.broker.epochs.registry import Epochs
from gazette.broker.replica import JournalReplica
from gazette.broker.replication.pipeline import Pipeline
from gazette.broker.scheme import JournalView
from gazette.errors import InvalidInput, Unavailable
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.routes import empty_route
from gazette.protocol.validation import strip_meta
from gazette.rpc.channels import ChannelPool
from gazette.rpc.tokens import Claims

ASSIGNMENT_PATIENCE_SECONDS = 3.0  # A journal is often used the moment that it is created.
REVISION_PATIENCE_SECONDS = 10.0
ABSENCE_PATIENCE_SECONDS = 2.0


@dataclass
class LocalJournal:
    replica: JournalReplica
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)  # Appends take turns to send.
    pipeline: Pipeline | None = None
    prepared: "Resolution | None" = None  # The last on which that pipeline was ready for appends.
    rate_limit: RateLimit = field(default_factory=RateLimit)
    attempts: Attempts = field(default_factory=Attempts)
    suspending: "Resolution | None" = None  # What a suspension that may yet land was based on.
    term: Term | None = None  # None unless this broker has recorded the journal's epoch.
    record_again_at: int = 0  # The offset by which it must record another.
    # While no replica knows where the journal ends: since when, and when to look for notes again.
    waiting_since: float | None = None
    next_look: float = 0.0
    awaited: tuple[str, ...] = ()  # The brokers that would know, once patience has run out.
    foreign_primary: int = 0  # The create revision of the last whose epoch this follower voided.

    @property
    def takes_appends(self) -> bool:
        """Whether this broker has recorded an epoch that is not idle."""
        return self.term is not None and self.term.open_from != IDLE


@dataclass(frozen=True)
class Resolution:
    """Shared between requests until the view changes, so nobody alters its messages."""

    header: pb.Header
    status: pb.Status.ValueType = pb.OK
    spec: pb.JournalSpec = field(default_factory=pb.JournalSpec)
    local: LocalJournal | None = None  # None unless this broker is a member.
    assignment: Assignment[pb.Route] | None = None  # This broker's own.
    is_primary: bool = False
    is_consistent: bool = False
    wanted_replicas: int = 0
    revisions: tuple[tuple[str, int], ...] = ()  # The keys of the spec and its assignments.


class Resolver:
    def __init__(
        self,
        view: JournalView,
        membership: Membership[pb.JournalSpec, pb.Route],
        identity: pb.ProcessSpec.ID,
        config: BrokerConfig,
    ) -> None:
        self.view = view
        self.epochs = Epochs(view, (identity.zone, identity.suffix))
        self.identity = identity
        self.config = config
        self.channels = ChannelPool(config.security)
        # Told when members change, and when this broker stops: streams that should end then.
        self.listeners: set[Callable[[], None]] = set()
        self.is_stopping = False
        self.local_journals: dict[str, LocalJournal] = {}
        self._membership = membership
        self._cache: dict[str, Resolution] = {}
        self._cached_assignments: object = None
        self._known_members: set[tuple[str, str]] = set()
        view.observe(self._on_change)

    def begin_stopping(self) -> None:
        self.is_stopping = True
        self._tell_listeners()

    def _on_change(self, journals: set[str]) -> None:
        if self._known_members != self.view.members.keys():
            self._known_members = set(self.view.members)
            self._tell_listeners()

    def _tell_listeners(self) -> None:
        for listener in list(self.listeners):
            listener()

    def header(self, route: pb.Route | None = None) -> pb.Header:
        route = empty_route() if route is None else route
        return pb.Header(process_id=self.identity, route=route, etcd=self.view.etcd_header)

    async def resolve(
        self,
        request: pb.AppendRequest | pb.ReadRequest | pb.FragmentsRequest,
        claims: Claims,
        min_revision: int = 0,
    ) -> Resolution:
        if request.HasField("header"):
            await self.accept(request.header)
        if min_revision:
            await self.reach(min_revision)
        journal = strip_meta(request.journal)
        if journal not in self.view.items:
            await self._confirm_absent(journal)
        if _is_unassigned(found := self.look_up(journal, claims)):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(ASSIGNMENT_PATIENCE_SECONDS):
                    while _is_unassigned(found := self.look_up(journal, claims)):
                        await self.view.next_change()
        return found

    async def _confirm_absent(self, journal: str) -> None:
        """It may have just been created through another broker, and callers take "no" as final."""
        try:
            async with asyncio.timeout(ABSENCE_PATIENCE_SECONDS):
                stored = await self.view.etcd.get(self.view.item_key(journal))
        except TimeoutError:
            raise Unavailable(
                f"broker {self.identity.suffix} knows no journal {journal}, and cannot ask etcd"
            ) from None
        if stored is not None:
            await self.reach(stored.create_revision)

    async def accept(self, header: pb.Header) -> None:
        """Check that a peer meant this broker, and catch up with the peer's view."""
        cluster_id = self.view.etcd_header.cluster_id
        if header.etcd.cluster_id != cluster_id:
            raise InvalidInput(
                f"the request is for etcd cluster {header.etcd.cluster_id}, not {cluster_id}"
            )
        if header.process_id.suffix and header.process_id != self.identity:
            raise Unavailable(
                f"the request is for broker {header.process_id.suffix}, not {self.identity.suffix}"
            )
        await self.reach(header.etcd.revision)

    async def reach(self, revision: int) -> None:
        if self.view.revision >= revision:
            return
        try:
            async with asyncio.timeout(REVISION_PATIENCE_SECONDS):
                await self.view.wait_for(revision)
        except TimeoutError:
            raise Unavailable(
                f"broker {self.identity.suffix} has seen etcd revision {self.view.revision}, "
                f"and {revision} is slow to arrive"
            ) from None

    def look_up(self, journal: str, claims: Claims = UNRESTRICTED) -> Resolution:
        """A journal outside the caller's claims looks absent."""
        found = self._look_up(journal)
        if found.status == pb.JOURNAL_NOT_FOUND or may_reach(claims, found.spec):
            return found
        return Resolution(self.header(), pb.JOURNAL_NOT_FOUND)

    def _look_up(self, journal: str) -> Resolution:
        # The mapping is another object after each change of the view, and once the lease is lost.
        assigned = self._membership.local_assignments()
        if assigned is not self._cached_assignments:
            self._cached_assignments = assigned
            self._cache.clear()
        if found := self._cache.get(journal):
            return found
        item = self.view.items.get(journal)
        if item is None:
            return Resolution(self.header(), pb.JOURNAL_NOT_FOUND)
        is_suspended = item.spec.suspend.level == pb.JournalSpec.Suspend.FULL
        local = self.local_journals.get(journal) if journal in assigned else None
        assignments = self.view.assignments_of(journal)
        scheme = self.view.scheme
        found = self._cache[journal] = Resolution(
            self.header(self.view.route_of(journal)),
            pb.SUSPENDED if is_suspended else pb.OK,
            item.spec,
            local,
            assigned.get(journal),
            is_primary=local is not None and assigned[journal].slot == 0,
            is_consistent=local is not None and scheme.is_consistent(assignments[0], assignments),
            wanted_replicas=scheme.replication(item.spec),
            revisions=(
                (item.key, item.mod_revision),
                *((a.key, a.mod_revision) for a in assignments),
            ),
        )
        return found

    def explain(self, status: pb.Status.ValueType, journal: str) -> str:
        """Why a journal lacks brokers, if it is that all which could take it are full."""
        if status not in (pb.NO_JOURNAL_PRIMARY_BROKER, pb.INSUFFICIENT_JOURNAL_BROKERS):
            return ""
        view = self.view
        held = {m: view.assigned_to(*m.id) for m in view.members.values() if not m.exiting}
        others = [member for member in held if journal not in held[member]]
        if not others or any(len(held[member]) < member.limit for member in others):
            return ""
        limits = " or ".join(map(str, sorted({member.limit for member in others})))
        return (
            f"every broker that could take it is at its --broker.limit of {limits} journals; "
            "raise that, or start more brokers"
        )

    def forget_resolutions(self) -> None:
        self._cache.clear()


def _is_unassigned(found: Resolution) -> bool:
    return not found.is_primary and found.status == pb.OK and found.header.route.primary < 0
