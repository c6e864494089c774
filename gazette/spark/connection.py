"""A blocking journal client that lasts for one call from Spark.

Spark forks its workers and ships readers and writers between them, so neither may hold a channel.
"""

import asyncio
import contextlib
import re
from collections.abc import AsyncGenerator, Coroutine, Generator, Mapping
from types import TracebackType
from typing import Any, Self, TypeVar

from gazette.errors import NotFound
from gazette.journal.client import JournalClient
from gazette.message.catalog import resolve_topic
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.labels import label_set
from gazette.rpc.loops import LoopThread
from gazette.spark.options import Options

T = TypeVar("T")


class Connection:
    def __init__(
        self, options: Options, *, direct_reads: bool = False, file_root: str | None = None
    ) -> None:
        self._options = options
        self._reads: dict[str, Any] = {"direct_reads": direct_reads, "file_root": file_root}
        self._streams: set[AsyncGenerator[Any, None]] = set()

    def __enter__(self) -> Self:
        security = self._options.credentials.security()

        async def connect() -> JournalClient:
            return JournalClient(self._options.broker, security=security, **self._reads)

        with contextlib.ExitStack() as stack:
            self._loop = stack.enter_context(contextlib.closing(LoopThread()))
            self.client = self.call(connect())
            stack.callback(lambda: self.call(self.client.close()))
            self._cleanup = stack.pop_all()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        with self._cleanup:
            for items in list(self._streams):
                self._close(items)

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

    def append(self, content: Mapping[str, bytes]) -> None:
        """Append to several journals at once, and return when all of it is durable."""

        async def append_all() -> None:
            await asyncio.gather(*(self.client.append(*each) for each in content.items()))

        self.call(append_all())

    def journals(self, *, create: bool) -> list[str]:
        """The journals that the options name, in the order of their partitions."""
        options = self._options
        count = options.partitions or self._existing_partitions()
        if options.topic and not count and not create:
            raise NotFound(f"{options.title} has no journals at {options.broker}")
        topic = options.as_topic(count or 1)
        return self.call(resolve_topic(self.client, topic, create=create)).journals

    def _existing_partitions(self) -> int:
        if (topic := self._options.topic) is None:
            return 0
        listed = self.call(
            self.client.list(pb.LabelSelector(include=label_set({"prefix": f"{topic}/"})))
        )
        return sum(is_partition_of(topic, journal.spec.name) for journal in listed)


def is_partition_of(topic: str, journal: str) -> bool:
    return re.fullmatch(re.escape(topic) + r"/part-[0-9]{3,}", journal) is not None
