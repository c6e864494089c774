"""A folder as a blob store."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO
from urllib.parse import quote, unquote, urlsplit

from gazette.errors import InvalidInput, NotFound, Unavailable
from gazette.fragment.blobs import Blob

_PARTIAL = ".partial-"


class FolderStore:
    """`file:///prefix/` below a root that must exist. No path or link leads outside the root."""

    def __init__(self, url: str, root: Path) -> None:
        parts = urlsplit(url)
        if parts.query:
            raise InvalidInput(f"store {url}: a file store takes no options; remove ?{parts.query}")
        self.url = url
        self._root = root.resolve()
        self._prefix = unquote(parts.path)
        self._locate("")

    def list(self, folder: str) -> Iterator[Blob]:
        with self._failing_as_unavailable("list", folder):
            top = self._locate(folder)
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
                raise NotFound(f"store {self.url} has no {path}") from None

    def put(self, path: str, chunks: Iterable[bytes]) -> None:
        with self._failing_as_unavailable("write", path):
            target = self._locate(path)
            self._make_folder(target.parent)
            partial = target.with_name(f"{_PARTIAL}{target.name}{secrets.token_hex(4)}")
            try:
                with partial.open("xb") as file:
                    file.writelines(chunks)
                    file.flush()
                    os.fsync(file.fileno())
                partial.replace(target)
            finally:
                partial.unlink(missing_ok=True)
            sync_folder(target.parent)

    def signed_url(self, path: str, seconds: float) -> str:
        """Omits the root, which each client supplies for itself."""
        return "file://" + quote(self._prefix + path, safe="/=+")

    def _locate(self, path: str) -> Path:
        relative = (self._prefix + path).lstrip("/")
        if "\0" in relative or ".." in relative.split("/"):
            raise InvalidInput(f"store {self.url}: {relative!r} is not a path inside the file root")
        located = (self._root / relative).resolve()
        if not located.is_relative_to(self._root):
            raise InvalidInput(f"store {self.url}: {relative!r} links to outside the file root")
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
            raise Unavailable(f"store {self.url}: cannot {verb} {path}: {error}") from error


def sync_folder(folder: Path) -> None:
    """Make the creation or renaming of the folder's entries durable."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove_partial_files(root: Path) -> None:
    """Clear up after killed uploads. Only for a root to which nobody is writing."""
    for partial in root.rglob(f"{_PARTIAL}*"):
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
        elif entry.is_file(follow_symlinks=False) and not entry.name.startswith(_PARTIAL):
            try:
                yield Blob(prefix + entry.name, int(entry.stat().st_mtime))
            except FileNotFoundError:  # Pruned since the scan.
                continue
