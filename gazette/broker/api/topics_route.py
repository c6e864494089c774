"""Loads `topics_api.py` on its first request, as a broker has no other use for numpy."""

import asyncio
import importlib
from typing import TYPE_CHECKING

from aiohttp import web

from gazette.broker.resolver import Resolver

if TYPE_CHECKING:
    from gazette.broker.api.topics_api import TopicsApi


class TopicsRoute:
    def __init__(self, resolver: Resolver, endpoint: str) -> None:
        self._resolver, self._endpoint = resolver, endpoint
        self._api: TopicsApi | None = None

    def register(self, application: web.Application) -> None:
        application.router.add_post("/v1/topics/{name:.+}", self._handle)

    async def close(self) -> None:
        if self._api:
            await self._api.close()

    async def _handle(self, request: web.Request) -> web.Response:
        if self._api is None:
            name = "gazette.broker.api.topics_api"
            module = await asyncio.to_thread(importlib.import_module, name)
            self._api = self._api or module.TopicsApi(self._resolver, self._endpoint)
        return await self._api.handle(request)
