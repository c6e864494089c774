"""Asks the consumers of an application how their shards are doing."""

import asyncio
import contextlib

import msgspec
from aiohttp import web

from gazette.consumer.admin.catalog import ShardCatalog
from gazette.consumer.query.client import QueryClient
from gazette.consumer.replica.health import Health
from gazette.consumer.replica.replicas import Replicas
from gazette.consumer.setup.scheme import ShardView, primary_of
from gazette.errors import GazetteError
from gazette.rpc.http_statuses import http_status_of
from gazette.rpc.security import Security
from gazette.rpc.tokens import Capability
from gazette.status.journals import ANSWER_SECONDS

_PATH = "/debug/status/health"


class Survey:
    def __init__(
        self, catalog: ShardCatalog, replicas: Replicas, peers: QueryClient, security: Security
    ) -> None:
        self._catalog = catalog
        self._replicas = replicas
        self._peers = peers
        self._security = security

    def add_to(self, http: web.Application) -> None:
        http.router.add_get(_PATH, self._answer)

    async def of(self, view: ShardView) -> dict[str, Health]:
        """By shard. One is left out if it has no primary, or that does not answer."""
        found: dict[str, Health] = {}

        async def ask(member: tuple[str, str], endpoint: str) -> None:
            with contextlib.suppress(GazetteError, msgspec.DecodeError):
                if view is self._catalog.view and member == (me.zone, me.suffix):
                    answer = self._replicas.health()
                else:
                    body = await self._peers.fetch(endpoint, _PATH, Capability.LIST, ANSWER_SECONDS)
                    answer = msgspec.json.decode(body, type=dict[str, Health])
                for shard_id, health in answer.items():
                    primary = primary_of(view, shard_id)
                    if primary and (primary.zone, primary.suffix) == member:
                        found[shard_id] = health

        me = self._catalog.me
        await asyncio.gather(*(ask(id, member.endpoint) for id, member in view.members.items()))
        return found

    async def _answer(self, request: web.Request) -> web.Response:
        try:
            claims = self._security.verify(request.headers.get("Authorization"), Capability.LIST)
        except GazetteError as error:
            return web.Response(status=http_status_of(error), text=f"{error}\n")
        held = self._replicas.health().items()
        visible = {id: health for id, health in held if self._catalog.visible(id, claims)}
        return web.Response(body=msgspec.json.encode(visible), content_type="application/json")
