"""Carries the calls of gRPC's stubs over a link, for a forked process in which gRPC cannot work."""

from collections.abc import AsyncIterator, Awaitable, Callable, Generator
from typing import Any

import grpc

from gazette.rpc.forks import needs_grpc
from gazette.rpc.link.client import Call, Link, Metadata
from gazette.rpc.link.connection import LinkError

Connect = Callable[[], Awaitable[Link | None]]


class LinkedChannel:
    """As much of a channel as the stubs use. `connect` gives a link or raises."""

    def __init__(self, connect: Connect) -> None:
        self._connect = connect

    def unary_unary(
        self,
        path: str,
        request_serializer: Callable[[Any], bytes] = bytes,
        response_deserializer: Callable[[bytes], Any] = bytes,
        **_: object,
    ) -> Callable[..., "LinkedCall"]:
        def begin(request: Any, metadata: Metadata) -> LinkedCall:
            method, encoded = path.rpartition("/")[2], request_serializer(request)
            return LinkedCall(self._connect, method, encoded, metadata, response_deserializer)

        return begin

    # The stubs ask for the last two as well, but streams of requests have a way of their own.
    unary_stream = stream_unary = stream_stream = unary_unary

    async def close(self) -> None:
        pass


class LinkedCall:
    """One request. Await its only response, or iterate over several."""

    def __init__(
        self,
        connect: Connect,
        method: str,
        request: bytes,
        metadata: Metadata,
        decode: Callable[[bytes], Any],
    ) -> None:
        self._connect = connect
        self._method = method
        self._request = request
        self._metadata = metadata
        self._decode = decode
        self._call: Call | None = None
        self._response: Any = None

    def __await__(self) -> Generator[Any, None, Any]:
        return self._only_response().__await__()

    def __aiter__(self) -> AsyncIterator[Any]:
        return self

    async def __anext__(self) -> Any:
        if self._call is None:
            link = await self._connect()
            assert link is not None
            self._call = link.call(self._method, self._metadata)
            self._call.write_at_once(self._request)
        try:
            encoded = await self._call.read()
        except LinkError as error:
            if error.code() == grpc.StatusCode.UNIMPLEMENTED:
                raise needs_grpc("a broker of an older release") from None
            raise
        if encoded is None:
            raise StopAsyncIteration
        return self._decode(encoded)

    async def code(self) -> grpc.StatusCode:
        """Any other is raised."""
        await self
        return grpc.StatusCode.OK

    def cancel(self) -> None:
        if self._call is not None:
            self._call.cancel()

    async def _only_response(self) -> Any:
        if self._response is None:
            self._response = await anext(self)
        return self._response
