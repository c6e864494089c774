"""The byte-level client of a broker cluster."""

import builtins
import contextlib
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from typing import Self, TypeVar

import grpc

from gazette.errors import NotFound
from gazette.journal.appending import CHUNK_BYTES, SMALL_CHUNK_BYTES, append_once, validate_append
from gazette.journal.peer import Peer
from gazette.journal.reading import Chunk, Reader
from gazette.journal.retries import Retries, Setback, Stalls
from gazette.journal.routing import Router
from gazette.journal.statuses import raise_for_status
from gazette.protocol import broker_pb2 as pb
from gazette.protocol import extension_pb2
from gazette.protocol.durations import from_seconds
from gazette.protocol.labels import label_set
from gazette.protocol.selectors import parse_selector
from gazette.protocol.validation import strip_meta, validate, validate_journal_name
from gazette.rpc.security import Security

T = TypeVar("T")


class JournalClient:
    """Use it from one event loop. It connects on first use.

    Failures that may pass are retried for `patience` seconds, and then raise Unavailable. With
    None they are retried for ever, with warnings in the log.
    """

    def __init__(
        self,
        address: str,
        *,
        security: Security = Security(),
        zone: str = "",
        patience: float | None = 10.0,
    ) -> None:
        self.address = address
        self.stalls = Stalls()
        self._patience = patience
        self._router = Router(address, security, zone)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._router.close()

    async def list(
        self, selector: pb.LabelSelector | str
    ) -> builtins.list[pb.ListResponse.Journal]:
        return [*(await self.snapshot(selector)).journals]

    async def snapshot(self, selector: pb.LabelSelector | str) -> pb.ListResponse:
        """The selected journals, under the header of the broker that listed them."""
        request = pb.ListRequest(
            selector=parse_selector(selector) if isinstance(selector, str) else selector
        )
        validate(request)

        async def attempt(peer: Peer, what: str) -> pb.ListResponse:
            whole = pb.ListResponse()
            call = peer.journals.List(request)
            with peer.guard(call, what):
                async for page in call:
                    peer.heard()
                    raise_for_status(page.status, what)
                    whole.journals.extend(page.journals)
                    if not whole.HasField("header"):
                        whole.header.CopyFrom(page.header)
            if not whole.HasField("header"):
                raise Setback("the broker ended the listing early")
            return whole

        return await self._persist("list journals", attempt)

    async def get(self, journal: str) -> pb.ListResponse.Journal:
        validate_journal_name(journal)
        found = await self.list(pb.LabelSelector(include=label_set({"name": strip_meta(journal)})))
        if not found:
            raise NotFound(f"there is no journal {journal} at {self.address}; apply its spec first")
        return found[0]

    async def apply(self, changes: Sequence[pb.ApplyRequest.Change]) -> int:
        """Make all the changes or none, and return their revision.

        If a reply is lost, the retry can raise Conflict over our own change.
        """
        request = pb.ApplyRequest(changes=changes)
        validate(request)

        async def attempt(peer: Peer, what: str) -> int:
            call = peer.journals.Apply(request)
            with peer.guard(call, what):
                response = await call
            raise_for_status(response.status, what)
            return response.header.etcd.revision

        return await self._persist("apply journal specs", attempt)

    async def defaults(self) -> extension_pb2.DefaultsResponse:
        """What the cluster gives new journals. A Go broker has no defaults."""

        async def attempt(peer: Peer, what: str) -> extension_pb2.DefaultsResponse:
            call = peer.extension.Defaults(extension_pb2.DefaultsRequest())
            with peer.guard(call, what):
                if await call.code() == grpc.StatusCode.UNIMPLEMENTED:
                    return extension_pb2.DefaultsResponse()
                return await call

        return await self._persist("get the cluster's defaults", attempt)

    async def fragments(
        self, journal: str, *, signed_for: float = 0
    ) -> builtins.list[pb.FragmentsResponse._Fragment]:
        """The journal's index. Persisted fragments get URLs that last `signed_for` seconds."""
        request = pb.FragmentsRequest(
            journal=journal, signatureTTL=from_seconds(signed_for) if signed_for else None
        )
        validate(request)

        async def attempt(peer: Peer, what: str) -> pb.FragmentsResponse:
            call = peer.journals.ListFragments(request)
            with peer.guard(call, what):
                page = await call
            if page.status != pb.SUSPENDED:  # Only a journal without fragments answers so.
                raise_for_status(page.status, what)
            self._router.learn(journal, page.header)
            return page

        fragments: builtins.list[pb.FragmentsResponse._Fragment] = []
        while True:
            page = await self._persist(f"list the fragments of {journal}", attempt, journal)
            fragments.extend(page.fragments)
            if not page.next_page_token:
                return fragments
            request.next_page_token = page.next_page_token

    async def head(self, journal: str) -> int:
        """The offset at which the journal ends."""
        request = pb.ReadRequest(journal=journal, offset=-1, metadata_only=True)
        validate(request)

        async def attempt(peer: Peer, what: str) -> int:
            call = peer.journals.Read(request)
            with peer.guard(call, what, retry_unknown=True):
                responses = [response async for response in call]
            if not responses:
                raise Setback("the broker ended the read early")
            first = responses[0]
            if first.status == pb.SUSPENDED:
                return (await self.get(journal)).spec.suspend.offset
            if first.status != pb.OFFSET_NOT_YET_AVAILABLE:
                raise_for_status(first.status, what)
            self._router.learn(journal, first.header)
            return first.write_head

        return await self._persist(f"find the end of {journal}", attempt, journal)

    async def append(
        self,
        journal: str,
        content: bytes | Sequence[bytes] = b"",
        *,
        offset: int = 0,
        check_registers: pb.LabelSelector | None = None,
        union_registers: pb.LabelSet | None = None,
        subtract_registers: pb.LabelSet | None = None,
    ) -> pb.AppendResponse:
        """Append the content as one atomic piece, and return once it is durable.

        An attempt whose reply was lost may have committed. Its retry then appends the content
        again, or fails over an `offset` or registers that the first attempt moved.
        """
        request = pb.AppendRequest(
            journal=journal,
            offset=offset,
            check_registers=check_registers,
            union_registers=union_registers,
            subtract_registers=subtract_registers,
        )
        data = (
            bytes(content)
            if isinstance(content, bytes | bytearray | memoryview)
            else b"".join(content)
        )
        validate_append(request, data)
        chunk_sizes = iter([CHUNK_BYTES])

        async def attempt(peer: Peer, what: str) -> pb.AppendResponse:
            chunk_bytes = next(chunk_sizes, SMALL_CHUNK_BYTES)
            response = await append_once(peer, request, data, chunk_bytes, what)
            raise_for_status(response.status, what, response.store_health_error)
            self._router.learn(journal, response.header)
            return response

        return await self._persist(f"append to {journal}", attempt, journal, writing=True)

    async def read(
        self, journal: str, offset: int = 0, *, block: bool = False, end_offset: int = 0
    ) -> AsyncGenerator[Chunk, None]:
        """The bytes from `offset` (-1 is the head) to `end_offset`, or else to the head.

        With `block`, wait at the head for more. Close the generator to cancel its RPC.
        """
        request = pb.ReadRequest(journal=journal, offset=offset, block=block, end_offset=end_offset)
        validate(request)
        if offset == -1:
            # Fixed once, or a read that resumed would skip what was appended meanwhile.
            request.offset = await self.head(journal)
        what = self._failure(f"read {journal}")
        reader = Reader(self._router, request, what, self._retries(what, journal))
        async with contextlib.aclosing(reader.chunks()) as chunks:
            async for chunk in chunks:
                yield chunk

    def _failure(self, action: str) -> str:
        return f"cannot {action} through the broker at {self.address}"

    def _retries(self, what: str, journal: str) -> Retries:
        return Retries(what, self._patience, lambda text: self.stalls.note(journal, text))

    async def _persist(
        self,
        action: str,
        attempt: Callable[[Peer, str], Awaitable[T]],
        journal: str = "",
        *,
        writing: bool = False,
    ) -> T:
        what = self._failure(action)
        retries = self._retries(what, journal)
        while True:
            peer = self._router.peer_for(journal, writing=writing)
            try:
                return await attempt(peer, what)
            except Setback as setback:
                self._router.failed(journal, peer)
                await retries.wait_after(setback)
