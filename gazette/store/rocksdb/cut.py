"""A MANIFEST together with every table that it can refer to."""

import os
from collections import deque
from contextlib import ExitStack
from pathlib import Path

from gazette.recoverylog.recorder import Recorder
from gazette.store.rocksdb.pinned import PinnedFile
from gazette.store.rocksdb.wals import wal_numbers

CURRENT = "/CURRENT"
_TABLES = (".sst", ".blob")


class Cut:
    """Taken at one instant, recorded in slices, and published at another."""

    def __init__(self, directory: Path, recorder: Recorder) -> None:
        self._directory = directory
        self._recorder = recorder
        self._pins = ExitStack()
        self._unrecorded: deque[PinnedFile] = deque()
        self._listed: set[str] = set()

    def take(self) -> bool:
        """Pin the files. False if RocksDB changed its MANIFEST meanwhile: close, and try anew."""
        self._current = self._read_current()
        try:
            self._manifest = self._pin(self._current.decode().strip())
        except FileNotFoundError:
            return False
        # Every table, finished or not. RocksDB's own list lags behind what the MANIFEST says.
        for name in sorted(os.listdir(self._directory)):
            if not name.endswith(_TABLES) or self._pin_table_if_changed(name):
                self._listed.add(f"/{name}")
        # An unchanged MANIFEST proves that it needs no file that had gone from the listing.
        unchanged = self._manifest.current_size() == self._manifest.size
        return unchanged and self._read_current() == self._current

    def record_tables(self, budget: int, slice_bytes: int) -> bool:
        """Record about `budget` bytes of tables. True once all are recorded."""
        while self._unrecorded and budget > 0:
            table = self._unrecorded[0]
            budget -= table.record_slice(self._recorder, slice_bytes)
            if table.is_recorded(self._recorder):
                self._unrecorded.popleft().close()
        return not self._unrecorded

    def publish(self, slice_bytes: int) -> None:
        """Move the log's image to this MANIFEST. All tables and WAL bytes must be recorded."""
        recorder = self._recorder
        is_new_manifest = recorder.size(self._manifest.path) is None
        # One append: an image with a torn MANIFEST, or between two CURRENTs, does not open.
        with recorder.atomic():
            self._manifest.record_rest(recorder, slice_bytes)
            if is_new_manifest:
                recorder.create(CURRENT)
                recorder.write(CURRENT, 0, self._current)
            for path in self._obsolete():
                recorder.unlink(path)

    def close(self) -> None:
        self._pins.close()

    def _obsolete(self) -> list[str]:
        recorded = self._recorder.files()
        oldest_wal = min(wal_numbers(self._listed), default=0)
        return [
            *(path for number, path in wal_numbers(recorded).items() if number < oldest_wal),
            *(path for path in recorded if path.endswith(_TABLES) and path not in self._listed),
            *(p for p in recorded if p.startswith("/MANIFEST-") and p != self._manifest.path),
        ]

    def _pin_table_if_changed(self, name: str) -> bool:
        """False if the table has vanished."""
        try:
            if os.stat(self._directory / name).st_size != self._recorder.size(f"/{name}"):
                self._unrecorded.append(self._pin(name))
        except FileNotFoundError:
            return False
        return True

    def _pin(self, name: str) -> PinnedFile:
        file = PinnedFile(self._directory / name)
        self._pins.callback(file.close)
        return file

    def _read_current(self) -> bytes:
        return (self._directory / "CURRENT").read_bytes()
