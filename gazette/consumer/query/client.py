"""Asks a consumer's HTTP port for the answer to a query."""

import contextlib
import functools
import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any
from urllib.parse import quote

import aiohttp

from gazette.consumer.query.definition import Query, query_of
from gazette.consumer.query.owners import owner_of
from gazette.errors import (
    InvalidInput,
    Unavailable,
)
from gazette.message.position import Position
from gazette.message.ranges import KeyRange
from gazette.rpc.http_statuses import ERROR_OF_STATUS
from gazette.rpc.security import Security
from gazette.rpc.tokens import Capability

DEFAULT_TIMEOUT = 60.0

APPLICATION_HEADER = "Gazette-Application"
"""`<name>/<class>` of the query's application. With the name alone, no other may stand for it."""
CONSUMERS_HEADER = "Gazette-Consumers"
"""In a refusal with the status 421, where that application runs."""
RANGE_HEADER = "Gazette-Key-Range"
"""Between consumers, the keys for which the asker takes the shard to answer."""

_CONNECT_SECONDS = 5.0


class _NotThere(Unavailable):
    """The address gave no answer, but another may."""

    def __init__(self, cause: str, elsewhere: Sequence[str] = ()) -> None:
        super().__init__(cause)
        self.elsewhere = elsewhere


class QueryClient:
    def __init__(self, address: str = "", security: Security = Security()) -> None:
        self._security = security
        self._address = address
        self._others: dict[str, str] = {}  # An address for each other application that was asked.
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
        ask = functools.partial(self._get, query, texts, after, timeout + 5)
        try:
            return query.decode_result(await self._ask_owner(owner_of(method), ask))
        except _NotThere as error:
            raise Unavailable(str(error)) from error.__cause__

    async def _ask_owner(
        self, owner: type | None, ask: Callable[[str, str], Awaitable[bytes]]
    ) -> bytes:
        if owner is None or not isinstance(name := getattr(owner, "name", None), str):
            return await ask(self._address, "")
        name = quote(name, safe="")
        if address := self._others.get(name):
            with contextlib.suppress(_NotThere):
                return await ask(address, name)
            self._others.pop(name, None)
        try:
            return await ask(self._address, f"{name}/{quote(owner.__name__, safe='')}")
        except _NotThere as error:
            failure = error
        for address in failure.elsewhere:
            try:
                body = await ask(address, name)
            except _NotThere as error:
                failure = error
            else:
                self._others[name] = address
                return body
        raise failure

    async def ask_shard(
        self,
        address: str,
        shard_id: str,
        query: Query,
        texts: Mapping[str, str],
        after: Position,
        keys: KeyRange | None = None,
    ) -> bytes:
        return await self._get(query, {**texts, "_shard": shard_id}, after, None, address, "", keys)

    async def browse(self, shard_id: str, query: Query, **arguments: object) -> Any:
        """Ask one of the queries of `browsing.py`, through any consumer."""
        given = {name: value for name, value in arguments.items() if value is not None}
        texts = query.encode_arguments(given) | {"shard": shard_id}
        body = await self._get(query, texts, None, DEFAULT_TIMEOUT + 5, self._address, "")
        return json.loads(body)

    async def fetch(self, address: str, path: str, capability: Capability, seconds: float) -> bytes:
        """One GET of a route that is no query."""
        headers, timeout = self._security.headers(capability), aiohttp.ClientTimeout(total=seconds)
        try:
            async with self._http().get(
                address.rstrip("/") + path, headers=headers, timeout=timeout, raise_for_status=True
            ) as response:
                return await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Unavailable(f"no answer from the consumer at {address}: {error}") from error

    async def close(self) -> None:
        if self._session is not None:
            await self._session.close()

    def _http(self) -> aiohttp.ClientSession:
        self._session = self._session or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=self._security.client_ssl() or True)
        )
        return self._session

    async def _get(
        self,
        query: Query,
        texts: dict[str, str],
        after: Position | None,
        seconds: float | None,
        address: str,
        application: str,
        keys: KeyRange | None = None,
    ) -> bytes:
        if after:
            texts["_after"] = str(after)
        url = address.rstrip("/") + query.path
        headers = {**self._security.headers(query.capability)}
        if application:
            headers[APPLICATION_HEADER] = application
        if keys is not None:
            headers[RANGE_HEADER] = str(keys)
        timeout = aiohttp.ClientTimeout(total=seconds, sock_connect=_CONNECT_SECONDS)
        try:
            async with self._http().get(
                url, params=texts, headers=headers, timeout=timeout
            ) as response:
                body = await response.read()
        except (aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError) as error:
            raise InvalidInput(f"the consumer address {address!r} is not an HTTP URL") from error
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = str(error) or "it did not answer in time"
            failure = _NotThere if isinstance(error, aiohttp.ClientError) else Unavailable
            raise failure(f"cannot reach the consumer at {address}: {cause}") from error
        if response.status == 421 and CONSUMERS_HEADER in response.headers:
            # A client that began with TLS never leaves it.
            scheme = "https:" if address.lower().startswith("https:") else "http"
            named = response.headers[CONSUMERS_HEADER].split()
            raise _NotThere(
                f"{address}: {body.decode(errors='replace').strip()}",
                [each for each in named if each.startswith(scheme)],
            )
        if response.status != 200:
            # Any other status comes from a proxy on the way.
            other = Unavailable if response.status > 500 or response.status == 429 else InvalidInput
            kind = ERROR_OF_STATUS.get(response.status, other)
            raise kind(body.decode(errors="replace").strip())
        return body
