"""An append, step by step. No two interleave, and an acknowledged one is on every replica."""

import asyncio
import hashlib
import time

from gazette.broker import metrics, proxy
from gazette.broker.access import UNRESTRICTED
from gazette.broker.append import reset, rules, suspension
from gazette.broker.append.body import Body, Dawdling
from gazette.broker.append.preparation import Refusal, due_roll, first_offset, prepare, synchronise
from gazette.broker.append.rules import lowest_rate
from gazette.broker.epochs.records import why_waiting
from gazette.broker.replica import JournalReplica
from gazette.broker.replication.barriers import Barrier
from gazette.broker.replication.pipeline import Pipeline, StaleRoute
from gazette.broker.resolver import LocalJournal, Resolution, Resolver
from gazette.errors import Unavailable
from gazette.fragment.names import Fragment
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.labels import labelled_count
from gazette.protocol.routes import routes_equivalent
from gazette.protocol.validation import strip_meta
from gazette.rpc.tokens import Claims

THROTTLE_TICK_SECONDS = 0.1


async def append(
    resolver: Resolver, request: pb.AppendRequest, body: Body, claims: Claims = UNRESTRICTED
) -> pb.AppendResponse:
    try:
        return await _route(resolver, request, body, claims)
    except Refusal as refusal:
        response = refusal.response
        if cause := resolver.explain(response.status, strip_meta(request.journal)):
            response.store_health_error = cause
        return response
    except OSError as error:
        raise Unavailable(f"journal {request.journal}: cannot spool: {error}") from error
    finally:
        body.close()


async def _route(
    resolver: Resolver, request: pb.AppendRequest, body: Body, claims: Claims
) -> pb.AppendResponse:
    revision = request.min_etcd_revision
    while True:
        found = await resolver.resolve(request, claims, revision)
        if found.status == pb.SUSPENDED and request.suspend == request.SUSPEND_RESUME:
            resumed = pb.JournalSpec.Suspend(offset=found.spec.suspend.offset)
            await suspension.rewrite(resolver, found, resumed)
            continue
        _check_route(found, request)
        if found.local is None or not found.is_primary:
            return await proxy.append(resolver, found.header, request, body)
        await body.read_ahead()
        try:
            return await _append_here(resolver, found.local, request, body)
        except StaleRoute as stale:
            revision = stale.revision
        except Dawdling:
            await body.gather_rest()  # Other appends go ahead meanwhile.


async def _append_here(
    resolver: Resolver, local: LocalJournal, request: pb.AppendRequest, body: Body
) -> pb.AppendResponse:
    replica = local.replica
    async with local.turn:
        await suspension.settle(resolver, local)
        found, pipeline = await prepare(resolver, local, bool(body.chunks))
        _check_attempt(local, request)
        await _admit(resolver, found, pipeline, local, request, bool(body.chunks))
        await suspension.apply_mode(resolver, found, pipeline, local, request.suspend)
        if body.chunks:
            _check_writable(resolver, found, replica, request)
        if roll := due_roll(replica, found.spec):
            pipeline.roll(roll)
        response, barrier = await _stream(resolver, found, pipeline, local, request, body)
    # The next append sends while this one waits.
    await pipeline.settled(barrier)
    if body.size:
        metrics.APPENDED_BYTES.inc(body.size)
        # Until something is stored, the journal would pass for a new one if its replicas were lost.
        is_first = response.commit.begin == first_offset(replica, found.spec)
        if is_first and not resolver.config.is_alone:
            replica.pulse_wanted.set()
    return response


def _check_route(found: Resolution, request: pb.AppendRequest) -> None:
    if found.status != pb.OK:
        raise Refusal(found, found.status)
    if found.is_primary:
        return
    if found.header.route.primary < 0:
        raise Refusal(found, pb.NO_JOURNAL_PRIMARY_BROKER)
    if request.do_not_proxy:
        raise Refusal(found, pb.NOT_JOURNAL_PRIMARY_BROKER)


def _check_attempt(local: LocalJournal, request: pb.AppendRequest) -> None:
    if not local.attempts.admit(request.writer, request.attempt):
        raise Unavailable(
            f"journal {request.journal}: attempt {request.attempt} is a late copy, "
            "as its writer has made a later one"
        )


