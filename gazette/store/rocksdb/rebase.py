"""Records old tables, the MANIFEST and CURRENT afresh, so that they do not pin the log."""

from pathlib import Path

from gazette.recoverylog.recorder import Recorder
from gazette.store.rebasing import overdue_files
from gazette.store.rocksdb.cut import CURRENT
from gazette.store.rocksdb.pinned import PinnedFile
from gazette.store.sizes import Sizes

_COPY = "/rebase.tmp"  # RocksDB ignores a file of this name.


class Rebase:
    """Copies one file at a time, in slices. Files only grow, so any prefix of one stays right."""

    def __init__(self, directory: Path, recorder: Recorder, sizes: Sizes) -> None:
        self._directory = directory
        self._recorder = recorder
        self._sizes = sizes
        self._due: list[str] = []
        self._copying: tuple[str, PinnedFile] | None = None
        self._checked_at = -sizes.slice_bytes
        (directory / _COPY[1:]).unlink(missing_ok=True)

    def advance(self, budget: int) -> bool:
        """Record about `budget` bytes, if any are due. True if there is more."""
        recorder = self._recorder
        if not (self._due or self._copying):
            if recorder.offset < self._checked_at + self._sizes.slice_bytes:
                return False
            self._checked_at = recorder.offset
            self._due = overdue_files(recorder, self._sizes.rebase_bytes)[::-1]
        while budget > 0 and (self._due or self._copying):
            if self._copying:
                budget -= self._copy_slice(*self._copying)
            else:
                self._start(self._due.pop())
        return bool(self._due or self._copying)

    def close(self) -> None:
        if self._copying:
            self._copying[1].close()
            self._copying = None

    def _start(self, path: str) -> None:
        recorder = self._recorder
        if recorder.size(path) is None:
            return
        if path == _COPY:  # An earlier primary's.
            recorder.unlink(path)
        elif path == CURRENT:  # The local one may name a MANIFEST that is not recorded yet.
            [manifest] = (name for name in recorder.files() if name.startswith("/MANIFEST-"))
            with recorder.atomic():
                recorder.create(CURRENT)
                recorder.write(CURRENT, 0, f"{manifest[1:]}\n".encode())
        else:
            try:
                self._copying = path, PinnedFile(self._directory / path[1:], path=_COPY)
            except FileNotFoundError:  # The next cut unlinks it.
                return
            recorder.create(_COPY)

    def _copy_slice(self, path: str, file: PinnedFile) -> int:
        recorder = self._recorder
        if (size := recorder.size(path)) is None:  # A cut has unlinked it meanwhile.
            recorder.unlink(_COPY)
            self.close()
            return 0
        file.size = size
        recorded = file.record_slice(recorder, self._sizes.slice_bytes)
        if file.is_recorded(recorder):
            recorder.rename(_COPY, path)
            self.close()
        return recorded
