"""Finds out how far a journal's missing bytes reach."""

import contextlib

from gazette.errors import GazetteError, Unauthorized
from gazette.journal.listing import snapshots
from gazette.journal.peer import Peer, naming
from gazette.journal.retries import Setback
from gazette.protocol import broker_pb2 as pb
from gazette.rpc.tokens import Capability


async def describe(peer: Peer, journal: str, offset: int, write_head: int) -> str:
    request = pb.FragmentsRequest(journal=journal, next_page_token=offset, page_limit=1)
    call = peer.journals.ListFragments(request, metadata=peer.token(Capability.READ, journal))
    until = write_head
    with contextlib.suppress(Setback, GazetteError), peer.guard(call, "cannot list fragments"):
        until = min((each.spec.begin for each in (await call).fragments), default=until)
    return (
        f"no broker or store has offsets {offset} to {until} of the journal, which ends at"
        f" {write_head}; their fragment is still being uploaded, or was deleted or lost. If so,"
        f" restore it to the store, or read on from offset {until}"
    )


async def confirm_empty(peer: Peer, journal: str, what: str) -> None:
    """A Go broker that has yet to list the store reads as empty, but waits to list fragments."""
    request = pb.FragmentsRequest(journal=journal, page_limit=1)
    call = peer.journals.ListFragments(request, metadata=peer.token(Capability.READ, journal))
    with peer.guard(call, what):
        page = await call
    if any(each.spec.backing_store for each in page.fragments):
        raise Setback("the broker had not listed the journal's fragments yet")


async def suspended_at(peer: Peer, journal: str) -> int:
    """Where a fully suspended journal will resume; all before that has expired. 0 if unknown."""
    request = pb.ListRequest(selector=naming(journal))
    with contextlib.suppress(Unauthorized):  # A token may allow reading alone.
        (listing,) = [each async for each in snapshots(peer, request, "cannot list journals")]
        for listed in listing.journals:
            if listed.spec.suspend.level == pb.JournalSpec.Suspend.FULL:
                return listed.spec.suspend.offset
    return 0
