"""The serving end of links. It runs the handlers that serve gRPC."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import NoReturn

import grpc

from gazette.rpc.link import frames
from gazette.rpc.link.connection import Connection, LinkError, Stream, Violation

_log = logging.getLogger(__name__)

PATIENCE_SECONDS = 120.0
MAX_CALLS = 1 << 16
# Messages wait for room, so only a client that asks on and never reads gets this far.
MAX_UNSENT_BYTES = 128 << 20
_SHARED_WINDOW = 16 << 20
_FLUSH_SECONDS = 0.5
_STOPPING = "the server is stopping"


class Context(Stream):
    """What a handler uses of gRPC's context. The handler is cancelled if its caller leaves."""

    authorization = ""
    task: asyncio.Task[None]

    @property
    def window(self) -> int:
        """Smaller on a crowded link, or a consumer would hold a whole one for each shard."""
        share = _SHARED_WINDOW // (len(self._link.calls) or 1)
        return min(max(share, frames.LEAST_WINDOW), frames.WINDOW)

    def invocation_metadata(self) -> tuple[tuple[str, str], ...]:
        return (("authorization", self.authorization),)

    async def abort(self, code: grpc.StatusCode, details: str) -> NoReturn:
        raise LinkError(code, details)


# What it returns, unless None, is its last message.
Handler = Callable[[Context], Awaitable[bytes | None]]


class LinkServer:
    def __init__(self, max_message_size: int) -> None:
        self.max_message_size = max_message_size
        self.handlers: dict[str, Handler] = {}
        self.links: set[_Link] = set()
        self.tasks: set[asyncio.Task[None]] = set()  # Cancelled ones too, until they have ended.
        self.is_stopping = False

    def accept(self) -> asyncio.Protocol:
        """For a connection whose greeting has been read."""
        return _Link(self)

    async def stop(self, grace: float) -> None:
        self.is_stopping = True
        for link in self.links:
            link.send(frames.LEAVING, 0)
        if self.tasks and grace:
            await asyncio.wait(self.tasks, timeout=grace)
        for link in list(self.links):
            link.close()
        if self.links:
            await asyncio.wait([link.gone for link in self.links], timeout=_FLUSH_SECONDS)
        for link in list(self.links):
            link.hang_up(_STOPPING)
        if ending := [*self.tasks, *(link.gone for link in self.links)]:
            await asyncio.wait(ending)


class _Link(Connection[Context]):
    def __init__(self, server: LinkServer) -> None:
        super().__init__(server.max_message_size, PATIENCE_SECONDS)
        self._server = server
        self._last_number = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._server.links.add(self)
        self.transport.write(frames.WELCOME)

    def connection_lost(self, exc: Exception | None) -> None:
        self._server.links.discard(self)
        super().connection_lost(exc)

    def on_frame(self, kind: int, number: int, call: Context | None, payload: bytes) -> None:
        if kind == frames.OPEN:
            self._open(number, payload)
        elif kind not in (frames.END, frames.CANCEL):
            raise Violation(f"a frame of kind {kind}")
        elif call and kind == frames.END:
            call.on_end()
        elif call:
            self._cancel(call, grpc.StatusCode.CANCELLED, "")

    def on_excess(self, call: Context, cause: str) -> None:
        self._cancel(call, grpc.StatusCode.RESOURCE_EXHAUSTED, cause)

    def flush(self, *large: bytes) -> None:
        super().flush(*large)
        if self.is_full and self.transport.get_write_buffer_size() > MAX_UNSENT_BYTES:
            self.transport.abort()

    def close(self) -> None:
        for call in list(self.calls.values()):
            self._cancel(call, grpc.StatusCode.UNAVAILABLE, _STOPPING)
        self.flush()
        self.transport.close()

    def hang_up(self, cause: str, silence: float = 0.0) -> None:
        _log.debug("a link ended: %s", cause)
        self.transport.abort()
        for call in list(self.calls.values()):
            self._cancel(call, grpc.StatusCode.UNAVAILABLE, cause)

    def _open(self, number: int, payload: bytes) -> None:
        if number <= self._last_number:
            raise Violation("a call whose number is used")
        self._last_number, server = number, self._server
        call = self.calls[number] = Context(self, number)
        method, _, call.authorization = payload.decode("latin-1").partition("\n")
        if (handler := server.handlers.get(method)) is None:
            self._fail(call, grpc.StatusCode.UNIMPLEMENTED, "there is no such method")
        elif server.is_stopping:
            self._fail(call, grpc.StatusCode.UNAVAILABLE, _STOPPING)
        elif len(self.calls) > MAX_CALLS:
            self._fail(call, grpc.StatusCode.UNAVAILABLE, f"over {MAX_CALLS} calls at once")
        else:
            call.task = self.loop.create_task(self._serve(handler, call))
            server.tasks.add(call.task)

    async def _serve(self, handler: Handler, call: Context) -> None:
        try:
            if (response := await handler(call)) is not None:
                await call.write(response)
            self._end(call, b"")
        except LinkError as error:
            self._fail(call, error.code(), error.details())
        except Exception as error:
            _log.exception("a call failed unexpectedly")
            self._fail(call, grpc.StatusCode.UNKNOWN, f"unexpected {type(error).__name__}: {error}")
        except asyncio.CancelledError:
            self._fail(call, grpc.StatusCode.CANCELLED, "the server cancelled the call")
            raise
        finally:
            self._server.tasks.discard(call.task)

    def _cancel(self, call: Context, code: grpc.StatusCode, cause: str) -> None:
        self._fail(call, code, cause)
        call.task.cancel()
        call.task.add_done_callback(self._server.tasks.discard)  # It may never have started.

    def _fail(self, call: Context, code: grpc.StatusCode, cause: str) -> None:
        failure = bytes([code.value[0]]) + cause.encode(errors="replace")
        self._end(call, failure[: frames.MAX_CONTROL_BYTES])

    def _end(self, call: Context, failure: bytes) -> None:
        if not call.is_over:
            call.is_over = True
            del self.calls[call.number]
            self.send(frames.END, call.number, failure)
