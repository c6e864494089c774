"""Bytes that a replica never held, as it joined after them, and that its listing does not show.

They may be in a peer's spool, or on their way to the store. Only when both are ruled out may the
replica take the gap for pruning, or for a hole.
"""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import NamedTuple

from gazette.broker import proxy
from gazette.broker.replica import JournalReplica
from gazette.broker.resolver import Resolver
from gazette.errors import GazetteError, Unavailable
from gazette.fragment.cover import CoverSet
from gazette.fragment.names import Fragment
from gazette.fragment.resets import is_reset_gap
from gazette.protocol import broker_pb2 as pb

PATIENCE_SECONDS = 10.0
PEER_PATIENCE_SECONDS = 2.0
# A broker that has left the route cannot be asked, and gets this long to upload its spool.
UPLOAD_SECONDS = 5.0
_NEVER = 2**62  # As the time from which stored fragments are wanted, it leaves only spools.


class PeerSpool(NamedTuple):
    fragment: Fragment
    header: pb.Header
    member: int  # Its place in the route.


async def find(resolver: Resolver, replica: JournalReplica, offset: int) -> PeerSpool | None:
    """The peer's spool that holds an offset, or else the next one. None if the index will do."""
    spools = await _search(resolver, replica, offset, offset + 1)
    if replica.index.fragments.covers(offset, offset + 1):
        return None
    ahead = [spool for spool in spools if offset < spool.fragment.end]
    return min(ahead, key=lambda spool: spool.fragment.begin, default=None)


async def all_fragments(resolver: Resolver, replica: JournalReplica, to_head: bool) -> CoverSet:
    """The index, with the peers' spools in its gaps. With `to_head`, it may not end short."""
    spools = await _search(resolver, replica, 0, replica.unsure_below)
    fragments = _with_spools(replica, spools)
    head = replica.write_head
    if fragments and fragments.end < head and not is_reset_gap(fragments.end, head):
        replica.listing_wanted.set()
        if to_head:
            raise missing(replica, fragments.end, head)
    return fragments


async def read(
    resolver: Resolver, spool: PeerSpool, offset: int, end: int
) -> AsyncGenerator[pb.ReadResponse, None]:
    """Responses with content alone."""
    journal = spool.fragment.journal
    request = pb.ReadRequest(journal=journal, offset=offset, end_offset=end, held_only=True)
    async with aclosing(proxy.read(resolver, spool.header, request, spool.member)) as responses:
        async for response in responses:
            if response.status != pb.OK or response.offset != offset:
                break
            if response.content:
                yield response
                offset += len(response.content)
    if offset < end:
        raise Unavailable(f"journal {journal}: a replica no longer has offset {offset}")


def missing(replica: JournalReplica, begin: int, end: int) -> Unavailable:
    cause = replica.listing_error or "they are in no spool that it can reach, and not in the store"
    return Unavailable(
        f"journal {replica.journal}: this broker cannot find bytes {begin} to {end}: {cause}"
    )


async def _search(
    resolver: Resolver, replica: JournalReplica, begin: int, end: int
) -> list[PeerSpool]:
    """Return once the index and these spools cover the range, or nothing more can turn up."""
    spools: list[PeerSpool] = []

    def is_over() -> bool:
        return begin >= replica.unsure_below or _with_spools(replica, spools).covers(begin, end)

    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            while not is_over():
                if replica.is_closed:
                    raise Unavailable(f"journal {replica.journal} has left this broker")
                joined_at, joined = replica.unsure_below, replica.joined_time
                has_waited = time.monotonic() > joined + UPLOAD_SECONDS
                spools, have_all_answered = await _ask_peers(resolver, replica)
                if is_over():
                    break
                # Only now: a peer forgets a spool once it is in the store.
                await replica.fresh_listing()
                if replica.listing_error or not have_all_answered:
                    continue
                if has_waited or _with_spools(replica, spools).covers(joined_at - 1, joined_at):
                    spools = [s for s in spools if _adds_to(replica, s.fragment)]
                    if not spools and replica.unsure_below == joined_at:
                        replica.unsure_below = 0
                    break
    except TimeoutError:
        raise missing(replica, begin, replica.unsure_below) from None
    return spools


async def _ask_peers(resolver: Resolver, replica: JournalReplica) -> tuple[list[PeerSpool], bool]:
    """Their spools that the index lacks, and whether all of them have answered."""
    header = resolver.look_up(replica.journal).header
    request = pb.FragmentsRequest(
        journal=replica.journal, begin_mod_time=_NEVER, do_not_proxy=True, held_only=True
    )
    spools: list[PeerSpool] = []

    async def ask(member: int) -> bool:
        try:
            async with asyncio.timeout(PEER_PATIENCE_SECONDS):
                response = await proxy.list_fragments(resolver, header, request, member)
        except (GazetteError, TimeoutError):
            return False
        # A Go broker lists commits that are not agreed yet.
        held = (Fragment.from_proto(each.spec) for each in response.fragments)
        held = (each._replace(end=min(each.end, replica.write_head)) for each in held)
        spools.extend(PeerSpool(each, header, member) for each in held if _adds_to(replica, each))
        return response.status == pb.OK

    peers = [at for at, member in enumerate(header.route.members) if member != resolver.identity]
    return spools, all(await asyncio.gather(*map(ask, peers)))


def _adds_to(replica: JournalReplica, spool: Fragment) -> bool:
    return not replica.index.fragments.covers(spool.begin, min(spool.end, replica.unsure_below))


def _with_spools(replica: JournalReplica, spools: list[PeerSpool]) -> CoverSet:
    fragments = replica.index.fragments
    return CoverSet([*(s.fragment for s in spools), *fragments]) if spools else fragments
