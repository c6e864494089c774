"""A consumer's HTTP routes: queries, and the state of its application's shards."""

import asyncio
import functools
import logging
import math
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

from aiohttp import web

from gazette.consumer.admin.catalog import ShardCatalog
from gazette.consumer.query.browsing import ENTRIES, SQL
from gazette.consumer.query.chain import sources_of
from gazette.consumer.query.client import (
    APPLICATION_HEADER,
    CONSUMERS_HEADER,
    DEFAULT_TIMEOUT,
    RANGE_HEADER,
)
from gazette.consumer.query.definition import Query, queries_of
from gazette.consumer.query.neighbours import Neighbours
from gazette.consumer.query.router import QueryRouter, Question
from gazette.consumer.runtime import Runtime
from gazette.consumer.setup.scheme import primary_of
from gazette.errors import GazetteError, InvalidInput, NotFound, Unavailable
from gazette.message.position import Position
from gazette.message.ranges import KeyRange
from gazette.protocol.consumer_pb2 import ReplicaStatus
from gazette.rpc.http_statuses import http_status_of
from gazette.rpc.tokens import Capability, Claims

_log = logging.getLogger(__name__)

_RESERVED = ("_after", "_shard", "_timeout")
_NAMED_CONSUMERS = 8


class ConsumerRoutes:
    def __init__(
        self,
        runtime: Runtime,
        router: QueryRouter,
        catalog: ShardCatalog,
        neighbours: Neighbours,
        absence: Callable[[], str],
    ) -> None:
        self._absence = absence
        self._neighbours = neighbours
        self._lineage = runtime.wiring.application.__mro__
        self._has_warned = False
        self._security = runtime.config.security
        self._catalog = catalog
        self._view = runtime.view
        self._router = router
        self._queries = queries_of(runtime.wiring.application)

    def add_to(self, http: web.Application) -> None:
        http.router.add_get("/query/{name}", self._query)
        for query in (ENTRIES, SQL):
            http.router.add_get(query.path, functools.partial(self._browse, query))
        http.router.add_get("/debug/shards", self._shards)

    async def _query(self, request: web.Request) -> web.Response:
        try:
            claims = self._security.verify(request.headers.get("Authorization"), Capability.READ)
            if other := await self._other_application(request):
                return await self._refer(other, request)
            question = self._parse(request, claims)
            if shard_id := request.query.get("_shard"):
                text = request.headers.get(RANGE_HEADER)
                keys = KeyRange.parse(text) if text else None
                body = await self._router.answer_here(shard_id, question, keys)
            else:
                body = await self._router.answer(question)
        except GazetteError as error:
            status = http_status_of(error)
            if status == 500 and error.__cause__:
                _log.error("%s", error, exc_info=error.__cause__)
            return web.Response(status=status, text=f"{error}\n")
        return web.Response(body=body, content_type="application/json")

    async def _browse(self, query: Query, request: web.Request) -> web.Response:
        try:
            claims = self._security.verify(request.headers.get("Authorization"), query.capability)
            texts = {k: text for k, text in request.query.items() if k not in ("shard", *_RESERVED)}
            arguments = query.decode_arguments(texts)
            question = Question(query, texts, arguments, Position(), _timeout_of(request), claims)
            if shard_id := request.query.get("_shard"):
                body = await self._router.answer_here(shard_id, question)
            else:
                body = await self._router.answer_for(request.query.get("shard", ""), question)
        except GazetteError as error:
            return web.Response(status=http_status_of(error), text=f"{error}\n")
        return web.Response(body=body, content_type="application/json")

    async def _other_application(self, request: web.Request) -> str | None:
        """The one from whose class the client took the query, unless we stand for that class."""
        name, _, title = map(unquote, request.headers.get(APPLICATION_HEADER, "").partition("/"))
        neighbours = self._neighbours
        if name in ("", neighbours.name):
            return None
        if not title or name in neighbours.companions:
            return name
        has_query = request.match_info["name"] in self._queries
        # A class may run under a new name beside its old self, and the address tells them apart.
        if has_query and any(getattr(base, "name", None) == name for base in self._lineage):
            return None
        if name in neighbours and (other := await neighbours.view_of(name)).items:
            is_version = any(base.__name__ == title for base in self._lineage) and (
                sources_of(other, other.items) & sources_of(self._view, self._view.items)
            )
            return None if has_query and is_version else name
        if not has_query:
            raise NotFound(
                f"there is no query {request.match_info['name']!r} in {neighbours.name}, and no "
                f"application {name} has run on this cluster; start it"
            )
        if not self._has_warned:
            self._has_warned = True
            _log.warning("%s answers the queries of %s, which has never run", neighbours.name, name)
        return None

    async def _refer(self, name: str, request: web.Request) -> web.Response:
        """We do not forward, or our port would be a way round whatever protects the other's."""
        addresses: list[str] = []
        if name in self._neighbours or name in self._neighbours.companions:
            try:
                async with asyncio.timeout(_timeout_of(request)):
                    addresses = await self._neighbours.consumers_of(name)
            except TimeoutError:
                raise Unavailable(f"no consumer of {name} is running; start one") from None
        return web.Response(
            status=421,
            text=f"this is a consumer of {self._neighbours.name}, not of {name}\n",
            headers={CONSUMERS_HEADER: " ".join(addresses[:_NAMED_CONSUMERS])},
        )

    def _parse(self, request: web.Request, claims: Claims) -> Question:
        name = request.match_info["name"]
        if name not in self._queries:
            known = ", ".join(self._queries) or "none"
            raise NotFound(f"there is no query {name!r}; this application has: {known}")
        query = self._queries[name]
        given = request.query
        if repeated := [key for key in given if len(given.getall(key)) > 1]:
            raise InvalidInput(f"the parameter {repeated[0]} is given more than once")
        texts = {key: text for key, text in given.items() if key not in _RESERVED}
        after = Position.parse(given.get("_after", ""))
        timeout = _timeout_of(request)
        return Question(query, texts, query.decode_arguments(texts), after, timeout, claims)

    async def _shards(self, request: web.Request) -> web.Response:
        try:
            claims = self._security.verify(request.headers.get("Authorization"), Capability.LIST)
        except GazetteError as error:
            return web.Response(status=http_status_of(error), text=f"{error}\n")
        visible = [id for id in sorted(self._view.items) if self._catalog.visible(id, claims)]
        return web.json_response([self._describe(id) for id in visible])

    def _describe(self, shard_id: str) -> dict[str, Any]:
        absence = self._absence()  # Then the view may be old, and our own replicas are gone.
        assignments = [] if absence else self._view.assignments_of(shard_id)
        primary = None if absence else primary_of(self._view, shard_id)
        return {
            "id": shard_id,
            "primary": primary.suffix if primary else None,
            "replicas": {a.suffix: ReplicaStatus.Code.Name(a.value.code) for a in assignments},
            "log_lag": {a.suffix: a.value.log_lag for a in assignments},
            "errors": [error for a in assignments for error in a.value.errors],
            "notes": [absence] if absence else [a.value.note for a in assignments if a.value.note],
        }


def _timeout_of(request: web.Request) -> float:
    if (text := request.query.get("_timeout")) is None:
        return DEFAULT_TIMEOUT
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise InvalidInput(f"_timeout must be a positive number of seconds, not {text!r}")
    return seconds
