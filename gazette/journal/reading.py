"""Reads a journal's bytes over as many Read RPCs as it takes."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Callable
from typing import NamedTuple

from gazette.errors import InvariantError
from gazette.journal import gaps
from gazette.journal.direct import DirectReads
from gazette.journal.peer import Peer
from gazette.journal.retries import Retries, Setback
from gazette.journal.routing import Router
from gazette.journal.statuses import raise_for_status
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


class _Hole(Setback):
    """The broker that we asked lacks the next bytes. Another may have them."""


class Reader:
    """A blocking RPC says nothing until there is content, even if the journal has a hole.

    So we block only once a plain read has shown that we are at the head, and look again after a
    long silence. That also tells an outage that is over from one that goes on.
    """

    def __init__(
        self,
        router: Router,
        request: pb.ReadRequest,
        what: str,
        retries: Retries,
        direct: DirectReads | None = None,
    ) -> None:
        self._router = router
        self._journal = request.journal
        self._offset = request.offset
        self._end = request.end_offset
        self._follow = request.block
        self._begin_mod_time = request.begin_mod_time
        self._what = what
        self._retries = retries
        self._direct = direct
        self._at_head = False
        self._suspended = False
        self._described = pb.ReadResponse()  # The broker's word on the fragment being read.
        self._needs_broker = False  # Whether direct reading has met a fragment it cannot fetch.

    async def chunks(self) -> AsyncGenerator[Chunk, None]:
        holes = 0
        while not self._finished():
            peer = self._router.peer_for(self._journal, writing=False, turn=holes)
            try:
                source = self._read_store() if self._is_in_store() else self._read_broker(peer)
                async with contextlib.aclosing(source) as chunks:
                    async for chunk in chunks:
                        yield chunk
            except Setback as setback:
                self._described = pb.ReadResponse()  # Its URL will not last.
                if isinstance(setback, _Hole):
                    holes += 1
                else:
                    self._router.failed(self._journal, peer, setback)
                await self._retries.wait_after(setback)

    def _finished(self) -> bool:
        return 0 < self._end <= self._offset or (self._at_head and not self._follow)

    def _is_in_store(self) -> bool:
        return (
            self._direct is not None
            and self._direct.can_fetch(self._described.fragment_url)
            and self._offset < self._described.fragment.end
        )

    async def _read_store(self) -> AsyncGenerator[Chunk, None]:
        assert self._direct is not None
        described, offset = self._described, max(self._offset, self._described.offset)
        pieces = self._direct.read(described.fragment_url, described.fragment, offset)
        async with contextlib.aclosing(pieces):
            async for piece in pieces:
                yield self._accept(offset, piece[: self._end - offset] if self._end else piece)
                offset = self._offset
                if self._finished():
                    return
        if offset != described.fragment.end:
            raise InvariantError(f"{self._what}: a verified fragment ended early, at {offset}")

    async def _read_broker(self, peer: Peer) -> AsyncGenerator[Chunk, None]:
        block, self._at_head = self._at_head, False
        # Asking first spares the broker from opening a fragment that we will fetch ourselves.
        only_ask = self._direct is not None and not block and not self._needs_broker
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
                        self._router.learn(self._journal, response.header)
                    if response.status != pb.OK:
                        refusal = response
                        break
                    self._described, self._suspended = response, False
                    if self._offset < self._end <= response.offset:
                        yield self._accept(self._end, b"")
                    elif self._is_in_store():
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
            return await self._on_suspension(peer)
        if response.status != pb.OFFSET_NOT_YET_AVAILABLE:
            raise_for_status(response.status, self._what)
        self._described, self._suspended = response, False
        if jump := self._jump(response.offset):  # Over fragments older than begin_mod_time.
            return jump
        if self._offset < response.write_head:
            raise _Hole(await gaps.describe(peer, self._journal, self._offset, response.write_head))
        if not (response.write_head or self._follow):
            await gaps.confirm_empty(peer, self._journal, self._what)
        self._at_head = True
        self._retries.made_progress()
        return None

    async def _on_suspension(self, peer: Peer) -> Chunk | None:
        """Only a journal with no content left is suspended for readers. An append resumes it."""
        self._retries.made_progress()
        if self._suspended:
            await asyncio.sleep(_SUSPENDED_POLL_SECONDS)
            return None
        resumes_at = await gaps.suspended_at(peer, self._journal)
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
