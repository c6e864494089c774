"""Chooses the broker to ask: one that holds the journal if we know it, else the given address."""

import asyncio
import logging
import random
import time
from collections.abc import Iterable

from gazette.errors import GazetteError, InvalidInput
from gazette.journal.peer import Peer, naming
from gazette.journal.retries import Setback
from gazette.protocol import broker_pb2 as pb
from gazette.rpc.channels import grpc_target
from gazette.rpc.security import Security
from gazette.rpc.tokens import Capability

_log = logging.getLogger(__name__)

MAX_ROUTES = 10_000
_MAX_KNOWN_BROKERS = 16
_REINTRODUCE_SECONDS = 10.0
_SEEK_SECONDS = 1.0
_FAILURES_PER_FORWARDER = 4


def preferred_member(route: pb.Route, *, writing: bool, zone: str, address: str) -> int | None:
    """Only the primary takes writes. For reads, a near member is best, then one already dialled."""
    if writing:
        primary, endpoints = route.primary, route.endpoints
        is_known = 0 <= primary < len(endpoints) and _may_dial(endpoints[primary], address)
        return primary if is_known else None
    members = [index for index, each in enumerate(route.endpoints) if _may_dial(each, address)]
    members.sort(
        key=lambda index: (
            route.members[index].zone != zone,
            route.endpoints[index] != address,
            index != route.primary,
        )
    )
    return members[0] if members else None


def _may_dial(endpoint: str, address: str) -> bool:
    """A client that began with TLS never leaves it."""
    return endpoint.startswith("https:") if address[:6].lower() == "https:" else bool(endpoint)


