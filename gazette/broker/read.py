"""Read and ListFragments: a journal's committed bytes, from spools and blob stores."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncGenerator
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from typing import NamedTuple

from gazette.broker import metrics, proxy
from gazette.broker.access import until_expiry
from gazette.broker.append import rules
from gazette.broker.replica import JournalReplica
from gazette.broker.resolver import Resolution, Resolver
from gazette.broker.spool.files import INLINE_BYTES, SpoolFile, on_disk_thread
from gazette.broker.spool.storage import Storage
from gazette.errors import DataError, Unavailable
from gazette.fragment.codecs import CHUNK_SIZE
from gazette.fragment.names import Fragment
from gazette.fragment.stores import read_any_copy
from gazette.fragment.urls import service_of
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.durations import to_seconds
from gazette.rpc.tokens import Claims

READ_URL_SECONDS = 60.0
DEFAULT_PAGE = 1000


class Chunk(NamedTuple):
    offset: int
    content: bytes


class Reader:
    def __init__(self, resolver: Resolver, storage: Storage) -> None:
        self._resolver = resolver
        self._storage = storage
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
        return until_expiry(claims, self._read(request, claims))

    async def _read(
        self, request: pb.ReadRequest, claims: Claims
    ) -> AsyncGenerator[pb.ReadResponse | Chunk, None]:
        found = await self._resolver.resolve(request, claims, request.min_etcd_revision)
        if status := _refusal(found, request.do_not_proxy):
            yield pb.ReadResponse(status=status, header=found.header)
        elif found.local is None:
            async with aclosing(proxy.read(self._resolver, found.header, request)) as responses:
                async for response in responses:
                    content = response.content
                    yield Chunk(response.offset, content) if content else response
        else:
            async with aclosing(self._read_here(found.local.replica, found, request)) as parts:
                async for part in parts:
                    yield part

    async def list_fragments(
        self, request: pb.FragmentsRequest, claims: Claims
    ) -> pb.FragmentsResponse:
        found = await self._resolver.resolve(request, claims)
        if status := _refusal(found, request.do_not_proxy):
            return pb.FragmentsResponse(status=status, header=found.header)
        if found.local is None:
            return await proxy.list_fragments(self._resolver, found.header, request)
        replica = found.local.replica
        await replica.first_listing()
        _check_listed(replica)
        response = pb.FragmentsResponse(header=found.header)
        page: list[Fragment] = []
        for fragment in replica.index.fragments.beginning_from(request.next_page_token):
            if len(page) == (request.page_limit or DEFAULT_PAGE):
                response.next_page_token = fragment.begin
                break
            if _is_in_period(fragment, request.begin_mod_time, request.end_mod_time):
                page.append(fragment)
        urls = await self._urls(page, to_seconds(request.signatureTTL))
        for fragment, url in zip(page, urls, strict=True):
            response.fragments.add(spec=fragment.to_proto(), signed_url=url)
        return response

    async def _read_here(
        self, replica: JournalReplica, found: Resolution, request: pb.ReadRequest
    ) -> AsyncGenerator[pb.ReadResponse | Chunk, None]:
        await replica.first_listing()
        header: pb.Header | None = found.header
        offset = replica.write_head if request.offset == -1 else request.offset
        limit = request.end_offset or 2**63
        while not replica.is_closed:
            offset, fragment = replica.index.find(offset, time.time(), request.begin_mod_time)
            if fragment is None:
                _check_listed(replica)
                if offset < replica.write_head:
                    replica.listing_wanted.set()  # A peer may have uploaded these bytes by now.
                if request.block:
                    await replica.next_change()
                    continue
                status, head = pb.OFFSET_NOT_YET_AVAILABLE, replica.write_head
                yield pb.ReadResponse(status=status, header=header, offset=offset, write_head=head)
                return
            end = min(fragment.end, limit)
            url = ""
            if fragment.store:
                chunks = self._from_store(replica, fragment, offset, end)
                (url,) = await self._urls([fragment], READ_URL_SECONDS)
            else:
                chunks = self._from_spool(replica.index.file_of(fragment), fragment, offset, end)
            yield pb.ReadResponse(
                header=header,
                offset=offset,
                write_head=replica.write_head,
                fragment=fragment.to_proto(),
                fragment_url=url,
                verified=bool(fragment.store),
            )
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
        self, replica: JournalReplica, fragment: Fragment, offset: int, end: int
    ) -> AsyncGenerator[Chunk, None]:
        chunks = read_any_copy(self._storage.open, replica.index.copies_of(fragment), offset, end)
        threads = self._threads[service_of(fragment.store)]
        decoding = threads.submit(next, chunks, b"")
        try:
            while offset < end:
                content = await asyncio.wrap_future(decoding)
                if offset + len(content) < end:  # Decode the next while this one is sent.
                    decoding = threads.submit(next, chunks, b"")
                yield Chunk(offset, content)
                offset += len(content)
        except DataError:
            replica.listing_wanted.set()  # It may have been pruned, and then reads jump over it.
            raise
        finally:
            decoding.add_done_callback(lambda _: chunks.close())

    async def _urls(self, fragments: list[Fragment], seconds: float) -> list[str]:
        def sign(fragment: Fragment) -> str:
            return fragment.store and self._storage.open(fragment.store).signed_url(
                fragment.path, seconds
            )

        if not seconds:
            return [""] * len(fragments)
        return await self._storage.run(lambda: [sign(fragment) for fragment in fragments])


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
