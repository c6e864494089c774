"""A growing file, held open so that RocksDB cannot delete what is still to be recorded."""

import os
from pathlib import Path

from gazette.errors import InvariantError
from gazette.recoverylog.recorder import Recorder


class PinnedFile:
    def __init__(self, location: Path, *, path: str = "") -> None:
        self.path = path or f"/{location.name}"
        """Its path in the recovery log."""
        self._file = location.open("rb", buffering=0)
        self.size = self.current_size()
        """How much of it to record."""

    def current_size(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def is_recorded(self, recorder: Recorder) -> bool:
        return recorder.size(self.path) == self.size

    def record_slice(self, recorder: Recorder, limit: int) -> int:
        """Record up to `limit` further bytes, and return how many."""
        offset = recorder.size(self.path)
        if offset is None:
            recorder.create(self.path)
            offset = 0
        length = min(self.size - offset, limit)
        data = os.pread(self._file.fileno(), max(length, 0), offset)
        if len(data) != length:
            raise InvariantError(f"{self._file.name} shrank while it was recorded, at {offset}")
        if data:
            recorder.write(self.path, offset, data)
        return length

    def record_rest(self, recorder: Recorder, slice_bytes: int) -> int:
        recorded = 0
        while not self.is_recorded(recorder):
            recorded += self.record_slice(recorder, slice_bytes)
        return recorded

    def close(self) -> None:
        self._file.close()
