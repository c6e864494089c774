"""Asks a consumer's HTTP port for the answer to a query."""

from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote

import aiohttp

from gazette.consumer.query.definition import query_of
from gazette.errors import (
    InvalidInput,
    Unavailable,
)
from gazette.message.position import Position
from gazette.rpc.http_statuses import ERROR_OF_STATUS
from gazette.rpc.security import Security
from gazette.rpc.tokens import Capability

DEFAULT_TIMEOUT = 60.0

_CONNECT_SECONDS = 5.0


class QueryClient:
    def __init__(self, address: str = "", security: Security = Security()) -> None:
        self._security = security
        self._address = address
        self._session: aiohttp.ClientSession | None = None

    async def call(
        self,
        method: Callable[..., Any],
        params: Mapping[str, Any],
        *,
        after: Position | None = None,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> Any:
        """The result, as the method's return annotation; for a keyless query, one per shard."""
        query = query_of(method)
        if query is None:
            raise InvalidInput(f"{method!r} is not a method marked with @gazette.query")
        texts = query.encode_arguments(params)
        texts["_timeout"] = repr(timeout)
        # A little longer than the consumer's own deadline, whose error says more.
        body = await self._get(self._address, query.name, texts, after, timeout + 5)
        return query.decode_result(body)

    async def ask_shard(
        self, address: str, shard_id: str, name: str, texts: Mapping[str, str], after: Position
    ) -> bytes:
        return await self._get(address, name, {**texts, "_shard": shard_id}, after, None)

    async def close(self) -> None:
        if self._session is not None:
            await self._session.close()

    async def _get(
        self,
        address: str,
        name: str,
        texts: dict[str, str],
        after: Position | None,
        seconds: float | None,
    ) -> bytes:
        if after:
            texts["_after"] = str(after)
        self._session = self._session or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=self._security.client_ssl() or True)
        )
        url = f"{address.rstrip('/')}/query/{quote(name)}"
        headers = self._security.headers(Capability.READ)
        timeout = aiohttp.ClientTimeout(total=seconds, sock_connect=_CONNECT_SECONDS)
        try:
            async with self._session.get(
                url, params=texts, headers=headers, timeout=timeout
            ) as response:
                body = await response.read()
        except (aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError) as error:
            raise InvalidInput(f"the consumer address {address!r} is not an HTTP URL") from error
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = str(error) or "it did not answer in time"
            raise Unavailable(f"cannot reach the consumer at {address}: {cause}") from error
        if response.status != 200:
            # Any other status comes from a proxy on the way.
            other = Unavailable if response.status > 500 or response.status == 429 else InvalidInput
            kind = ERROR_OF_STATUS.get(response.status, other)
            raise kind(body.decode(errors="replace").strip())
        return body
