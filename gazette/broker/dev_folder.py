"""The folder in which `gazette dev` keeps everything."""

import fcntl
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gazette.errors import DataError, InvalidInput
from gazette.fragment import manifests
from gazette.fragment.folder import FolderStore, remove_partial_files, sync_folder
from gazette.fragment.names import parse_path

FORMAT = "2"
_RESETTING = b"resetting"  # In the place of the format, so that nothing opens half a folder.
_OTHER_BLOBS = (
    ".seals-v1/*",
    f"{manifests.FOLDER}/**/{manifests.NAME}",
    ".test/health-check",
    ".shared-" + "[0-9a-f]" * 16,
)
_SPOOL_FILES = ("*.spool", "*.damaged", "folder.json", "folder.json.partial")


class DevFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.etcd = path / "etcd.sqlite"
        self.fragments = path / "fragments"
        self.spools = path / "spools"
        self.shards = path / "shards"

    @contextmanager
    def locked(self, *, reset: bool = False) -> Iterator[None]:
        """Hold the folder, creating it if need be. The lock ends with the process."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = (self.path / "lock").open("a")
        except OSError as error:
            raise InvalidInput(
                f"cannot use the folder {self.path}: {error.strerror}; choose another --dir"
            ) from None
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InvalidInput(
                    f"another gazette dev is using {self.path}; stop it, or choose another --dir"
                ) from None
            self._erase_if_due(reset)
            self._check_format()
            self.fragments.mkdir(exist_ok=True)
            self.spools.mkdir(exist_ok=True)
            sync_folder(self.path)
            remove_partial_files(self.fragments)
            yield

    def _erase_if_due(self, reset: bool) -> None:
        """Without our marker, nothing in the folder is ours."""
        marker, files = self.path / "format", FolderStore("file:///", self.path)
        found = marker.read_bytes().strip() if marker.exists() else None
        if found == _RESETTING or (reset and found in (b"1", FORMAT.encode())):
            files.put(marker.name, [_RESETTING])
            try:
                self._erase()
            except OSError as error:
                raise InvalidInput(f"cannot reset {self.path}: {error}") from None
            files.put(marker.name, [f"{FORMAT}\n".encode()])

    def _erase(self) -> None:
        """File by file, as the folder may be one in which somebody keeps other things."""
        for ending in ("", "-wal", "-shm", "-journal"):
            Path(f"{self.etcd}{ending}").unlink(missing_ok=True)
        for file in [file for pattern in _SPOOL_FILES for file in self.spools.glob(pattern)]:
            file.unlink()
        for scratch in list(self.shards.glob("gazette-consumer-*/")):
            shutil.rmtree(scratch)
        blobs = [file for pattern in _OTHER_BLOBS for file in self.fragments.glob(pattern)]
        for file in [*blobs, *filter(_is_fragment, self.fragments.rglob("*-*-*"))]:
            file.unlink()
            with suppress(OSError):  # Only a folder that is now empty can be removed.
                for folder in file.relative_to(self.fragments).parents[:-1]:
                    (self.fragments / folder).rmdir()

    def _check_format(self) -> None:
        marker = self.path / "format"
        # Format 1 differs only in its spools, which the broker still reads.
        if not marker.exists() or marker.read_bytes().strip() == b"1":
            FolderStore("file:///", self.path).put(marker.name, [f"{FORMAT}\n".encode()])
        found = marker.read_text(errors="replace").strip()
        if found != FORMAT:
            raise DataError(
                f"{self.path} has format {found[:20]!r}, but this Gazette reads only formats "
                f"1 to {FORMAT}; run the Gazette that wrote it, or choose another --dir"
            )


def _is_fragment(file: Path) -> bool:
    try:
        parse_path("", file.name)
    except InvalidInput:
        return False
    return file.is_file()
