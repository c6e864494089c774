"""A reset of the head: a journal that has lost its tail goes on past any offset that it used."""

import logging

from gazette.broker.append import rules, suspension
from gazette.broker.append.preparation import Refusal, synchronise
from gazette.broker.epochs.succession import RESET_REGISTER
from gazette.broker.replica import JournalReplica
from gazette.broker.replication.pipeline import Pipeline
from gazette.broker.resolver import LocalJournal, Resolution, Resolver
from gazette.fragment.resets import after_reset, is_reset_gap
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.labels import label_set

log = logging.getLogger(__name__)


def is_asked_for(request: pb.AppendRequest, has_content: bool) -> bool:
    """By an empty append that names the head. Only its mode tells an offset of 0 from none."""
    return not has_content and bool(request.offset or request.suspend == request.SUSPEND_KEEP)


async def reset(
    resolver: Resolver,
    found: Resolution,
    pipeline: Pipeline,
    local: LocalJournal,
    request: pb.AppendRequest,
) -> None:
    """Put in the spec where a waiting journal goes on. Then resolve again.

    The caller holds the journal's turn.
    """
    replica = local.replica
    epoch = resolver.epochs.get(replica.journal, replica.created)
    named = replica.write_head
    await replica.fresh_listing()
    if replica.listing_error:
        raise Refusal(found, pb.FRAGMENT_STORE_UNHEALTHY, replica.listing_error)
    # If the store has grown meanwhile, a broker that was taken for lost is still at work.
    if not request.offset == named == replica.write_head:
        raise Refusal(found, pb.WRONG_APPEND_OFFSET)
    if epoch and not local.awaited and 0 < epoch.former_end == named:
        # It was deleted and created again, and the store has all that it ever held.
        codec = found.spec.fragment.compression_codec
        return await synchronise(pipeline, replica.spool.empty_at(named, codec))
    old = found.spec.suspend
    offset = after_reset(max(named, old.offset, epoch.begin if epoch else 0))
    await suspension.rewrite(
        resolver, found, pb.JournalSpec.Suspend(level=old.level, offset=offset)
    )
    if resolver.look_up(replica.journal).spec.suspend.offset != offset:
        return
    log.warning(
        "journal %s is reset: whatever followed offset %d is lost, and it goes on from %d",
        *(replica.journal, named, offset),
    )
    request.offset = 0  # What is left to do is an ordinary empty append.


async def continue_store(
    found: Resolution, pipeline: Pipeline, replica: JournalReplica, request: pb.AppendRequest
) -> None:
    """Go on with no gap, for a writer that names the store's end. No epoch tells of more bytes."""
    await replica.fresh_listing()
    if replica.listing_error:
        raise Refusal(found, pb.FRAGMENT_STORE_UNHEALTHY, replica.listing_error)
    if request.offset != replica.index.fragments.end:
        raise Refusal(found, pb.WRONG_APPEND_OFFSET)
    log.warning(
        "journal %s goes on from the end of its store, %d, as a writer asked; if it once held "
        "more, those offsets are used again",
        *(replica.journal, request.offset),
    )
    codec = found.spec.fragment.compression_codec
    await synchronise(pipeline, replica.spool.empty_at(request.offset, codec))


async def pass_emptied_store(
    resolver: Resolver, found: Resolution, replica: JournalReplica
) -> None:
    """Reset a journal that only a deleted namesake's fragments kept from 0, once they are gone."""
    if replica.spool.fragment.end or replica.index.fragments or not rules.is_writable(found.spec):
        return
    epoch, old = resolver.epochs.get(replica.journal, replica.created), found.spec.suspend
    if epoch and epoch.clear_offset > old.offset:
        moved = pb.JournalSpec.Suspend(level=old.level, offset=epoch.clear_offset)
        raise await suspension.rewrite(resolver, found, moved)


async def follow_spec(found: Resolution, pipeline: Pipeline, replica: JournalReplica) -> None:
    """Take the replicas over the gap, if the spec tells of a reset that they have yet to follow."""
    offset, spool = found.spec.suspend.offset, replica.spool
    if is_reset_gap(replica.write_head, offset):
        proposal = spool.empty_at(offset, found.spec.fragment.compression_codec)
        pipeline.apply(proposal, label_set({RESET_REGISTER: str(offset)}))
        await synchronise(pipeline, proposal)
