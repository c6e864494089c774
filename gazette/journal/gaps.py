"""Bytes that a journal lacks: how far they reach, and the errors that name them."""

import time
from collections.abc import Callable

from gazette.errors import DataError, Unavailable
from gazette.fragment.resets import is_reset_gap
from gazette.journal.listing import snapshots
from gazette.journal.peer import Peer, naming
from gazette.journal.retries import Setback
from gazette.protocol import broker_pb2 as pb
from gazette.rpc.tokens import Capability

_UPLOAD_SECONDS = 600

# Makes the error for a journal and the offsets between which its bytes are gone, or None to go on.
Lost = Callable[[str, int, int], DataError | None]


class UnfilledGap(Unavailable, DataError):
    """No replica or store has some bytes, though we waited. A broker that left may upload them."""

    end = 0


def gone(journal: str, begin: int, end: int) -> DataError:
    return DataError(f"{describe(journal, begin, end)}read on from offset {end}")


def describe(journal: str, begin: int, end: int) -> str:
    """The start of an error's text, which the way to go on without the bytes completes."""
    if is_reset_gap(begin, end):
        return (
            f"journal {journal} no longer holds offsets {begin} to {end}: its head was reset, and "
            "whatever had been appended there is lost, or else it was deleted and made again; "
            "to go on, "
        )
    return (
        f"journal {journal} no longer holds offsets {begin} to {end}: their fragments were pruned "
        "or lost; restore them to the store, or "
    )


class Hole(Setback):
    """No replica has the bytes up to the `following` fragment, or else up to the head."""

    def __init__(self, offset: int, following: pb.Fragment | None, head: int) -> None:
        self.end = following.begin if following else head
        super().__init__(
            f"no broker or store has offsets {offset} to {self.end} of the journal, which ends at"
            f" {head}; their fragment is still being uploaded, or was deleted or lost. If so,"
            f" restore it to the store, or read on from offset {self.end}, as a shard does after"
            " `gazctl shards accept-loss`",
            time.time() - following.mod_time if following and is_old(following) else 0.0,
        )


def is_old(fragment: pb.Fragment) -> bool:
    """Whether what precedes it has had time to be uploaded. This only shortens waits."""
    return 0 < fragment.mod_time < time.time() - _UPLOAD_SECONDS


async def next_fragment(peer: Peer, journal: str, offset: int) -> list[pb.Fragment]:
    """The fragment with which this broker goes on after an offset that it lacks, if it has one."""
    # Without held_only, a broker that lacks the journal's last bytes refuses to list any.
    request = pb.FragmentsRequest(
        journal=journal, next_page_token=offset, page_limit=1, held_only=True
    )
    call = peer.journals.ListFragments(request, metadata=peer.token(Capability.READ, journal))
    with peer.guard(call, "cannot list fragments"):
        return [each.spec for each in (await call).fragments]


async def confirm_empty(peer: Peer, journal: str, what: str) -> None:
    """A Go broker that has yet to list the store reads as empty, but waits to list fragments."""
    request = pb.FragmentsRequest(journal=journal, page_limit=1)
    call = peer.journals.ListFragments(request, metadata=peer.token(Capability.READ, journal))
    with peer.guard(call, what):
        page = await call
    if any(each.spec.backing_store for each in page.fragments):
        raise Setback("the broker had not listed the journal's fragments yet")


async def suspended_at(peer: Peer, journal: str) -> int:
    """Where a fully suspended journal will resume; all before that has expired."""
    request = pb.ListRequest(selector=naming(journal))
    what = f"cannot find where the suspended journal {journal} ends"
    (listing,) = [each async for each in snapshots(peer, request, what)]
    for listed in listing.journals:
        if listed.spec.suspend.level == pb.JournalSpec.Suspend.FULL:
            return listed.spec.suspend.offset
    raise Setback("the journal is resuming")
