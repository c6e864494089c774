"""A folder as a blob store."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import IO
from urllib.parse import quote

from gazette.errors import NotFound, Unavailable
from gazette.fragment.blobs import Blob, StoreRefused
from gazette.fragment.streams import for_files
from gazette.fragment.urls import StoreUrl

PARTIAL = ".partial-"  # Begins the name of a file that is being written.


class FolderStore:
    """`file:///prefix/` below a root that must exist. No path or link leads outside the root."""

    def __init__(self, url: str, root: Path) -> None:
        self.url = url
        self._location = StoreUrl(url)
        if self._location.host:
            raise self._location.invalid("a file store has no host; write file:///folder/")
        self._root = root.resolve()
        self._locate("")

    def list(self, folder: str) -> Iterator[Blob]:
        with self._failing_as_unavailable("list", folder):
            top = self._resolve(self._location.folder_key(folder))
            self._root.stat()  # A lost mount must not pass for an empty journal.
            yield from _walk(top, "")

    def exists(self, path: str) -> bool:
        with self._failing_as_unavailable("find", path):
            return self._locate(path).is_file()

    def open(self, path: str) -> IO[bytes]:
        with self._failing_as_unavailable("open", path):
            try:
                return self._locate(path).open("rb")
            except FileNotFoundError:
                self._root.stat()  # Nor for a missing object.
                raise NotFound(f"store {self._location.shown} has no {path}") from None

    def put(self, path: str, chunks: Iterable[bytes], content_encoding: str = "") -> None:
        with self._failing_as_unavailable("write", path):
            target = self._locate(path)
            self._make_folder(target.parent)
            partial = target.with_name(f"{PARTIAL}{target.name}{secrets.token_hex(4)}")
            try:
                with partial.open("xb") as file:
                    file.writelines(for_files(chunks))
                    file.flush()
                    os.fsync(file.fileno())
                partial.replace(target)
            finally:
                partial.unlink(missing_ok=True)
            sync_folder(target.parent)

    def remove(self, path: str) -> None:
        with self._failing_as_unavailable("remove", path):
            self._root.stat()
            self._locate(path).unlink(missing_ok=True)

    def signed_url(self, path: str, seconds: float) -> str:
        """Omits the root, which each client supplies for itself."""
        return "file:///" + quote(self._location.key(path), safe="/=+")

    def _locate(self, path: str) -> Path:
        return self._resolve(self._location.key(path))

    def _resolve(self, key: str) -> Path:
        located = self._root / key.lstrip("/")
        parts, depth = located.parts, len(self._root.parts)
        below = accumulate(parts[depth:], os.path.join, initial=str(self._root))
        if ".." not in parts and not any(map(os.path.islink, below)):
            return located  # To resolve the root again is slow.
        located = located.resolve()
        if not located.is_relative_to(self._root):
            raise self._location.invalid(f"{key!r} links to outside the store's root")
        return located

    def _make_folder(self, folder: Path) -> None:
        if folder != self._root and not folder.is_dir():
            self._make_folder(folder.parent)
            folder.mkdir(exist_ok=True)
            sync_folder(folder.parent)

    @contextmanager
    def _failing_as_unavailable(self, verb: str, path: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            kind = StoreRefused if isinstance(error, PermissionError) else Unavailable
            raise kind(f"store {self._location.shown}: cannot {verb} {path}: {error}") from error


def sync_folder(folder: Path) -> None:
    """Make the creation or renaming of the folder's entries durable."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove_partial_files(root: Path) -> None:
    """Clear up after killed uploads. Only for a root to which nobody is writing."""
    for partial in root.rglob(f"{PARTIAL}*"):
        if partial.is_file():
            partial.unlink()


def _walk(folder: Path, prefix: str) -> Iterator[Blob]:
    try:
        entries = list(os.scandir(folder))
    except FileNotFoundError:
        return
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            yield from _walk(Path(entry), f"{prefix}{entry.name}/")
        elif entry.is_file(follow_symlinks=False) and not entry.name.startswith(PARTIAL):
            try:
                yield Blob(prefix + entry.name, int(entry.stat().st_mtime))
            except FileNotFoundError:  # Pruned since the scan.
                continue
