"""The primary's end of one Replicate stream."""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import TypeAlias

import grpc
from google.protobuf.message import DecodeError

from gazette.errors import Unavailable
from gazette.protocol import broker_pb2 as pb
from gazette.rpc.channels import ChannelPool, describe_rpc_error
from gazette.rpc.link.client import Call, Metadata

MAX_QUEUED_BYTES = 4 << 20

_Call: TypeAlias = "Call | grpc.aio.StreamStreamCall[bytes, bytes]"
OnResponse = Callable[[pb.ReplicateResponse], None]


class PeerStream:
    """Sending only queues, so that a cancelled append cannot leave peers with different halves."""

    def __init__(self, channels: ChannelPool, endpoint: str, name: str, metadata: Metadata) -> None:
        self._metadata = metadata
        self.name = f"{name} ({endpoint})"
        self._channels = channels
        self._endpoint = endpoint
        self._outbox: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._queued_bytes = 0
        self._room = asyncio.Event()
        self._room.set()
        self._expected: deque[OnResponse] = deque()
        self._is_finishing = False
        self._linked: Call | None = None
        self._greeting: pb.ReplicateResponse | None = None  # The first response.
        self.holds_back = False  # Whether it shows bytes only once it is told that all have them.
        self.has_readers = False

    @property
    def may_be_full(self) -> bool:
        return not (self._greeting and self.holds_back) or self._greeting.is_full

    @property
    def token(self) -> str:
        """Empty if it keeps no epochs, or has yet to answer."""
        return self._greeting.token if self._greeting else ""

    def shown_end(self, end: int) -> int:
        """How far its readers could see when the stream opened, given where its spool ended."""
        return self._greeting.agreed if self._greeting and self.holds_back else end

    @property
    def has_room(self) -> bool:
        return self._room.is_set()

    async def room(self) -> None:
        await self._room.wait()

    def send(self, request: bytes, on_response: OnResponse | None = None) -> None:
        if on_response is not None:
            self._expected.append(on_response)
        if self._linked and self._linked.has_room and not self._queued_bytes:
            return self._linked.write_at_once(request)
        self._outbox.put_nowait(request)
        self._queued_bytes += len(request)
        if self._queued_bytes > MAX_QUEUED_BYTES:
            self._room.clear()

    def finish(self) -> None:
        """Half-close after what is queued. Responses still arrive."""
        self._is_finishing = True
        self._outbox.put_nowait(None)
        self._room.set()

    async def run(self) -> None:
        """Returns once the peer has answered everything up to finish(); else raises Unavailable."""
        try:
            await self._converse(await self._open())
        finally:
            self._room.set()

    async def _open(self) -> "_Call":
        if link := await self._channels.dialler(self._endpoint).link():
            self._linked = link.call("Replicate", self._metadata)
            return self._linked
        channel = self._channels.get(self._endpoint)
        return channel.stream_stream("/protocol.Journal/Replicate")(metadata=self._metadata)

    async def _converse(self, call: "_Call") -> None:
        sending = asyncio.create_task(self._send_all(call))
        try:
            while isinstance(response := await call.read(), bytes):
                if not self._expected:
                    raise Unavailable(f"broker {self.name} sent a response that nobody asked for")
                self._on_response(pb.ReplicateResponse.FromString(response))
            if self._expected or not self._is_finishing:
                raise Unavailable(f"broker {self.name} ended its replication stream")
        except grpc.RpcError as error:
            raise Unavailable(f"broker {self.name}: {describe_rpc_error(error)}") from None
        except DecodeError as error:
            raise Unavailable(f"broker {self.name} sent a damaged response: {error}") from None
        finally:
            sending.cancel()
            call.cancel()

    def _on_response(self, response: pb.ReplicateResponse) -> None:
        if self._greeting is None:
            self._greeting, self.holds_back = response, response.HasField("agreed")
        self.has_readers = response.has_readers
        self._expected.popleft()(response)

    async def _send_all(self, call: "_Call") -> None:
        try:
            while (request := await self._outbox.get()) is not None:
                await call.write(request)
                self._queued_bytes -= len(request)
                if self._queued_bytes <= MAX_QUEUED_BYTES:
                    self._room.set()
            await call.done_writing()
        except (grpc.RpcError, asyncio.InvalidStateError):
            return  # The reading side reports why the call ended.
