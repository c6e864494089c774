"""A consumer's HTTP routes: queries, and the state of its application's shards."""

import logging
import math
from typing import Any

from aiohttp import web

from gazette.consumer.admin.catalog import ShardCatalog
from gazette.consumer.query.client import DEFAULT_TIMEOUT
from gazette.consumer.query.definition import queries_of
from gazette.consumer.query.router import QueryRouter, Question
from gazette.consumer.runtime import Runtime
from gazette.consumer.setup.scheme import primary_of
from gazette.errors import GazetteError, InvalidInput, NotFound
from gazette.message.position import Position
from gazette.protocol.consumer_pb2 import ReplicaStatus
from gazette.rpc.http_statuses import http_status_of
from gazette.rpc.tokens import Capability

_log = logging.getLogger(__name__)

_RESERVED = ("_after", "_shard", "_timeout")


class ConsumerRoutes:
    def __init__(self, runtime: Runtime, router: QueryRouter, catalog: ShardCatalog) -> None:
        self._security = runtime.config.security
        self._catalog = catalog
        self._view = runtime.view
        self._router = router
        self._queries = queries_of(runtime.wiring.application)

    def add_to(self, http: web.Application) -> None:
        http.router.add_get("/query/{name}", self._query)
        http.router.add_get("/debug/shards", self._shards)

    async def _query(self, request: web.Request) -> web.Response:
        try:
            question = self._parse(request)
            if shard_id := request.query.get("_shard"):
                body = await self._router.answer_here(shard_id, question)
            else:
                body = await self._router.answer(question)
        except GazetteError as error:
            status = http_status_of(error)
            if status == 500 and error.__cause__:
                _log.error("%s", error, exc_info=error.__cause__)
            return web.Response(status=status, text=f"{error}\n")
        return web.Response(body=body, content_type="application/json")

    def _parse(self, request: web.Request) -> Question:
        claims = self._security.verify(request.headers.get("Authorization"), Capability.READ)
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
        timeout = _seconds(given["_timeout"]) if "_timeout" in given else DEFAULT_TIMEOUT
        return Question(query, texts, query.decode_arguments(texts), after, timeout, claims)

    async def _shards(self, request: web.Request) -> web.Response:
        try:
            claims = self._security.verify(request.headers.get("Authorization"), Capability.LIST)
        except GazetteError as error:
            return web.Response(status=http_status_of(error), text=f"{error}\n")
        visible = [id for id in sorted(self._view.items) if self._catalog.visible(id, claims)]
        return web.json_response([self._describe(id) for id in visible])

    def _describe(self, shard_id: str) -> dict[str, Any]:
        assignments = self._view.assignments_of(shard_id)
        primary = primary_of(self._view, shard_id)
        return {
            "id": shard_id,
            "primary": primary.suffix if primary else None,
            "replicas": {a.suffix: ReplicaStatus.Code.Name(a.value.code) for a in assignments},
            "log_lag": {a.suffix: a.value.log_lag for a in assignments},
            "errors": [error for a in assignments for error in a.value.errors],
            "notes": [a.value.note for a in assignments if a.value.note],
        }


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise InvalidInput(f"_timeout must be a positive number of seconds, not {text!r}")
    return seconds
