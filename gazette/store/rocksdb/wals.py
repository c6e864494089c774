"""Follows RocksDB's write-ahead logs. None may be missed, however short its life."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from gazette.recoverylog.recorder import Recorder
from gazette.store.rocksdb.pinned import PinnedFile

_WAL = re.compile(r"/?([0-9]{1,19})\.log")


def wal_numbers(names: Iterable[str]) -> dict[int, str]:
    """The WALs among file names or recorded paths, by number."""
    return {int(found[1]): name for name in names if (found := _WAL.fullmatch(name))}


class WalTails:
    def __init__(self, directory: Path, recorder: Recorder, slice_bytes: int) -> None:
        self._directory = directory
        self._archive = directory / "archive"
        self._recorder = recorder
        self._slice_bytes = slice_bytes
        # Recovered WALs are complete: RocksDB starts a new one whenever it opens.
        self._newest = max(wal_numbers(recorder.files()), default=0)
        self._open: dict[int, PinnedFile] = {}  # Oldest first.

    def record(self, *, look_for_new: bool) -> int:
        """Record all new bytes, oldest file first, and return how many."""
        retired = self._discover() if look_for_new else []
        recorded = 0
        for wal in self._open.values():
            wal.size = wal.current_size()
            recorded += wal.record_rest(self._recorder, self._slice_bytes)
        for number in retired:
            self._open.pop(number).close()
        return recorded

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()

    def _discover(self) -> list[int]:
        """Pin the new WALs, and return the pinned ones that RocksDB has finished with."""
        # In this order, a WAL that moves to the archive meanwhile is seen twice, not never.
        live = wal_numbers(os.listdir(self._directory))
        archived = wal_numbers(os.listdir(self._archive) if self._archive.exists() else ())
        for number, name in sorted((live | archived).items()):
            if number > self._newest:
                self._open[number] = self._pin(name)
                self._newest = number
        for name in archived.values():
            (self._archive / name).unlink()
        return [number for number in self._open if number in archived]

    def _pin(self, name: str) -> PinnedFile:
        try:
            return PinnedFile(self._directory / name)
        except FileNotFoundError:
            return PinnedFile(self._archive / name)
