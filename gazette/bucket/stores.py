"""The stores that a `path` names, and the journals in them. Every call on a Bucket blocks."""

import logging
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from urllib.parse import unquote

from gazette.errors import InvalidInput
from gazette.fragment import manifests
from gazette.fragment.blobs import BlobStore
from gazette.fragment.folder import FolderStore
from gazette.fragment.manifests import Manifest
from gazette.fragment.names import Fragment, parse_path
from gazette.fragment.stores import Stores
from gazette.fragment.urls import shown_url
from gazette.message.lifecycle import topic_of

_log = logging.getLogger(__name__)

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

_URL = re.compile(r"([a-z][a-z0-9+.-]+):(/.*)", re.IGNORECASE | re.DOTALL)
_HADOOP_SCHEMES = {"s3a": "s3", "s3n": "s3"}


class Bucket:
    """One store, or the several over which journals have moved. Building it does no I/O."""

    def __init__(self, paths: Paths) -> None:
        opened = map(_open, [paths] if isinstance(paths, str | os.PathLike) else paths)
        self.stores = {store.url: store for store in opened}
        if not self.stores:
            raise InvalidInput("the path is empty; give a store's URL, or a folder")
        self.places = [shown_url(url) for url in self.stores]
        self.title = " and ".join(self.places)
        self._told: set[str] = set()

    def manifest(self, journal: str) -> Manifest | None:
        found = (manifests.read(store, journal) for store in self.stores.values())
        manifest = next(filter(None, found), None)
        if manifest and len(manifest.stores) > len(self.stores):
            self._warn_once(
                f"{topic_of(journal) or journal} has fragments in {' and '.join(manifest.stores)}, "
                f"but only {self.title} is read; give all of them as the path"
            )
        return manifest

    def described(self, folder: str) -> set[str]:
        """The journals below a folder that have a manifest."""
        stores = self.stores.values()
        return {name for store in stores for name in manifests.journals_in(store, folder)}

    def partitions_with_files(self, topic: str) -> set[str]:
        """For the topics of brokers that write no manifests."""
        blobs = (blob for store in self.stores.values() for blob in store.list(topic))
        folders = {f"{topic}/{blob.path.partition('/')[0]}" for blob in blobs if "/" in blob.path}
        return set(filter(topic_of, folders))

    def fragments(self, journal: str) -> list[Fragment]:
        listed = [each for store in self.stores.values() for each in self._list(store, journal)]
        if any(fragment.postfix for fragment in listed):
            return list(_not_nested(listed, self.described(journal)))
        return listed

    def _list(self, store: BlobStore, journal: str) -> Iterator[Fragment]:
        for blob in store.list(journal):
            try:
                fragment = parse_path(journal, blob.path)
            except InvalidInput as error:
                self._warn_once(f"skipping a file of journal {journal} in {self.title}: {error}")
            else:
                yield fragment._replace(store=store.url, mod_time=blob.mod_time)

    def _warn_once(self, text: str) -> None:
        if text not in self._told:
            self._told.add(text)
            _log.warning("%s", text)


def _open(path: str | os.PathLike[str]) -> BlobStore:
    text = os.fspath(path)
    if not text.strip():
        raise InvalidInput("the path is empty; give a store's URL, or a folder")
    if url := _URL.fullmatch(text):
        scheme = url[1].lower()
        if scheme != "file":
            place, mark, query = url[2].partition("?")
            scheme = _HADOOP_SCHEMES.get(scheme, scheme)
            return Stores().get(f"{scheme}:{place.removesuffix('/')}/{mark}{query}")
        if re.match("//[^/]", url[2]):
            raise InvalidInput(f"the path {shown_url(text)} has a host; write file:///folder")
        text = unquote(url[2].removeprefix("//"))
    folder = Path(text).expanduser().resolve()
    return FolderStore(folder.as_uri().removesuffix("/") + "/", Path(folder.anchor))


def _not_nested(fragments: Iterable[Fragment], inner: Collection[str]) -> Iterator[Fragment]:
    """The folder of journal a/b also holds the files of journal a/b/c."""
    for fragment in fragments:
        folders = accumulate(fragment.postfix.split("/"), "{}/{}".format, initial=fragment.journal)
        if not any(folder in inner for folder in folders):
            yield fragment
