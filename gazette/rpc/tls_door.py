"""Accepts a port's connections, and ends their TLS before the front door sees them."""

import asyncio
import contextlib
import logging
import math
import socket
import ssl
import time
from collections.abc import Callable

_log = logging.getLogger(__name__)

_HANDSHAKE_RECORD = b"\x16"
_HANDSHAKE_SECONDS = 30.0
_SHUTDOWN_SECONDS = 5.0
_ACCEPT_PAUSE_SECONDS = 0.5
_WARNING_INTERVAL_SECONDS = 10.0
_ADVICE = b"this port speaks TLS; use an https:// address\n"
_REFUSAL = (
    b"HTTP/1.1 400 Bad Request\r\nConnection: close\r\nContent-Type: text/plain\r\n"
    b"Content-Length: %d\r\n\r\n%s" % (len(_ADVICE), _ADVICE)
)


class TlsDoor:
    """asyncio's own TLS server would drop plaintext and failed handshakes without a word."""

    def __init__(
        self,
        listeners: list[socket.socket],
        context: ssl.SSLContext,
        admit: Callable[[], asyncio.Protocol],
    ) -> None:
        self._listeners = listeners
        self._context = context
        self._admit = admit
        self._loop = asyncio.get_running_loop()
        self._greetings: set[asyncio.Task[None]] = set()
        self._closed = False
        self._warned_at = -math.inf
        for listener in listeners:
            listener.setblocking(False)
            self._listen(listener)

    async def close(self) -> None:
        """Free the port, and drop the connections whose handshake is unfinished."""
        self._closed = True
        for listener in self._listeners:
            self._loop.remove_reader(listener.fileno())
            listener.close()
        await asyncio.sleep(0)  # A task cancelled before it starts would not close its socket.
        for task in self._greetings:
            task.cancel()
        await asyncio.gather(*self._greetings, return_exceptions=True)

    def _listen(self, listener: socket.socket) -> None:
        if not self._closed:
            self._loop.add_reader(listener.fileno(), self._accept, listener)

    def _accept(self, listener: socket.socket) -> None:
        try:
            connection, address = listener.accept()
        except (BlockingIOError, ConnectionAbortedError):
            return
        except OSError as error:  # Out of descriptors, most likely.
            self._warn(f"cannot accept a connection: {error}")
            self._loop.remove_reader(listener.fileno())
            self._loop.call_later(_ACCEPT_PAUSE_SECONDS, self._listen, listener)
            return
        task = self._loop.create_task(self._greet(connection, address[0]))
        self._greetings.add(task)
        task.add_done_callback(self._greetings.discard)

    async def _greet(self, connection: socket.socket, host: str) -> None:
        with connection, contextlib.suppress(OSError):
            connection.setblocking(False)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            async with asyncio.timeout(_HANDSHAKE_SECONDS):
                first = await self._peek(connection)
                if first == _HANDSHAKE_RECORD:
                    await self._shake_hands(socket.socket(fileno=connection.detach()), host)
                elif first:
                    self._warn(f"{host} spoke plaintext to a TLS port; it needs an https address")
                    await self._refuse_plaintext(connection)

    async def _peek(self, connection: socket.socket) -> bytes:
        readable = asyncio.Event()
        self._loop.add_reader(connection.fileno(), readable.set)
        try:
            await readable.wait()
        finally:
            self._loop.remove_reader(connection.fileno())
        return connection.recv(1, socket.MSG_PEEK)

    async def _shake_hands(self, connection: socket.socket, host: str) -> None:
        try:
            await self._loop.connect_accepted_socket(
                self._admit, connection, ssl=self._context, ssl_shutdown_timeout=_SHUTDOWN_SECONDS
            )
        except ssl.SSLCertVerificationError as error:
            self._warn(f"refused the certificate of {host}: {error.verify_message}")
        except ssl.SSLError as error:
            cause = (error.reason or str(error)).lower().replace("_", " ")
            self._warn(f"the TLS handshake with {host} failed: {cause}")

    async def _refuse_plaintext(self, connection: socket.socket) -> None:
        await self._loop.sock_sendall(connection, _REFUSAL)
        connection.shutdown(socket.SHUT_WR)
        # Closing over unread bytes would reset the connection, and could lose the refusal.
        while await self._loop.sock_recv(connection, 1 << 16):
            await asyncio.sleep(0)

    def _warn(self, text: str) -> None:
        """Anyone can connect, so this must not be a way to flood the log."""
        now = time.monotonic()
        if now - self._warned_at < _WARNING_INTERVAL_SECONDS:
            _log.debug("%s", text)
        else:
            self._warned_at = now
            _log.warning("%s", text)
