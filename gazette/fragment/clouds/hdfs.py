"""Hadoop's file system as a blob store. It needs the hdfs extra."""

import secrets
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import IO, Any
from urllib.parse import quote, unquote, urlsplit

from gazette.fragment.clouds import base
from gazette.fragment.folder import PARTIAL
from gazette.fragment.streams import in_parts
from gazette.fragment.urls import StoreUrl

# Enough to try each name node of a service. The library would hide an outage for minutes.
_PATIENCE = {
    "dfs.client.failover.max.attempts": "4",
    "dfs.client.failover.sleep.base.millis": "50",
}


class HdfsStore(base.CloudStore):
    """`hdfs://namenode:port/prefix/`, or a name service of HADOOP_CONF_DIR in place of the host."""

    def __init__(self, url: str) -> None:
        super().__init__(url, StoreUrl(url))
        if not self._location.host:
            raise self._location.invalid("it names no name node")
        self._require_extra("hdfs", "hdfs_native")

    def _connect(self) -> Any:
        from hdfs_native import Client

        return Client(f"hdfs://{self._location.host}", _PATIENCE)

    def _list(self, prefix: str) -> Iterator[tuple[str, float]]:
        # A folder at a time, so that one that is removed meanwhile hides no other.
        with suppress(FileNotFoundError):
            for status in self._client.list_status(f"/{prefix.removesuffix('/')}"):
                key = status.path.removeprefix("/")
                if status.isdir:
                    yield from self._list(f"{key}/")
                elif key.startswith(prefix) and not key.startswith(PARTIAL, len(prefix)):
                    yield key, status.modification_time / 1000

    def _head(self, key: str) -> None:
        self._client.get_file_info(f"/{key}")

    def _download(self, key: str) -> Iterator[bytes]:
        file = self._client.read(f"/{key}")
        while part := file.read(base.PART_BYTES):
            yield part

    def _upload(self, key: str, chunks: Iterable[bytes], content_encoding: str) -> None:
        folder, _, name = f"/{key}".rpartition("/")
        partial = f"{folder}/{PARTIAL}{name}{secrets.token_hex(4)}"
        file = self._client.create(partial)
        try:
            with file:
                for part in in_parts(chunks, base.PART_BYTES):
                    file.write(part)
                file.hsync()  # Closing alone leaves the blocks in the data nodes' page caches.
            self._client.rename(partial, f"/{key}", overwrite=True)
        except Exception:
            with suppress(Exception):
                self._client.delete(partial)
            raise

    def _delete(self, key: str) -> None:
        self._client.delete(f"/{key}")

    def _sign(self, key: str, seconds: int) -> str:
        """HDFS has no signatures. A direct reader needs its own access."""
        return f"hdfs://{self._location.host}/{quote(key, safe='/=+')}"

    def _status_of(self, error: Exception) -> int | None:
        return 403 if "AccessControlException" in str(error) else None

    def _is_absent(self, error: Exception) -> bool:
        return isinstance(error, FileNotFoundError)


def open_hdfs_url(url: str) -> IO[bytes]:
    """The file at a URL that `signed_url` gave."""
    parts = urlsplit(url)
    return HdfsStore(f"hdfs://{parts.netloc}/").open(unquote(parts.path).removeprefix("/"))
