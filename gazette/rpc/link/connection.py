"""What both ends of a link do: batch frames, keep each call to its window, and notice silence."""

import asyncio
from collections import deque
from typing import Any, Generic, TypeVar, cast

import grpc

from gazette.rpc.link import frames
from gazette.rpc.link.frames import COUNT, HEAD, MESSAGE, MESSAGE_COST, WINDOW

_CREDIT_AFTER = frames.LEAST_WINDOW // 2
_WRITE_BUFFER_BYTES = 1 << 20
_JOINED_BYTES = 16 << 10  # Larger payloads reach the socket without a copy.
# Sending a long batch in parts lets the other end start on it.
_BATCH_PARTS = 128
_TICKS = 10
_TICKS_BEFORE_PING = 2
_REASSURE_SECONDS = 0.5


class LinkError(grpc.RpcError):
    """How a call failed, in gRPC's terms. `silence` is set if we gave up on a silent peer."""

    def __init__(self, code: grpc.StatusCode, details: str, silence: float = 0.0) -> None:
        super().__init__(details)
        self._code = code
        self._details = details
        self.silence = silence

    def code(self) -> grpc.StatusCode:
        return self._code

    def details(self) -> str:
        return self._details


class Violation(Exception):
    """The other end does not keep to the protocol."""


class Stream:
    """One call's messages, in both directions. One task may read while another writes."""

    # Defaults, as most calls end before they need their own.
    is_over = False  # Whether nothing more can be sent.
    _has_ended = False  # Whether nothing more will arrive.
    _failure: tuple[grpc.StatusCode, str, float] | None = None
    _arrival: asyncio.Future[None] | None = None
    _room: asyncio.Future[None] | None = None
    _sent = _received = _taken = 0  # Costs that are not yet credited.

    def __init__(self, link: "Connection[Any]", number: int) -> None:
        self.number = number
        self._link = link
        self._inbox: deque[bytes] = deque()

    @property
    def is_all_here(self) -> bool:
        """Whether read() will never wait."""
        return self._has_ended

    async def read(self) -> bytes | None:
        """The next message, or None after the last. A failure is raised in the place of that."""
        while not self._inbox:
            if self._failure:
                raise LinkError(*self._failure)
            if self._has_ended:
                return None
            self._arrival = self._link.loop.create_future()
            await self._arrival
        message = self._inbox.popleft()
        if not self._has_ended:
            self._taken += len(message) + MESSAGE_COST
            if self._taken >= _CREDIT_AFTER:
                self._link.send(frames.CREDIT, self.number, COUNT.pack(self._taken))
                self._received -= self._taken
                self._taken = 0
        return message

    async def write(self, message: bytes) -> None:
        """Wait for room, and send. Once the call is over it does nothing, and read() says why."""
        if self.has_room:
            return self.write_at_once(message)
        # Once, so that it keeps its place if another gets in first.
        self._link.blocked[self] = None
        try:
            while not (self.has_room or self.is_over):
                self._room = self._link.loop.create_future()
                await self._room
        finally:
            del self._link.blocked[self]
        if not self.is_over:
            self.write_at_once(message)

    @property
    def window(self) -> int:
        return WINDOW

    @property
    def has_room(self) -> bool:
        return self._sent < self.window and not (self._link.is_full or self.is_over)

    def write_at_once(self, message: bytes) -> None:
        """Only if it `has_room`, or for its first message."""
        self._sent += len(message) + MESSAGE_COST
        self._link.send(MESSAGE, self.number, message)

    def on_message(self, message: bytes) -> None:
        if self._received >= WINDOW or self._has_ended:
            raise Violation("a message beyond its call's window or end")
        self._received += len(message) + MESSAGE_COST
        self._inbox.append(message)
        if self._arrival and not self._arrival.done():
            self._arrival.set_result(None)

    def on_end(self) -> None:
        self._has_ended = True
        if self._arrival and not self._arrival.done():
            self._arrival.set_result(None)

    def on_credit(self, payload: bytes) -> None:
        if len(payload) != COUNT.size or (cost := COUNT.unpack(payload)[0]) > self._sent:
            raise Violation("credit for what was never sent")
        self._sent -= cost
        self.on_room()

    def on_room(self) -> None:
        if self._room and not self._room.done():
            self._room.set_result(None)


