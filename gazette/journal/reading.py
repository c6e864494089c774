"""Reads a journal's bytes over as many Read RPCs as it takes."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator
from typing import NamedTuple

from gazette.errors import InvariantError
from gazette.journal.peer import Peer
from gazette.journal.retries import Retries, Setback
from gazette.journal.routing import Router
from gazette.journal.statuses import raise_for_status
from gazette.protocol import broker_pb2 as pb

_SUSPENDED_POLL_SECONDS = 1.0
_REOPEN_SECONDS = 0.02


class Chunk(NamedTuple):
    """Bytes of a journal. An offset above the expected one means that those between are gone.

    `data` is empty only where such a jump reaches the end of the range asked for.
    """

    offset: int
    data: bytes
    write_head: int


class Reader:
    """A blocking RPC says nothing until there is content, even if the journal has a hole.

    So we block only once a plain read has shown that we are at the head. That also tells an outage
    that is over from one that goes on.
    """

    def __init__(
        self, router: Router, request: pb.ReadRequest, what: str, retries: Retries
    ) -> None:
        self._router = router
        self._journal = request.journal
        self._offset = request.offset
        self._end = request.end_offset
        self._follow = request.block
        self._what = what
        self._retries = retries
        self._at_head = False

    async def chunks(self) -> AsyncGenerator[Chunk, None]:
        while not self._finished():
            peer = self._router.peer_for(self._journal, writing=False)
            try:
                async with contextlib.aclosing(self._read_once(peer)) as chunks:
                    async for chunk in chunks:
                        yield chunk
            except Setback as setback:
                self._router.failed(self._journal, peer)
                await self._retries.wait_after(setback)

    def _finished(self) -> bool:
        return 0 < self._end <= self._offset or (self._at_head and not self._follow)

    async def _read_once(self, peer: Peer) -> AsyncGenerator[Chunk, None]:
        block, self._at_head = self._at_head, False
        request = pb.ReadRequest(
            journal=self._journal, offset=self._offset, end_offset=self._end, block=block
        )
        call = peer.journals.Read(request)
        write_head = 0
        with peer.guard(call, self._what, retry_unknown=True):
            async for response in call:
                peer.heard()
                if data := response.content:
                    yield self._accept(response.offset, data, write_head)
                    continue
                if response.HasField("header"):
                    self._router.learn(self._journal, response.header)
                if response.status != pb.OK:
                    await self._on_refusal(response)
                    return
                write_head = response.write_head
                if self._offset < self._end <= response.offset:
                    yield self._accept(self._end, b"", write_head)
        # A broker that shuts down or loses the journal ends the stream cleanly.
        if block and not self._finished():
            await asyncio.sleep(_REOPEN_SECONDS)
        elif not self._finished():
            raise Setback(f"the broker ended the read at offset {self._offset}")

    def _accept(self, offset: int, data: bytes, write_head: int) -> Chunk:
        if offset < self._offset:
            raise InvariantError(f"{self._what}: sent offset {offset} after {self._offset}")
        self._offset = offset + len(data)
        self._retries.made_progress()
        return Chunk(offset, data, max(write_head, self._offset))

    async def _on_refusal(self, response: pb.ReadResponse) -> None:
        if response.status == pb.SUSPENDED:
            # Only a journal without content is suspended for readers. An append will resume it.
            self._at_head = not self._follow
            if self._follow:
                await asyncio.sleep(_SUSPENDED_POLL_SECONDS)
        elif response.status != pb.OFFSET_NOT_YET_AVAILABLE:
            raise_for_status(response.status, self._what)
        elif self._offset < response.write_head:
            raise Setback(
                f"the journal ends at {response.write_head}, but no broker or store has offset"
                f" {self._offset}; its fragment is still being uploaded, or was lost"
            )
        else:
            self._at_head = True
        self._retries.made_progress()