def _check_writable(
    resolver: Resolver, found: Resolution, replica: JournalReplica, request: pb.AppendRequest
) -> None:
    if not rules.is_writable(found.spec) or request.suspend > request.SUSPEND_NO_RESUME:
        raise Refusal(found, pb.NOT_ALLOWED)
    if request.partitions and (count := labelled_count(found.spec)) not in (0, request.partitions):
        raise Refusal(
            found,
            pb.NOT_ALLOWED,
            f"its topic was made again with partitions={count}, but this program places keys by "
            f"partitions={request.partitions}; declare the topic as it is now, and start it again",
        )
    if request.create_revision:
        item = resolver.view.items.get(replica.journal)
        if item and item.create_revision != request.create_revision:
            raise Refusal(found, pb.ETCD_TRANSACTION_FAILED)
    if cause := replica.persister.overflow(found.spec, resolver.config.max_backlog_bytes):
        raise Refusal(found, pb.FRAGMENT_STORE_UNHEALTHY, cause)


async def _admit(
    resolver: Resolver,
    found: Resolution,
    pipeline: Pipeline,
    local: LocalJournal,
    request: pb.AppendRequest,
    has_content: bool,
) -> None:
    replica, spool, awaited = local.replica, local.replica.spool, local.awaited
    if not awaited:
        await reset.pass_emptied_store(resolver, found, replica)
        await reset.follow_spec(found, pipeline, replica)
    end, index_end = spool.fragment.end, replica.index.fragments.end
    status, begin = rules.admit(request, found.spec, spool.registers, end, index_end, bool(awaited))
    if status == pb.INDEX_HAS_GREATER_OFFSET:
        # A deposed primary finds the store ahead of it too, but its peers will not follow it.
        await synchronise(pipeline, spool.fragment)
        if reset.is_asked_for(request, has_content):
            await reset.reset(resolver, found, pipeline, local, request)
            raise StaleRoute(0)
        if has_content and not awaited and request.offset == index_end:
            return await reset.continue_store(found, pipeline, replica, request)
        replica.listing_wanted.set()
        raise Refusal(found, status, why_waiting(awaited) if awaited else "")
    if status != pb.OK:
        refusal = Refusal(found, status)
        if status == pb.REGISTER_MISMATCH:
            refusal.response.registers.CopyFrom(spool.registers)
        raise refusal
    if begin > end and not awaited:
        await synchronise(pipeline, spool.empty_at(begin, found.spec.fragment.compression_codec))


async def _stream(
    resolver: Resolver,
    found: Resolution,
    pipeline: Pipeline,
    local: LocalJournal,
    request: pb.AppendRequest,
    body: Body,
) -> tuple[pb.AppendResponse, Barrier]:
    """Send the content and propose its commit. Any other ending rolls back."""
    replica, config = local.replica, resolver.config
    spool, delayed = replica.spool, 0
    begin = spool.fragment.end
    digest = hashlib.sha1() if spool.fragment.length else None  # Else the spool's sum is ours.
    rate = lowest_rate(found.spec.max_append_rate, config.max_append_rate)
    try:
        while chunk := await body.next(within=config.hold_seconds - body.seconds_waited):
            if rate and (delay := local.rate_limit.charge(len(chunk), rate, time.monotonic())):
                delayed += 1
                rate = rate if await _throttle(resolver, local, pipeline, delay) else 0
            await pipeline.send(chunk, digest.update if digest else None)
        barrier = pipeline.commit(rules.next_registers(request, spool.registers, body.size > 0))
    except Dawdling:
        pipeline.check_open()
        await body.take_back(replica.pending_content())
        pipeline.check_open()  # Or another writer may have overwritten what we copied.
        raise
    finally:
        pipeline.roll_back()
    is_whole_spool = body.size and not digest
    total = spool.fragment.sum if is_whole_spool else (digest or hashlib.sha1()).digest()
    commit = Fragment(replica.journal, begin, barrier.end, total, spool.fragment.codec)
    response = pb.AppendResponse(
        total_chunks=body.chunks + 1, delayed_chunks=min(delayed, body.chunks)
    )
    response.header.CopyFrom(found.header)
    response.registers.CopyFrom(spool.registers)
    commit.fill(response.commit)
    return response, barrier


async def _throttle(
    resolver: Resolver, local: LocalJournal, pipeline: Pipeline, seconds: float
) -> bool:
    """False if the route changed, which lifts the limit: the hand-over waits for this append."""
    end = time.monotonic() + seconds
    try:
        while (left := end - time.monotonic()) > 0:
            route = resolver.look_up(local.replica.journal).header.route
            if not (pipeline.is_open and routes_equivalent(route, pipeline.route)):
                return False
            await asyncio.sleep(min(left, THROTTLE_TICK_SECONDS))
        return True
    finally:
        if time.monotonic() < end:
            local.rate_limit.forgive()
