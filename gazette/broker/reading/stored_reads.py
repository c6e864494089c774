"""Stored fragments for one read. Each is verified whole, so the next is begun ahead of time."""

import asyncio
from collections.abc import AsyncGenerator, Mapping
from concurrent.futures import Executor

from gazette.broker.replica import JournalReplica
from gazette.broker.spool.storage import Storage
from gazette.errors import DataError
from gazette.fragment.names import Fragment
from gazette.fragment.stores import read_any_copy
from gazette.fragment.urls import service_of

# A reader that has taken less may want no more than a glance.
AHEAD_AFTER_BYTES = 8 << 20


class _Fetch:
    """Has one chunk of a range decoded on a thread at all times."""

    def __init__(
        self, threads: Executor, storage: Storage, copies: list[Fragment], offset: int, end: int
    ) -> None:
        self.range = (copies[0], offset, end)
        self._threads = threads
        self._left = end - offset
        self._chunks = read_any_copy(storage.open, copies, offset, end)
        self._decoding = threads.submit(next, self._chunks, b"")

    async def take(self) -> bytes:
        content = await asyncio.wrap_future(self._decoding)
        self._left -= len(content)
        if self._left:
            self._decoding = self._threads.submit(next, self._chunks, b"")
        return content

    def close(self) -> None:
        self._decoding.add_done_callback(lambda _: self._chunks.close())


class StoredReads:
    """`threads` are by service, and `limit` is where the read ends."""

    def __init__(
        self, threads: Mapping[str, Executor], storage: Storage, replica: JournalReplica, limit: int
    ) -> None:
        self._threads = threads
        self._storage = storage
        self._replica = replica
        self._limit = limit
        self._taken = 0
        self._ahead: _Fetch | None = None

    async def read(
        self, fragment: Fragment, offset: int, end: int
    ) -> AsyncGenerator[tuple[int, bytes], None]:
        if self._ahead and self._ahead.range != (fragment, offset, end):
            self.close()
        fetch, self._ahead = self._ahead or self._fetch(fragment, offset, end), None
        try:
            while offset < end:
                content = await fetch.take()
                self._taken += len(content)
                if self._taken >= AHEAD_AFTER_BYTES and not self._ahead:
                    self._look_ahead(end)
                yield offset, content
                offset += len(content)
        except DataError:
            self._replica.listing_wanted.set()  # It may have been pruned; then reads jump over it.
            raise
        finally:
            fetch.close()

    def close(self) -> None:
        if self._ahead:
            self._ahead.close()
            self._ahead = None

    def _look_ahead(self, offset: int) -> None:
        following = self._replica.index.fragments.at_or_after(offset)
        if following and following.store and following.begin <= offset < self._limit:
            self._ahead = self._fetch(following, offset, min(following.end, self._limit))

    def _fetch(self, fragment: Fragment, offset: int, end: int) -> _Fetch:
        threads, index = self._threads[service_of(fragment.store)], self._replica.index
        return _Fetch(threads, self._storage, index.copies_of(fragment), offset, end)
