"""Applies playback to a directory."""

import errno
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from gazette.errors import DataError
from gazette.protocol.validation.fields import shown
from gazette.recoverylog.fsm import FSM
from gazette.recoverylog.paths import STAGING, is_recordable
from gazette.recoverylog.playback import CreateFile, Effect, WriteFile

# Gentle playback syncs so much at a time, beginning when the files are too large to ignore.
_SYNC_BYTES, _UNSYNCED_BYTES = 4 << 20, 32 << 20


class StagedFiles:
    """Keeps files under their numbers until playback ends. Blocking.

    Nothing can land outside the directory: it starts empty, no operation makes a symbolic
    link, and a path from the log is used only by `lay_out`, which checks it.

    No file need survive a crash. But left alone, a kernel writes gigabytes out in one burst, which
    holds up every sync on that disk, a broker's too. With `gently` they go out a little at a time.
    """

    def __init__(self, directory: Path, *, gently: bool = False) -> None:
        self.gently = gently
        self._unsynced: set[int] = set()
        self._until_sync = _UNSYNCED_BYTES
        self._directory = directory
        self._staging = directory / STAGING

    def prepare(self) -> None:
        """Make the directory exist and be empty."""
        self._directory.mkdir(parents=True, exist_ok=True)
        for entry in self._directory.iterdir():
            if entry.is_dir() and not entry.is_symlink():
                shutil.rmtree(entry)
            else:
                entry.unlink()
        self._staging.mkdir()

    def apply(self, effects: Iterable[Effect]) -> None:
        # One descriptor at a time: a standby may hold thousands of files.
        open_fnode, descriptor = None, -1
        try:
            for effect in effects:
                if isinstance(effect, WriteFile):
                    if effect.fnode != open_fnode:
                        opened = os.open(self._staged(effect.fnode), os.O_WRONLY)
                        if open_fnode is not None:
                            os.close(descriptor)
                        open_fnode, descriptor = effect.fnode, opened
                    _write_all(descriptor, effect.offset, effect.data)
                    self._unsynced.add(effect.fnode)
                    self._until_sync -= len(effect.data)
                elif isinstance(effect, CreateFile):
                    self._staged(effect.fnode).touch(exist_ok=False)
                else:
                    self._staged(effect.fnode).unlink()
                    self._unsynced.discard(effect.fnode)
        finally:
            if open_fnode is not None:
                os.close(descriptor)
        if self.gently and self._until_sync <= 0:
            self._sync()

    def lay_out(self, fsm: FSM) -> None:
        """Give the live files their paths, and write out the properties."""
        try:
            for path, fnode in fsm.links.items():
                os.link(self._staged(fnode), self._place(fsm.log, path))
            for path, content in fsm.properties.items():
                self._place(fsm.log, path).write_bytes(content.encode())
        except (FileExistsError, IsADirectoryError, NotADirectoryError) as error:
            raise DataError(
                f"recovery log {fsm.log!r} uses one path for both a file and a folder: {error}"
            ) from error
        shutil.rmtree(self._staging)

    def discard(self) -> None:
        """Remove the directory, so that nobody opens half a recovery."""
        shutil.rmtree(self._directory, ignore_errors=True)

    def _sync(self) -> None:
        self._until_sync = _SYNC_BYTES
        while self._unsynced:
            with self._staged(self._unsynced.pop()).open("r+b", buffering=0) as file:
                os.fsync(file.fileno())

    def _staged(self, fnode: int) -> Path:
        return self._staging / str(fnode)

    def _place(self, log: str, path: str) -> Path:
        if not is_recordable(path):
            raise DataError(
                f"recovery log {log!r} names the file {shown(path)}, "
                "which is too long, or not a clean path inside the shard's directory"
            )
        place = self._directory / path[1:]
        place.parent.mkdir(parents=True, exist_ok=True)
        return place


def _write_all(descriptor: int, offset: int, data: memoryview) -> None:
    while data:
        try:
            written = os.pwrite(descriptor, data, offset)
        except OSError as error:
            if error.errno != errno.EFBIG:
                raise
            raise DataError(
                f"the recovery log writes at position {offset} of a file, beyond the largest that "
                "this disk allows; restore the log's fragments, or raise the limit on file size"
            ) from error
        offset, data = offset + written, data[written:]
