"""The primary's end of one Replicate stream."""

import asyncio
from collections import deque
from collections.abc import Callable

import grpc

from gazette.errors import Unavailable
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.broker_pb2_grpc import JournalStub
from gazette.rpc.channels import describe_rpc_error

MAX_QUEUED_BYTES = 4 << 20

Metadata = tuple[tuple[str, str], ...]
OnResponse = Callable[[pb.ReplicateResponse], None]


class PeerStream:
    """Sending only queues, so that a cancelled append cannot leave peers with different halves."""

    def __init__(self, channel: grpc.aio.Channel, name: str, metadata: Metadata) -> None:
        self._metadata = metadata
        self.name = name
        self._channel = channel
        self._outbox: asyncio.Queue[tuple[pb.ReplicateRequest, int] | None] = asyncio.Queue()
        self._queued_bytes = 0
        self._room = asyncio.Event()
        self._room.set()
        self._expected: deque[OnResponse] = deque()
        self._is_finishing = False

    @property
    def has_room(self) -> bool:
        return self._room.is_set()

    async def room(self) -> None:
        await self._room.wait()

    def send(
        self, request: pb.ReplicateRequest, size: int = 0, on_response: OnResponse | None = None
    ) -> None:
        if on_response is not None:
            self._expected.append(on_response)
        self._outbox.put_nowait((request, size))
        self._queued_bytes += size
        if self._queued_bytes > MAX_QUEUED_BYTES:
            self._room.clear()

    def finish(self) -> None:
        """Half-close after what is queued. Responses still arrive."""
        self._is_finishing = True
        self._outbox.put_nowait(None)
        self._room.set()

    async def run(self) -> None:
        """Returns once the peer has answered everything up to finish(); else raises Unavailable."""
        call = JournalStub(self._channel).Replicate(metadata=self._metadata)
        sending = asyncio.create_task(self._send_all(call))
        try:
            while isinstance(response := await call.read(), pb.ReplicateResponse):
                if not self._expected:
                    raise Unavailable(f"broker {self.name} sent a response that nobody asked for")
                self._expected.popleft()(response)
            if self._expected or not self._is_finishing:
                raise Unavailable(f"broker {self.name} ended its replication stream")
        except grpc.RpcError as error:
            raise Unavailable(f"broker {self.name}: {describe_rpc_error(error)}") from None
        finally:
            self._room.set()
            sending.cancel()
            call.cancel()

    async def _send_all(
        self, call: "grpc.aio.StreamStreamCall[pb.ReplicateRequest, pb.ReplicateResponse]"
    ) -> None:
        try:
            while (entry := await self._outbox.get()) is not None:
                await call.write(entry[0])
                self._queued_bytes -= entry[1]
                if self._queued_bytes <= MAX_QUEUED_BYTES:
                    self._room.set()
            await call.done_writing()
        except (grpc.RpcError, asyncio.InvalidStateError):
            return  # The reading side reports why the call ended.
