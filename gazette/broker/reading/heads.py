"""Makes a replica's head exact: at or past every append that was acknowledged before a request.

Appends are acknowledged only by all of a route. So a replica holds them all if a primary has once
synchronised it, which its assignment in etcd records, and if it has that assignment still.
"""

import asyncio
import contextlib
import time

from gazette.broker.append import rules
from gazette.broker.append.append import append
from gazette.broker.append.body import Body
from gazette.broker.replica import JournalReplica
from gazette.broker.resolver import Resolution, Resolver
from gazette.errors import Unavailable
from gazette.etcd.operations import Check, CreateRevisionIs, ModRevisionIs
from gazette.protocol import broker_pb2 as pb
from gazette.rpc.tokens import Claims

PATIENCE_SECONDS = 10.0
ETCD_PATIENCE_SECONDS = 1.0
RECENT_LISTING_SECONDS = 1.0


async def confirm_head(
    resolver: Resolver, journal: str, claims: Claims, wanted: int = 0
) -> Resolution:
    """Wait until the head here is exact, or the request is one to forward or to refuse.

    `wanted` is an end that the reader may have had from another replica.
    """
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            while not await _confirm(resolver, found := resolver.look_up(journal, claims), wanted):
                pass
    except TimeoutError:
        raise _cannot_tell(resolver, journal) from None
    if found.local and found.status == pb.OK:
        await _list_if_lost(found.local.replica, found.spec)
    return found


async def awaited_brokers(resolver: Resolver, replica: JournalReplica) -> tuple[str, ...]:
    """Those that may hold bytes past the confirmed head, if the journal has lost its replicas."""
    epoch = resolver.epochs.get(replica.journal, replica.created)
    if epoch and not epoch.is_continued_by([replica.files.token]):
        await resolver.epochs.refresh(replica.journal)
        epoch = resolver.epochs.get(replica.journal, replica.created)
    if epoch and epoch.is_waiting:
        return epoch.brokers
    try:  # It may have been waiting when its head was confirmed, and have resumed since.
        async with asyncio.timeout(PATIENCE_SECONDS):
            while epoch and epoch.members and replica.write_head < epoch.begin:
                if replica.is_closed:
                    raise _cannot_tell(resolver, replica.journal)
                await replica.next_change()
    except TimeoutError:
        raise _cannot_tell(resolver, replica.journal) from None
    return ()


def _cannot_tell(resolver: Resolver, journal: str) -> Unavailable:
    return Unavailable(
        f"broker {resolver.identity.suffix} cannot tell where journal {journal} ends, "
        "as its replicas have yet to agree"
    )


async def _confirm(resolver: Resolver, found: Resolution, wanted: int) -> bool:
    """False after a wait, when it is time to look again."""
    if found.status == pb.SUSPENDED:  # Which tells a reader that there is nothing to read.
        return await _is_current(resolver, [ModRevisionIs(*found.revisions[0])])
    if found.local is None or found.assignment is None:
        return True
    replica, assignment = found.local.replica, found.assignment
    if not (synchronised := assignment.value).members:
        await resolver.view.next_change()
        return False
    # Only the primary knows that what it holds past the agreed end is not acknowledged.
    leads = found.is_primary and synchronised.members[synchronised.primary] == resolver.identity
    end = replica.spool.fragment.end
    if leads:  # But an only follower shows a commit before the primary hears that it has it.
        end = max(replica.agreed_end, min(end, wanted))
    checks: list[Check] = [CreateRevisionIs(assignment.key, assignment.create_revision)]
    checks.append(CreateRevisionIs(found.revisions[0][0], replica.created))
    if len(found.header.route.members) > 1:
        try:
            async with asyncio.timeout(ETCD_PATIENCE_SECONDS):
                if not await _is_current(resolver, checks):
                    return False
        except (TimeoutError, Unavailable):
            end = await _end_by_append(resolver, replica.journal)
    # A lone replica that takes appends is replaced only with its own help, or by a reset.
    elif not found.local.takes_appends and not await _is_current(resolver, checks):
        return False
    while replica.agreed_end < end and not replica.is_closed:
        await replica.next_change()
    return not replica.is_closed


async def _is_current(resolver: Resolver, checks: list[Check]) -> bool:
    """If not, the view has caught up by the time that this returns."""
    result = await resolver.view.etcd.txn(checks, [])
    if not result.succeeded:
        await resolver.view.wait_for(result.revision)
    return result.succeeded


async def _end_by_append(resolver: Resolver, journal: str) -> int:
    """Appends go on while etcd is away, and an empty one has every replica vouch for the route."""
    request = pb.AppendRequest(journal=journal, suspend=pb.AppendRequest.SUSPEND_NO_RESUME)
    response = await append(resolver, request, Body(journal))
    if response.status != pb.OK:
        raise Unavailable(
            f"cannot tell where journal {journal} ends: etcd is slow to answer, "
            f"and its primary answers {pb.Status.Name(response.status)}"
        )
    return response.commit.end


async def _list_if_lost(replica: JournalReplica, spec: pb.JournalSpec) -> None:
    """Once all replicas were lost, the head is the store's, which they may still be adding to."""
    await replica.first_listing()
    is_lost = max(replica.spool.fragment.end, spec.suspend.offset) < replica.index.fragments.end
    is_recent = time.monotonic() - replica.listed_at < RECENT_LISTING_SECONDS
    if is_lost and not is_recent and rules.is_writable(spec):
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE_SECONDS):
                await replica.fresh_listing()
