"""Azure Blob Storage as a blob store. It needs the azure extra."""

import itertools
import os
import re
import secrets
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

from gazette.fragment.clouds import base
from gazette.fragment.streams import in_parts
from gazette.fragment.urls import StoreUrl

_KEY_LIFETIME = timedelta(days=7, minutes=-15)  # A week at most, by Azure's clock.
_KEY_RENEWAL = timedelta(hours=1)
_CLOCK_SKEW = timedelta(minutes=5)


class AzureStore(base.CloudStore):
    """`azure://container/prefix/`, with the account's name and key from the environment."""

    def __init__(self, url: str) -> None:
        super().__init__(url, StoreUrl(url))
        self._container = self._take_container()
        if not re.fullmatch("[a-z0-9][a-z0-9-]*", self._container):
            raise self._location.invalid("it names no valid container")
        self._require_extra("azure", "azure.storage.blob", "azure.identity")

    def _take_container(self) -> str:
        return self._location.host

    def _account(self) -> str:
        return self._setting("AZURE_ACCOUNT_NAME")

    def _credential(self) -> Any:
        return {"account_name": self._account(), "account_key": self._setting("AZURE_ACCOUNT_KEY")}

    def _signing_key(self, expiry: datetime) -> dict[str, Any]:
        return {"account_key": self._client.credential.account_key, "expiry": expiry}

    def _setting(self, variable: str) -> str:
        if not (value := os.environ.get(variable)):
            raise self._location.invalid(f"set {variable} in the environment")
        return value

    def _connect(self) -> Any:
        from azure.storage.blob import BlobServiceClient, LinearRetry

        # Never from the URL, or whoever may apply a spec could have tokens sent to themselves.
        endpoint = os.environ.get("AZURE_BLOB_ENDPOINT")
        return BlobServiceClient(
            endpoint or f"https://{self._account()}.blob.core.windows.net",
            self._credential(),
            connection_timeout=base.CONNECT_SECONDS,
            read_timeout=base.READ_SECONDS,
            retry_policy=LinearRetry(backoff=1, retry_total=1, random_jitter_range=0),
            max_single_get_size=base.PART_BYTES,
            max_chunk_get_size=base.PART_BYTES,
        )

    def _blob(self, key: str) -> Any:
        return self._client.get_blob_client(self._container, key)

    def _list(self, prefix: str) -> Iterator[tuple[str, float]]:
        container = self._client.get_container_client(self._container)
        blobs = container.list_blobs(prefix or None, ["metadata"], results_per_page=base.PAGE_SIZE)
        for blob in blobs:
            # Data Lake Gen2 lists each folder as an empty blob, which only this tells from a file.
            marks = {name.lower(): value for name, value in (blob.metadata or {}).items()}
            if marks.get("hdi_isfolder") != "true":
                yield blob.name, blob.last_modified.timestamp()

    def _head(self, key: str) -> None:
        self._blob(key).get_blob_properties()

    def _download(self, key: str) -> Iterator[bytes]:
        yield from self._blob(key).download_blob(decompress=False).chunks()

    def _upload(self, key: str, chunks: Iterable[bytes], content_encoding: str) -> None:
        from azure.storage.blob import ContentSettings

        blob, settings = self._blob(key), ContentSettings(content_encoding=content_encoding or None)
        parts = in_parts(chunks, base.PART_BYTES)
        first = next(parts)
        if len(first) < base.PART_BYTES:
            blob.upload_blob(
                first, overwrite=True, content_settings=settings, validate_content=True
            )
            return
        blocks = []
        for part in filter(None, itertools.chain([first], parts)):
            blocks.append(secrets.token_hex(16))  # Two replicas' blocks must never mix.
            blob.stage_block(blocks[-1], part, validate_content=True)
        blob.commit_block_list(blocks, content_settings=settings)

    def _delete(self, key: str) -> None:
        self._blob(key).delete_blob()

    def _sign(self, key: str, seconds: int) -> str:
        from azure.storage.blob import generate_blob_sas

        signing = self._signing_key(datetime.now(UTC) + timedelta(seconds=seconds))
        token = generate_blob_sas(self._account(), self._container, key, permission="r", **signing)
        return f"{self._blob(key).url}?{token}"

    def _status_of(self, error: Exception) -> int | None:
        return getattr(error, "status_code", None)

    def _is_absent(self, error: Exception) -> bool:
        code = getattr(error, "error_code", None)
        return self._status_of(error) == 404 and code != "ContainerNotFound"


class AzureAdStore(AzureStore):
    """`azure-ad://tenant/account/container/prefix/`, as the application in the environment."""

    _delegation: tuple[datetime, Any] | None = None  # A user delegation key, and when it was got.

    def _take_container(self) -> str:
        match = re.fullmatch("([a-z0-9]+)/([^/]+)/(.*)", self._location.prefix)
        if not match or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9.-]*", self._location.host):
            raise self._location.invalid("write it as azure-ad://tenant/account/container/prefix/")
        self._account_name, container, self._location.prefix = match.groups()
        return container

    def _account(self) -> str:
        return self._account_name

    def _credential(self) -> Any:
        from azure.identity import ClientSecretCredential

        application = self._setting("AZURE_CLIENT_ID"), self._setting("AZURE_CLIENT_SECRET")
        return ClientSecretCredential(self._location.host, *application)

    def _signing_key(self, expiry: datetime) -> dict[str, Any]:
        now = datetime.now(UTC)
        if self._delegation is None or now - self._delegation[0] > _KEY_RENEWAL:
            key = self._client.get_user_delegation_key(now - _CLOCK_SKEW, now + _KEY_LIFETIME)
            self._delegation = now, key
        got, key = self._delegation
        return {"user_delegation_key": key, "expiry": min(expiry, got + _KEY_LIFETIME)}