class Router:
    """An advertised endpoint may be unreachable from here, or lead to some other cluster.

    So each is introduced in the background, and used only once it has answered as the member that
    the route names. Meanwhile the broker at `address` forwards our calls. If that one stops
    answering, another that we have heard of stands in, until it fails in turn. So it does if calls
    keep failing there: a broker that is cut off from etcd answers, but forwards by stale routes.
    """

    def __init__(
        self, address: str, security: Security, zone: str, max_routes: int = MAX_ROUTES
    ) -> None:
        grpc_target(address)
        self._address = address
        self._forwarder = address
        self._security = security
        self._zone = zone
        self._max_routes = max_routes
        self._closed = False
        self._headers: dict[str, pb.Header] = {}
        self._known: dict[str, tuple[str, pb.Header, int]] = {}  # What introduces each endpoint.
        self._seeking = False  # Whether we want a stand-in for the address.
        self._failures = 0  # Of calls through the forwarder.
        self._is_address_away = False
        self._peers: dict[str, Peer] = {}
        self._introduced: set[Peer] = set()
        self._introduced_at: dict[str, float] = {}
        self._introductions: set[asyncio.Task[None]] = set()

    def peer_for(self, journal: str, *, writing: bool) -> Peer:
        if self._seeking and (live := [p for p in self._introduced if not p.closed]):
            self._forwarder, self._seeking = live[0].endpoint, False
            _log.info("%s does not answer; calls go through %s", self._address, self._forwarder)
        header, forwarder = self._headers.get(journal), self._forwarder
        if header is None or self._closed:
            return self._peer(forwarder)
        route = header.route
        member = preferred_member(route, writing=writing, zone=self._zone, address=forwarder)
        if member is None or (endpoint := route.endpoints[member]) == forwarder:
            return self._peer(forwarder)
        peer = self._peers.get(endpoint)
        if peer is not None and peer in self._introduced and not peer.closed:
            return peer
        self._start_introduction(journal, header, member, _REINTRODUCE_SECONDS)
        return self._peer(forwarder)

    def peers_at(self, endpoints: Iterable[str]) -> list[Peer]:
        """With no introduction, so the caller must check who answers."""
        return [self._peer(each) for each in endpoints if _may_dial(each, self._address)]

    def learn(self, journal: str, header: pb.Header) -> None:
        route, self._seeking = header.route, False
        kept = self._headers.pop(journal, None)
        if kept is not None and kept.route == route and kept.etcd == header.etcd:
            self._headers[journal] = kept
            return
        if self._max_routes > 0 and route.members and len(route.endpoints) == len(route.members):
            if len(self._headers) >= self._max_routes:
                del self._headers[next(iter(self._headers))]
            # A copy, since a field keeps its whole message alive.
            kept = self._headers[journal] = pb.Header(route=route, etcd=header.etcd)
            for member, endpoint in enumerate(route.endpoints):
                self._known.pop(endpoint, None)
                if endpoint != self._address and _may_dial(endpoint, self._address):
                    self._known[endpoint] = (journal, kept, member)
            while len(self._known) > _MAX_KNOWN_BROKERS:
                del self._known[next(iter(self._known))]

    def failed(self, journal: str, peer: Peer, setback: Setback) -> None:
        """Have the journal's calls forwarded again, until a reply shows where it is now."""
        self._headers.pop(journal, None)
        self._introduced.discard(peer)
        if peer.endpoint != self._forwarder or self._closed:
            return
        if peer.endpoint == self._address:
            self._is_address_away = setback.unanswered
        self._failures += 1
        if setback.unanswered:
            self._forwarder, self._seeking = self._address, peer.endpoint == self._address
            self._failures = 0
        elif self._failures >= _FAILURES_PER_FORWARDER:
            self._try_another_forwarder()
        for known in self._known.values() if self._wants_stand_in else ():
            self._start_introduction(*known, _SEEK_SECONDS)

    async def close(self) -> None:
        self._closed = True
        for task in self._introductions:
            task.cancel()
        await asyncio.gather(*self._introductions, return_exceptions=True)
        while self._peers:
            await self._peers.popitem()[1].close()

    @property
    def _wants_stand_in(self) -> bool:
        return self._seeking or self._failures >= _FAILURES_PER_FORWARDER

    def _try_another_forwarder(self) -> None:
        others = {peer.endpoint for peer in self._introduced if not peer.closed}
        if not self._is_address_away or not others:
            others.add(self._address)
        if others := others - {self._forwarder}:
            self._forwarder, self._failures = random.choice(sorted(others)), 0

    def _peer(self, endpoint: str) -> Peer:
        if self._closed:
            raise InvalidInput(f"the client of {self._address} is closed")
        peer = self._peers.get(endpoint)
        if peer is None or peer.closed:
            peer = self._peers[endpoint] = Peer(endpoint, self._security)
        return peer

    def _start_introduction(self, journal: str, known: pb.Header, member: int, rest: float) -> None:
        endpoint, now = known.route.endpoints[member], time.monotonic()
        if now >= self._introduced_at.get(endpoint, -rest) + rest:
            self._introduced_at[endpoint] = now
            task = asyncio.create_task(self._introduce(journal, known, member))
            self._introductions.add(task)
            task.add_done_callback(self._introductions.discard)

    async def _introduce(self, journal: str, known: pb.Header, member: int) -> None:
        endpoint = known.route.endpoints[member]
        await self._drop_unused_peers()
        try:
            peer = self._peer(endpoint)
            answer = await _header_of(peer, journal)
        except (Setback, GazetteError) as error:
            _log.info("calls to %s go through %s: %s", endpoint, self._forwarder, error)
            return
        same_cluster = answer.etcd.cluster_id == known.etcd.cluster_id
        # Any broker can stand in, be it one that has restarted under a new id since we heard of it.
        is_expected = answer.process_id == known.route.members[member]
        if same_cluster and (is_expected or self._wants_stand_in):
            self._introduced.add(peer)

    async def _drop_unused_peers(self) -> None:
        used = {each for header in self._headers.values() for each in header.route.endpoints}
        used.update(self._known, (self._address, self._forwarder))
        used.update(endpoint for endpoint, peer in self._peers.items() if peer.busy)
        dropped = [self._peers.pop(endpoint) for endpoint in self._peers.keys() - used]
        self._introduced &= set(self._peers.values())
        self._introduced_at = {e: at for e, at in self._introduced_at.items() if e in used}
        await asyncio.gather(*(peer.close() for peer in dropped))


async def _header_of(peer: Peer, journal: str) -> pb.Header:
    """A listing is never forwarded, so its header names the very broker that we reached."""
    request = pb.ListRequest(selector=naming(journal))
    call = peer.journals.List(request, metadata=peer.token(Capability.LIST, journal))
    with peer.guard(call, "cannot list journals"):
        async for response in call:
            return response.header
    return pb.Header()
