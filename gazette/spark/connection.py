"""A blocking journal client that lasts for one call from Spark.

Spark forks its workers and ships readers and writers between them, so neither may hold a channel.
"""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Coroutine, Generator
from types import TracebackType
from typing import Any, Self, TypeVar

from gazette.bucket.client import BucketClient
from gazette.bucket.stores import Bucket
from gazette.journal.client import JournalClient
from gazette.message.record.document import TopicRecord
from gazette.rpc.loops import LoopThread
from gazette.spark.options import Location

T = TypeVar("T")

_CALLS_AT_ONCE = 16
_FRAGMENT_MEMORY = 32 << 20  # More than other readers get, as a task reads one fragment at a time.


class Connection:
    def __init__(self, location: Location, stores: Bucket | None = None, **settings: Any) -> None:
        """The settings are those of JournalClient. `stores` are the paths, if already open."""
        self.bucket: BucketClient | None = None
        """The client, if it reads from the store alone."""
        if location.paths:
            self.bucket = BucketClient(stores or Bucket(location.paths), memory=_FRAGMENT_MEMORY)
        self.records: dict[str, TopicRecord | None] = {}
        """Of the topics that have been looked up."""
        self._location = location
        self._settings = settings
        self._streams: set[AsyncGenerator[Any, None]] = set()

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as self._cleanup:
            self._loop = self._cleanup.enter_context(contextlib.closing(LoopThread()))
            self.client = self.bucket or self.open_client(**self._settings)
            self._cleanup = self._cleanup.pop_all()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        with self._cleanup:
            for items in list(self._streams):
                self._close(items)

    def open_client(self, **settings: Any) -> JournalClient:
        """A further one, which closes with the connection."""
        security = self._location.credentials.security()

        async def connect() -> JournalClient:
            return JournalClient(self._location.broker, security=security, **settings)

        client = self.call(connect())
        self._cleanup.callback(lambda: self.call(client.close()))
        return client

    def call(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return self._loop.call(coroutine)

    def iterate(self, items: AsyncGenerator[T, None]) -> Generator[T, None, None]:
        """The items must not be None."""

        async def step() -> T | None:
            return await anext(items, None)

        self._streams.add(items)
        try:
            while (item := self.call(step())) is not None:
                yield item
        finally:
            self._close(items)

    def _close(self, items: AsyncGenerator[Any, None]) -> None:
        async def close() -> None:
            await items.aclose()

        if items in self._streams:
            self._streams.remove(items)
            self.call(close())


async def for_each(journals: Collection[str], call: Callable[[str], Awaitable[T]]) -> dict[str, T]:
    """Several calls at once. The first failure cancels the others, and is raised alone."""
    waiting, results = iter(journals), {}

    async def work() -> None:
        for journal in waiting:
            results[journal] = await call(journal)

    try:
        async with asyncio.TaskGroup() as tasks:
            for _ in range(min(_CALLS_AT_ONCE, len(journals))):
                tasks.create_task(work())
    except ExceptionGroup as group:
        raise group.exceptions[0] from None
    return {journal: results[journal] for journal in journals}
