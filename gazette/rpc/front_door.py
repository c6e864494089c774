"""Sorts a port's connections by their first bytes: gRPC's HTTP/2, our links, and HTTP/1."""

import asyncio
import logging
from collections.abc import Callable
from typing import cast

from gazette.rpc.link.frames import GREETING

_log = logging.getLogger(__name__)

_HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n"
_FIRST_BYTES_SECONDS = 60.0
_RELAY_BUFFER_BYTES = 1 << 20
_FLUSH_SECONDS = 0.5


class FrontDoor:
    """Owns each connection until it closes or is handed to the HTTP/1 or link server."""

    def __init__(
        self,
        grpc_path: str,
        http_protocol: Callable[[], asyncio.Protocol],
        link_protocol: Callable[[], asyncio.Protocol] | None = None,
    ) -> None:
        self.link_protocol = link_protocol
        self.grpc_path = grpc_path
        self.http_protocol = http_protocol
        self.visitors: set[_Visitor] = set()

    def accept(self) -> asyncio.Protocol:
        return _Visitor(self)

    def dismiss_undecided(self) -> None:
        for visitor in list(self.visitors):
            if visitor.dialling is None:
                visitor.transport.abort()

    async def close(self) -> None:
        """Call once gRPC has stopped. Its last replies get a moment to reach their readers."""
        if self.visitors:
            await asyncio.wait([v.gone for v in self.visitors], timeout=_FLUSH_SECONDS)
        remaining = list(self.visitors)
        for visitor in remaining:
            visitor.transport.abort()
        if remaining:
            await asyncio.wait([visitor.gone for visitor in remaining])


class _RelayEnd(asyncio.Protocol):
    """Copies what it reads to the other end, and stops that end reading while its own is full."""

    transport: asyncio.Transport

    def __init__(self, other: "_RelayEnd | None" = None) -> None:
        self.other = other

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self.other is not None and not self.other.transport.is_closing():
            self.other.transport.write(data)

    def pause_writing(self) -> None:
        if self.other is not None and not self.other.transport.is_closing():
            self.other.transport.pause_reading()

    def resume_writing(self) -> None:
        if self.other is not None and not self.other.transport.is_closing():
            self.other.transport.resume_reading()

    def connection_lost(self, exc: Exception | None) -> None:
        if self.other is not None:
            self.other.transport.close()
            self.other = None


class _Visitor(_RelayEnd):
    """The public end of a connection."""

    def __init__(self, door: FrontDoor) -> None:
        super().__init__()
        self._door = door
        self._loop = asyncio.get_running_loop()
        self._first_bytes = b""
        self.dialling: asyncio.Task[None] | None = None
        self.gone: asyncio.Future[None] = self._loop.create_future()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._door.visitors.add(self)
        self._silence = self._loop.call_later(_FIRST_BYTES_SECONDS, self.transport.abort)

    def data_received(self, data: bytes) -> None:
        if self.other is not None:
            super().data_received(data)
            return
        self._first_bytes += data
        if self._door.link_protocol and GREETING.startswith(self._first_bytes[: len(GREETING)]):
            if len(self._first_bytes) >= len(GREETING):
                self._hand_to(self._door.link_protocol(), self._first_bytes[len(GREETING) :])
        elif not _HTTP2_PREFACE.startswith(self._first_bytes[: len(_HTTP2_PREFACE)]):
            self._hand_to(self._door.http_protocol(), self._first_bytes)
        elif len(self._first_bytes) >= len(_HTTP2_PREFACE) and self.dialling is None:
            self._silence.cancel()
            self.transport.pause_reading()
            self.dialling = self._loop.create_task(self._relay_to_grpc())

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self.dialling is not None:
            self.dialling.cancel()
        self._leave()

    def _leave(self) -> None:
        self._silence.cancel()
        self._door.visitors.discard(self)
        self.gone.set_result(None)

    def _hand_to(self, protocol: asyncio.Protocol, received: bytes) -> None:
        self._leave()
        self.transport.set_protocol(protocol)
        protocol.connection_made(self.transport)
        protocol.data_received(received)

    async def _relay_to_grpc(self) -> None:
        try:
            inner, self.other = await self._loop.create_unix_connection(
                lambda: _RelayEnd(self), self._door.grpc_path
            )
        except OSError as error:
            _log.info("dropped a gRPC connection: %s", error)
            self.transport.abort()
            return
        if inner.is_closing() or self.transport.is_closing():
            inner.abort()
            self.transport.abort()
            return
        for transport in (inner, self.transport):
            transport.set_write_buffer_limits(_RELAY_BUFFER_BYTES)
        self.transport.resume_reading()
        inner.write(self._first_bytes)
        self._first_bytes = b""
