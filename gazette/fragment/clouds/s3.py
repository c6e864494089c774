"""Amazon S3, or anything that speaks its protocol, as a blob store."""

import base64
import hashlib
import itertools
import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any

from gazette.fragment.clouds import base
from gazette.fragment.codecs import CHUNK_SIZE
from gazette.fragment.streams import in_parts
from gazette.fragment.urls import StoreUrl

log = logging.getLogger(__name__)

# S3 takes 10,000 parts, but an append has no limit. Some look-alikes want parts of one size.
_EQUAL_PARTS, _PARTS_PER_DOUBLING = 5000, 500
_UPLOAD_OPTIONS = {
    "acl": "ACL",
    "storageclass": "StorageClass",
    "sse": "ServerSideEncryption",
    "ssekmskeyid": "SSEKMSKeyId",
}


class S3Store(base.CloudStore):
    """`s3://bucket/prefix/`, with credentials from wherever boto3 finds them."""

    def __init__(self, url: str) -> None:
        location = StoreUrl(url, ("profile", "region", "endpoint", *_UPLOAD_OPTIONS))
        super().__init__(url, location)
        self._bucket = location.host
        if not re.fullmatch(r"\w[\w.-]*", self._bucket, re.ASCII):
            raise location.invalid("it names no valid bucket")
        self._endpoint = location.options.get("endpoint")
        if self._endpoint and "://" not in self._endpoint:
            self._endpoint = f"https://{self._endpoint}"
        if self._endpoint and not re.fullmatch(r"https?://[^@?#\s]+", self._endpoint):
            raise location.invalid("its endpoint must be like https://host:port, with no user")

    def _connect(self) -> Any:
        import boto3
        from botocore.config import Config

        options = self._location.options
        session = boto3.Session(
            profile_name=options.get("profile"), region_name=options.get("region")
        )
        if not session.region_name and not self._endpoint:
            raise self._location.invalid(
                "it has no region; add ?region=, or set AWS_DEFAULT_REGION"
            )
        # A client that starts without credentials would never look for them again.
        if session.get_credentials() is None:
            raise OSError("found no credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
        config = Config(
            region_name=session.region_name or "us-east-1",
            signature_version="s3v4",
            s3={"addressing_style": "path" if self._endpoint else "auto"},
            connect_timeout=base.CONNECT_SECONDS,
            read_timeout=base.READ_SECONDS,
            retries={"mode": "standard", "total_max_attempts": 2},
            max_pool_connections=64,
            # Many S3 look-alikes know only Content-MD5, which every upload carries.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        client = session.client("s3", endpoint_url=self._endpoint, config=config)
        if not self._endpoint and client.meta.endpoint_url.endswith(".amazonaws.com"):
            # "auto" signs URLs for the global endpoint, which does not serve the newer regions.
            # It stays for a server named by AWS_ENDPOINT_URL, which may have no name per bucket.
            virtual = Config(s3={"addressing_style": "virtual"})
            client = session.client("s3", config=config.merge(virtual))
        return client

    def _list(self, prefix: str) -> Iterator[tuple[str, float]]:
        pages = self._client.get_paginator("list_objects_v2").paginate(
            Bucket=self._bucket, Prefix=prefix, PaginationConfig={"PageSize": base.PAGE_SIZE}
        )
        for page in pages:
            for entry in page.get("Contents", ()):
                yield entry["Key"], entry["LastModified"].timestamp()

    def _head(self, key: str) -> None:
        self._client.head_object(Bucket=self._bucket, Key=key)

    def _download(self, key: str) -> Iterator[bytes]:
        with closing(self._client.get_object(Bucket=self._bucket, Key=key)["Body"]) as body:
            yield from body.iter_chunks(CHUNK_SIZE)

    def _upload(self, key: str, chunks: Iterable[bytes], content_encoding: str) -> None:
        options = self._location.options
        target = {"Bucket": self._bucket, "Key": key}
        settings = {
            field: options[name] for name, field in _UPLOAD_OPTIONS.items() if name in options
        }
        if content_encoding:
            settings["ContentEncoding"] = content_encoding
        parts = in_parts(chunks, base.PART_BYTES)
        first = next(parts)
        if len(first) < base.PART_BYTES:
            self._client.put_object(**target, **settings, **_body(first))
            return
        target["UploadId"] = self._client.create_multipart_upload(**target, **settings)["UploadId"]
        try:
            sent = []
            for number, part in enumerate(_growing(itertools.chain([first], parts)), 1):
                reply = self._client.upload_part(**target, PartNumber=number, **_body(part))
                sent.append({"PartNumber": number, "ETag": reply["ETag"]})
            self._client.complete_multipart_upload(**target, MultipartUpload={"Parts": sent})
        except BaseException:
            self._abort(target)
            raise

    def _abort(self, upload: dict[str, str]) -> None:
        """The parts of an unfinished upload show in no listing, but are billed."""
        try:
            self._client.abort_multipart_upload(**upload)
        except Exception as error:
            log.warning(
                "store %s keeps the parts of a failed upload of %s, as aborting it failed too (%s)",
                *(self._location.shown, upload["Key"], type(error).__name__),
            )

    def _delete(self, key: str) -> None:
        self._client.delete_object(Bucket=self._bucket, Key=key)

    def _sign(self, key: str, seconds: int) -> str:
        target = {"Bucket": self._bucket, "Key": key}
        return str(self._client.generate_presigned_url("get_object", target, ExpiresIn=seconds))

    def _status_of(self, error: Exception) -> int | None:
        status: int | None = _reply(error).get("ResponseMetadata", {}).get("HTTPStatusCode")
        return status

    def _is_absent(self, error: Exception) -> bool:
        return _reply(error).get("Error", {}).get("Code") in ("NoSuchKey", "404")


def _growing(parts: Iterator[bytes]) -> Iterator[bytes]:
    for count in itertools.count():
        doublings = max(0, 1 + (count - _EQUAL_PARTS) // _PARTS_PER_DOUBLING)
        joined = 2 ** min(doublings, 9)  # 4 GiB, and S3 takes 5.
        if not (part := b"".join(itertools.islice(parts, joined))):
            return
        yield part


def _body(data: bytes) -> dict[str, Any]:
    digest = hashlib.md5(data, usedforsecurity=False).digest()
    return {"Body": data, "ContentMD5": base64.b64encode(digest).decode()}


def _reply(error: Exception) -> dict[str, Any]:
    reply = getattr(error, "response", None)
    return reply if isinstance(reply, dict) else {}
