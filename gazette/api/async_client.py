"""The client for asyncio programs."""

import asyncio
import functools
import os
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterable, Mapping
from contextlib import aclosing
from typing import TYPE_CHECKING, Any, Self

from gazette.api.connecting import connector
from gazette.api.connection import (
    DEFAULT_BROKER,
    DEFAULT_PATIENCE,
    QUERY_SECONDS,
    Connection,
    OnInvalid,
    handler_of,
)
from gazette.api.publication import Fields, Table
from gazette.journal.client import JournalClient
from gazette.message.framing.base import Invalid
from gazette.message.position import Position
from gazette.message.topic import Topic
from gazette.message.types import M
from gazette.rpc.forks import abandon
from gazette.rpc.security import Security

if TYPE_CHECKING:
    import pyarrow

    from gazette.bucket.stores import Paths


class AsyncClient:
    """As `Client`, for any number of tasks on one event loop."""

    def __init__(
        self,
        broker: str = DEFAULT_BROKER,
        *,
        path: "Paths | None" = None,
        consumer: str | None = None,
        security: Security = Security(),
        patience: float | None = DEFAULT_PATIENCE,
        zone: str = "",
        direct_reads: bool = False,
        file_root: str | os.PathLike[str] | None = None,
    ) -> None:
        journals = functools.partial(
            JournalClient,
            broker,
            security=security,
            zone=zone,
            patience=patience,
            direct_reads=direct_reads,
            file_root=file_root,
        )
        self._connect = connector(journals, broker, path, patience, consumer, security)
        self._connection, self._process = self._connect(), os.getpid()

    def _here(self) -> Connection:
        """A forked child must not share its parent's sockets or its producer."""
        if self._process != os.getpid() and not self._connection.is_closed:
            abandon(self._connection)
            self._connection, self._process = self._connect(), os.getpid()
        return self._connection

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._here().close()

    async def publish(
        self,
        topic: Topic[M],
        messages: M | Fields | Iterable[M | Fields] | AsyncIterable[M | Fields] | Table,
    ) -> Position:
        """As `Client.publish`. It takes an asynchronous iterable too."""
        publication = await self._here().publication(topic)
        try:
            if isinstance(messages, AsyncIterable):
                async for message in messages:
                    if publication.add(message):
                        await publication.catch_up()
            else:
                for _ in publication.fill(messages):
                    await publication.catch_up()
        except Exception:
            await publication.finish()
            raise
        return await publication.finish()

    async def read(
        self,
        topic: Topic[M],
        *,
        block: bool = False,
        after: Mapping[str, int] | None = None,
        allow_gaps: bool = False,
        on_invalid: OnInvalid = "raise",
    ) -> AsyncGenerator[M, None]:
        """As `Client.read`, for `async for`."""
        handle = handler_of(on_invalid)
        async with aclosing(self._here().read(topic, after, block, allow_gaps)) as batches:
            async for batch in batches:
                if isinstance(batch, Invalid):
                    handle(batch)
                else:
                    for message in batch.messages:
                        yield message

    async def read_arrow(
        self,
        topic: Topic[Any],
        *,
        after: Mapping[str, int] | None = None,
        allow_gaps: bool = False,
        on_invalid: OnInvalid = "raise",
    ) -> "pyarrow.Table":
        """As `Client.read_arrow`."""
        from gazette.api.tables import TableBuilder

        table, handle = TableBuilder(topic), handler_of(on_invalid)
        async with aclosing(self._here().read(topic, after, False, allow_gaps)) as batches:
            async for batch in batches:
                if isinstance(batch, Invalid):
                    handle(batch)
                else:
                    table.add(batch.messages)
        return await asyncio.to_thread(table.build)

    async def query(
        self,
        method: Callable[..., Any],
        /,
        *,
        after: Mapping[str, int] | None = None,
        _timeout: float = QUERY_SECONDS,
        **params: Any,
    ) -> Any:
        """As `Client.query`."""
        return await self._here().query(method, params, after, _timeout)
