"""Trades etcd's user name and password for a token, and again whenever etcd refuses that."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from typing import Any

import grpc

from gazette.etcd.stubs import rpc
from gazette.rpc.security import Security

Metadata = tuple[tuple[str, str], ...]

# A member cut off from its leader then refuses calls and ends watches, rather than falling silent.
_REQUIRE_LEADER = (("hasleader", "true"),)
# The token has expired, or predates a change to any user or role, or auth was turned on since.
# The codes differ between versions. A call that was refused so has had no effect.
_STALE = re.compile("invalid auth token|revision (of auth store|in header) is old|name is empty")
_AUTH_IS_OFF = (grpc.StatusCode.FAILED_PRECONDITION, grpc.StatusCode.UNIMPLEMENTED)
_ATTEMPTS = 3


def is_stale(error: grpc.aio.AioRpcError) -> bool:
    return bool(_STALE.search(error.details() or ""))


class Login:
    """One token serves every member of the cluster."""

    def __init__(self, security: Security) -> None:
        self.metadata: Metadata = _REQUIRE_LEADER
        self._security = security
        self._is_due = bool(security.user)
        self._logging_in = asyncio.Lock()  # etcd hashes the password each time, which is slow.

    async def call(
        self, channel: grpc.aio.Channel, send: Callable[[Metadata], Awaitable[Any]], timeout: float
    ) -> Any:
        for attempt in range(1, _ATTEMPTS + 1):
            if self._is_due:
                await self._log_in(channel, timeout)
            sent = self.metadata
            try:
                return await send(sent)
            except grpc.aio.AioRpcError as error:
                if not (self._security.user and is_stale(error) and attempt < _ATTEMPTS):
                    raise
                if self.metadata is sent:  # Or another call has logged in meanwhile.
                    self._is_due = True

    async def _log_in(self, channel: grpc.aio.Channel, timeout: float) -> None:
        request = rpc.AuthenticateRequest(
            name=self._security.user, password=self._security.password
        )
        try:
            async with asyncio.timeout(timeout), self._logging_in:
                if self._is_due:
                    authenticate = rpc.AuthStub(channel).Authenticate
                    token = (await authenticate(request, metadata=_REQUIRE_LEADER)).token
                    self.metadata, self._is_due = (*_REQUIRE_LEADER, ("token", token)), False
        except TimeoutError:
            code, nothing = grpc.StatusCode.DEADLINE_EXCEEDED, grpc.aio.Metadata()
            raise grpc.aio.AioRpcError(code, nothing, nothing, "no answer to logging in") from None
        except grpc.aio.AioRpcError as error:
            if error.code() not in _AUTH_IS_OFF:
                raise
            self.metadata, self._is_due = _REQUIRE_LEADER, False
