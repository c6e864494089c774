"""Reads a journal's bytes over as many Read RPCs as it takes."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Callable
from typing import NamedTuple

from gazette.errors import InvariantError, Unauthorized, Unavailable
from gazette.journal import gaps
from gazette.journal.direct import DirectReads
from gazette.journal.heads import Heads, waiting
from gazette.journal.peer import Peer
from gazette.journal.replicas import Answer, Replicas
from gazette.journal.retries import Retries, Setback
from gazette.journal.routing import Router
from gazette.journal.statuses import raise_for_status
from gazette.journal.stored import StoredFragments
from gazette.protocol import broker_pb2 as pb

RECHECK_SECONDS = 15.0
_SUSPENDED_POLL_SECONDS = 1.0
_REOPEN_SECONDS = 0.02


class Chunk(NamedTuple):
    """Bytes of a journal. An offset above the expected one means that those between are gone.

    `data` is empty only where such a jump reaches the head, or the end of the range asked for.
    `fragment_end` is where the fragment that held the bytes ended, when they were read.
    """

    offset: int
    data: bytes
    write_head: int
    fragment_end: int = 0


class Sources(NamedTuple):
    """What the readers of one client share."""

    router: Router
    replicas: Replicas
    heads: Heads
    direct: DirectReads | None


class Reader:
    """A blocking RPC says nothing until there is content, even if the journal has a hole.

    So we block only once a plain read has shown that we are at the head, and look again after a
    long silence. That also tells an outage that is over from one that goes on.

    One replica's word is never enough to pass over bytes, nor to end before the exact head.
    """

    def __init__(
        self, sources: Sources, request: pb.ReadRequest, what: str, retries: Retries
    ) -> None:
        self._router, self._replicas, self._heads, direct = sources
        self._stored = StoredFragments(direct, what)
        self._journal = request.journal
        self._offset = request.offset
        self._end = request.end_offset
        self._follow = request.block
        self._begin_mod_time = request.begin_mod_time
        self._what = what
        self._retries = retries
        self._at_head = False
        self._suspended = False
        self._head: int | None = None  # The exact one, once a read that does not block needs it.
        self._header = pb.Header()
        self._holder: Peer | None = None  # Of bytes that the broker of our choice lacks.
        self._described = pb.ReadResponse()  # The broker's word on the fragment being read.
        self._needs_broker = False  # Whether asking has met a fragment that comes in the stream.

    async def chunks(self) -> AsyncGenerator[Chunk, None]:
        peer: Peer | None = None
        while not self._finished():
            if peer is not None and not peer.closed and self._is_fetched():
                source = self._read_stored(peer)  # Only the one that described it surely has it.
            else:
                source = self._read_broker(peer := self._choose_peer())
            try:
                async with contextlib.aclosing(source) as chunks:
                    async for chunk in chunks:
                        yield chunk
            except Setback as setback:
                self._described, self._holder = pb.ReadResponse(), None  # Its URL will not last.
                await self._wait_after(setback, peer)

    def _choose_peer(self) -> Peer:
        if self._holder is not None and (self._at_head or self._holder.closed):
            self._holder = None
        return self._holder or self._router.peer_for(self._journal, writing=False)

    async def _wait_after(self, setback: Setback, peer: Peer) -> None:
        if not isinstance(setback, gaps.Hole):
            self._router.failed(self._journal, peer, setback)
            return await self._retries.wait_after(setback)
        try:
            await self._retries.wait_after(setback)
        except Unavailable as error:
            gap = gaps.UnfilledGap(str(error))
            gap.end = setback.end
            raise gap from None

    def _finished(self) -> bool:
        return 0 < self._end <= self._offset or (self._at_head and not self._follow)

    async def _read_stored(self, peer: Peer) -> AsyncGenerator[Chunk, None]:
        described = self._described
        offset = max(self._offset, described.offset)
        end = min(described.fragment.end, self._end or described.fragment.end)
        async with contextlib.aclosing(self._stored.read(peer, described, offset, end)) as pieces:
            async for piece in pieces:
                yield self._accept(offset, piece)
                offset = self._offset

    def _is_fetched(self) -> bool:
        return self._stored.fetches(self._described, self._offset)

    async def _read_broker(self, peer: Peer) -> AsyncGenerator[Chunk, None]:
        block, self._at_head = self._at_head, False
        # Asking first spares the broker from opening a fragment that we will fetch ourselves.
        may_fetch = self._stored.may_fetch_after(self._described)
        only_ask = may_fetch and not block and not self._needs_broker
        self._needs_broker = False
        request = pb.ReadRequest(
            journal=self._journal,
            offset=self._offset,
            end_offset=self._end,
            block=block,
            metadata_only=only_ask,
            begin_mod_time=self._begin_mod_time,
        )
        call = await peer.read(request)
        silence = _Silence(call.cancel) if block else None
        refusal: pb.ReadResponse | None = None
        try:
            with peer.guard(call, self._what, retry_unknown=True):
                while isinstance(encoded := await call.read(), bytes):
                    response = pb.ReadResponse.FromString(encoded)
                    peer.heard(call)
                    if silence is not None:
                        silence.broken = True
                    if data := response.content:
                        offset = response.offset
                        del encoded, response  # Two more copies, held while our reader is busy.
                        yield self._accept(offset, data)
                        continue
                    if response.HasField("header"):
                        self._header = response.header
                        self._router.learn(self._journal, response.header)
                    if response.status != pb.OK:
                        refusal = response
                        break
                    if response.offset > self._offset and await self._finds_skipped(response):
                        return
                    self._described, self._suspended = response, False
                    if self._offset < self._end <= response.offset:
                        yield self._accept(self._end, b"")
                    elif self._is_fetched():
                        return
                    elif only_ask:
                        self._needs_broker = True
                        return
        except Setback:
            if silence is None or not silence.too_long:
                raise
        finally:
            if silence is not None:
                silence.stop()
        if refusal is not None:
            if jump := await self._on_refusal(peer, refusal):
                yield jump
        elif silence is not None and silence.too_long:
            return
        # A broker that shuts down or loses the journal ends the stream cleanly.
        elif block and not self._finished():
            await asyncio.sleep(_REOPEN_SECONDS)
        elif not self._finished():
            raise Setback(f"the broker ended the read at offset {self._offset}")

    def _accept(self, offset: int, data: bytes) -> Chunk:
        if offset < self._offset:
            raise InvariantError(f"{self._what}: sent offset {offset} after {self._offset}")
        self._offset = offset + len(data)
        self._retries.made_progress()
        head, fragment_end = self._described.write_head, self._described.fragment.end
        return Chunk(offset, data, max(head, self._offset), max(fragment_end, self._offset))

    def _jump(self, offset: int) -> Chunk | None:
        offset = min(offset, self._end or offset)
        return self._accept(offset, b"") if offset > self._offset else None

    async def _on_refusal(self, peer: Peer, response: pb.ReadResponse) -> Chunk | None:
        if response.status == pb.SUSPENDED:
            return await self._on_suspension(peer, response.write_head)
        if response.status != pb.OFFSET_NOT_YET_AVAILABLE:
            raise_for_status(response.status, self._what, response.cause)
        self._described, self._suspended = response, False
        if jump := self._jump(response.offset):  # Over fragments older than begin_mod_time.
            return jump
        head = response.write_head
        if self._offset >= head and not self._follow:
            if response.awaited and self._end:  # The rest of the range may be on a late disk.
                raise waiting(self._what, response)
            if self._head is None:
                self._head = await self._heads.confirm(
                    peer, self._journal, self._header, response, self._what
                )
            head = self._head
        if self._offset < head:
            await self._seek_missing(peer, head)
        else:
            self._at_head = True
            self._retries.made_progress()
        return None

    async def _finds_skipped(self, response: pb.ReadResponse) -> bool:
        """A broker jumps by its own index and clock, and may lack what another replica has."""
        if response.verified:
            return False  # It is one of ours, which ask their peers first.
        await self._find_holder(response.offset, insist=not gaps.is_old(response.fragment))
        return self._holder is not None

    async def _seek_missing(self, peer: Peer, head: int) -> None:
        answers = await self._find_holder(head, insist=True)
        if self._holder is None:
            following = [
                fragment
                for each in {peer, *(answer.peer for answer in answers)}
                for fragment in await gaps.next_fragment(each, self._journal, self._offset)
            ]
            raise gaps.Hole(self._offset, min(following, key=lambda f: f.begin, default=None), head)

    async def _find_holder(self, before: int, *, insist: bool) -> list[Answer]:
        """Choose the replica whose bytes go on soonest, if that is before an offset."""
        request = pb.ReadRequest(
            journal=self._journal,
            offset=self._offset,
            end_offset=before,
            begin_mod_time=self._begin_mod_time,
        )
        answers = await self._replicas.ask_all(self._header, request, self._what, insist=insist)
        holders = [answer for answer in answers if answer.has_content]
        self._holder = min(holders, key=lambda each: each.response.offset).peer if holders else None
        return answers

    async def _on_suspension(self, peer: Peer, resumes_at: int) -> Chunk | None:
        """Only a journal with no content left is suspended for readers. An append resumes it."""
        self._retries.made_progress()
        if self._suspended:
            await asyncio.sleep(_SUSPENDED_POLL_SECONDS)
            return None
        with contextlib.suppress(Unauthorized):  # A token may allow reading alone.
            resumes_at = resumes_at or await gaps.suspended_at(peer, self._journal)
        self._suspended, self._at_head = True, not self._follow
        return self._jump(resumes_at)


class _Silence:
    """Calls `on_too_long` once a whole period has passed in which nobody set `broken`."""

    def __init__(self, on_too_long: Callable[[], object]) -> None:
        self.broken = True
        self.too_long = False
        self._on_too_long = on_too_long
        self._check()

    def stop(self) -> None:
        self._timer.cancel()

    def _check(self) -> None:
        if self.broken:
            self.broken = False
            self._timer = asyncio.get_running_loop().call_later(RECHECK_SECONDS, self._check)
        else:
            self.too_long = True
            self._on_too_long()
