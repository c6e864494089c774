"""What the cloud stores share: keys, connecting on first use, and errors."""

import importlib.util
import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

from gazette.errors import GazetteError, NotFound, Unavailable
from gazette.extras import how_to_install
from gazette.fragment.blobs import Blob, StoreRefused
from gazette.fragment.streams import as_file
from gazette.fragment.urls import StoreUrl, without_secrets

PART_BYTES = 8 << 20  # An upload holds about this much at a time.
PAGE_SIZE = 1000
CONNECT_SECONDS = 5
READ_SECONDS = 60
LONGEST_SIGNATURE_SECONDS = 7 * 24 * 3600


class CloudStore(ABC):
    """A BlobStore. Building one does no I/O and loads no SDK, so an event loop may do it."""

    def __init__(self, url: str, location: StoreUrl) -> None:
        self.url = url
        self._location = location
        self._connecting = threading.Lock()
        self._connection: Any = None

    def list(self, folder: str) -> Iterator[Blob]:
        prefix = self._location.folder_key(folder)
        with self._translating("list", folder):
            for key, mod_time in self._list(prefix):
                if not key.endswith("/"):  # Consoles make such keys to show empty folders.
                    yield Blob(key[len(prefix) :], int(mod_time))

    def exists(self, path: str) -> bool:
        with suppress(NotFound), self._translating("find", path, may_be_absent=True):
            self._head(self._location.key(path))
            return True
        return False

    def open(self, path: str) -> IO[bytes]:
        def chunks() -> Generator[bytes, None, None]:
            with self._translating("read", path, may_be_absent=True):
                yield from self._download(self._location.key(path))

        return as_file(chunks())

    def put(self, path: str, chunks: Iterable[bytes], content_encoding: str = "") -> None:
        with self._translating("write", path):
            self._upload(self._location.key(path), chunks, content_encoding)

    def remove(self, path: str) -> None:
        with suppress(NotFound), self._translating("remove", path, may_be_absent=True):
            self._delete(self._location.key(path))

    def signed_url(self, path: str, seconds: float) -> str:
        with self._translating("sign", path):
            whole_seconds = math.ceil(min(max(seconds, 1), LONGEST_SIGNATURE_SECONDS))
            return self._sign(self._location.key(path), whole_seconds)

    @property
    def _client(self) -> Any:
        with self._connecting:
            if self._connection is None:
                self._connection = self._connect()
            return self._connection

    def _require_extra(self, extra: str, *modules: str) -> None:
        for module in modules:
            with suppress(ImportError):
                if importlib.util.find_spec(module):
                    continue
            raise self._location.invalid(
                f"it needs the {extra} extra, which is not installed; {how_to_install(extra)}"
            )

    @contextmanager
    def _translating(self, verb: str, path: str, *, may_be_absent: bool = False) -> Iterator[None]:
        try:
            yield
        except GazetteError:
            raise
        except Exception as error:  # The SDKs let through the errors of many other libraries.
            store = f"store {self._location.shown}"
            # Not chained, as a traceback would print the cause with its secrets.
            if may_be_absent and self._is_absent(error):
                raise NotFound(f"{store} has no {path}") from None
            kind = StoreRefused if self._status_of(error) in (401, 403, 404) else Unavailable
            cause = without_secrets(str(error).partition("\n")[0]) or type(error).__name__
            raise kind(f"{store}: cannot {verb} {path}: {cause}") from None

    @abstractmethod
    def _connect(self) -> Any: ...

    @abstractmethod
    def _list(self, prefix: str) -> Iterator[tuple[str, float]]:
        """Whole keys, with their Unix times of modification."""

    @abstractmethod
    def _head(self, key: str) -> None: ...

    @abstractmethod
    def _download(self, key: str) -> Iterator[bytes]: ...

    @abstractmethod
    def _upload(self, key: str, chunks: Iterable[bytes], content_encoding: str) -> None: ...

    @abstractmethod
    def _delete(self, key: str) -> None: ...

    @abstractmethod
    def _sign(self, key: str, seconds: int) -> str: ...

    @abstractmethod
    def _status_of(self, error: Exception) -> int | None:
        """The HTTP status behind the SDK's error, if the store answered at all."""

    @abstractmethod
    def _is_absent(self, error: Exception) -> bool:
        """Whether the error says that the object is missing, and not its whole bucket."""
