"""Idle journals give up replicas, and an append brings them back."""

import time

from gazette.broker.append import rules
from gazette.broker.append.preparation import Refusal, synchronise
from gazette.broker.epochs import succession
from gazette.broker.replication.pipeline import Pipeline, StaleRoute
from gazette.broker.resolver import LocalJournal, Resolution, Resolver
from gazette.etcd.operations import ModRevisionIs, Put
from gazette.protocol import broker_pb2 as pb

_Suspend = pb.JournalSpec.Suspend
_Mode = pb.AppendRequest


async def apply_mode(
    resolver: Resolver,
    found: Resolution,
    pipeline: Pipeline,
    local: LocalJournal,
    mode: "pb.AppendRequest.Suspend.ValueType",
) -> None:
    """Returns if the append may go on. The caller holds the journal's turn."""
    replica = local.replica
    level, spool = found.spec.suspend.level, replica.spool
    if mode == _Mode.SUSPEND_KEEP:
        return
    if mode == _Mode.SUSPEND_RESUME and level:
        raise await rewrite(resolver, found, _Suspend(offset=spool.fragment.end))
    if mode in (_Mode.SUSPEND_IF_FLUSHED, _Mode.SUSPEND_NOW):
        if not replica.index.fragments:
            await replica.fresh_listing()  # A journal with content must stay readable.
        last = replica.index.fragments.at_or_after(replica.index.fragments.end - 1)
        wanted = rules.suspension(
            found.spec,
            spool.fragment,
            last,
            is_listed=not replica.listing_error,
            is_forced=mode == _Mode.SUSPEND_NOW,
            now=time.time(),
        )
        if wanted > level:
            # First, so that the offset that we write is one that every replica has reached.
            await synchronise(pipeline, spool.empty_at(spool.fragment.end, spool.fragment.codec))
            if not await succession.go_idle(resolver, local, found, pipeline):
                raise StaleRoute(0)
            local.suspending = found
            again = await rewrite(
                resolver, found, _Suspend(level=wanted, offset=spool.fragment.end)
            )
            local.suspending = None
            raise again
    if level:
        raise Refusal(found, pb.SUSPENDED)


async def settle(resolver: Resolver, local: LocalJournal) -> None:
    """Make a suspension that was cancelled, or whose answer was lost, land now or never.

    After another append, its offset would fall short. The caller holds the journal's turn.
    """
    if found := local.suspending:
        await rewrite(resolver, found, found.spec.suspend)
        local.suspending = None


async def rewrite(resolver: Resolver, found: Resolution, suspend: _Suspend) -> StaleRoute:
    """Store the spec with another `suspend`, unless it or its route has changed since `found`."""
    view = resolver.view
    spec = pb.JournalSpec()
    spec.CopyFrom(found.spec)
    spec.suspend.CopyFrom(suspend)
    result = await view.etcd.txn(
        [ModRevisionIs(key, revision) for key, revision in found.revisions],
        [Put(view.item_key(spec.name), spec.SerializeToString())],
    )
    # Seen before the turn passes on, or the next append could write past the offset.
    await resolver.reach(result.revision)
    return StaleRoute(0)
