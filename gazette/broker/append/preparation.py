"""What a primary does before an append: it gets every replica, and etcd, to agree on the route."""

import time

from gazette.broker.append import rules
from gazette.broker.epochs import succession
from gazette.broker.replica import JournalReplica
from gazette.broker.replication.catch_up import catch_up
from gazette.broker.replication.pipeline import Pipeline, StaleRoute
from gazette.broker.resolver import LocalJournal, Resolution, Resolver
from gazette.errors import Unavailable
from gazette.etcd.operations import ModRevisionIs, Put
from gazette.fragment.names import Fragment
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.routes import routes_equivalent


class Refusal(Exception):
    """An append that ends with a status."""

    def __init__(self, found: Resolution, status: pb.Status.ValueType, cause: str = "") -> None:
        self.response = pb.AppendResponse(
            status=status, header=found.header, store_health_error=cause
        )


async def prepare(
    resolver: Resolver, local: LocalJournal, has_content: bool = False
) -> tuple[Resolution, Pipeline]:
    """Return a synchronised pipeline on the current route. After any wait, look again."""
    replica = local.replica
    while True:
        found, pipeline = resolver.look_up(replica.journal), local.pipeline
        if found is local.prepared and pipeline and pipeline.is_open:
            if not has_content or _may_grow(local):
                return found, pipeline
            local.prepared = None
        route = found.header.route
        if found.local is not local or not found.is_primary or found.status != pb.OK:
            raise StaleRoute(0)
        if not (pipeline and pipeline.is_open and _serves(pipeline, resolver, found)):
            await _rebuild_pipeline(resolver, local, found)
        elif await succession.advance(resolver, local, found, has_content):
            pass
        elif not pipeline.is_synchronised:
            await synchronise(pipeline, due_roll(replica, found.spec) or replica.spool.fragment)
        elif not found.is_consistent:
            await _announce_route(resolver, replica.journal)
        elif len(route.members) > found.wanted_replicas:
            raise StaleRoute(resolver.view.revision + 1)  # The allocator is about to remove one.
        elif len(route.members) < found.wanted_replicas:
            raise Refusal(found, pb.INSUFFICIENT_JOURNAL_BROKERS)
        elif replica.is_listed:
            local.prepared = None if local.awaited else found
            return found, pipeline
        elif replica.listing_error:
            raise Refusal(found, pb.FRAGMENT_STORE_UNHEALTHY, replica.listing_error)
        else:
            await replica.first_listing()  # Until then, we could be reusing stored offsets.


async def synchronise(pipeline: Pipeline, proposal: Fragment) -> None:
    with pipeline.or_abort():
        await pipeline.synchronise(proposal)


def first_offset(replica: JournalReplica, spec: pb.JournalSpec) -> int:
    """Where new replicas would begin again, until a write from there is stored. -1 if unknown."""
    indexed = replica.index.fragments
    return max(indexed.begin if indexed else -1, spec.suspend.offset or -1)


def due_roll(replica: JournalReplica, spec: pb.JournalSpec) -> Fragment | None:
    fragment, first = replica.spool.fragment, first_offset(replica, spec)
    if rules.is_roll_due(fragment, spec.fragment, first, replica.first_commit_time, time.time()):
        return replica.spool.empty_at(fragment.end, spec.fragment.compression_codec)
    return None


def _may_grow(local: LocalJournal) -> bool:
    return local.takes_appends and local.replica.spool.fragment.end < local.record_again_at


def _serves(pipeline: Pipeline, resolver: Resolver, found: Resolution) -> bool:
    """A broker that left and came back makes the same route, but with a replica that is new."""
    assignments = resolver.view.assignments_of(found.spec.name)
    return routes_equivalent(pipeline.route, found.header.route) and all(
        each.create_revision <= pipeline.revision for each in assignments
    )


async def _rebuild_pipeline(resolver: Resolver, local: LocalJournal, found: Resolution) -> None:
    local.prepared, local.waiting_since, local.awaited = None, None, ()
    if old := local.pipeline:
        local.pipeline = None
        await old.close()
        return  # The route may have changed again meanwhile.
    if not all(found.header.route.endpoints):
        raise Unavailable(f"a broker of journal {found.spec.name} has left the cluster")
    replica = local.replica
    pipeline = local.pipeline = Pipeline(replica, found.header, resolver.channels, resolver.config)
    exiting = {id for id, member in resolver.view.members.items() if member.exiting}
    with pipeline.or_abort():
        if replica.spool.fragment.end and not resolver.epochs.get(replica.journal):
            await resolver.epochs.refresh(replica.journal)  # Its first may have yet to reach us.
        epoch = resolver.epochs.get(replica.journal, replica.created)
        await catch_up(pipeline, replica, exiting, has_epoch=bool(epoch and epoch.members))
    # New replicas that must resume from a seal are synchronised by that.
    are_new = pipeline.keeps_epochs and not replica.spool.fragment.end
    if not (are_new and epoch and not epoch.is_continued_by(pipeline.members)):
        await synchronise(pipeline, due_roll(replica, found.spec) or replica.spool.fragment)


async def _announce_route(resolver: Resolver, journal: str) -> None:
    """Only once all members are synchronised on it, as this lets the allocator remove replicas."""
    view = resolver.view
    assignments, route, revision = (
        view.assignments_of(journal),
        view.route_of(journal),
        view.revision,
    )
    value = pb.Route(members=route.members, primary=route.primary).SerializeToString()
    result = await resolver.epochs.batches.txn(
        [ModRevisionIs(each.key, each.mod_revision) for each in assignments],
        [
            Put(each.key, value, keep_lease=True)
            for each in assignments
            if not routes_equivalent(each.value, route)
        ],
    )
    await resolver.reach(result.revision if result.succeeded else revision + 1)
