"""One call of publish(): encoded on the caller's thread, stamped and appended on the loop."""

import asyncio
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, Protocol

from gazette.api.conversion import converter_for
from gazette.errors import InvalidInput
from gazette.journal.appender import Appender
from gazette.message.frames import PIECE_BYTES
from gazette.message.partitions import Partitions
from gazette.message.position import Position
from gazette.message.publisher import Publisher
from gazette.message.types import M

_MAX_UNCONFIRMED_BYTES = 16 << 20
_FIRST_BATCH = 256
_MAX_BATCH = 16_384
# How long a slow iterable may keep the loop waiting, or a failure unreported.
_PAUSE_SECONDS = 0.05


class Table(Protocol):
    """A DataFrame of pandas or Polars, a table of Arrow, or the like."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


Fields = dict[str, Any]


def _is_table(value: object) -> bool:
    """A Series has Arrow's interface too, but is an iterable of messages."""
    kind = type(value)
    return hasattr(kind, "__arrow_c_stream__") and any(
        hasattr(kind, a) for a in ("columns", "schema")
    )


class Publication(Generic[M]):
    """fill() and add() belong to the calling thread, and everything else to the loop."""

    def __init__(
        self,
        partitions: Partitions[M],
        publisher: Publisher,
        appender: Appender,
        loop: asyncio.AbstractEventLoop,
    ) -> None:
        self._partitions = partitions
        self._classes = partitions.topic.shape.classes
        self._publisher = publisher
        self._appender = appender
        self._loop = loop
        self._staged: deque[tuple[str, bytes]] = deque()
        self._flush_is_due = False
        self._bytes_since_pause = 0
        self._next_pause = time.monotonic() + _PAUSE_SECONDS
        self._last: dict[str, asyncio.Future[int]] = {}
        self._unconfirmed: deque[tuple[asyncio.Future[int], int]] = deque()
        self._unconfirmed_bytes = 0
        self._failure: BaseException | None = None

    def fill(self, messages: Any) -> Iterator[None]:
        """Encode a message or an iterable of them. At each yield, the caller awaits catch_up()."""
        topic = self._partitions.topic
        if isinstance(messages, (*topic.shape.classes, str, bytes, Mapping)):
            self._stage(messages)
        elif _is_table(messages):
            from gazette.api.tables import messages_in

            for rows in messages_in(messages, topic):
                yield from self._fill_by_the_batch(rows)
                yield
        elif isinstance(messages, list | tuple):
            yield from self._fill_by_the_batch(messages)
        elif isinstance(messages, Iterable):
            for message in messages:
                if self.add(message):
                    yield
        else:
            self._partitions.check_types((messages,))

    def add(self, message: Any) -> bool:
        """Encode one message of a stream. True if the caller must now await catch_up()."""
        self._stage(message)
        # The stream may now block for long, and this message must not wait for the next.
        if not self._flush_is_due:
            self._flush_is_due = True
            self._loop.call_soon_threadsafe(self._flush)
        return self._bytes_since_pause >= PIECE_BYTES or time.monotonic() >= self._next_pause

    def _stage(self, message: Any) -> None:
        if not isinstance(message, self._classes):
            message = self._of_type(message)
        journal = self._partitions.journal_for(message)
        frame = self._partitions.framing.encode(message)
        self._staged.append((journal, frame))
        self._bytes_since_pause += len(frame)

    def _of_type(self, message: Any) -> Any:
        if isinstance(message, dict) and not isinstance(message, self._classes):
            return converter_for(self._partitions.topic).message_of(message)
        return message

    def _fill_by_the_batch(self, messages: Sequence[M]) -> Iterator[None]:
        try:
            self._partitions.check_types(messages)
        except InvalidInput:
            messages = list(map(self._of_type, messages))
            self._partitions.check_types(messages)
        start, count = 0, _FIRST_BATCH
        while start < len(messages):
            if start:
                yield
            encoded = self._partitions.encode_all(messages[start : start + count])
            self._staged.extend(encoded.items())
            start += count
            size = sum(map(len, encoded.values()))
            count = min(_MAX_BATCH, 1 + count * PIECE_BYTES // size)

    async def catch_up(self) -> None:
        """Queue what is encoded, and wait until there is room for more."""
        self._flush()
        await asyncio.sleep(0)
        await self._confirm(_MAX_UNCONFIRMED_BYTES)
        await self._appender.room()
        self._bytes_since_pause = 0
        self._next_pause = time.monotonic() + _PAUSE_SECONDS

    async def finish(self) -> Position:
        """Wait until everything encoded is durable."""
        if self._staged:
            await self._appender.room()
        self._flush()
        await self._confirm(0)
        return Position({journal: future.result() for journal, future in self._last.items()})

    def _flush(self) -> None:
        # Nothing is awaited here, so whoever takes the lower clocks is also first in the queue.
        self._flush_is_due = False
        by_journal: dict[str, list[bytes]] = {}
        for _ in range(len(self._staged)):
            journal, frames = self._staged.popleft()
            by_journal.setdefault(journal, []).append(frames)
        for future in self._last.values():
            if future.done():
                self._failure = self._failure or future.exception()
        if self._failure:  # To go on after it would leave a hole among this call's messages.
            return
        for journal, parts in by_journal.items():
            self._publisher.add_frames(journal, self._partitions.framing, b"".join(parts))
        self._publisher.update_clock(time.time_ns())
        for journal, data in self._publisher.take().items():
            self._appender.reset(journal)  # Any failure so far was another call's.
            self._last[journal] = self._appender.append(journal, data)
            self._unconfirmed.append((self._last[journal], len(data)))
            self._unconfirmed_bytes += len(data)

    async def _confirm(self, allowance: int) -> None:
        while self._unconfirmed and not self._failure:
            future, size = self._unconfirmed[0]
            if not future.done():
                if self._unconfirmed_bytes <= allowance:
                    return
                await asyncio.wait([future])  # Other calls share it, so it is never cancelled.
            self._failure = self._failure or future.exception()
            self._unconfirmed.popleft()
            self._unconfirmed_bytes -= size
        if self._failure:
            raise self._failure
