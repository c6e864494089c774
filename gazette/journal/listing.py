"""Listings of journals, as one snapshot or a new one after each change, and of their fragments."""

import contextlib
from collections.abc import AsyncGenerator

from gazette.journal.peer import Peer
from gazette.journal.retries import Retries, Setback
from gazette.journal.routing import Router
from gazette.journal.statuses import raise_for_status
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.selectors import parse_selector
from gazette.protocol.validation import validate
from gazette.rpc.tokens import Capability


def list_request(selector: pb.LabelSelector | str, *, watch: bool = False) -> pb.ListRequest:
    parsed = parse_selector(selector) if isinstance(selector, str) else selector
    request = pb.ListRequest(selector=parsed, watch=watch)
    validate(request)
    return request


async def snapshots(
    peer: Peer, request: pb.ListRequest, what: str
) -> AsyncGenerator[pb.ListResponse, None]:
    """The pages of one RPC, put together. In a watch, a page without journals ends a snapshot."""
    metadata = peer.security.metadata(Capability.LIST, request.selector)
    call = peer.journals.List(request, metadata=metadata)
    whole: pb.ListResponse | None = None
    with peer.guard(call, what):
        async for page in call:
            peer.heard()
            raise_for_status(page.status, what)
            if whole is None:
                whole = page
            elif page.journals:
                whole.journals.extend(page.journals)
            elif request.watch:
                yield whole
                whole = None
    if request.watch or whole is None:
        raise Setback("the broker ended the listing early")
    yield whole


async def snapshot(request: pb.ListRequest, peer: Peer, what: str) -> pb.ListResponse:
    (whole,) = [each async for each in snapshots(peer, request, what)]
    return whole


async def watch(
    router: Router, request: pb.ListRequest, what: str, retries: Retries
) -> AsyncGenerator[pb.ListResponse, None]:
    # We drop repeats ourselves. With `watch_resume`, a broker would stay silent until the next
    # change, and we could not tell that an outage is over.
    last: pb.ListResponse | None = None
    while True:
        peer = router.peer_for("", writing=False)
        try:
            async with contextlib.aclosing(snapshots(peer, request, what)) as stream:
                async for snapshot in stream:
                    retries.made_progress()
                    if last is None or _is_news(snapshot, last):
                        last = pb.ListResponse()
                        last.CopyFrom(snapshot)
                        yield snapshot
        except Setback as setback:
            router.failed("", peer, setback)
            await retries.wait_after(setback)


async def fragment_page(
    router: Router, request: pb.FragmentsRequest, peer: Peer, what: str
) -> pb.FragmentsResponse:
    metadata = peer.token(Capability.READ, request.journal)
    call = peer.journals.ListFragments(request, metadata=metadata)
    with peer.guard(call, what):
        page = await call
    if page.status != pb.SUSPENDED:  # Only a journal without fragments answers so.
        raise_for_status(page.status, what, page.cause)
    router.learn(request.journal, page.header)
    return page


def _is_news(snapshot: pb.ListResponse, last: pb.ListResponse) -> bool:
    now, then = snapshot.header.etcd, last.header.etcd
    if now.cluster_id == then.cluster_id and now.revision < then.revision:
        return False  # This broker has yet to see what another has shown us.
    return _versions(snapshot) != _versions(last)


def _versions(snapshot: pb.ListResponse) -> list[tuple[str, int]]:
    return [(journal.spec.name, journal.mod_revision) for journal in snapshot.journals]
