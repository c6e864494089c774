"""The folder in which `gazette dev` keeps everything."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gazette.errors import DataError, InvalidInput
from gazette.fragment.folder import FolderStore, remove_partial_files, sync_folder

FORMAT = "1"


class DevFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.etcd = path / "etcd.sqlite"
        self.fragments = path / "fragments"
        self.spools = path / "spools"
        self.shards = path / "shards"

    @contextmanager
    def locked(self) -> Iterator[None]:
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
            self._check_format()
            self.fragments.mkdir(exist_ok=True)
            self.spools.mkdir(exist_ok=True)
            sync_folder(self.path)
            remove_partial_files(self.fragments)
            yield

    def _check_format(self) -> None:
        marker = self.path / "format"
        if not marker.exists():
            FolderStore("file:///", self.path).put(marker.name, [f"{FORMAT}\n".encode()])
        found = marker.read_text(errors="replace").strip()
        if found != FORMAT:
            raise DataError(
                f"{self.path} has format {found[:20]!r}, but this Gazette reads only format "
                f"{FORMAT}; run the Gazette that wrote it, or choose another --dir"
            )
