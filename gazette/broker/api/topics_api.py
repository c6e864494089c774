"""POST /v1/topics/<name>. Brokers know only journals, so this is a client of them."""

import asyncio
import contextlib
import functools
import itertools
import json
import re
import time
from collections import OrderedDict
from collections.abc import Coroutine
from typing import Any, NamedTuple

from aiohttp import web

from gazette.broker import metrics
from gazette.broker.access import may_reach
from gazette.broker.api.topic_requests import Refused, options_of, read_body, records_of
from gazette.broker.resolver import Resolver
from gazette.errors import Conflict, GazetteError, InvalidInput, NotFound, Unavailable
from gazette.ingest.ledger import Ledger, Window
from gazette.ingest.placing import Placer
from gazette.ingest.writes import Write
from gazette.journal.appender import Appender
from gazette.journal.client import JournalClient
from gazette.message.catalog import intended_count
from gazette.message.position import Position
from gazette.message.publisher import Publisher
from gazette.message.record.document import record_in
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.labels import CONTENT_TYPE, JSON_LINES, is_being_deleted, value_of
from gazette.rpc.http_statuses import http_status_of
from gazette.rpc.tokens import Capability, Claims

KEY_WINDOW = Window(seconds=24 * 3600, ledger_bytes=16 << 20)

_KEY = re.compile(r"[ -~]{1,255}")
_KEPT_TOPICS = 64
_LARGE_BODIES_AT_ONCE = 4


class _Known(NamedTuple):
    revisions: tuple[int, int]  # Of the first journal's spec, and the number of journals.
    placer: Placer
    ledger: Ledger


