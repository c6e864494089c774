"""As much of grpc.aio as the product uses, over the simulated network."""

import asyncio
import contextlib
import functools
import inspect
from types import SimpleNamespace

import grpc
from aiohttp import web
from grpc import StatusCode
from grpc.aio import EOF

from gazette.rpc.link.server import LinkServer
from gazette.rpc.server import MAX_REQUEST_BYTES
from tests.simulation.machines.network import Pipe
from tests.simulation.machines.world import Numbered

REFUSED = "failed to connect to all addresses; last error: connection refused"


class Server:
    """In place of gazette.rpc.server.Server. Nothing reaches its HTTP routes."""

    def __init__(self, network, host, port, **options):
        self.process = network.world.current
        self.port, self.endpoint = port, f"http://{host}:{port}"
        self.grpc, self.http = self, web.Application()
        self.links = LinkServer(MAX_REQUEST_BYTES)
        self.handling = set()
        self._network, self._services = network, []

    def add_generic_rpc_handlers(self, services):
        self._services.extend(services)

    def add_registered_method_handlers(self, service, handlers):
        pass

    def set_ready(self, ready=True):
        pass

    def handler_of(self, method):
        found = (each.service(SimpleNamespace(method=method)) for each in self._services)
        return next(filter(None, found))

    async def start(self):
        self._network.servers[self.process.name] = self

    async def stop(self, grace):
        if self._network.servers.get(self.process.name) is self:
            del self._network.servers[self.process.name]
        await asyncio.gather(self.links.stop(grace), self._end_calls(grace))

    async def _end_calls(self, grace):
        if self.handling:
            for task in (await asyncio.wait(self.handling, timeout=grace))[1]:
                task.cancel()


class Channel:
    def __init__(self, network, target, options=()):
        self.network, self.process = network, network.world.current
        self.host = target.removeprefix("dns:///").partition(":")[0]
        self.unary_unary = self.unary_stream = functools.partial(self._method, False)
        self.stream_unary = self.stream_stream = functools.partial(self._method, True)

    def _method(self, streams, path, request_serializer=None, response_deserializer=None, **_):
        coding = (request_serializer or bytes, response_deserializer or bytes)
        return functools.partial(Call, self, path, streams, *coding)

    def get_state(self, try_to_connect=False):
        states = grpc.ChannelConnectivity
        return states.READY if self.network.listener_at(self.host) else states.TRANSIENT_FAILURE

    async def close(self, grace=None):
        for call in [call for call in self.network.calls if call.channel is self]:
            call.cancel()


