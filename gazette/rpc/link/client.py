"""The calling end of a link, and how it finds out whether a server takes one."""

import asyncio
import logging
import ssl
from urllib.parse import urlsplit

import grpc

from gazette.rpc import tls
from gazette.rpc.link import frames
from gazette.rpc.link.connection import Connection, Stream, Violation
from gazette.rpc.security import Security

_log = logging.getLogger(__name__)

MAX_RESPONSE_BYTES = 64 << 20
DEFAULT_PORTS = {"http": 80, "https": 443}
DIAL_SECONDS = 5.0
DECLINED_SECONDS = 60.0  # Before we ask again: another program may have the port by then.

_CODES = {code.value[0]: code for code in grpc.StatusCode}

Metadata = tuple[tuple[str, str], ...]


class Call(Stream):
    """Like a gRPC call that streams encoded messages both ways. Cancel it after use."""

    async def done_writing(self) -> None:
        if not self.is_over:
            self._link.send(frames.END, self.number)

    def cancel(self) -> None:
        if not self.is_over:
            self._inbox.clear()
            self.abandon(grpc.StatusCode.CANCELLED, "the call was cancelled")

    def abandon(self, code: grpc.StatusCode, cause: str) -> None:
        self._link.send(frames.CANCEL, self.number)
        self.finish((code, cause, 0.0))

    def finish(self, failure: tuple[grpc.StatusCode, str, float] | None) -> None:
        self.is_over, self._failure = True, failure
        del self._link.calls[self.number]
        self.on_end()
        self.on_room()


class Link(Connection[Call]):
    def __init__(self, patience: float) -> None:
        super().__init__(MAX_RESPONSE_BYTES, patience)
        self.is_open = False  # For new calls.
        self.answered = asyncio.Event()
        self.is_declined = False
        self._answer: bytes | None = b""  # To the greeting; None once we are welcome.
        self._last_number = 0

    def call(self, method: str, metadata: Metadata) -> Call:
        """Only while the link is open. `metadata` holds the authorization, or nothing."""
        self._last_number = number = self._last_number + 1
        call = self.calls[number] = Call(self, number)
        opening = f"{method}\n{metadata[0][1] if metadata else ''}".encode()
        self.send(frames.OPEN, number, opening[: frames.MAX_CONTROL_BYTES])  # No token is so long.
        return call

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.transport.write(frames.GREETING)

    def data_received(self, data: bytes) -> None:
        if self._answer is None:
            return super().data_received(data)
        self._answer = answer = self._answer + data
        if answer.startswith(frames.WELCOME):
            self._answer, self.is_open = None, True
            self.answered.set()
            super().data_received(answer[len(frames.WELCOME) :])
        elif not frames.WELCOME.startswith(answer):
            self.is_declined = True
            self.hang_up("the server takes no links")

    def on_frame(self, kind: int, number: int, call: Call | None, payload: bytes) -> None:
        if kind == frames.LEAVING:
            self.is_open = False
        elif kind != frames.END:
            raise Violation(f"a frame of kind {kind}")
        elif call and payload:
            code = _CODES.get(payload[0], grpc.StatusCode.UNKNOWN)
            call.finish((code, payload[1:].decode(errors="replace"), 0.0))
        elif call:
            call.finish(None)

    def on_excess(self, call: Call, cause: str) -> None:
        call.abandon(grpc.StatusCode.RESOURCE_EXHAUSTED, cause)

    def expects_answers(self) -> bool:
        return bool(self.calls)

    def hang_up(self, cause: str, silence: float = 0.0) -> None:
        self.is_open = False
        self.answered.set()
        for call in list(self.calls.values()):
            call.finish((grpc.StatusCode.UNAVAILABLE, cause, silence))
        self.transport.abort()


class Dialler:
    """Keeps a link to one endpoint, if that takes links. Why it cannot is for gRPC to explain.

    Calls fail once the server has been silent for `patience` seconds. They wait a tenth of that
    for a link that is being dialled, and then go by gRPC meanwhile.
    """

    def __init__(self, endpoint: str, security: Security, patience: float) -> None:
        self._url = urlsplit(endpoint)
        self._security = security
        self._patience = patience
        self._links: list[Link] = []  # The last is current; others are finishing their calls.
        self._dialling: asyncio.Task[None] | None = None
        self._dialled_at = 0.0
        self.is_declined = False  # Whether the latest answer came from a server that is not ours.
        self._rest = 0.0  # After the latest attempt.
        self._resting_until = 0.0 if self._url.scheme in DEFAULT_PORTS else float("inf")

    @property
    def busy(self) -> bool:
        return any(link.calls for link in self._links)

    async def link(self) -> Link | None:
        """An open link, or None if the call must go by gRPC."""
        if self._links and self._links[-1].is_open:
            return self._links[-1]
        now = asyncio.get_running_loop().time()
        if now < self._resting_until:
            return None
        if self._dialling is None or self._dialling.done():
            self._dialling, self._dialled_at = asyncio.create_task(self._dial()), now
        if (left := self._dialled_at + self._patience / 10 - now) > 0:
            await asyncio.wait([self._dialling], timeout=left)
        return self._links[-1] if self._links and self._links[-1].is_open else None

    async def close(self) -> None:
        self._resting_until = float("inf")
        if self._dialling is not None:
            self._dialling.cancel()
        for link in self._links:
            link.hang_up("the connection was closed")
        if ending := [link.gone for link in self._links] + list(filter(None, [self._dialling])):
            await asyncio.wait(ending)

    async def _dial(self) -> None:
        loop, url, link = asyncio.get_running_loop(), self._url, None
        rest = min(max(2 * self._rest, 1.0), DECLINED_SECONDS)  # Where it is unclear why it failed.
        try:
            async with asyncio.timeout(DIAL_SECONDS):
                _, link = await loop.create_connection(
                    lambda: Link(self._patience),
                    url.hostname or "",
                    url.port or DEFAULT_PORTS[url.scheme],
                    ssl=self._tls() if url.scheme == "https" else None,
                )
                self._links = [each for each in self._links if not each.gone.done()] + [link]
                await link.answered.wait()
            self.is_declined = link.is_declined
            rest = 0 if link.is_open else DECLINED_SECONDS if link.is_declined else rest
        except ConnectionRefusedError:
            rest = 0  # It may be restarting, and callers pace themselves.
        except (OSError, UnicodeError) as error:
            _log.debug("no link to %s: %r", url.netloc, error)
        finally:
            if link is not None and not link.is_open:
                link.hang_up("the server takes no links")
        self._rest, self._resting_until = rest, max(self._resting_until, loop.time() + rest)

    def _tls(self) -> ssl.SSLContext:
        return self._security.client_ssl() or tls.client_context(None, None, None)
