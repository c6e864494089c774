"""Finds where a journal ends: past every append that was acknowledged before we asked.

A broker that has just been given a journal has none of its recent bytes, and Go's then report an
earlier end. Ours say when their answer is exact. For any other, an empty append learns the end from
the primary. Where that is refused, the furthest end among the replicas is the next best: it is
exact unless all of them have been replaced since the last upload.
"""

import asyncio
import contextlib

from gazette.errors import GazetteError, Unauthorized
from gazette.journal import appending, gaps
from gazette.journal.peer import Peer
from gazette.journal.replicas import Replicas, ask
from gazette.journal.retries import Setback
from gazette.journal.routing import Router
from gazette.journal.statuses import UncertainHead, raise_for_status
from gazette.protocol import broker_pb2 as pb

BARRIER_SECONDS = 3.0  # An append waits behind others, and for a replica that has frozen.

_TELLS_HEAD = (pb.OK, pb.OFFSET_NOT_YET_AVAILABLE)


class Heads:
    def __init__(self, router: Router, replicas: Replicas) -> None:
        self._router = router
        self._replicas = replicas
        self._may_append = True

    async def find(self, peer: Peer, journal: str, what: str, *, whole: bool = False) -> int:
        """One attempt."""
        response = (await ask(peer, _question(journal), what, retry_unknown=True)).response
        if whole and response.awaited:
            raise waiting(what, response)
        if response.status == pb.SUSPENDED:
            return response.write_head or await gaps.suspended_at(peer, journal)
        if response.status not in _TELLS_HEAD:
            raise_for_status(response.status, what, response.cause)
        self._router.learn(journal, response.header)
        return await self.confirm(peer, journal, response.header, response, what)

    async def confirm(
        self, peer: Peer, journal: str, header: pb.Header, claim: pb.ReadResponse, what: str
    ) -> int:
        """The exact head, given one replica's claim."""
        if claim.exact_head:
            return claim.write_head
        if (head := await self._by_append(journal, what)) is not None:
            return head
        answers = await self._replicas.ask_all(header, _question(journal), what, insist=True)
        for _, response, _ in answers:
            newer = response.header
            if newer.etcd.revision > header.etcd.revision and newer.route != header.route:
                raise Setback("the journal is moving between brokers")
        head = max([claim.write_head, *(each.response.write_head for each in answers)])
        if not head:
            await gaps.confirm_empty(peer, journal, what)
        return head

    async def _by_append(self, journal: str, what: str) -> int | None:
        if not self._may_append:
            return None
        request = pb.AppendRequest(journal=journal, suspend=pb.AppendRequest.SUSPEND_NO_RESUME)
        peer = self._router.peer_for(journal, writing=True)
        with contextlib.suppress(Setback, GazetteError, TimeoutError):
            try:
                async with asyncio.timeout(BARRIER_SECONDS):
                    response = await appending.append_once(peer, request, b"", 1, what)
            except Unauthorized:
                self._may_append = False
                raise
            if response.status == pb.OK:
                return response.commit.end
        return None


def waiting(what: str, response: pb.ReadResponse) -> UncertainHead:
    return UncertainHead(
        f"{what}: it has lost all its replicas, and acknowledged appends past offset "
        f"{response.write_head} may be on {', '.join(response.awaited)}. Start one of "
        "those, allow gaps to read what is stored, or run `gazctl journals reset-head`"
    )


def _question(journal: str) -> pb.ReadRequest:
    return pb.ReadRequest(journal=journal, offset=-1, metadata_only=True)
