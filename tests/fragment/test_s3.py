"""What is particular to S3, and how store URLs are refused."""

import os
import sys
import traceback
from types import SimpleNamespace

import pytest

from gazette.errors import InvalidInput, Unavailable
from gazette.fragment import health
from gazette.fragment.blobs import StoreRefused
from gazette.fragment.clouds import base
from gazette.fragment.names import Fragment
from gazette.fragment.stores import Stores
from gazette.fragment.templates import postfix_for
from gazette.protocol import broker_pb2 as pb
from tests.support.outside.s3 import ACCESS_KEY, BUCKET, SECRET_KEY


class Sent(Exception):
    pass


@pytest.mark.long
def test_a_failed_upload_leaves_no_parts_behind(s3_server):
    def open_uploads():
        uploads = s3_server.client.list_multipart_uploads(Bucket=BUCKET).get("Uploads", [])
        return [upload for upload in uploads if upload["Key"].endswith("doomed")]

    def failing():
        yield bytes(base.PART_BYTES)
        assert open_uploads()
        raise OSError("the spool is unreadable")

    with pytest.raises(Unavailable, match="unreadable"):
        Stores().get(s3_server.store_url()).put("doomed", failing())

    assert not open_uploads()


@pytest.mark.parametrize("size", [5000, 5001, 50_000])
def test_an_object_of_any_size_stays_within_s3s_count_of_parts(monkeypatch, size):
    def upload_part(Body, **_):
        parts.append(Body)
        return {"ETag": ""}

    monkeypatch.setattr(base, "PART_BYTES", 1)
    store, content, parts = (
        Stores().get("s3://b/?endpoint=http://127.0.0.1:1"),
        os.urandom(size),
        [],
    )
    store._connection = SimpleNamespace(
        create_multipart_upload=lambda **_: {"UploadId": ""},
        upload_part=upload_part,
        complete_multipart_upload=lambda **_: None,
    )
    store.put("large", [content])
    assert b"".join(parts) == content
    assert len(parts) <= 10_000


def test_no_key_outgrows_what_s3_allows():
    url = f"s3://bucket/{'p' * 399}/?endpoint=http://127.0.0.1:1"
    fragment = Fragment("j" * 512, 0, 1, codec=pb.ZSTANDARD)
    assert len(Stores().get(url)._location.key(fragment.path)) <= 1024
    with pytest.raises(InvalidInput, match="400 bytes"):
        Stores().get(url + "&find=j&replace=k")

    spec = pb.JournalSpec(fragment={"stores": [url], "path_postfix_template": "t" * 40})
    assert postfix_for(spec, Fragment("short", 0, 1, codec=pb.NONE), 0, pb.LabelSet())
    with pytest.raises(InvalidInput, match="1024 bytes"):  # The broker then does without it.
        postfix_for(spec, fragment, 0, pb.LabelSet())


@pytest.mark.parametrize("size", [1, base.PART_BYTES])
def test_upload_options_are_sent_only_if_set(s3_server, size):
    def headers_for(options):
        def capture(request, **_):
            sent.update({name.lower(): value for name, value in request.headers.items()})
            raise Sent

        sent, store = {}, Stores().get(s3_server.store_url() + options)
        store._client.meta.events.register("before-send.s3", capture)
        with pytest.raises(Unavailable, match="Sent"):
            store.put("object", [bytes(size)])
        return sent

    options = "&ACL=private&StorageClass=STANDARD_IA&SSE=aws:kms&SSEKMSKeyId=key"
    plain = headers_for("")

    assert {n: v for n, v in headers_for(options).items() if n not in plain} == {
        "x-amz-acl": b"private",
        "x-amz-storage-class": b"STANDARD_IA",
        "x-amz-server-side-encryption": b"aws:kms",
        "x-amz-server-side-encryption-aws-kms-key-id": b"key",
    }


def test_the_profile_and_region_sign_urls(s3_server, tmp_path, monkeypatch):
    (tmp_path / "keys").write_text("[other]\naws_access_key_id=id2\naws_secret_access_key=s2\n")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
    url = f"s3://{BUCKET}/p/?endpoint={s3_server.endpoint}&region=eu-west-1&profile=other"

    signed = Stores().get(url).signed_url("object", 60)

    assert signed.startswith(f"{s3_server.endpoint}/{BUCKET}/p/object?")
    assert all(part in signed for part in ("Credential=id2", "eu-west-1", "Expires=60&"))


def test_an_outage_shows_in_health_and_passes(s3_server):
    store = Stores().get(s3_server.store_url())
    health.check_store(store)
    s3_server.stop()
    try:
        with pytest.raises(Unavailable, match="cannot write") as failure:
            health.check_store(store)
    finally:
        s3_server.start()

    assert not isinstance(failure.value, StoreRefused)
    health.check_store(store)


def test_a_wrong_key_is_refused_without_being_shown(s3_server, monkeypatch):
    if not s3_server.checks_signatures:
        pytest.skip("moto's server takes any key")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET_KEY + "-not")

    with pytest.raises(StoreRefused) as failure:
        health.check_store(Stores().get(s3_server.store_url()))

    assert ACCESS_KEY not in str(failure.value)
    assert SECRET_KEY not in str(failure.value)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("s3://id:hun/ter2@bucket/", "credentials belong in the environment"),
        ("s3://bucket/?password=hunter2", "no option 'password'"),
        ("s3://bucket/?endpoint=http://id:hunter2@127.0.0.1", "with no user"),
        ("ftp://id:hunter2@127.0.0.1/", "scheme must be"),
        ("s3://bucket/a/%2e%2e/", "store's root"),
        ("s3://bucket/?find=a&replace=../", "store's root"),
        ("s3://bucket/no-slash", "must end in '/'"),
        ("gs:///", "no valid bucket"),
        ("azure-ad://tenant/127.0.0.1%23/container/", "write it as"),
    ],
)
def test_a_bad_url_is_refused_without_its_secrets(url, cause):
    with pytest.raises(InvalidInput, match=cause) as refusal:
        Stores().get(url)

    assert "ter2" not in "".join(traceback.format_exception(refusal.value))


@pytest.mark.parametrize(
    ("url", "module", "extra"),
    [("gs://b/", "google.cloud.storage", "gcs"), ("azure://c/", "azure.storage.blob", "azure")],
)
def test_a_missing_extra_is_named(monkeypatch, url, module, extra):
    monkeypatch.setitem(sys.modules, module, None)

    with pytest.raises(InvalidInput, match=f"{extra} extra.*pip install .*{module.split('.')[0]}-"):
        Stores().get(url)
