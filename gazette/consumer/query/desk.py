"""Holds queries until a shard is between transactions, and their answers until durable."""

import asyncio
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gazette.consumer.query.definition import Query, Refused
from gazette.consumer.query.fence_check import FenceCheck
from gazette.consumer.txn.processor import Processor
from gazette.consumer.txn.progress import has_reached
from gazette.consumer.txn.threads import ShardThread
from gazette.errors import Fenced, GazetteError, QueryFailed, Unavailable
from gazette.fragment.resets import Gap, is_reset_gap

_MAX_WAITING = 1024


@dataclass(frozen=True, eq=False)
class _Request:
    what: str
    call: Callable[[Processor], bytes]
    after: Mapping[str, int]
    answer: asyncio.Future[bytes]


class QueryDesk:
    def __init__(self, shard_id: str, on_request: Callable[[], None]) -> None:
        self._shard_id = shard_id
        self._on_request = on_request
        self._waiting: list[_Request] = []
        self._unanswered: set[_Request] = set()
        self._closed = False
        self.fence: FenceCheck | None = None
        self.passed_gaps: Mapping[str, Sequence[Gap]] = {}

    async def ask(
        self, query: Query, arguments: Mapping[str, object], after: Mapping[str, int]
    ) -> bytes:
        return await self.call(
            f"query {query.name}", lambda processor: processor.answer(query, arguments), after
        )

    async def call(
        self, what: str, call: Callable[[Processor], bytes], after: Mapping[str, int]
    ) -> bytes:
        """For anything else that must run between transactions, and changes nothing."""
        self._refuse_lost(after)
        if self.fence is not None and not self._closed:
            await self.fence.confirm()
        if self._closed:
            raise self._stopped()
        if len(self._unanswered) >= _MAX_WAITING:
            raise Unavailable(f"shard {self._shard_id} has {_MAX_WAITING} queries waiting")
        request = _Request(what, call, after, asyncio.get_running_loop().create_future())
        self._waiting.append(request)
        self._unanswered.add(request)
        self._on_request()
        try:
            return await request.answer
        finally:
            self._unanswered.discard(request)
            if request in self._waiting:
                self._waiting.remove(request)

    def due(self, processor: Processor) -> list[_Request]:
        """The requests whose input has been consumed."""
        if not self._waiting or processor.lookups.awaited:
            return []
        consumed = processor.read_through()
        return [request for request in self._waiting if has_reached(consumed, request.after)]

    async def answer_due(
        self, processor: Processor, thread: ShardThread, durable: asyncio.Future[Any]
    ) -> None:
        """Only between transactions; `durable` is the commit of the last one."""
        if not (due := self.due(processor)):
            return
        self._waiting = [request for request in self._waiting if request not in due]
        answers = await thread.run(lambda: [_run(processor, request) for request in due])
        durable.add_done_callback(functools.partial(_release, due, answers))

    def close(self) -> None:
        self._closed = True
        if self.fence is not None:
            self.fence.give_up()
        for request in self._unanswered:
            if not request.answer.done():
                request.answer.set_exception(self._stopped())

    def _refuse_lost(self, after: Mapping[str, int]) -> None:
        """Having passed such a position says nothing of the message that it stands for."""
        for journal, gaps in self.passed_gaps.items():
            offset = after.get(journal, 0)
            if any(begin < offset < end and is_reset_gap(begin, end) for begin, end in gaps):
                raise QueryFailed(
                    f"the message before offset {offset} of {journal} was lost in a reset of its "
                    "head, and may not have been consumed; ask without that position"
                )

    def _stopped(self) -> Unavailable:
        return Unavailable(f"the primary of shard {self._shard_id} stopped")


def _run(processor: Processor, request: _Request) -> bytes | GazetteError:
    try:
        return request.call(processor)
    except Refused as error:
        return error
    except (Unavailable, Fenced) as error:
        return Unavailable(str(error))
    except Exception as error:
        failure = QueryFailed(f"{request.what} raised {type(error).__name__}: {error}")
        failure.__cause__ = error
        return failure


def _release(
    requests: list[_Request], answers: list[bytes | GazetteError], durable: asyncio.Future[Any]
) -> None:
    if durable.cancelled() or durable.exception():
        return  # What they saw never happened. The shard now stops, which fails them.
    for request, answer in zip(requests, answers, strict=True):
        if request.answer.done():
            continue
        if isinstance(answer, bytes):
            request.answer.set_result(answer)
        else:
            request.answer.set_exception(answer)
