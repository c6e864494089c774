"""Tells a broker that has frozen from one whose calls rightly take long."""

import asyncio

import grpc

from gazette.protocol.extension_pb2 import DefaultsRequest
from gazette.protocol.extension_pb2_grpc import BrokerExtensionStub

_WAITS = 8


async def probe(channel: grpc.aio.Channel, seconds: float) -> grpc.StatusCode | None:
    """Ask a trivial question. Gives the code with which that ends, or None if it does not in time.

    A refusal is an answer too, so it needs no token and works on Go's brokers, which hang up on
    HTTP/2 pings. We keep the time ourselves, as gRPC's deadline does not fire behind a blocked
    write. Counting short waits keeps a pause of our own process from being blamed on the broker.
    """
    call = BrokerExtensionStub(channel).Defaults(DefaultsRequest())
    ended = asyncio.ensure_future(call.code())
    try:
        for _ in range(_WAITS):
            await asyncio.wait([ended], timeout=seconds / _WAITS)
            if ended.done():
                return ended.result()
        return None
    finally:
        ended.cancel()
        call.cancel()
