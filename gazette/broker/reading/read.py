"""Read and ListFragments: a journal's committed bytes, from spools and blob stores."""

import time
from collections import defaultdict
from collections.abc import AsyncGenerator
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, closing
from typing import NamedTuple

from gazette.broker import metrics, proxy
from gazette.broker.access import until_expiry
from gazette.broker.append import rules
from gazette.broker.reading import gaps
from gazette.broker.reading.heads import awaited_brokers, confirm_head
from gazette.broker.reading.signing import Signer
from gazette.broker.reading.stored_reads import StoredReads
from gazette.broker.replica import JournalReplica
from gazette.broker.resolver import Resolution, Resolver
from gazette.broker.spool.files import INLINE_BYTES, SpoolFile, on_disk_thread
from gazette.broker.spool.storage import Storage
from gazette.errors import Unavailable
from gazette.fragment.codecs import CHUNK_SIZE
from gazette.fragment.names import Fragment
from gazette.fragment.resets import is_reset_gap
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.durations import to_seconds
from gazette.protocol.validation import strip_meta
from gazette.rpc.tokens import Claims

DEFAULT_PAGE = 1000


class Chunk(NamedTuple):
    offset: int
    content: bytes


class Reader:
    def __init__(self, resolver: Resolver, storage: Storage) -> None:
        self._resolver = resolver
        self._storage = storage
        self._signer = Signer(storage)
        # For each bucket, so that one that hangs holds up no reader of another.
        self._threads: dict[str, ThreadPoolExecutor] = defaultdict(
            lambda: ThreadPoolExecutor(8, "gazette-read")
        )

    def close(self) -> None:
        for threads in self._threads.values():
            threads.shutdown(wait=False, cancel_futures=True)

    def read(
        self, request: pb.ReadRequest, claims: Claims
    ) -> AsyncGenerator[pb.ReadResponse | Chunk, None]:
        """Yield metadata and then that fragment's content, over and over."""
        return until_expiry(claims, self._read(request, claims), is_finite=not request.block)

    async def _read(
        self, request: pb.ReadRequest, claims: Claims
    ) -> AsyncGenerator[pb.ReadResponse | Chunk, None]:
        found = await self._resolver.resolve(request, claims, request.min_etcd_revision)
        if is_exact := _needs_head(request, found):
            journal = strip_meta(request.journal)
            found = await confirm_head(self._resolver, journal, claims, request.end_offset)
        if status := _refusal(found, request.do_not_proxy):
            # A fully suspended journal has no index, and a reader's token may not show its spec.
            head = found.spec.suspend.offset if status == pb.SUSPENDED else 0
            cause = self._resolver.explain(status, found.spec.name)
            yield pb.ReadResponse(status=status, header=found.header, write_head=head, cause=cause)
        elif found.local is None:
            async with aclosing(proxy.read(self._resolver, found.header, request)) as responses:
                async for response in responses:
                    content = response.content
                    yield Chunk(response.offset, content) if content else response
        else:
            replica, limit = found.local.replica, request.end_offset or 2**63
            with closing(StoredReads(self._threads, self._storage, replica, limit)) as stored:
                parts = self._read_here(replica, stored, found.header, request, is_exact)
                async with aclosing(parts):
                    async for part in parts:
                        yield part

    async def list_fragments(
        self, request: pb.FragmentsRequest, claims: Claims
    ) -> pb.FragmentsResponse:
        found = await self._resolver.resolve(request, claims)
        if not request.held_only:
            found = await confirm_head(self._resolver, strip_meta(request.journal), claims)
        if status := _refusal(found, request.do_not_proxy):
            cause = self._resolver.explain(status, found.spec.name)
            return pb.FragmentsResponse(status=status, header=found.header, cause=cause)
        if found.local is None:
            return await proxy.list_fragments(self._resolver, found.header, request)
        replica = found.local.replica
        await replica.first_listing()
        _check_listed(replica)
        fragments = replica.index.fragments
        if not request.held_only:
            fragments = await gaps.all_fragments(self._resolver, replica, not request.may_end_short)
        response = pb.FragmentsResponse(header=found.header)
        page: list[Fragment] = []
        for fragment in fragments.beginning_from(request.next_page_token):
            if len(page) == (request.page_limit or DEFAULT_PAGE):
                response.next_page_token = fragment.begin
                break
            if _is_in_period(fragment, request.begin_mod_time, request.end_mod_time):
                page.append(fragment)
        urls = await self._signer.urls(page, to_seconds(request.signatureTTL))
        for fragment, url in zip(page, urls, strict=True):
            response.fragments.add(spec=fragment.to_proto(), signed_url=url)
        return response

    async def _read_here(
        self,
        replica: JournalReplica,
        stored: StoredReads,
        header: pb.Header | None,
        request: pb.ReadRequest,
        is_exact: bool,
    ) -> AsyncGenerator[pb.ReadResponse | Chunk, None]:
        await replica.first_listing()
        awaited = await awaited_brokers(self._resolver, replica) if is_exact else ()
        offset = replica.write_head if request.offset == -1 else request.offset
        limit = request.end_offset or 2**63
        while not replica.is_closed:
            offset, fragment, lender = await self._locate(replica, request, offset)
            head = replica.write_head
            response = pb.ReadResponse(
                header=header, offset=offset, write_head=head, exact_head=is_exact, awaited=awaited
            )
            if fragment is None:
                _check_listed(replica)
                if offset < head:
                    replica.listing_wanted.set()  # A peer may have uploaded these bytes by now.
                if request.block:
                    await replica.more_to_read()
                    continue
                response.status = pb.OFFSET_NOT_YET_AVAILABLE
                yield response
                # For a caller that took that status for the end, without a look at the head.
                if offset < min(head, limit) and replica.index.fragments and not request.held_only:
                    raise gaps.missing(replica, offset, head)
                return
            end = min(fragment.end, limit, head)
            fragment.fill(response.fragment)
            if lender:
                chunks = self._from_peer(lender, offset, end)
            elif fragment.store:
                chunks = self._from_store(stored, fragment, offset, end)
                needs_url = request.do_not_proxy and not request.metadata_only
                response.fragment_url = await self._signer.read_url(fragment, is_needed=needs_url)
                response.verified = True
            else:
                chunks = self._from_spool(replica.index.file_of(fragment), fragment, offset, end)
            yield response
            if (
                request.metadata_only
                or offset >= limit
                or (fragment.store and request.do_not_proxy)
            ):
                return
            async with aclosing(chunks):
                async for chunk in chunks:
                    metrics.READ_BYTES.inc(len(chunk.content))
                    yield chunk
            if end == limit:
                return
            offset, header = end, None
        if not request.block:
            raise Unavailable(f"journal {replica.journal} left this broker during the read")

    async def _locate(
        self, replica: JournalReplica, request: pb.ReadRequest, offset: int
    ) -> tuple[int, Fragment | None, gaps.PeerSpool | None]:
        """Where a read goes on, from which fragment, and from which peer if not from here."""
        index, since = replica.index, request.begin_mod_time
        if offset < replica.unsure_below and not request.held_only:
            # Past fragments that are too old to be wanted.
            while (old := index.fragments.at_or_after(offset)) and old.begin <= offset:
                if not old.store or old.mod_time >= since:
                    break
                offset = old.end
            if lender := await gaps.find(self._resolver, replica, offset):
                if lender.fragment.begin <= offset:
                    return offset, lender.fragment, lender
                if index.find(offset, time.time(), since)[0] > lender.fragment.begin:
                    return offset, None, None  # A jump would take us over the peer's bytes.
        offset, fragment = index.find(offset, time.time(), since)
        if not index.fragments.at_or_after(offset) and is_reset_gap(offset, replica.write_head):
            offset = replica.write_head
        return offset, fragment, None

    async def _from_peer(
        self, lender: gaps.PeerSpool, offset: int, end: int
    ) -> AsyncGenerator[Chunk, None]:
        async with aclosing(gaps.read(self._resolver, lender, offset, end)) as responses:
            async for response in responses:
                yield Chunk(response.offset, response.content)

    async def _from_spool(
        self, file: SpoolFile, fragment: Fragment, begin: int, end: int
    ) -> AsyncGenerator[Chunk, None]:
        for offset in range(begin, end, CHUNK_SIZE):
            position, size = offset - fragment.begin, min(CHUNK_SIZE, end - offset)
            if size <= INLINE_BYTES:
                yield Chunk(offset, file.read(position, size))
            else:
                yield Chunk(offset, await on_disk_thread(file.read, position, size))

    async def _from_store(
        self, stored: StoredReads, fragment: Fragment, begin: int, end: int
    ) -> AsyncGenerator[Chunk, None]:
        async with aclosing(stored.read(fragment, begin, end)) as pieces:
            async for offset, content in pieces:
                yield Chunk(offset, content)


def _needs_head(request: pb.ReadRequest, found: Resolution) -> bool:
    """Whether the read begins at the head, or may end there."""
    if request.held_only:
        return False
    head = found.local.replica.write_head if found.local else 0
    return request.offset == -1 or not (request.block or 0 < request.end_offset <= head)


def _refusal(found: Resolution, do_not_proxy: bool) -> pb.Status.ValueType:
    if found.status != pb.OK:
        return found.status
    if not found.header.route.members:
        return pb.INSUFFICIENT_JOURNAL_BROKERS
    if found.local is None and do_not_proxy:
        return pb.NOT_JOURNAL_BROKER
    return pb.OK if rules.is_readable(found.spec) else pb.NOT_ALLOWED


def _check_listed(replica: JournalReplica) -> None:
    """Without a listing, we cannot tell bytes that are stored from bytes not yet written."""
    if not replica.is_listed:
        cause = replica.listing_error or "it has left this broker"
        raise Unavailable(f"cannot list the fragments of journal {replica.journal}: {cause}")


def _is_in_period(fragment: Fragment, begin: int, end: int) -> bool:
    if not fragment.store:
        return not end
    return begin <= fragment.mod_time and (not end or fragment.mod_time <= end)
