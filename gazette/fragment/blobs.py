"""What a blob store must do. Every call blocks, and may come from any thread."""

from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple, Protocol

from gazette.errors import Unavailable


class StoreRefused(Unavailable):
    """The store answered, but denies permission or lacks the bucket. Waiting alone won't help."""


class Blob(NamedTuple):
    path: str  # Below the listed folder.
    mod_time: int


class BlobStore(Protocol):
    """Paths lie below the store's URL. A store that cannot answer raises Unavailable."""

    url: str  # As the journal's spec has it. Errors and logs take urls.shown_url of it.

    def list(self, folder: str) -> Iterator[Blob]:
        """Every object at any depth below the folder, in any order."""

    def exists(self, path: str) -> bool: ...

    def open(self, path: str) -> IO[bytes]:
        """The stored bytes, not decompressed. Raises NotFound."""

    def put(self, path: str, chunks: Iterable[bytes], content_encoding: str = "") -> None:
        """Store durably. The object appears whole or not at all."""

    def remove(self, path: str) -> None:
        """Delete the object. It is no error if there is none."""

    def signed_url(self, path: str, seconds: float) -> str:
        """A URL from which a client can fetch the object for that long, or a week at most."""
