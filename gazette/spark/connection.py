"""A blocking journal client that lasts for one call from Spark.

Spark forks its workers and ships readers and writers between them, so neither may hold a channel.
"""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Coroutine, Iterator, Mapping
from types import TracebackType
from typing import Any, Self, TypeVar

from gazette.errors import InvalidInput, NotFound
from gazette.journal.client import JournalClient
from gazette.protocol import labels
from gazette.rpc.loops import LoopThread
from gazette.spark.options import Options

T = TypeVar("T")


class Connection:
    def __init__(self, options: Options) -> None:
        self._options = options

    def __enter__(self) -> Self:
        async def connect() -> JournalClient:
            return JournalClient(self._options.broker)

        with contextlib.ExitStack() as stack:
            self._loop = stack.enter_context(contextlib.closing(LoopThread()))
            self.client = self.call(connect())
            stack.callback(lambda: self.call(self.client.close()))
            self._cleanup = stack.pop_all()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        self._cleanup.close()

    def call(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return self._loop.call(coroutine)

    def iterate(self, items: AsyncGenerator[T, None]) -> Iterator[T]:
        """The items must not be None."""

        async def step() -> T | None:
            return await anext(items, None)

        async def close() -> None:
            await items.aclose()

        self._cleanup.callback(lambda: self.call(close()))
        while (item := self.call(step())) is not None:
            yield item

    def append(self, content: Mapping[str, bytes]) -> None:
        """Append to several journals at once, and return when all of it is durable."""

        async def append_all() -> None:
            await asyncio.gather(*(self.client.append(*each) for each in content.items()))

        self.call(append_all())

    def journals(self, *, required: bool) -> list[str]:
        """The journals that the options name, in the order of their partitions."""
        specs = [found.spec for found in self.call(self.client.list(self._options.selector))]
        if required and not specs:
            raise NotFound(f"{self._options.title} has no journals at {self._options.broker}")
        for spec in specs:
            content_type = labels.value_of(spec.labels, labels.CONTENT_TYPE)
            if content_type != labels.JSON_LINES:
                raise InvalidInput(
                    f"journal {spec.name} has the {labels.CONTENT_TYPE} {content_type!r}, "
                    f"but only {labels.JSON_LINES} is supported"
                )
        return [spec.name for spec in specs]
