"""Fragments in blob stores: listing, writing and checked reading. Every call blocks."""

import hashlib
import logging
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path
from urllib.parse import urlsplit

from gazette.errors import DataError, InvalidInput, NotFound
from gazette.fragment import codecs
from gazette.fragment.blobs import BlobStore
from gazette.fragment.folder import FolderStore
from gazette.fragment.names import Fragment, parse_path

log = logging.getLogger(__name__)


class Stores:
    """Opens each store URL once."""

    def __init__(self, file_root: Path | None = None) -> None:
        self._file_root = file_root
        self._opened: dict[str, BlobStore] = {}

    def get(self, url: str) -> BlobStore:
        if url not in self._opened:
            self._opened[url] = self._open(url)
        return self._opened[url]

    def _open(self, url: str) -> BlobStore:
        if urlsplit(url).scheme != "file":
            raise InvalidInput(f"store {url}: only file:/// stores are supported")
        if self._file_root is None:
            raise InvalidInput(f"store {url}: this process has no file root")
        return FolderStore(url, self._file_root)


def list_fragments(store: BlobStore, journal: str) -> Iterator[Fragment]:
    for blob in store.list(journal):
        try:
            yield parse_path(journal, blob.path)._replace(store=store.url, mod_time=blob.mod_time)
        except InvalidInput as error:
            log.warning("skipping a file of journal %s in %s: %s", journal, store.url, error)


def write_fragment(store: BlobStore, fragment: Fragment, content: Iterable[bytes]) -> None:
    """Names follow from content, so an object that is there already is the same one."""
    if not store.exists(fragment.path):
        store.put(fragment.path, codecs.compress(fragment.codec, content))


def read_fragment(
    store: BlobStore, fragment: Fragment, offset: int = 0
) -> Generator[bytes, None, None]:
    """Yield the content from a journal offset on. Raises DataError if it is missing or damaged."""
    what = f"fragment {fragment.path} in store {store.url}"
    try:
        with store.open(fragment.path) as source:
            position = fragment.begin
            for chunk in _checked(fragment, codecs.decompress(fragment.codec, source)):
                if position + len(chunk) > offset:
                    yield chunk[max(offset - position, 0) :]
                position += len(chunk)
    except NotFound as error:
        raise DataError(f"{what} is missing; restore it, or read from {fragment.end}") from error
    except DataError as error:
        raise DataError(
            f"{what} is damaged: {error}; restore it, or read from {fragment.end}"
        ) from error


def _checked(fragment: Fragment, chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Holds back the last chunk until all is checked, so no reader finishes a damaged fragment."""
    digest, length, held = hashlib.sha1(), 0, b""
    for chunk in chunks:
        length += len(chunk)
        if length > fragment.length:
            raise DataError(f"it holds more than {fragment.length} bytes")
        if held:
            yield held
        digest.update(held := chunk)
    if length < fragment.length:
        raise DataError(f"it holds {length} bytes, not {fragment.length}")
    if digest.digest() != fragment.sum:
        raise DataError(f"its SHA-1 is {digest.hexdigest()}")
    yield held
