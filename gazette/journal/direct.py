"""Reads persisted fragments from their store, so that history need not pass through a broker."""

import asyncio
import os
import threading
from collections.abc import AsyncGenerator, Generator
from pathlib import Path

from gazette.errors import InvalidInput, Unavailable
from gazette.journal.retries import Setback
from gazette.protocol import broker_pb2 as pb


class DirectReads:
    def __init__(self, file_root: str | os.PathLike[str] | None) -> None:
        self._file_root = None if file_root is None else Path(file_root).absolute()
        if self._file_root is not None and not self._file_root.is_dir():
            raise InvalidInput(f"the file root {file_root} is not a folder; give the brokers' own")

    def can_fetch(self, url: str) -> bool:
        return bool(url) and (self._file_root is not None or not url.startswith("file:"))

    async def read(
        self, url: str, fragment: pb.Fragment, offset: int, end: int
    ) -> AsyncGenerator[bytes, None]:
        """The fragment's verified bytes between two of the journal's offsets."""
        from gazette.fragment.fetching import read_fragment_url

        source = read_fragment_url(url, fragment, offset, end=end, file_root=self._file_root)
        pieces = _Pieces(source)
        try:
            while (piece := await asyncio.to_thread(pieces.take)) is not None:
                yield piece
        except Unavailable as error:
            raise Setback(str(error)) from error
        finally:
            pieces.abandon()


class _Pieces:
    """A blocking generator, which a cancelled task may leave running on a thread."""

    def __init__(self, source: Generator[bytes, None, None]) -> None:
        self._source = source
        self._running = threading.Lock()
        self._abandoned = False

    def take(self) -> bytes | None:
        try:
            with self._running:
                return next(self._source, None)
        finally:
            if self._abandoned:
                self.abandon()

    def abandon(self) -> None:
        self._abandoned = True
        if self._running.acquire(blocking=False):
            try:
                self._source.close()
            finally:
                self._running.release()
