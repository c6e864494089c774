"""An append, step by step. No two interleave, and an acknowledged one is on every replica."""

import hashlib
import time

from gazette.broker import proxy, rules
from gazette.broker.body import Body
from gazette.broker.pipeline import Barrier, Pipeline, StaleRoute
from gazette.broker.replica import Replica
from gazette.broker.resolver import LocalJournal, Resolution, Resolver
from gazette.errors import InvalidInput, Unavailable
from gazette.etcd.operations import ModRevisionIs, Put
from gazette.fragment.names import Fragment
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.routes import routes_equivalent

_SUSPENDING = (pb.AppendRequest.SUSPEND_IF_FLUSHED, pb.AppendRequest.SUSPEND_NOW)


class _Refusal(Exception):
    def __init__(self, response: pb.AppendResponse) -> None:
        self.response = response


async def append(resolver: Resolver, request: pb.AppendRequest, body: Body) -> pb.AppendResponse:
    if request.suspend in _SUSPENDING:
        raise InvalidInput(f"journal {request.journal}: this broker cannot suspend journals")
    revision = request.min_etcd_revision
    while True:
        found = await resolver.resolve(request, revision)
        try:
            _check_route(found, request)
            if found.local is None or not found.is_primary:
                return await proxy.append(resolver, found.header, request, body)
            await body.read_ahead()
            return await _append_here(resolver, found.local, request, body)
        except _Refusal as refusal:
            return refusal.response
        except StaleRoute as stale:
            revision = stale.revision
        except OSError as error:
            raise Unavailable(f"journal {request.journal}: cannot spool: {error}") from error


async def _append_here(
    resolver: Resolver, local: LocalJournal, request: pb.AppendRequest, body: Body
) -> pb.AppendResponse:
    replica = local.replica
    async with local.turn:
        found, pipeline = await _prepare(resolver, local)
        await _admit(found, pipeline, replica, request)
        if roll := _due_roll(replica, found.spec):
            pipeline.roll(roll)
        response, barrier = await _stream(found, pipeline, replica, request, body)
    # The next append sends while this one waits.
    await pipeline.settled(barrier)
    return response


def _check_route(found: Resolution, request: pb.AppendRequest) -> None:
    if found.status != pb.OK:
        raise _refuse(found, found.status)
    if found.header.route.primary < 0:
        raise _refuse(found, pb.NO_JOURNAL_PRIMARY_BROKER)
    if not found.is_primary and request.do_not_proxy:
        raise _refuse(found, pb.NOT_JOURNAL_PRIMARY_BROKER)
    if found.spec.suspend.level and request.suspend != pb.AppendRequest.SUSPEND_KEEP:
        raise _refuse(found, pb.SUSPENDED)


async def _prepare(resolver: Resolver, local: LocalJournal) -> tuple[Resolution, Pipeline]:
    """Return a synchronised pipeline on the current route. After any wait, look again."""
    replica = local.replica
    while True:
        found, pipeline = resolver.look_up(replica.journal), local.pipeline
        route = found.header.route
        if found.local is not local or not found.is_primary:
            raise StaleRoute(0)
        if not (pipeline and pipeline.is_open and routes_equivalent(pipeline.route, route)):
            await _rebuild_pipeline(resolver, local, found)
        elif not found.is_consistent:
            await _announce_route(resolver, replica.journal)
        elif len(route.members) > found.wanted_replicas:
            raise StaleRoute(resolver.view.revision + 1)  # The allocator is about to remove one.
        elif len(route.members) < found.wanted_replicas:
            raise _refuse(found, pb.INSUFFICIENT_JOURNAL_BROKERS)
        elif replica.is_listed:
            return found, pipeline
        elif replica.listing_error:
            refusal = _refuse(found, pb.FRAGMENT_STORE_UNHEALTHY)
            refusal.response.store_health_error = replica.listing_error
            raise refusal
        else:
            await replica.first_listing()  # Until then, we could be reusing stored offsets.


async def _rebuild_pipeline(resolver: Resolver, local: LocalJournal, found: Resolution) -> None:
    if old := local.pipeline:
        local.pipeline = None
        await old.close()
        return  # The route may have changed again meanwhile.
    if not all(found.header.route.endpoints):
        raise Unavailable(f"a broker of journal {found.spec.name} has left the cluster")
    replica = local.replica
    local.pipeline = Pipeline(replica, found.header, resolver.channels)
    await _synchronise(local.pipeline, _due_roll(replica, found.spec) or replica.spool.fragment)


async def _synchronise(pipeline: Pipeline, proposal: Fragment) -> None:
    try:
        await pipeline.synchronise(proposal)
    except BaseException:
        pipeline.abort(Unavailable(f"journal {proposal.journal}: its replicas may differ"))
        raise


async def _announce_route(resolver: Resolver, journal: str) -> None:
    """Only once all members are synchronised on it, as this lets the allocator remove replicas."""
    view = resolver.view
    assignments, route, revision = (
        view.assignments_of(journal),
        view.route_of(journal),
        view.revision,
    )
    value = pb.Route(members=route.members, primary=route.primary).SerializeToString()
    result = await view.etcd.txn(
        [ModRevisionIs(each.key, each.mod_revision) for each in assignments],
        [
            Put(each.key, value, keep_lease=True)
            for each in assignments
            if not routes_equivalent(each.value, route)
        ],
    )
    await resolver.reach(result.revision if result.succeeded else revision + 1)


async def _admit(
    found: Resolution, pipeline: Pipeline, replica: Replica, request: pb.AppendRequest
) -> None:
    spool = replica.spool
    end, index_end = spool.fragment.end, replica.index.fragments.end
    status, begin = rules.admit(request, found.spec, spool.registers, end, index_end)
    if status != pb.OK:
        refusal = _refuse(found, status)
        if status == pb.REGISTER_MISMATCH:
            refusal.response.registers.CopyFrom(spool.registers)
        raise refusal
    if begin > end:
        await _synchronise(pipeline, spool.empty_at(begin, found.spec.fragment.compression_codec))


def _due_roll(replica: Replica, spec: pb.JournalSpec) -> Fragment | None:
    fragment, indexed = replica.spool.fragment, replica.index.fragments
    first = indexed.begin if indexed else -1
    if rules.is_roll_due(fragment, spec.fragment, first, replica.first_commit_time, time.time()):
        return replica.spool.empty_at(fragment.end, spec.fragment.compression_codec)
    return None


async def _stream(
    found: Resolution, pipeline: Pipeline, replica: Replica, request: pb.AppendRequest, body: Body
) -> tuple[pb.AppendResponse, Barrier]:
    """Send the content and propose its commit. Any other ending rolls back."""
    spool, digest = replica.spool, hashlib.sha1()
    begin = spool.fragment.end
    try:
        while (chunk := await body.next()) is not None:
            if not rules.is_writable(found.spec) or request.suspend == request.SUSPEND_KEEP:
                raise _refuse(found, pb.NOT_ALLOWED)
            await pipeline.send(chunk)
            digest.update(chunk)
        barrier = pipeline.commit(rules.next_registers(request, spool.registers, body.chunks > 0))
    finally:
        pipeline.roll_back()
    commit = Fragment(replica.journal, begin, barrier.end, digest.digest(), spool.fragment.codec)
    response = pb.AppendResponse(
        header=found.header,
        commit=commit.to_proto(),
        registers=spool.registers,
        total_chunks=body.chunks + 1,
    )
    return response, barrier


def _refuse(found: Resolution, status: pb.Status.ValueType) -> _Refusal:
    return _Refusal(pb.AppendResponse(status=status, header=found.header))
