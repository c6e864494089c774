"""What both clients are made of: the connections, the producer and the topics resolved so far."""

import asyncio
import logging
import math
import weakref
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from typing import TYPE_CHECKING, Any, Literal

from gazette.api.publication import Publication
from gazette.errors import DataError, InvalidInput
from gazette.journal.appender import Appender
from gazette.journal.client import JournalClient
from gazette.message.catalog import check_count, list_partitions, resolve_topic
from gazette.message.framing.base import Batch, Invalid
from gazette.message.partitions import Partitions
from gazette.message.position import Position
from gazette.message.publisher import Publisher
from gazette.message.reading import read_decoded
from gazette.message.record.rules import Use
from gazette.message.topic import Topic
from gazette.message.types import M
from gazette.rpc.security import Security

if TYPE_CHECKING:
    from gazette.consumer.query.client import QueryClient

_log = logging.getLogger(__name__)

OnInvalid = Literal["raise", "skip"] | Callable[[Invalid], object]

DEFAULT_BROKER = "http://localhost:8080"
DEFAULT_PATIENCE = 10.0
QUERY_SECONDS = 60.0
_KEPT_TOPICS = 256


def handler_of(on_invalid: OnInvalid) -> Callable[[Invalid], object]:
    if callable(on_invalid):
        return on_invalid
    if on_invalid not in ("raise", "skip"):
        raise InvalidInput(f'on_invalid must be "raise", "skip" or a function, not {on_invalid!r}')

    def handle(line: Invalid) -> None:
        if on_invalid == "raise":
            raise DataError(f'{line.error}. To read past it, pass on_invalid="skip"')
        _log.warning("skipping a message: %s", line.error)

    return handle


class Connection:
    """Belongs to the first event loop that uses it."""

    def __init__(self, journals: JournalClient, consumer: str | None, security: Security) -> None:
        if not isinstance(consumer, str | None):
            raise InvalidInput(
                f"consumer must be one address, not {consumer!r}; any consumer leads to the others"
            )
        self._consumer = consumer
        self._journals = journals
        self._security = security
        self._appender = Appender(self._journals)
        # One producer for all calls, as every reader's checkpoint keeps each for a day.
        self._publisher = Publisher(transactional=False)
        self._topics: dict[tuple[Topic[Any], Use], asyncio.Task[Partitions[Any]]] = {}
        self._reads: weakref.WeakSet[AsyncGenerator[Any, None]] = weakref.WeakSet()
        self._queries: QueryClient | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._closed = False

    @property
    def is_closed(self) -> bool:
        return self._closed

    async def resolve(self, topic: Topic[M], use: Use) -> Partitions[M]:
        self._check_topic(topic)
        task = self._topics.get((topic, use))
        if task is None or (task.done() and (task.cancelled() or task.exception())):
            self._forget_old_topics()
            task = self._topics[topic, use] = asyncio.create_task(self._resolve_anew(topic, use))
        if not task.done():
            await asyncio.wait([task])  # Other calls share it, so it is not cancelled with ours.
            self._check_usable()
        return task.result()

    async def _resolve_anew(self, topic: Topic[M], use: Use) -> Partitions[M]:
        before = dict(self._journals.placings)
        partitions = await resolve_topic(self._journals, topic, use=use)
        first = partitions.journals[0]
        if first in before and before[first][:2] != self._journals.placings[first][:2]:
            # Brokers would no longer refuse what was placed by the topic's earlier namesake.
            for key, task in list(self._topics.items()):
                is_resolved = task.done() and not (task.cancelled() or task.exception())
                if is_resolved and first in task.result().journals:
                    del self._topics[key]
        return partitions

    def _forget_old_topics(self) -> None:
        for old in list(self._topics)[:-_KEPT_TOPICS]:
            if self._topics[old].done():
                del self._topics[old]

    async def publication(self, topic: Topic[M]) -> Publication[M]:
        return self._publication_for(await self.resolve(topic, "write"))

    def known_publication(self, topic: Topic[M]) -> Publication[M] | None:
        """As publication(), from any thread, if the topic has been resolved already."""
        task = self._topics.get((topic, "write")) if isinstance(topic, Topic) else None
        if self._closed or task is None or not task.done() or task.cancelled() or task.exception():
            return None
        return self._publication_for(task.result())

    def _publication_for(self, partitions: Partitions[M]) -> Publication[M]:
        loop = self._loop or asyncio.get_running_loop()
        return Publication(partitions, self._publisher, self._appender, loop)

    async def read(
        self, topic: Topic[M], after: Mapping[str, int] | None, block: bool, allow_gaps: bool
    ) -> AsyncGenerator[Batch[M] | Invalid, None]:
        journals, partitions = await self._begin_read(topic)
        batches = read_decoded(
            journals, partitions, offsets=Position(after), block=block, allow_gaps=allow_gaps
        )
        self._reads.add(batches)
        async with aclosing(batches):
            async for batch in batches:
                yield batch
        self._check_usable()  # A read that close() cut short must not pass for a complete one.

    async def _begin_read(self, topic: Topic[M]) -> tuple[JournalClient, Partitions[M]]:
        was_known = isinstance(topic, Topic) and (topic, "read") in self._topics
        partitions = await self.resolve(topic, "read")
        if topic.selector is not None:  # Writers keep their journals, so that keys stay put.
            partitions = await resolve_topic(self._journals, topic)
        elif was_known:  # It may have been made again since, with partitions that we would miss.
            check_count(topic, await list_partitions(self._journals, topic.name))
        return self._journals, partitions

    async def query(
        self,
        method: Callable[..., Any],
        params: Mapping[str, Any],
        after: Mapping[str, int] | None,
        timeout: float,
    ) -> Any:
        self._check_usable()
        if self._consumer is None:
            raise InvalidInput(
                'a query needs a consumer; create the client with consumer="http://localhost:8081"'
            )
        if not (isinstance(timeout, int | float) and 0 < timeout < math.inf):
            raise InvalidInput(f"_timeout must be a positive number of seconds, not {timeout!r}")
        if self._queries is None:
            from gazette.consumer.query.client import QueryClient  # Loads aiohttp.

            self._queries = QueryClient(self._consumer, self._security)
        return await self._queries.call(method, params, after=Position(after), timeout=timeout)

    async def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        for task in self._topics.values():
            task.cancel()
        await asyncio.gather(*self._topics.values(), return_exceptions=True)
        for read in list(self._reads):
            # One that a task is waiting on fails when the channels close.
            if not read.ag_running:  # type: ignore[attr-defined]
                await read.aclose()
        await self._appender.close()
        await self._journals.close()
        if self._queries is not None:
            await self._queries.close()

    def _check_topic(self, topic: object) -> None:
        self._check_usable()
        if not isinstance(topic, Topic):
            raise InvalidInput(f"expected a gazette.Topic, not {type(topic).__name__}")

    def _check_usable(self) -> None:
        if self._closed:
            raise InvalidInput("the client is closed")
        self._loop = self._loop or asyncio.get_running_loop()
        if self._loop is not asyncio.get_running_loop():
            raise InvalidInput("an AsyncClient serves one event loop; create another for this one")
