"""Chooses which member of an etcd cluster to call, and when to call another."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

import grpc

from gazette.errors import Conflict, GazetteError, InvalidInput, NotFound, Unauthorized, Unavailable
from gazette.etcd.login import Login, Metadata, is_stale
from gazette.etcd.stubs import rpc
from gazette.rpc.channels import describe_rpc_error, open_channel
from gazette.rpc.security import Security

# etcd's own words for its limits do not say what to do about them.
_REMEDIES = {
    "too many operations": "make fewer changes at once (gazctl's --max-txn-size), "
    "or raise etcd's --max-txn-ops",
    "request is too large|(grpc: r|SERVER: R)eceived message larger": "send less, "
    "or raise etcd's --max-request-bytes",
    "database space exceeded": "etcd takes no writes until you compact it, defragment it and "
    "run `etcdctl alarm disarm`; --auto-compaction-retention prevents this",
    "user name is empty": "give --etcd.user and ETCD_PASSWORD, or a Security with both",
    "authentication failed": "check --etcd.user and its password",
    "permission denied": "the user's role needs readwrite on the prefix of Gazette's keys",
}

Send = Callable[["Endpoint", float, Metadata], Awaitable[Any]]


class HistoryLost(Conflict):
    """etcd does not have that revision: it was compacted, or the data was replaced. Read anew."""


class Endpoint:
    def __init__(self, url: str, security: Security) -> None:
        self.channel = open_channel(url, security)
        self.kv = rpc.KVStub(self.channel)
        self.watch = rpc.WatchStub(self.channel)
        self.lease = rpc.LeaseStub(self.channel)


class Endpoints:
    """Stays with one member until it fails."""

    def __init__(self, urls: Sequence[str], security: Security) -> None:
        self._urls = urls
        self._security = security
        self._endpoints: list[Endpoint] = []
        self._preferred = 0
        self.login = Login(security)

    async def close(self) -> None:
        for endpoint in self._endpoints:
            await endpoint.channel.close()

    async def connected(self, timeout: float) -> Endpoint:
        """An endpoint with a live connection, so that no write is risked on a dead one."""
        if not self._endpoints:  # Channels belong to the loop that makes them.
            self._endpoints = [Endpoint(url, self._security) for url in self._urls]
        # Counting the pauses, not the clock, keeps a stall of this process from ending the wait.
        pause, waited = 0.002, 0.0
        while waited < timeout:
            for step in range(len(self._endpoints)):
                index = (self._preferred + step) % len(self._endpoints)
                state = self._endpoints[index].channel.get_state(try_to_connect=True)
                if state == grpc.ChannelConnectivity.READY:
                    self._preferred = index
                    return self._endpoints[index]
            await asyncio.sleep(pause)
            pause, waited = min(2 * pause, 0.05), waited + pause
        cause = await self._why_unreachable()
        raise Unavailable(f"cannot reach {self}{cause}; check that it is running, and its address")

    async def _why_unreachable(self) -> str:
        """A channel tells why it could not connect only by failing a call."""
        try:
            await self._endpoints[self._preferred].kv.Range(
                rpc.RangeRequest(key=b"\0"), timeout=0.2
            )
        except grpc.aio.AioRpcError as error:
            if error.code() == grpc.StatusCode.UNAVAILABLE:
                return f": {describe_rpc_error(error)}"
        except grpc.aio.UsageError:  # We were closed meanwhile.
            pass
        return ""

    async def call(self, send: Send, timeout: float, *, repeatable: bool) -> Any:
        """Await send(endpoint, seconds allowed, metadata). Only a repeatable call may act twice."""
        deadline = time.monotonic() + timeout
        allowed = timeout / 2 if repeatable and len(self._urls) > 1 else timeout
        while True:
            endpoint = await self.connected(max(deadline - time.monotonic(), 0.1))
            try:
                return await self.call_one(endpoint, send, allowed)
            except grpc.aio.AioRpcError as cause:
                error = self.failed(endpoint, cause)
                if not (
                    repeatable and isinstance(error, Unavailable) and time.monotonic() < deadline
                ):
                    raise error from None
            await asyncio.sleep(0.05)

    async def call_one(self, endpoint: Endpoint, send: Send, timeout: float) -> Any:
        return await self.login.call(endpoint.channel, partial(send, endpoint, timeout), timeout)

    def failed(self, endpoint: Endpoint, cause: grpc.aio.AioRpcError) -> GazetteError:
        """Translate the error, and turn to the next member if this one may be at fault."""
        text = f"{self}: {describe_rpc_error(cause)}"
        text += "".join(
            f"; {remedy}" for words, remedy in _REMEDIES.items() if re.search(words, text)
        )
        match cause.code():
            case _ if self._security.user and is_stale(cause):
                pass  # Even new tokens were refused: users are being changed, or the member lags.
            case _ if re.search("user name is empty|authentication failed", text):
                return Unauthorized(text)
            case grpc.StatusCode.OUT_OF_RANGE:
                return HistoryLost(text)
            case grpc.StatusCode.NOT_FOUND:
                return NotFound(text)
            case grpc.StatusCode.INVALID_ARGUMENT:
                return InvalidInput(text)
            case grpc.StatusCode.RESOURCE_EXHAUSTED if "larger than max" in text:
                return InvalidInput(text)
            case grpc.StatusCode.PERMISSION_DENIED | grpc.StatusCode.UNAUTHENTICATED:
                return Unauthorized(text)
        self._preferred = (self._endpoints.index(endpoint) + 1) % len(self._endpoints)
        return Unavailable(text)

    def __str__(self) -> str:
        return f"etcd at {', '.join(self._urls)}"
