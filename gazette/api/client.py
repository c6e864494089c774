"""The client for blocking programs."""

import contextlib
import functools
import os
import weakref
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Mapping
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
from gazette.errors import InvalidInput
from gazette.journal.client import JournalClient
from gazette.message.framing.base import Batch, Invalid
from gazette.message.position import Position
from gazette.message.topic import Topic
from gazette.message.types import M
from gazette.rpc.forks import abandon, lock_of_process
from gazette.rpc.loops import LoopThread
from gazette.rpc.security import Security

if TYPE_CHECKING:
    import pyarrow

    from gazette.bucket.stores import Paths


class Client:
    """Publishes, reads and queries. Threads and forked children may share it.

    It connects on first use. `consumer` is the address of any consumer, for queries. A broker that
    cannot be reached is tried for `patience` seconds before Unavailable is raised; with None, for
    ever. Reads prefer brokers in `zone`. With `direct_reads` they take persisted fragments straight
    from the store; a `file:///` store also needs `file_root`, the brokers' folder as it is mounted
    here.

    With `path` in place of `broker`, it only reads, from that store or folder alone, with this
    process's own credentials. It then sees a message once its fragment and its ACK are stored.
    """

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
        self._start()

    def _start(self) -> None:
        self._connection, self._loop = self._connect(), LoopThread()
        # A client that nobody closes still ends its thread, when dropped or at exit.
        self._close = weakref.finalize(self, _shut_down, self._loop, self._connection, os.getpid())
        self._process = os.getpid()

    def _follow_fork(self) -> None:
        """A child has no thread of its parent's, and must not share its sockets or its producer."""
        if self._process != os.getpid():
            with lock_of_process():
                if not self._close.alive:
                    raise InvalidInput("the client is closed")
                if self._process != os.getpid():
                    self._start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        self._close()

    def publish(
        self, topic: Topic[M], messages: M | Fields | Iterable[M | Fields] | Table
    ) -> Position:
        """Publish a message, an iterable of them or a DataFrame, and return once all are durable.

        A dict may stand for a message. An iterable may be endless: it is sent as it goes, in
        bounded memory. This is not a transaction: if it raises, some of the earlier messages may
        have been published.
        """
        self._follow_fork()
        publication = self._connection.known_publication(topic)
        publication = publication or self._loop.call(self._connection.publication(topic))
        try:
            for _ in publication.fill(messages):
                self._loop.call(publication.catch_up())
        except Exception:
            self._loop.call(publication.finish())
            raise
        return self._loop.call(publication.finish())

    def read(
        self,
        topic: Topic[M],
        *,
        block: bool = False,
        after: Mapping[str, int] | None = None,
        allow_gaps: bool = False,
        on_invalid: OnInvalid = "raise",
    ) -> Generator[M, None, None]:
        """Each committed message, from the start or from the position `after`.

        Order holds within a partition. With `block`, wait for more at the end. Raises DataError
        on reaching messages that have been pruned or lost, unless `allow_gaps`. So does a line that
        cannot be decoded, unless `on_invalid` is "skip", or a function to give it to. A partition
        that `after` does not name is read from the oldest message that it has left.
        """
        for messages in self._read(topic, block, after, allow_gaps, on_invalid):
            yield from messages

    def read_arrow(
        self,
        topic: Topic[Any],
        *,
        after: Mapping[str, int] | None = None,
        allow_gaps: bool = False,
        on_invalid: OnInvalid = "raise",
    ) -> "pyarrow.Table":
        """All that `read` gives, in memory, as a table with a column for each field."""
        from gazette.api.tables import TableBuilder

        table = TableBuilder(topic)
        for messages in self._read(topic, False, after, allow_gaps, on_invalid):
            table.add(messages)
        return table.build()

    def _read(
        self,
        topic: Topic[M],
        block: bool,
        after: Mapping[str, int] | None,
        allow_gaps: bool,
        on_invalid: OnInvalid,
    ) -> Generator[list[M], None, None]:
        handle = handler_of(on_invalid)
        self._follow_fork()
        # Dropping `batches` makes its loop close it, which cancels its RPCs without blocking us.
        batches = self._connection.read(topic, after, block, allow_gaps)
        while (batch := self._loop.call(_next_batch(batches))) is not None:
            if isinstance(batch, Invalid):
                handle(batch)
            else:
                yield batch.messages

    def query(
        self,
        method: Callable[..., Any],
        /,
        *,
        after: Mapping[str, int] | None = None,
        _timeout: float = QUERY_SECONDS,
        **params: Any,
    ) -> Any:
        """Call a query method of a running application, once it has consumed up to `after`.

        Raises Unavailable after `_timeout` seconds. No query's own parameter begins with `_`.
        """
        self._follow_fork()
        return self._loop.call(self._connection.query(method, params, after, _timeout))


async def _next_batch(
    batches: AsyncGenerator[Batch[M] | Invalid, None],
) -> Batch[M] | Invalid | None:
    return await anext(batches, None)


def _shut_down(loop: LoopThread, connection: Connection, process: int) -> None:
    if os.getpid() == process:
        # The garbage collector may bring us here on the loop's own thread, which cannot wait.
        with contextlib.suppress(InvalidInput):
            loop.call(connection.close())
        loop.close()
    else:
        abandon((loop, connection))
