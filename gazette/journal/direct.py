"""Reads persisted fragments from their store, so that history need not pass through a broker."""

import asyncio
import logging
import os
import threading
import time
from collections.abc import AsyncGenerator, Generator
from pathlib import Path
from urllib.parse import urlsplit

from gazette.errors import InvalidInput, Unavailable
from gazette.journal.retries import Setback
from gazette.protocol import broker_pb2 as pb

_log = logging.getLogger(__name__)

FIRST_DETOUR_SECONDS, _LONGEST_DETOUR_SECONDS = 10.0, 600.0


class DirectReads:
    """A store that fails us is left to the brokers for a while, as they may still reach it."""

    def __init__(self, file_root: str | os.PathLike[str] | None) -> None:
        self._file_root = None if file_root is None else Path(file_root).absolute()
        if self._file_root is not None and not self._file_root.is_dir():
            raise InvalidInput(f"the file root {file_root} is not a folder; give the brokers' own")
        self._detours: dict[str, tuple[float, float]] = {}  # For each host: how long, until when.

    def can_fetch(self, url: str) -> bool:
        if not url or (self._file_root is None and url.startswith("file:")):
            return False
        return self._detours.get(urlsplit(url).netloc, (0.0, 0.0))[1] <= time.monotonic()

    async def read(
        self, url: str, fragment: pb.Fragment, offset: int, end: int
    ) -> AsyncGenerator[bytes, None]:
        """The fragment's verified bytes between two of the journal's offsets."""
        from gazette.fragment.fetching import read_fragment_url

        source = read_fragment_url(url, fragment, offset, end=end, file_root=self._file_root)
        pieces, host = Pieces(source), urlsplit(url).netloc
        try:
            while (piece := await asyncio.to_thread(pieces.take)) is not None:
                self._detours.pop(host, None)
                yield piece
        except Unavailable as error:
            if self.can_fetch(url):  # Or another reader has just met the same failure.
                last = self._detours.get(host, (0.0, 0.0))[0]
                seconds = min(2 * last or FIRST_DETOUR_SECONDS, _LONGEST_DETOUR_SECONDS)
                self._detours[host] = seconds, time.monotonic() + seconds
                _log.warning("reading through the brokers for %.0f s: %s", seconds, error)
            raise Setback(str(error)) from error
        finally:
            pieces.abandon()


class Pieces:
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
