"""Puts one question to every broker of a journal's route, as any one of them may be new to it."""

import asyncio
import logging
import time
from typing import NamedTuple

from gazette.errors import GazetteError
from gazette.journal.peer import Peer
from gazette.journal.retries import Setback
from gazette.journal.routing import Router
from gazette.protocol import broker_pb2 as pb

_log = logging.getLogger(__name__)

_OUT_OF_REACH_SECONDS = 600.0


class Answer(NamedTuple):
    peer: Peer
    response: pb.ReadResponse  # The first, which describes the rest.
    has_content: bool  # Whether bytes really came: a stale index lists what has been pruned.


async def ask(peer: Peer, request: pb.ReadRequest, what: str, *, retry_unknown: bool) -> Answer:
    """Begin a read, and end it at its first bytes."""
    call = await peer.read(request)
    with peer.guard(call, what, retry_unknown=retry_unknown):
        if not isinstance(encoded := await call.read(), bytes):
            raise Setback("the broker ended the read early")
        first = pb.ReadResponse.FromString(encoded)
        if first.status != pb.OK or request.metadata_only:
            return Answer(peer, first, False)
        encoded = await call.read()
    has_content = isinstance(encoded, bytes) and pb.ReadResponse.FromString(encoded).content
    return Answer(peer, first, bool(has_content))


class Replicas:
    """Dials the advertised endpoints, and needs no more than the right to read."""

    def __init__(self, router: Router) -> None:
        self._router = router
        self._out_of_reach: dict[str, float] = {}  # Until when.

    async def ask_all(
        self, header: pb.Header, request: pb.ReadRequest, what: str, *, insist: bool
    ) -> list[Answer]:
        """The answers of the members of the header's route, if it has more than one.

        With `insist`, a member that runs but does not answer is a Setback: it may know better.
        Where no member can be dialled, as behind a load balancer, there are no answers.
        """
        now, endpoints = time.monotonic(), header.route.endpoints
        self._out_of_reach = {e: until for e, until in self._out_of_reach.items() if until > now}
        peers = self._router.peers_at(e for e in endpoints if e not in self._out_of_reach)
        if len(endpoints) < 2 or not peers:
            return []
        outcomes = await asyncio.gather(*(_try(peer, request, what) for peer in peers))
        answers = [
            each
            for each in outcomes
            if isinstance(each, Answer)
            and each.response.header.etcd.cluster_id == header.etcd.cluster_id
        ]
        setbacks = [each for each in outcomes if isinstance(each, Setback)]
        if not answers and len(setbacks) == len(peers) and all(s.unanswered for s in setbacks):
            _log.warning(
                "cannot dial the brokers %s; if one has just been given a journal, "
                "a read through it may miss what only the others hold",
                ", ".join(endpoints),
            )
            self._out_of_reach |= dict.fromkeys(endpoints, now + _OUT_OF_REACH_SECONDS)
        elif insist:
            for setback in setbacks:
                if not setback.is_down:
                    raise Setback(f"a broker that may hold more of it fails: {setback}")
        return answers


async def _try(peer: Peer, request: pb.ReadRequest, what: str) -> Answer | Exception:
    try:
        return await ask(peer, request, what, retry_unknown=False)
    except (Setback, GazetteError) as error:
        return error
