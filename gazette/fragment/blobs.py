"""What a blob store must do. Every call blocks, and may come from any thread."""

from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple, Protocol


class Blob(NamedTuple):
    path: str  # Below the listed folder.
    mod_time: int


class BlobStore(Protocol):
    """Paths lie below the store's URL. A store that cannot answer raises Unavailable."""

    url: str

    def list(self, folder: str) -> Iterator[Blob]:
        """Every object at any depth below the folder, in any order."""

    def exists(self, path: str) -> bool: ...

    def open(self, path: str) -> IO[bytes]:
        """The stored bytes, not decompressed. Raises NotFound."""

    def put(self, path: str, chunks: Iterable[bytes]) -> None:
        """Store durably. The object appears whole or not at all."""

    def signed_url(self, path: str, seconds: float) -> str:
        """A URL from which a client can fetch the object for that long."""
