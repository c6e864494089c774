"""Checks that a store can do all that brokers ask of it. Every call blocks."""

import secrets

from gazette.errors import NotFound, Unavailable
from gazette.fragment.blobs import BlobStore
from gazette.fragment.fetching import open_url
from gazette.fragment.urls import shown_url

_FOLDER = ".test"
_NAME = "health-check"
_CONTENT = b"health-check\n"


def check_store(store: BlobStore) -> None:
    """Write, read, list and sign a small object. Raises a GazetteError with the cause."""
    path = f"{_FOLDER}/{_NAME}"
    store.put(path, [_CONTENT])
    try:
        with store.open(path) as source:
            if source.read(len(_CONTENT) + 1) != _CONTENT:
                raise _unhealthy(store, f"{path} reads back with other content")
        if _NAME not in {blob.path for blob in store.list(_FOLDER)}:
            raise _unhealthy(store, f"{path} was written, but is not listed")
        url = store.signed_url(path, 300)
        if url.startswith("http"):
            with open_url(url)[0] as source:
                if source.read(len(_CONTENT) + 1) != _CONTENT:
                    raise _unhealthy(store, f"the signed URL of {path} gives other content")
    except NotFound as error:
        raise _unhealthy(store, f"{path} was written, but cannot be read: {error}") from None


def check_delete(store: BlobStore, prefix: str = "") -> None:
    """Write an object below the prefix, and remove it. Raises a GazetteError with the cause."""
    name = f"delete-check-{secrets.token_hex(8)}"
    path = "/".join(filter(None, (prefix.strip("/"), _FOLDER, name)))
    store.put(path, [_CONTENT])
    store.remove(path)
    if store.exists(path):
        raise _unhealthy(store, f"{path} is still there after its removal")


def _unhealthy(store: BlobStore, problem: str) -> Unavailable:
    return Unavailable(f"store {shown_url(store.url)}: {problem}")
