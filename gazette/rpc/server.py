"""One port that serves both gRPC and HTTP/1, as Go Gazette's clients expect, and our links."""

import asyncio
import contextlib
import ipaddress
import logging
from collections.abc import Callable, Iterable

import grpc
import prometheus_client
from aiohttp import web
from aiohttp.typedefs import Handler

from gazette.rpc.forks import grpc_is_inherited, needs_grpc
from gazette.rpc.front_door import FrontDoor
from gazette.rpc.link.server import LinkServer
from gazette.rpc.listening import endpoint_of, listen
from gazette.rpc.private_socket import PrivateSocket
from gazette.rpc.security import Security
from gazette.rpc.tls_door import TlsDoor
from gazette.rpc.tokens import parse_keys

_log = logging.getLogger(__name__)

MAX_REQUEST_BYTES = 4 << 20

_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_GRPC_OPTIONS = [
    # Clients may ping as they like, and we end the calls of one that stops answering ours.
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_ping_strikes", 0),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.keepalive_time_ms", 60_000),
    ("grpc.keepalive_timeout_ms", 60_000),
    # gRPC cancels calls at random once 1,000 await the loop, as when a broker's journals all move.
    ("grpc.server.max_pending_requests", 1 << 16),
    ("grpc.server.max_pending_requests_hard_limit", 1 << 16),
]


class Server:
    """Binds its port at once. Register handlers on `grpc`, `links` and `http`, then `start()`.

    Build it on the event loop that will run it. An HTTP handler is cancelled if its caller leaves.
    """

    def __init__(
        self,
        host: str,
        port: int,
        *,
        security: Security = Security(),
        max_message_size: int = MAX_REQUEST_BYTES,
    ) -> None:
        if grpc_is_inherited():
            raise needs_grpc("a server")
        self._tls = security.server_ssl()
        self._sockets = listen(host, port)
        self.port: int = self._sockets[0].getsockname()[1]
        self.endpoint = endpoint_of(host, self.port, "https" if self._tls else "http")
        warn_if_exposed(self.endpoint, (each.getsockname()[0] for each in self._sockets), security)
        self.grpc = grpc.aio.server(
            options=[*_GRPC_OPTIONS, ("grpc.max_receive_message_length", max_message_size)]
        )
        self.links = LinkServer(max_message_size)
        self.http = web.Application(client_max_size=max_message_size, middlewares=[_allow_hang_ups])
        self.http.router.add_get("/debug/ready", self._answer_ready)
        self.http.router.add_get("/debug/metrics", _answer_metrics)
        self._runner = web.AppRunner(
            self.http, access_log=None, handler_cancellation=True, auto_decompress=False
        )
        self._ready = False
        self.objection: Callable[[], str] = lambda: ""
        """Why a server that has been set ready is not, for the moment."""
        self._private: PrivateSocket | None = None
        self._door: FrontDoor | None = None
        self._tls_door: TlsDoor | None = None
        self._acceptors: list[asyncio.Server] = []
        self._stopping: asyncio.Task[None] | None = None

    async def start(self) -> None:
        # grpcio cannot adopt a connection that we accepted, so the front door relays to it.
        self._private = PrivateSocket()
        self.grpc.add_insecure_port(f"unix:{self._private.path}")
        self._private.hide()
        await self.grpc.start()
        await self._runner.setup()
        assert self._runner.server is not None
        links = self.links.accept if self.links.handlers else None
        self._door = FrontDoor(self._private.path, self._runner.server, links)
        if self._tls is not None:
            self._tls_door = TlsDoor(self._sockets, self._tls, self._door.accept)
            self._sockets = []
        loop = asyncio.get_running_loop()
        while self._sockets:
            acceptor = loop.create_server(self._door.accept, sock=self._sockets.pop(), backlog=1024)
            self._acceptors.append(await acceptor)

    def set_ready(self, ready: bool = True) -> None:
        self._ready = ready

    async def stop(self, grace: float) -> None:
        """Free the port, give running calls `grace` seconds, then cancel them."""
        if self._stopping is None:
            self._stopping = asyncio.create_task(self._stop(grace))
        await asyncio.shield(self._stopping)

    async def _stop(self, grace: float) -> None:
        self._ready = False
        for acceptor in self._acceptors:
            acceptor.close()
        for unused in self._sockets:
            unused.close()
        try:
            if self._tls_door is not None:
                await self._tls_door.close()
            if self._door is not None:
                self._door.dismiss_undecided()
            await asyncio.gather(
                self.grpc.stop(grace), self.links.stop(grace), self._stop_http(grace)
            )
            if self._door is not None:
                await self._door.close()
        finally:
            if self._private is not None:
                self._private.close()

    async def _stop_http(self, grace: float) -> None:
        if (server := self._runner.server) is None:
            return
        transports = [each.transport for each in server.connections if each.transport]
        server.pre_shutdown()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(grace):
                await server.shutdown(None)
        for transport in transports:
            if not transport.is_closing() or transport.get_write_buffer_size():
                transport.abort()
        await self._runner.cleanup()

    async def _answer_ready(self, request: web.Request) -> web.Response:
        if not self._ready:
            return web.Response(status=503, text="not ready\n")
        if objection := self.objection():
            return web.Response(status=503, text=f"not ready: {objection}\n")
        return web.Response(text="ready\n")


@web.middleware
async def _allow_hang_ups(request: web.Request, handler: Handler) -> web.StreamResponse:
    """A write can find the caller gone before the handler is cancelled. That is no fault."""
    try:
        return await handler(request)
    except ConnectionError:
        if request.transport is not None and not request.transport.is_closing():
            raise
        return web.Response(status=499)  # Nobody is left to read it.


def warn_if_exposed(endpoint: str, addresses: Iterable[str], security: Security) -> None:
    if all(ipaddress.ip_address(address).is_loopback for address in addresses):
        return
    if not security.auth_keys:
        _log.warning(
            "%s listens beyond loopback without auth keys, so whoever can connect may read, write"
            " and delete everything; set auth keys, or a loopback host",
            endpoint,
        )
    elif parse_keys(security.auth_keys).admit_anonymous:
        _log.warning(
            "%s listens beyond loopback and admits calls without a token; remove AA== from its"
            " auth keys once every client sends one",
            endpoint,
        )


async def _answer_metrics(request: web.Request) -> web.Response:
    # On the loop, since collectors read state that only the loop may touch.
    body = prometheus_client.generate_latest()
    return web.Response(body=body, headers={"Content-Type": _METRICS_TYPE})
