"""Serves the page, and the JSON that it polls."""

import asyncio
import base64
import functools
import hashlib
from collections.abc import Awaitable, Callable
from importlib import resources

import msgspec
from aiohttp import web

from gazette.errors import GazetteError, InvalidInput, NotFound, Unauthorized
from gazette.rpc.http_statuses import http_status_of
from gazette.rpc.security import Security
from gazette.rpc.tokens import Capability, Claims
from gazette.status import journals
from gazette.status.site import Site, members_of

PATH = "/debug/status"
ROWS_PER_PAGE = 15

_DEADLINE_SECONDS = 3 * journals.ANSWER_SECONDS
_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


class StatusPage:
    """`problem_of` tells what is wrong with a journal that still answers reads."""

    def __init__(
        self, site: Site, security: Security, problem_of: Callable[[str], str] = lambda name: ""
    ) -> None:
        self._problem_of = problem_of
        self._site = site
        self._security = security

    def add_to(self, http: web.Application) -> None:
        http.router.add_get(PATH, self._document)
        http.router.add_get(f"{PATH}/overview", _as_json(self._overview))
        http.router.add_get(f"{PATH}/journal", _as_json(self._journal))

    async def _document(self, request: web.Request) -> web.Response:
        # The document holds no data, so a refusal sends it too: it then asks for a token.
        status = 200
        try:
            self._claims(request, Capability.LIST)
        except Unauthorized:
            status = 401
        html, policy = _assemble()
        headers = _HEADERS | {"Content-Security-Policy": policy}
        return web.Response(status=status, text=html, content_type="text/html", headers=headers)

    async def _overview(self, request: web.Request) -> object:
        site, claims = self._site, self._claims(request, Capability.LIST)
        ids = site.shard_ids(claims)
        shard_page = _page_of(ids or [], request, "shards")
        journal_page = _page_of(site.journal_names(claims), request, "journals")
        report, journal_rows = await asyncio.gather(
            site.report(shard_page.names, claims), self._journal_rows(journal_page.names)
        )
        for row in journal_rows:
            row.problem = self._problem_of(row.name) or row.problem
        absence = site.absence()
        return {
            "title": site.title,
            "problem": absence,
            "members": [] if absence else members_of(site.view),
            "series": report.series,
            "stages": report.stages,
            "shards": None if ids is None else {"page": shard_page, "rows": report.shards},
            "journals": {"page": journal_page, "rows": journal_rows},
        }

    async def _journal_rows(self, names: list[str]) -> list[journals.Journal]:
        # A consumer's page matters most when its brokers are away.
        try:
            async with asyncio.timeout(2 * journals.ANSWER_SECONDS):
                return await journals.describe(self._site.client, names)
        except (GazetteError, TimeoutError) as error:
            problem = str(error) or f"no answer from {self._site.client.address}"
            return [journals.Journal(name, None, [], problem=problem) for name in names]

    async def _journal(self, request: web.Request) -> object:
        claims, name = self._claims(request, Capability.READ), request.query.get("name", "")
        if not self._site.may_read(name, claims):
            raise NotFound(f"there is no journal {name!r} that this token may read here")
        offset = _number(request, "offset") if "offset" in request.query else None
        return await journals.detail(self._site.client, name, offset)

    def _claims(self, request: web.Request, needed: Capability) -> Claims:
        return self._security.verify(request.headers.get("Authorization"), needed)


class _Page(msgspec.Struct):
    names: list[str]
    number: int
    last: int
    total: int


def _page_of(names: list[str], request: web.Request, parameter: str) -> _Page:
    wanted = request.query.get("filter", "").casefold()
    names = [name for name in names if wanted in name.casefold()]
    last = max(0, len(names) - 1) // ROWS_PER_PAGE
    number = min(_number(request, parameter), last)
    return _Page(names[number * ROWS_PER_PAGE :][:ROWS_PER_PAGE], number, last, len(names))


def _number(request: web.Request, parameter: str) -> int:
    text = request.query.get(parameter, "0")
    if not (text.isascii() and text.isdigit() and len(text) < 19):
        raise InvalidInput(f"{parameter} must be a number from 0 up, not {text!r}")
    return int(text)


def _as_json(
    answer: Callable[[web.Request], Awaitable[object]],
) -> Callable[[web.Request], Awaitable[web.Response]]:
    async def handle(request: web.Request) -> web.Response:
        try:
            async with asyncio.timeout(_DEADLINE_SECONDS):
                body = msgspec.json.encode(await answer(request))
        except (GazetteError, TimeoutError) as error:
            status = http_status_of(error, otherwise=503)
            text = str(error) or "the brokers do not answer"
            return web.Response(status=status, text=text, headers=_HEADERS)
        return web.Response(body=body, content_type="application/json", headers=_HEADERS)

    return handle


@functools.cache
def _assemble() -> tuple[str, str]:
    """One document, and a policy under which only its own script and style apply."""
    files = resources.files("gazette.status")
    html = (files / "page.html").read_text(encoding="utf-8")
    policy = ["default-src 'none'", "connect-src 'self'", "img-src data:", "frame-ancestors 'none'"]
    for tag, names in (("style", ["page.css"]), ("script", ["dom.js", "picture.js", "page.js"])):
        text = "".join((files / name).read_text(encoding="utf-8") for name in names)
        html = html.replace(f"<{tag}></{tag}>", f"<{tag}>{text}</{tag}>")
        digest = base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
        policy.append(f"{tag}-src 'sha256-{digest}'")
    return html, "; ".join(policy)
