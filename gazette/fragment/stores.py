"""Fragments in blob stores: listing, writing and checked reading. Every call blocks."""

import logging
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from pathlib import Path

from gazette.errors import DataError, InvalidInput, Unavailable
from gazette.fragment import codecs
from gazette.fragment.blobs import BlobStore
from gazette.fragment.clouds.azure import AzureAdStore, AzureStore
from gazette.fragment.clouds.gcs import GcsStore
from gazette.fragment.clouds.hdfs import HdfsStore
from gazette.fragment.clouds.s3 import S3Store
from gazette.fragment.content import read_checked
from gazette.fragment.folder import FolderStore
from gazette.fragment.names import Fragment, parse_path
from gazette.fragment.urls import shown_url
from gazette.fragment.verifying import HELD_IN_MEMORY
from gazette.protocol import broker_pb2 as pb

log = logging.getLogger(__name__)

_CLOUD_STORES: dict[str, Callable[[str], BlobStore]] = {
    "s3": S3Store,
    "gs": GcsStore,
    "azure": AzureStore,
    "azure-ad": AzureAdStore,
    "hdfs": HdfsStore,
}


class Stores:
    """Opens each store URL once. get() does not wait on any network."""

    def __init__(self, file_root: Path | None = None) -> None:
        self._file_root = file_root
        self._opened: dict[str, BlobStore] = {}

    def get(self, url: str, *, keep: bool = True) -> BlobStore:
        """Without `keep`, a store that is not open yet lasts only as long as the caller has it."""
        store = self._opened.get(url) or self._open(url)
        return self._opened.setdefault(url, store) if keep else store

    def _open(self, url: str) -> BlobStore:
        scheme = url.partition(":")[0].lower()
        if scheme in _CLOUD_STORES:
            return _CLOUD_STORES[scheme](url)
        if scheme != "file":
            known = ", ".join(["file", *_CLOUD_STORES])
            raise InvalidInput(f"store {shown_url(url)}: its scheme must be one of {known}")
        if self._file_root is None:
            raise InvalidInput(f"store {shown_url(url)}: this process has no file root")
        return FolderStore(url, self._file_root)


def list_fragments(store: BlobStore, journal: str) -> Iterator[Fragment]:
    for blob in store.list(journal):
        try:
            yield parse_path(journal, blob.path)._replace(store=store.url, mod_time=blob.mod_time)
        except InvalidInput as error:
            place = shown_url(store.url)
            log.warning("skipping a file of journal %s in %s: %s", journal, place, error)


def write_fragment(store: BlobStore, fragment: Fragment, content: Iterable[bytes]) -> None:
    """Names follow from content, so an object that is there already is the same one."""
    if not store.exists(fragment.path):
        encoding = "gzip" if fragment.codec == pb.GZIP_OFFLOAD_DECOMPRESSION else ""
        store.put(fragment.path, codecs.compress(fragment.codec, content), encoding)


def read_fragment(
    store: BlobStore,
    fragment: Fragment,
    offset: int = 0,
    end: int = 0,
    memory: int = HELD_IN_MEMORY,
) -> Generator[bytes, None, None]:
    """Yield checked content between journal offsets. Raises DataError if missing or damaged."""
    place = f"store {shown_url(store.url)}"
    return read_checked(
        fragment, place, lambda: (store.open(fragment.path), fragment.codec), offset, end, memory
    )


def read_any_copy(
    open_store: Callable[[str], BlobStore],
    copies: Iterable[Fragment],
    offset: int,
    end: int,
    memory: int = HELD_IN_MEMORY,
) -> Generator[bytes, None, None]:
    """As read_fragment, from the first of the fragments that gives each byte.

    Where none does, it raises the error of the first that failed.
    """
    untried = list(copies)
    failures: list[Exception] = []
    while offset < end:
        copy = next((each for each in untried if each.begin <= offset < each.end), None)
        if copy is None:
            raise failures[0]
        if failures:
            log.warning("reading %s in its place: %s", copy.path, failures[-1])
        untried.remove(copy)
        try:
            store = open_store(copy.store)
            with closing(read_fragment(store, copy, offset, end, memory)) as pieces:
                for piece in pieces:
                    offset += len(piece)
                    yield piece
        except (DataError, Unavailable) as error:
            failures.append(error)
