"""Reads a persisted fragment from its signed URL, past the brokers. Every call blocks."""

import functools
import http.client
import os
import ssl
import urllib.error
import urllib.request
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

from gazette.errors import InvalidInput, NotFound, Unavailable
from gazette.fragment.clouds.base import CONNECT_SECONDS, READ_SECONDS
from gazette.fragment.clouds.hdfs import open_hdfs_url
from gazette.fragment.codecs import CHUNK_SIZE
from gazette.fragment.content import Opened, read_checked
from gazette.fragment.folder import FolderStore
from gazette.fragment.names import Fragment
from gazette.fragment.streams import as_file
from gazette.fragment.urls import shown_url, without_secrets
from gazette.protocol import broker_pb2 as pb

# Where the clouds' libraries are told of a private authority.
_BUNDLE_VARIABLES = ("AWS_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


def read_fragment_url(
    url: str,
    fragment: Fragment | pb.Fragment,
    offset: int = 0,
    *,
    end: int = 0,
    file_root: Path | str | None = None,
) -> Generator[bytes, None, None]:
    """Yield checked content between journal offsets. `file_root` is the brokers' file root.

    Raises DataError if the fragment is missing or damaged, and Unavailable if the store is away or
    the URL has expired.
    """
    wanted = fragment if isinstance(fragment, Fragment) else Fragment.from_proto(fragment)

    def open_fragment() -> Opened:
        if url.startswith("file:///"):
            if file_root is None:
                raise InvalidInput(f"cannot read {url} without the brokers' file root")
            path = unquote(url.removeprefix("file:///"))
            return FolderStore("file:///", Path(file_root)).open(path), wanted.codec
        if url.startswith("hdfs://"):
            return open_hdfs_url(url), wanted.codec
        if wanted.codec != pb.GZIP_OFFLOAD_DECOMPRESSION:
            return open_url(url, "gzip" if wanted.codec == pb.GZIP else "identity")[0], wanted.codec
        source, encoding = open_url(url)
        return source, pb.GZIP if encoding == "gzip" else pb.NONE

    return read_checked(wanted, shown_url(url), open_fragment, offset, end)


def open_url(url: str, accept_encoding: str = "identity") -> tuple[IO[bytes], str]:
    """The body as it is sent, and its Content-Encoding. Raises NotFound or Unavailable."""
    if not url.startswith(("http://", "https://")):
        raise InvalidInput(f"cannot fetch {shown_url(url)!r}: it is not an http or https URL")
    with _translating(url):
        request = urllib.request.Request(url, headers={"Accept-Encoding": accept_encoding})
        response = urllib.request.build_opener(_Handler).open(request, timeout=CONNECT_SECONDS)

    def chunks() -> Generator[bytes, None, None]:
        with response, _translating(url):
            if response.status != 200:
                raise OSError(f"the reply is {response.status} {response.reason}")
            yield from iter(lambda: response.read(CHUNK_SIZE), b"")
            if response.length:  # A cut connection must not pass for a damaged fragment.
                raise OSError(f"the connection closed {response.length:,} bytes early")

    return as_file(chunks()), response.headers.get("Content-Encoding", "").lower()


class _Plain(http.client.HTTPConnection):
    """A store that is out of reach must fail soon, but one that has answered may be slow."""

    def connect(self) -> None:
        super().connect()
        self.sock.settimeout(READ_SECONDS)


class _Secure(_Plain, http.client.HTTPSConnection):
    pass


class _Handler(urllib.request.HTTPHandler, urllib.request.HTTPSHandler):
    def __init__(self) -> None:
        urllib.request.HTTPHandler.__init__(self)  # Not the other's, which builds a TLS context.

    def http_open(self, req: urllib.request.Request) -> Any:
        return self.do_open(_Plain, req)

    def https_open(self, req: urllib.request.Request) -> Any:
        bundles = tuple(filter(None, map(os.environ.get, _BUNDLE_VARIABLES)))
        return self.do_open(_Secure, req, context=_tls(bundles, ssl.get_default_verify_paths()))


@functools.cache
def _tls(bundles: tuple[str, ...], system: ssl.DefaultVerifyPaths) -> ssl.SSLContext:
    """Built once for each choice of authorities, as loading them takes longer than a fetch."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_default_certs()
    for path in bundles:
        try:
            context.load_verify_locations(**{"capath" if os.path.isdir(path) else "cafile": path})
        except OSError as error:
            raise OSError(f"cannot load the CA bundle {path}: {error.strerror}") from None
    return context


@contextmanager
def _translating(url: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, http.client.HTTPException) as error:
        if isinstance(error, urllib.error.HTTPError):
            error.close()
            if error.code == 404:
                raise NotFound(f"there is nothing at {shown_url(url)}") from None
        raise Unavailable(f"cannot fetch {shown_url(url)}: {without_secrets(str(error))}") from None