S = TypeVar("S", bound=Stream)


class Connection(asyncio.Protocol, Generic[S]):
    """It always reads, as windows bound what can arrive: no call holds up another."""

    transport: asyncio.Transport

    def __init__(self, max_message_size: int, patience: float) -> None:
        self.loop = asyncio.get_running_loop()
        self.calls: dict[int, S] = {}
        self.is_full = False
        self.blocked: dict[Stream, None] = {}  # Writers, the longest waiting first.
        self.gone: asyncio.Future[None] = self.loop.create_future()
        self._decoder = frames.Decoder(max_message_size)
        self._patience = patience
        self._batch: list[bytes] = []
        self._ticker: asyncio.TimerHandle | None = None
        self._quiet_ticks = 0
        self._reassured_at = 0.0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.transport.set_write_buffer_limits(_WRITE_BUFFER_BYTES)
        self._ticker = self.loop.call_later(self._patience / _TICKS, self._tick)

    def connection_lost(self, exc: Exception | None) -> None:
        if self._ticker is None:
            return  # Its TLS handshake failed.
        self._ticker.cancel()
        self.hang_up("the connection was closed" if exc is None else f"connection lost: {exc}")
        self.gone.set_result(None)

    def data_received(self, data: bytes) -> None:
        self._quiet_ticks = 0
        try:
            for kind, number, payload in self._decoder.feed(data):
                call = self.calls.get(number)  # None if it ended while the frame was under way.
                if kind == MESSAGE:
                    if call and payload is not None:
                        call.on_message(payload)
                    elif call:
                        limit = self._decoder.max_message_size
                        self.on_excess(call, f"a message is larger than the limit, {limit} bytes")
                elif payload is None:
                    raise Violation(f"a frame of kind {kind} that is too large")
                elif kind < frames.CREDIT or kind > frames.PONG:
                    self.on_frame(kind, number, call, payload)
                elif kind == frames.PING:
                    self.send(frames.PONG, 0)
                elif kind == frames.CREDIT and call:
                    call.on_credit(payload)
        except Violation as violation:
            self.hang_up(f"the other end of a link sent {violation}")
        # On a slow network, a ping may be stuck far behind what we are receiving.
        if self._decoder.missing and self.loop.time() > self._reassured_at + _REASSURE_SECONDS:
            self._reassured_at = self.loop.time()
            self.send(frames.PONG, 0)

    def pause_writing(self) -> None:
        self.is_full = True

    def resume_writing(self) -> None:
        self.is_full = False
        for stream in self.blocked:
            stream.on_room()

    def send(self, kind: int, number: int, payload: bytes = b"") -> None:
        """Frames that are sent in one turn of the loop share a system call."""
        batch, size = self._batch, len(payload)
        if not batch:
            self.loop.call_soon(self.flush)
        batch.append(HEAD.pack(kind, number, size))
        if size > _JOINED_BYTES:
            self.flush(payload)
        else:
            batch.append(payload)
            if len(batch) >= _BATCH_PARTS:
                self.flush()

    def flush(self, *large: bytes) -> None:
        if self._batch and not self.transport.is_closing():
            self.transport.writelines((b"".join(self._batch), *large))
        self._batch.clear()

    def hang_up(self, cause: str, silence: float = 0.0) -> None:
        """End every call, and the connection."""
        raise NotImplementedError

    def on_frame(self, kind: int, number: int, call: S | None, payload: bytes) -> None:
        """Act on a frame whose meaning depends on the end that gets it."""
        raise NotImplementedError

    def on_excess(self, call: S, cause: str) -> None:
        raise NotImplementedError

    def expects_answers(self) -> bool:
        return True

    def _tick(self) -> None:
        # Counting short waits keeps a pause of our own process from being blamed on the peer.
        self._quiet_ticks = self._quiet_ticks + 1 if self.expects_answers() else 0
        if self._quiet_ticks > _TICKS:
            return self.hang_up("it does not answer", self._patience)
        if self._quiet_ticks == _TICKS_BEFORE_PING:
            self.send(frames.PING, 0)
        self._ticker = self.loop.call_later(self._patience / _TICKS, self._tick)
