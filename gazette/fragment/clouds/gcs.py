"""Google Cloud Storage as a blob store. It needs the gcs extra."""

import itertools
import os
import re
from collections.abc import Iterable, Iterator
from datetime import timedelta
from functools import cached_property, partial
from typing import Any
from urllib.parse import quote

from gazette.fragment.clouds import base
from gazette.fragment.streams import as_file, in_parts
from gazette.fragment.urls import StoreUrl

_TIMEOUT = (base.CONNECT_SECONDS, base.READ_SECONDS)
_RETRY_SECONDS = 5  # The SDK would hide an outage for two minutes.
_SIGNING_SCOPE = "https://www.googleapis.com/auth/cloud-platform"


class GcsStore(base.CloudStore):
    """`gs://bucket/prefix/`, with Google's default credentials."""

    def __init__(self, url: str) -> None:
        super().__init__(url, StoreUrl(url))
        if not re.fullmatch(r"\w[\w.-]*", self._location.host, re.ASCII):
            raise self._location.invalid("it names no valid bucket")
        self._require_extra("gcs", "google.cloud.storage")
        self._emulator = os.environ.get("STORAGE_EMULATOR_HOST")
        self._credentials: Any = None
        self._patience: dict[str, Any] = {}

    def _connect(self) -> Any:
        import google.auth
        from google.auth.credentials import AnonymousCredentials
        from google.cloud.storage import Client
        from google.cloud.storage.retry import DEFAULT_RETRY

        if not self._emulator or "GOOGLE_APPLICATION_CREDENTIALS" in os.environ:
            self._credentials, _ = google.auth.default(scopes=(*Client.SCOPE, _SIGNING_SCOPE))
        self._patience = {"timeout": _TIMEOUT, "retry": DEFAULT_RETRY.with_timeout(_RETRY_SECONDS)}
        # An emulator gets no token, so the key is used only for signing.
        credentials = AnonymousCredentials() if self._emulator else self._credentials
        return Client(project=None, credentials=credentials).bucket(self._location.host)

    def _list(self, prefix: str) -> Iterator[tuple[str, float]]:
        bucket = self._client
        for blob in bucket.list_blobs(prefix=prefix, page_size=base.PAGE_SIZE, **self._patience):
            yield blob.name, blob.updated.timestamp()

    def _head(self, key: str) -> None:
        self._client.blob(key).reload(**self._patience)

    def _download(self, key: str) -> Iterator[bytes]:
        blob = self._client.blob(key)
        blob.reload(**self._patience)
        for start in range(0, blob.size, base.PART_BYTES):
            end = min(start + base.PART_BYTES, blob.size) - 1
            # A new handle names no generation, which a replica's equal upload would replace.
            yield self._client.blob(key).download_as_bytes(
                start=start, end=end, raw_download=True, checksum=None, **self._patience
            )

    def _upload(self, key: str, chunks: Iterable[bytes], content_encoding: str) -> None:
        blob = self._client.blob(key)
        if content_encoding:
            blob.content_encoding = content_encoding
        parts = in_parts(chunks, base.PART_BYTES)
        first = next(parts)
        if len(first) < base.PART_BYTES:
            blob.upload_from_string(first, "application/octet-stream", **self._patience)
            return
        # Not blob.open(), whose writer may finish a failed upload when it is collected.
        blob.chunk_size = base.PART_BYTES
        with as_file(part for part in itertools.chain([first], parts)) as source:
            blob.upload_from_file(source, timeout=_TIMEOUT, retry=None)

    def _delete(self, key: str) -> None:
        self._client.blob(key).delete(**self._patience)

    def _sign(self, key: str, seconds: int) -> str:
        blob = self._client.blob(key)
        if self._credentials is None:
            return f"{self._emulator}/{self._location.host}/{quote(key)}"
        url: str = blob.generate_signed_url(
            timedelta(seconds=seconds),
            api_access_endpoint=self._emulator,
            credentials=self._signer,
            version="v4",
        )
        return url

    @cached_property
    def _signer(self) -> Any:
        """Credentials that can sign. An account without a key, as on GKE or a VM, asks IAM to."""
        from google.auth import iam
        from google.auth.transport.requests import Request
        from google.oauth2 import service_account

        own = self._credentials
        if hasattr(own, "signer_email"):
            return own
        request = partial(Request(), timeout=base.CONNECT_SECONDS)
        if getattr(own, "service_account_email", None) == "default":
            own.refresh(request)  # Which learns the account's real name.
        if "@" not in (email := getattr(own, "service_account_email", None) or ""):
            raise self._location.invalid(
                "only a service account can sign URLs; run as one, or impersonate one"
            )
        untyped: Any = service_account.Credentials
        return untyped(iam.Signer(request, own, email), email, token_uri="")

    def _status_of(self, error: Exception) -> int | None:
        code = getattr(error, "code", None)
        return code if isinstance(code, int) else None

    def _is_absent(self, error: Exception) -> bool:
        return self._status_of(error) == 404 and "bucket does not exist" not in str(error)
