"""Where files arrive: a folder, or a prefix in S3. Every call blocks."""

import contextlib
import os
import re
import stat
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import IO, NamedTuple, Protocol

from gazette.errors import InvalidInput, NotFound, Unavailable
from gazette.fragment.clouds.base import PAGE_SIZE
from gazette.fragment.clouds.s3 import S3Store
from gazette.fragment.codecs import CHUNK_SIZE
from gazette.fragment.urls import shown_url

# What programs call a file that is unfinished, or that is only their own note on another.
_NOT_DATA = re.compile(
    r"(?:^|/)(?:[._]|~\$)|(?:~|\.(?:tmp|temp|part|partial|filepart|crdownload|inprogress)"
    r"|\._COPYING_|(?:^|/)(?:Thumbs\.db|desktop\.ini|lost\+found))$",
    re.IGNORECASE,
)


class Entry(NamedTuple):
    """A file as it was listed. Entries sort in the order in which they are read."""

    modified: float
    name: str
    """Below the place, with slashes."""
    size: int
    tag: str
    """With the size, it changes whenever the content does."""
    inode: int = 0
    touched: float = 0.0
    """When anything last happened to it. An object appears whole, so it needs none."""
    is_in_place: bool = False
    """The last thing that happened to it was a write, and not a rename, for one."""


class Changed(Exception):
    """The file is gone, or is no longer as it was listed."""


Opened = tuple[IO[bytes], Callable[[], None]]
"""A file, and what raises `Changed` unless all that was read so far is of the listed version."""


class Place(Protocol):
    shown: str

    def list(self) -> Iterator[Entry]: ...

    def open(self, entry: Entry) -> contextlib.AbstractContextManager[Opened]:
        """Raises InvalidInput if this one file cannot be had."""

    def is_linked(self, entry: Entry, name: str) -> bool:
        """Whether that is another name of the same file."""


def place_at(path: str | os.PathLike[str]) -> Place:
    text = os.fspath(path)
    if re.search(r"[*]", location := text.partition("?")[0]):
        raise InvalidInput(f"{shown_url(text)} is a pattern; give its folder, and pattern=")
    if text.lower().startswith("s3://"):
        return Bucket(location.removesuffix("/") + "/" + text[len(location) :])
    if not text or "://" in text:
        raise InvalidInput(f"path must be a folder or an s3:// URL, not {shown_url(text)!r}")
    return Folder(text)


class Folder:
    def __init__(self, path: str) -> None:
        self.shown = os.path.abspath(os.path.expanduser(path))

    def list(self) -> Iterator[Entry]:
        if os.path.isfile(self.shown):
            raise InvalidInput(f"{self.shown} is a file; give its folder, and pattern=")
        if not os.path.isdir(self.shown):
            raise Unavailable(f"there is no folder {self.shown}")
        folders, seen = [""], set()
        while folders:
            folder = folders.pop()
            with contextlib.suppress(FileNotFoundError):
                status = os.stat(path := os.path.join(self.shown, folder))
                if (status.st_dev, status.st_ino) not in seen:  # Links may lead in a circle.
                    seen.add((status.st_dev, status.st_ino))
                    yield from _entries(path, folder, folders.append)

    @contextlib.contextmanager
    def open(self, entry: Entry) -> Iterator[Opened]:
        try:
            file = open(os.path.join(self.shown, entry.name), "rb")  # noqa: SIM115
        except FileNotFoundError:
            raise Changed from None
        except PermissionError as error:
            raise InvalidInput(f"it cannot be opened: {error.strerror}") from None

        def check() -> None:
            now = _entry(entry.name, os.fstat(file.fileno()))
            if (now.size, now.tag, now.inode) != (entry.size, entry.tag, entry.inode):
                raise Changed

        with file:
            yield file, check

    def is_linked(self, entry: Entry, name: str) -> bool:
        try:
            return os.stat(os.path.join(self.shown, name)).st_ino == entry.inode
        except (FileNotFoundError, NotADirectoryError):
            return False


def _entries(path: str, folder: str, add_folder: Callable[[str], None]) -> Iterator[Entry]:
    with os.scandir(path) as children:
        for child in children:
            if _NOT_DATA.search(child.name):
                continue
            try:
                status = child.stat()
            except FileNotFoundError:
                continue
            if stat.S_ISDIR(status.st_mode):
                add_folder(f"{folder}{child.name}/")
            elif stat.S_ISREG(status.st_mode):
                yield _entry(folder + child.name, status)


def _entry(name: str, status: os.stat_result) -> Entry:
    # A copy may be given any time of modification, but its own writing sets the other.
    modified = status.st_mtime
    touched = max(status.st_ctime, modified if modified <= time.time() else 0)
    version = status.st_size, str(status.st_mtime_ns), status.st_ino
    return Entry(modified, name, *version, touched, status.st_ctime_ns == status.st_mtime_ns)


class Bucket:
    def __init__(self, url: str) -> None:
        self.shown = shown_url(url).removesuffix("/")
        self._store = _Objects(url)

    def list(self) -> Iterator[Entry]:
        return (entry for entry in self._store.entries() if not _NOT_DATA.search(entry.name))

    @contextlib.contextmanager
    def open(self, entry: Entry) -> Iterator[Opened]:
        with tempfile.TemporaryFile() as copy:  # The readers seek.
            self._store.fetch(entry, copy)
            copy.flush()
            yield copy, lambda: None

    def is_linked(self, entry: Entry, name: str) -> bool:
        return False


class _Objects(S3Store):
    def entries(self) -> Iterator[Entry]:
        prefix = self._location.prefix
        with self._translating("list", "its objects"):
            pages = self._client.get_paginator("list_objects_v2").paginate(
                Bucket=self._bucket, Prefix=prefix, PaginationConfig={"PageSize": PAGE_SIZE}
            )
            for each in (each for page in pages for each in page.get("Contents", ())):
                if not each["Key"].endswith("/"):  # Consoles make such keys for folders.
                    name, modified = each["Key"][len(prefix) :], each["LastModified"].timestamp()
                    yield Entry(modified, name, each["Size"], each["ETag"])

    def fetch(self, entry: Entry, into: IO[bytes]) -> None:
        key = self._location.prefix + entry.name
        with (
            contextlib.suppress(NotFound),
            self._translating("read", entry.name, may_be_absent=True),
        ):
            reply = self._client.get_object(Bucket=self._bucket, Key=key)
            with contextlib.closing(reply["Body"]) as body:
                if reply["ETag"].strip('"') == entry.tag.strip('"'):
                    return into.writelines(body.iter_chunks(CHUNK_SIZE))
        raise Changed
