"""A journal that is created again uses no offset of the deleted one, which readers may have kept.

Fragments that the old one left in the store keep the new one from starting at all. If it left
none, its last epoch is the only trace of it, and the new one begins past a gap, as after a reset.
Until it has moved, its own epochs remember that gap, as the fragments may yet be deleted.
"""

import logging

from gazette.broker.epochs.records import IDLE, Epoch
from gazette.broker.replica import JournalReplica
from gazette.broker.replication.pipeline import Pipeline
from gazette.broker.resolver import Resolution, Resolver
from gazette.errors import Unavailable
from gazette.etcd.operations import ModRevisionIs, Put
from gazette.fragment.resets import after_reset
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.labels import CONTENT_TYPE, RECOVERY_LOG, value_of

log = logging.getLogger(__name__)


async def pass_namesake(
    resolver: Resolver, found: Resolution, pipeline: Pipeline, replica: JournalReplica
) -> bool:
    """Take a step over the gap, or return False if there is none to take.

    It comes before the journal's first epoch, so that no reader is told of a head below the gap.
    """
    former, spool = resolver.epochs.get(replica.journal), replica.spool
    if former is None or former.created >= replica.created or spool.fragment.end:
        return False
    if not (offset := clear_of(former, found.spec)):
        return False
    if not replica.is_listed:
        if cause := replica.listing_error:
            raise Unavailable(f"cannot list the fragments of journal {replica.journal}: {cause}")
        await replica.first_listing()
    elif replica.index.fragments:
        return False
    elif found.spec.suspend.offset < offset:
        await _put_in_spec(resolver, found, offset)
    else:
        opened = spool.empty_at(found.spec.suspend.offset, found.spec.fragment.compression_codec)
        with pipeline.or_abort():
            await pipeline.synchronise(opened)
        replica.unsure_below = 0  # Reads need wait for no upload of earlier bytes.
    return True


def clear_of(former: Epoch, spec: pb.JournalSpec) -> int:
    """An offset that the deleted journal cannot have reached, or 0 if the spec's will do."""
    # A recovery log chains its operations by checksums, so it cannot pass for another.
    if value_of(spec.labels, CONTENT_TYPE) == RECOVERY_LOG:
        return 0
    earlier = former.clear_offset if former.clear_offset > spec.suspend.offset else 0
    if former.open_from == IDLE and former.begin <= spec.suspend.offset:
        return earlier
    return max(after_reset(max(former.begin, former.open_from)), earlier)


async def _put_in_spec(resolver: Resolver, found: Resolution, offset: int) -> None:
    spec, view, epochs = pb.JournalSpec(), resolver.view, resolver.epochs
    spec.CopyFrom(found.spec)
    spec.suspend.offset = offset
    checks = [epochs.unchanged(spec.name), *(ModRevisionIs(*each) for each in found.revisions)]
    put = Put(view.item_key(spec.name), spec.SerializeToString())
    if (result := await view.etcd.txn(checks, [put])).succeeded:
        log.warning(
            "journal %s was deleted and has been created again; it begins at offset %d, so that "
            "readers of the old one do not take its bytes for theirs",
            *(spec.name, offset),
        )
    else:
        await epochs.refresh(spec.name)
    await resolver.reach(result.revision)
