"""The byte-level client of a broker cluster."""

import builtins
import contextlib
import os
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Sequence
from functools import partial
from typing import Self, TypeVar

import grpc

from gazette.errors import Conflict, DataError, NotFound, Unauthorized, Unavailable
from gazette.fragment.resets import Gap, gaps_between
from gazette.journal import appending, listing, ranges
from gazette.journal.direct import DirectReads
from gazette.journal.gaps import Lost, gone
from gazette.journal.heads import Heads
from gazette.journal.peer import Peer, naming
from gazette.journal.reading import Chunk, Reader, Sources
from gazette.journal.replicas import Replicas
from gazette.journal.retries import Retries, Setback, Stalls
from gazette.journal.routing import MAX_ROUTES, Router
from gazette.journal.statuses import UncertainHead, raise_for_status
from gazette.protocol import broker_pb2 as pb
from gazette.protocol import extension_pb2
from gazette.protocol.durations import from_seconds
from gazette.protocol.validation import validate, validate_journal_name
from gazette.rpc.security import Security
from gazette.rpc.tokens import Capability

_RESET_ATTEMPTS = 5

T = TypeVar("T")


class JournalClient:
    """Use it from one event loop. It connects on first use.

    Failures that may pass are retried for `patience` seconds, and then raise Unavailable. With
    None they are retried for ever, with warnings in the log.

    With `direct_reads`, persisted fragments come from their store. Those of a `file:///` store
    need `file_root`, the brokers' folder as it is mounted here, which implies `direct_reads`.
    """

    def __init__(
        self,
        address: str,
        *,
        security: Security = Security(),
        zone: str = "",
        patience: float | None = 10.0,
        direct_reads: bool = False,
        file_root: str | os.PathLike[str] | None = None,
        max_routes: int = MAX_ROUTES,
    ) -> None:
        self.address = address
        self.stalls = Stalls()
        self.placings: dict[str, appending.Placing] = {}
        self._patience = patience
        self._router = Router(address, security, zone, max_routes)
        replicas = Replicas(self._router)
        self._heads = Heads(self._router, replicas)
        direct = DirectReads(file_root or None) if direct_reads or file_root else None
        self._sources = Sources(self._router, replicas, self._heads, direct)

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
        request = listing.list_request(selector)
        return await self._persist("list journals", partial(listing.snapshot, request))

    def watch(self, selector: pb.LabelSelector | str) -> AsyncGenerator[pb.ListResponse, None]:
        """A snapshot now, and another whenever a selected spec comes, changes or goes."""
        request, what = listing.list_request(selector, watch=True), self._failure("watch journals")
        return listing.watch(self._router, request, what, self._retries(what, ""))

    async def get(self, journal: str) -> pb.ListResponse.Journal:
        validate_journal_name(journal)
        found = await self.list(naming(journal))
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
            call = peer.journals.Apply(request, metadata=peer.token(Capability.APPLY))
            with peer.guard(call, what):
                response = await call
            raise_for_status(response.status, what)
            return response.header.etcd.revision

        return await self._persist("apply journal specs", attempt)

    async def defaults(self) -> extension_pb2.DefaultsResponse:
        """What the cluster gives new journals. A Go broker has no defaults."""

        async def attempt(peer: Peer, what: str) -> extension_pb2.DefaultsResponse:
            request = extension_pb2.DefaultsRequest()
            call = peer.extension.Defaults(request, metadata=peer.token(Capability.LIST))
            with peer.guard(call, what):
                if await call.code() == grpc.StatusCode.UNIMPLEMENTED:
                    return extension_pb2.DefaultsResponse()
                return await call

        return await self._persist("get the cluster's defaults", attempt)

    async def fragments(
        self,
        journal: str,
        *,
        signed_for: float = 0,
        begin_mod_time: int = 0,
        end_mod_time: int = 0,
        may_end_short: bool = False,
    ) -> builtins.list[pb.FragmentsResponse._Fragment]:
        """The journal's index. Persisted fragments get URLs that last `signed_for` seconds.

        If the journal's last bytes are missing, it waits for them unless it `may_end_short`.
        """
        request = pb.FragmentsRequest(
            journal=journal,
            signatureTTL=from_seconds(signed_for) if signed_for else None,
            begin_mod_time=begin_mod_time,
            end_mod_time=end_mod_time,
            may_end_short=may_end_short,
        )
        validate(request)
        attempt = partial(listing.fragment_page, self._router, request)
        fragments: builtins.list[pb.FragmentsResponse._Fragment] = []
        while True:
            page = await self._persist(f"list the fragments of {journal}", attempt, journal)
            fragments.extend(page.fragments)
            if not page.next_page_token:
                return fragments
            request.next_page_token = page.next_page_token

    async def gaps(self, journal: str) -> builtins.list[Gap]:
        """The ranges below the head that no fragment holds, in order."""
        head = await self.head(journal)  # First, so that the listing reaches at least as far.
        listed = await self.fragments(journal, may_end_short=True)
        return gaps_between(((each.spec.begin, each.spec.end) for each in listed), head)

    async def head(self, journal: str, *, expected: int = 0, whole: bool = False) -> int:
        """Where the journal ends, which is past every append that has been acknowledged.

        A journal that has lost all its brokers ends with its store, until one of them uploads
        more. While that may happen, an end before the `expected` one raises UncertainHead. So
        does any end if the caller needs the `whole` journal.
        """
        validate_journal_name(journal)

        async def attempt(peer: Peer, what: str) -> int:
            return await self._heads.find(peer, journal, what, whole=whole)

        head = await self._persist(f"find the end of {journal}", attempt, journal)
        if head < expected:
            with contextlib.suppress(Unauthorized):
                return (await self.append(journal)).commit.end
        return head

    async def append(
        self,
        journal: str,
        content: bytes | Sequence[bytes] = b"",
        *,
        offset: int = 0,
        check_registers: pb.LabelSelector | None = None,
        union_registers: pb.LabelSet | None = None,
        subtract_registers: pb.LabelSet | None = None,
        suspend: "pb.AppendRequest.Suspend.ValueType" = pb.AppendRequest.SUSPEND_RESUME,
        writer: appending.Writer | None = None,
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
            suspend=suspend,
        )
        data = (
            bytes(content)
            if isinstance(content, bytes | bytearray | memoryview)
            else b"".join(content)
        )
        appending.validate_append(request, bool(data))
        return await self._append(request, data, writer)

    async def append_stream(
        self,
        journal: str,
        pieces: AsyncIterable[bytes],
        *,
        offset: int = 0,
        check_registers: pb.LabelSelector | None = None,
    ) -> pb.AppendResponse:
        """As append(), for content of any size. If `pieces` raises, nothing is appended.

        It is first gathered in a temporary file, so a slow source holds up no other writer.
        """
        request = pb.AppendRequest(journal=journal, offset=offset, check_registers=check_registers)
        appending.validate_append(request, True)
        with contextlib.closing(appending.Staged()) as staged:
            await staged.fill(pieces)
            return await self._append(request, staged, None)

    async def suspend(self, journal: str, *, force: bool = False) -> bool:
        """Suspend a journal that is idle and flushed, or with `force` any. True if it now is."""
        response = await self.append(journal, suspend=appending.SUSPENDING[force])
        return response.status == pb.SUSPENDED

    async def is_waiting(self, journal: str) -> bool:
        """Whether it refuses appends for want of its brokers, so that its head may be reset."""
        try:
            await self.append(journal, suspend=pb.AppendRequest.SUSPEND_NO_RESUME)
        except UncertainHead:
            return True
        except Conflict:  # It is suspended, at a known offset.
            pass
        return False

    async def reset_head(self, journal: str) -> int:
        """Let appends go on, past a gap that covers whatever was lost, and return from where.

        Only for a journal whose brokers were all lost, and of which none can return. Go's brokers
        and those of the first release leave no gap, and so use the lost offsets again.
        """
        keep = pb.AppendRequest.SUSPEND_KEEP
        for _ in range(_RESET_ATTEMPTS):
            head = await self.head(journal)
            with contextlib.suppress(Conflict, DataError):  # The latter if the head seemed to be 0.
                reset = await self.append(journal, offset=head, suspend=keep)
                return max(head, reset.commit.end)
            try:  # Writers may have moved the head, which is well; or a new listing of the store.
                return (await self.append(journal, suspend=keep)).commit.end
            except Conflict:  # It is fully suspended, and resumes at a known offset.
                return head
            except DataError:
                continue
        raise Conflict(f"the fragments of {journal} keep growing, so a broker still holds it")

    async def store_health(self, url: str, *, check_delete_prefix: str | None = None) -> None:
        """Raise Unavailable, with the cause, unless the broker finds the store healthy.

        With a prefix, even an empty one, it also writes and deletes a probe there.
        """
        request = pb.FragmentStoreHealthRequest(
            fragment_store=url,
            check_delete=check_delete_prefix is not None,
            check_delete_prefix=check_delete_prefix or "",
        )
        validate(request)

        async def attempt(peer: Peer, what: str) -> None:
            call = peer.journals.FragmentStoreHealth(request, metadata=peer.token(Capability.READ))
            with peer.guard(call, what):
                response = await call
            if response.status == pb.FRAGMENT_STORE_UNHEALTHY:
                raise Unavailable(f"the store {url} is unhealthy: {response.store_health_error}")
            raise_for_status(response.status, what)

        await self._persist(f"check the store {url}", attempt)

    async def read(
        self,
        journal: str,
        offset: int = 0,
        *,
        block: bool = False,
        end_offset: int = 0,
        begin_mod_time: int = 0,
    ) -> AsyncGenerator[Chunk, None]:
        """The bytes from `offset` (-1 is the head) to `end_offset`, or else to the head.

        With `block`, wait at the head for more. Fragments persisted before the Unix time
        `begin_mod_time` are passed over. Close the generator to cancel its RPC. It jumps over
        bytes that are gone, so a caller that needs them all wants read_range().
        """
        request = pb.ReadRequest(
            journal=journal,
            offset=offset,
            block=block,
            end_offset=end_offset,
            begin_mod_time=begin_mod_time,
        )
        validate(request)
        if offset == -1:
            # Fixed once, or a read that resumed would skip what was appended meanwhile.
            request.offset = await self.head(journal)
        what = self._failure(f"read {journal}")
        reader = Reader(self._sources, request, what, self._retries(what, journal))
        async with contextlib.aclosing(reader.chunks()) as chunks:
            async for chunk in chunks:
                yield chunk

    def read_range(
        self,
        journal: str,
        begin: int | None,
        end: int | None,
        *,
        allow_gaps: bool = False,
        lost: Lost = gone,
        begin_mod_time: int = 0,
        skip: Sequence[Gap] = (),
    ) -> AsyncGenerator[Chunk, None]:
        """Every byte from `begin` to `end`, or else a DataError that names those which are gone.

        Without `begin`, it starts at the oldest byte that is left, and passes the resets of the
        head that came before it. Without `end`, it follows the journal for ever. `lost` words the
        error. With `allow_gaps`, and over the ranges to `skip`, the chunks' offsets jump.
        """

        def read(offset: int, stop: int | None) -> AsyncGenerator[Chunk, None]:
            return self.read(
                journal,
                offset,
                block=stop is None,
                end_offset=stop or 0,
                begin_mod_time=begin_mod_time,
            )

        return ranges.read_range(read, journal, begin, end, None if allow_gaps else lost, skip)

    async def _append(
        self,
        request: pb.AppendRequest,
        content: bytes | appending.Staged,
        writer: appending.Writer | None,
    ) -> pb.AppendResponse:
        journal, chunk_sizes = request.journal, iter([appending.CHUNK_BYTES])

        async def attempt(peer: Peer, what: str) -> pb.AppendResponse:
            if writer is not None:
                writer.stamp(request)
            if placing := self.placings.get(journal):
                request.partitions, request.create_revision = placing[:2]
            chunk_bytes = next(chunk_sizes, appending.SMALL_CHUNK_BYTES)
            response = await appending.append_once(peer, request, content, chunk_bytes, what)
            if placing and response.status == pb.ETCD_TRANSACTION_FAILED:
                await placing.renew(self)
                raise Setback("the journal has been made again")
            appending.check_response(request, response, what)
            if response.status == pb.OK:
                self._router.learn(journal, response.header)
            return response

        return await self._persist(f"append to {journal}", attempt, journal, writing=True)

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
                result = await attempt(peer, what)
                retries.made_progress()
                return result
            except Setback as setback:
                self._router.failed(journal, peer, setback)
                await retries.wait_after(setback)