class Call(Numbered):
    """The caller's end."""

    def __init__(self, channel, path, streams, encode, decode, request=None, timeout=None, **_):
        self.channel, self.path = channel, path
        self._network, self._loop = channel.network, channel.process
        self._encode, self._decode = encode, decode
        self._responses, self._status, self._ended = asyncio.Queue(), None, asyncio.Event()
        self._was_cancelled = False
        here, there, label = self._loop.name, channel.host, path.rpartition("/")[2]
        self._out = Pipe(self._network, here, there, label, self._break)
        self._far = Handling(self, Pipe(self._network, there, here, label, self._break))
        self._network.calls[self] = None
        self._out.send(self._far.opened)
        if timeout is not None:
            self._loop.call_later(timeout, self._give_up, StatusCode.DEADLINE_EXCEEDED)
        if not streams or request is not None:
            self._loop.create_task(self._send_all(request if streams else [request]))

    async def write(self, request):
        if self._status:
            raise asyncio.InvalidStateError("RPC already finished.")
        self._out.send(self._far.request, self._encode(request))
        await asyncio.sleep(0)

    async def done_writing(self):
        if not self._status:
            self._out.send(self._far.half_closed)

    async def read(self):
        try:
            raw = await self._responses.get()
        except asyncio.CancelledError:
            self.cancel()
            raise
        if raw is not EOF and not self._was_cancelled:
            return self._decode(raw)
        self._responses.put_nowait(EOF)
        if self._was_cancelled:
            raise asyncio.CancelledError
        if self._status[0] != StatusCode.OK:
            nothing = grpc.aio.Metadata()
            raise grpc.aio.AioRpcError(self._status[0], nothing, nothing, self._status[1])
        return EOF

    def __aiter__(self):
        return self

    async def __anext__(self):
        if (response := await self.read()) is EOF:
            raise StopAsyncIteration
        return response

    def __await__(self):
        response = yield from self.read().__await__()
        yield from self.read().__await__()  # The status has the last word.
        return response

    async def code(self):
        await self._ended.wait()
        return self._status[0]

    def done(self):
        return self._status is not None

    def cancelled(self):
        return self.done() and self._status[0] == StatusCode.CANCELLED

    def cancel(self):
        self._was_cancelled |= (was_running := not self.done())
        self._give_up(StatusCode.CANCELLED)
        return was_running

    def response(self, raw):
        if not self._status:
            self._responses.put_nowait(raw)

    def status(self, code, details):
        if not self._status:
            self._status = (code, details)
            self._responses.put_nowait(EOF)
            self._ended.set()
            del self._network.calls[self]

    def on_death_of(self, process):
        if process is self._loop:
            self._give_up(StatusCode.CANCELLED)
        elif self._far.process is process:
            self._far.finish(StatusCode.UNAVAILABLE, "Socket closed")

    def _give_up(self, code):
        if not self._status:
            self.status(code, code.name)
            self._out.send(self._far.abandoned)

    def _break(self):
        if not self._status:
            self._network.broken += 1
            self._out.hold()
            self._give_up(StatusCode.UNAVAILABLE)

    async def _send_all(self, requests):
        with contextlib.suppress(asyncio.InvalidStateError):
            if hasattr(requests, "__aiter__"):
                async for request in requests:
                    await self.write(request)
            else:
                for request in requests:
                    await self.write(request)
            await self.done_writing()


class _Aborted(Exception):
    pass


class Handling:
    """The server's end, which is also the handler's context."""

    def __init__(self, call, back):
        self._call, self._back = call, back
        self._requests = asyncio.Queue()
        self.process = self._task = self._handler = None

    def opened(self):
        if (server := self._call.channel.network.listener_at(self._call.channel.host)) is None:
            return self.finish(StatusCode.UNAVAILABLE, REFUSED)
        self.process, self._handler = server.process, server.handler_of(self._call.path)
        self._task = self.process.start(self._handle())
        server.handling.add(self._task)
        self._task.add_done_callback(server.handling.discard)
        self._task.add_done_callback(self._on_end)

    def request(self, raw):
        self._requests.put_nowait(raw)

    def half_closed(self):
        self._requests.put_nowait(EOF)

    def abandoned(self):
        # grpcio may show a handler the end of its requests before it cancels it.
        if self._task:
            self._requests.put_nowait(EOF)
            self.process.call_later(self.process.world.random.choice([0, 0.001]), self._task.cancel)

    def finish(self, code, details=""):
        self._back.send(self._call.status, code, details)

    async def read(self):
        if (raw := await self._requests.get()) is EOF:
            self._requests.put_nowait(EOF)
            return EOF
        return (self._handler.request_deserializer or bytes)(raw)

    async def write(self, response):
        self._back.send(self._call.response, (self._handler.response_serializer or bytes)(response))
        await asyncio.sleep(0)

    async def abort(self, code, details=""):
        raise _Aborted(code, details)

    def invocation_metadata(self):
        return ()

    async def _each_request(self):
        while (request := await self.read()) is not EOF:
            yield request

    async def _handle(self):
        h = self._handler
        method = h.unary_unary or h.unary_stream or h.stream_unary or h.stream_stream
        request = self._each_request() if h.request_streaming else await self.read()
        if request is EOF:
            return (StatusCode.CANCELLED,)
        try:
            if inspect.isasyncgen(result := method(request, self)):
                async for response in result:
                    await self.write(response)
            elif (response := await result) is not None:
                await self.write(response)
        except _Aborted as aborted:
            return aborted.args
        return (StatusCode.OK,)

    def _on_end(self, task):
        failed = task.cancelled() or task.exception()
        self.finish(
            *((StatusCode.UNAVAILABLE, "Cancelling all calls") if failed else task.result())
        )