class TopicsApi:
    def __init__(self, resolver: Resolver, endpoint: str) -> None:
        self._view, self._config = resolver.view, resolver.config
        self._client = JournalClient(endpoint, security=self._config.security)
        self._appender = Appender(self._client)
        # One producer for all requests without a key, as every reader remembers each for a day.
        self._publisher = Publisher(transactional=False)
        self._known: OrderedDict[str, _Known] = OrderedDict()
        self._large_turns = asyncio.Semaphore(_LARGE_BODIES_AT_ONCE)
        self._writes: set[asyncio.Task[Any]] = set()

    async def close(self) -> None:
        for task in self._writes:
            task.cancel()
        await asyncio.gather(*self._writes, return_exceptions=True)
        await self._appender.close()
        await self._client.close()

    async def handle(self, request: web.Request) -> web.Response:
        headers = {"Vary": "Origin"}
        if (origin := request.headers.get("Origin")) in self._config.allowed_origins:
            headers["Access-Control-Allow-Origin"] = str(origin)
        try:
            with metrics.Call("Publish"):
                if origin and origin not in self._config.allowed_origins:
                    # A browser lets any page send a POST, without asking us first.
                    raise Refused(403, "this origin is not among --broker.allow-origin")
                status, answer = 200, await self._post(request)
        except Refused as refused:
            status, answer = refused.status, {"error": str(refused), **refused.details}
        except GazetteError as error:
            status, answer = http_status_of(error), {"error": str(error)}
        headers |= {"WWW-Authenticate": "Bearer"} if status == 401 else {}
        return web.json_response(answer, status=status, headers=headers, dumps=_line)

    async def _post(self, request: web.Request) -> dict[str, Any]:
        token, key = (request.headers.get(name) for name in ("Authorization", "Idempotency-Key"))
        claims = self._config.security.verify(token, Capability.APPEND)
        if key is not None and not _KEY.fullmatch(key):
            raise InvalidInput("an Idempotency-Key is 1 to 255 printable ASCII characters")
        options = options_of(request)
        self._topic(name := request.match_info["name"], claims)  # Refuses before the body comes.
        async with contextlib.AsyncExitStack() as turn:
            wait_for_turn = functools.partial(turn.enter_async_context, self._large_turns)
            body = await read_body(request, self._config.append_patience, wait_for_turn)
            known = self._topic(name, claims)  # It may have been made again meanwhile.
            found = await asyncio.to_thread(records_of, body, options, known.placer)
            if key is None:
                position, is_repeat = await self._publish(known.placer, found.frames), False
            else:
                placer, journals = known.placer, known.placer.journals
                write = Write(
                    self._client, known.ledger, journals, placer.framing, key, found.digest
                )
                position = await self._to_the_end(_write_once(write, found.frames, found.records))
                is_repeat = write.is_repeat
        answer: dict[str, Any] = {"records": found.records, "position": str(position)}
        answer |= {"repeat": True} if is_repeat else {}
        return answer | ({"notes": found.notes} if found.notes else {})

    def _topic(self, name: str, claims: Claims) -> _Known:
        names = (f"{name}/part-{index:03}" for index in itertools.count())
        items = [
            item for item in itertools.takewhile(bool, map(self._view.items.get, names)) if item
        ]
        specs: list[pb.JournalSpec] = [item.spec for item in items]
        if not specs or any(is_being_deleted(s) or not may_reach(claims, s) for s in specs):
            raise NotFound(
                f"there is no topic {name!r}{'' if claims.covers_all else ' for this token'}; "
                "its first use from Python creates it, as does `gazctl topics load --partitions N`"
            )
        if len(specs) < intended_count(specs):
            raise Unavailable(f"topic {name!r} is still being created, or has lost a journal")
        known, revisions = self._known.get(name), (items[0].mod_revision, len(specs))
        if known is None or known.revisions != revisions:
            content_type = value_of(specs[0].labels, CONTENT_TYPE) or JSON_LINES
            try:
                placer = Placer(name, [spec.name for spec in specs], content_type, record_in(specs))
            except InvalidInput as error:
                raise Refused(400, str(error)) from None
            first = pb.ListResponse.Journal(spec=specs[0], create_revision=items[0].create_revision)
            ledger = Ledger(self._client, name, first, "requests", KEY_WINDOW)
            known = self._known[name] = _Known(revisions, placer, ledger)
        self._known.move_to_end(name)
        if len(self._known) > _KEPT_TOPICS:
            self._known.popitem(last=False)
        return known

    async def _publish(self, placer: Placer, frames: dict[str, bytes]) -> Position:
        for journal in frames:
            await self._appender.room(journal)
        # Nothing is awaited from here to the queue, so the lower clocks are also first in it.
        self._publisher.update_clock(time.time_ns())
        for journal, data in frames.items():
            self._publisher.add_frames(journal, placer.framing, data)
        ends = {}
        for journal, data in self._publisher.take().items():
            self._appender.reset(journal)  # Any failure so far was another request's.
            ends[journal] = self._appender.append(journal, data)
        if ends:
            await asyncio.wait(ends.values())  # Requests share them, so they are never cancelled.
        try:
            return Position({journal: end.result() for journal, end in ends.items()})
        except GazetteError as error:
            raise Unavailable(
                f"{error}. Some records may have been appended; "
                "with an Idempotency-Key, a request is safe to send again"
            ) from None

    async def _to_the_end(self, work: Coroutine[Any, Any, Position]) -> Position:
        """A caller that hangs up must not leave a write half committed."""
        task = asyncio.create_task(work)
        self._writes.add(task)
        task.add_done_callback(self._forget)
        await asyncio.wait([task])
        return task.result()

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._writes.discard(task)
        if not task.cancelled():
            task.exception()  # Its caller may have left.


async def _write_once(write: Write, frames: dict[str, bytes], records: int) -> Position:
    try:
        if not await write.has_counted():
            await write.append(write.stamp(frames))
        return await write.commit(records)
    except GazetteError as error:
        if isinstance(error, Conflict) and write.is_repeat:
            raise Refused(422, f"the Idempotency-Key is in use: {error}") from None
        with contextlib.suppress(GazetteError):
            await write.roll_back()
        raise Unavailable(f"{error}. Send the request again, with the same key") from None


def _line(answer: Any) -> str:
    return json.dumps(answer) + "\n"
