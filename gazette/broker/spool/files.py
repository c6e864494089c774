"""Where spools keep their bytes. Without a folder that is scratch space."""

import asyncio
import os
import secrets
import tempfile
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from gazette.broker.spool import disk
from gazette.broker.spool.spool import Content
from gazette.errors import DataError
from gazette.fragment.codecs import CHUNK_SIZE
from gazette.fragment.names import Fragment
from gazette.protocol import broker_pb2 as pb

INLINE_BYTES = 128 << 10  # Reading or writing this much costs less than a hop to a thread.

_Result = TypeVar("_Result")
# Apart from the threads that call blob stores, which an outage can occupy.
_DISK_THREADS = ThreadPoolExecutor(8, "gazette-disk")


class SpoolFile:
    """One fragment's uncompressed bytes. It stays open while any reader still refers to it."""

    def __init__(self, descriptor: int, content_start: int = 0) -> None:
        self.descriptor = descriptor
        self._content_start = content_start
        weakref.finalize(self, os.close, descriptor)

    def write(self, position: int, content: Content) -> None:
        disk.write(self.descriptor, self._content_start + position, content)

    def read(self, position: int, size: int) -> bytes:
        content = os.pread(self.descriptor, size, self._content_start + position)
        if len(content) != size:
            raise DataError(f"a spool file ends before its byte {position + size}")
        return content

    def chunks(self, end: int, begin: int = 0) -> Iterator[bytes]:
        for position in range(begin, end, CHUNK_SIZE):
            yield self.read(position, min(CHUNK_SIZE, end - position))

    def discard(self) -> None:
        """The content need not outlive this process any more."""


class FilePart(SpoolFile):
    """Another's file from a position on. To discard it leaves that file alone."""

    def __init__(self, whole: SpoolFile, position: int) -> None:
        self.descriptor = whole.descriptor
        self._content_start = whole._content_start + position
        self._whole = whole  # Which keeps the descriptor open.


class SpoolFiles:
    """The files of one replica. These have no names, and vanish with the process."""

    def __init__(self) -> None:
        self.token = secrets.token_hex(8)  # Tells this replica from all others, past and future.
        self.agreed_end = 0  # Noted with each record.
        self.synced_end = 0  # Meaningful while syncing() has something to wait for.
        self._open: SpoolFile | None = None

    def current(self) -> SpoolFile:
        if self._open is None:
            self._open = scratch_file()
        return self._open

    def advance(self) -> SpoolFile:
        """Give up the current file, to whoever persists it."""
        file, self._open = self.current(), None
        return file

    def record(self, fragment: Fragment, registers: pb.LabelSet, first_commit_time: float) -> None:
        """Note the state of the current file."""

    def syncing(self) -> asyncio.Future[None] | None:
        """Resolves when all records so far are durable. None if there is nothing to wait for."""
        return None

    def close(self) -> SpoolFile | None:
        """Give up the current file, if there is one, for good."""
        file, self._open = self._open, None
        return file


def scratch_file() -> SpoolFile:
    descriptor, name = tempfile.mkstemp(prefix="gazette-spool-")
    file = SpoolFile(descriptor)
    Path(name).unlink()
    return file


async def reading(size: int, work: Callable[..., _Result], *arguments: object) -> _Result:
    """Do work that reads this many bytes of a spool: on a thread, unless they are few."""
    return work(*arguments) if size <= INLINE_BYTES else await on_disk_thread(work, *arguments)


def on_disk_thread(work: Callable[..., _Result], *arguments: object) -> asyncio.Future[_Result]:
    return asyncio.get_running_loop().run_in_executor(_DISK_THREADS, work, *arguments)
