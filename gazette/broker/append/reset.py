"""A reset of the head: a journal that has lost its tail goes on past any offset that it used."""

import logging

from gazette.broker.append import suspension
from gazette.broker.append.preparation import Refusal, synchronise
from gazette.broker.replica import JournalReplica
from gazette.broker.replication.pipeline import Pipeline
from gazette.broker.resolver import Resolution, Resolver
from gazette.fragment.resets import after_reset, is_reset_gap
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.labels import label_set

log = logging.getLogger(__name__)

# Empty registers pass every check, so a writer that was fenced before the loss would pass too.
REGISTER = "gazette-streams/reset-v1"


def is_asked_for(request: pb.AppendRequest, has_content: bool) -> bool:
    """By an empty append that names the head. Only its mode tells an offset of 0 from none."""
    return not has_content and bool(request.offset or request.suspend == request.SUSPEND_KEEP)


async def reset(
    resolver: Resolver,
    found: Resolution,
    replica: JournalReplica,
    request: pb.AppendRequest,
    known: int = 0,
) -> int:
    """Put in the spec where a waiting journal goes on, and return that. Then resolve again.

    It is 0 if the spec had changed. `known` is an offset that the journal is known to have
    reached. The caller holds the journal's turn.
    """
    named = replica.write_head
    await replica.fresh_listing()
    if replica.listing_error:
        raise Refusal(found, pb.FRAGMENT_STORE_UNHEALTHY, replica.listing_error)
    # If the store has grown meanwhile, a broker that was taken for lost is still at work.
    if not request.offset == named == replica.write_head:
        raise Refusal(found, pb.WRONG_APPEND_OFFSET)
    old = found.spec.suspend
    offset = after_reset(max(named, old.offset, known))
    await suspension.rewrite(
        resolver, found, pb.JournalSpec.Suspend(level=old.level, offset=offset)
    )
    if resolver.look_up(replica.journal).spec.suspend.offset != offset:
        return 0
    log.warning(
        "journal %s is reset: whatever followed offset %d is lost, and it goes on from %d",
        *(replica.journal, named, offset),
    )
    request.offset = 0  # What is left to do is an ordinary empty append.
    return offset


async def follow_spec(found: Resolution, pipeline: Pipeline, replica: JournalReplica) -> None:
    """Take the replicas over the gap, if the spec tells of a reset that they have yet to follow."""
    offset, spool = found.spec.suspend.offset, replica.spool
    if is_reset_gap(replica.write_head, offset):
        proposal = spool.empty_at(offset, found.spec.fragment.compression_codec)
        pipeline.apply(proposal, label_set({REGISTER: str(offset)}))
        await synchronise(pipeline, proposal)
