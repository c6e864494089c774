"""What the real services do and their emulators do not."""

import base64
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

import google.auth
import pytest
from google.auth import credentials, iam

from gazette.errors import InvalidInput, Unavailable
from gazette.fragment.stores import Stores
from tests.support.outside.clouds import BUCKET

ACCOUNT = "broker@project.iam.gserviceaccount.com"


@pytest.fixture
def offline_aws(monkeypatch, tmp_path):
    """Signing a URL needs no network, and here it has none."""
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "dummy")
    for name in ("AWS_PROFILE", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "absent"))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("it dialled"))


@pytest.mark.parametrize(
    "bucket, region, place",
    [
        ("logs", "eu-north-1", "logs.s3.eu-north-1.amazonaws.com/key"),
        ("logs", "cn-north-1", "logs.s3.cn-north-1.amazonaws.com.cn/key"),
        # Amazon's certificate does not cover a name with more dots.
        ("my.logs", "af-south-1", "s3.af-south-1.amazonaws.com/my.logs/key"),
    ],
)
def test_s3_signs_for_the_buckets_own_region(offline_aws, bucket, region, place):
    url = Stores().get(f"s3://{bucket}/?region={region}").signed_url("key", 60)
    assert url.startswith(f"https://{place}?")


def test_s3_addresses_a_server_from_the_environment_by_path(offline_aws, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://localhost:1")
    url = Stores().get("s3://logs/?region=eu-north-1").signed_url("key", 60)
    assert url.startswith("http://localhost:1/logs/key?")


def test_data_lakes_folders_are_not_listed(azurite):
    store = Stores().get(f"azure://{BUCKET}/lake/")
    store.put("journal/dt=1/file", [b"content"])
    store.put("journal/empty", [b""])
    store._blob("lake/journal/dt=1").upload_blob(b"", metadata={"hdi_isfolder": "true"})
    assert sorted(blob.path for blob in store.list("journal")) == ["dt=1/file", "empty"]


class Person(credentials.Credentials):
    """As after `gcloud auth application-default login`: a token, and no key."""

    def refresh(self, request):
        self.token = "dummy-token"


class Workload(Person):
    """As on GKE or a VM, where the account's name comes with the first token."""

    service_account_email = "default"

    def refresh(self, request):
        super().refresh(request)
        self.service_account_email = ACCOUNT


class Iam(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.asked = self.path, self.headers["Authorization"], body["payload"]
        self.send_response(self.server.status)
        self.end_headers()
        self.wfile.write(json.dumps({"signedBlob": base64.b64encode(b"seal").decode()}).encode())


@pytest.fixture
def iam_server(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Iam) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        address, server.status = f"http://127.0.0.1:{server.server_port}", 200
        monkeypatch.setattr(iam, "_IAM_SIGN_ENDPOINT", address + "/{}:signBlob")
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", address)
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", "unused")
        yield server
        server.shutdown()


def test_gcs_has_iam_sign_for_an_account_without_a_key(iam_server, monkeypatch):
    def default(scopes):
        assert "https://www.googleapis.com/auth/cloud-platform" in scopes
        return Workload(), None

    monkeypatch.setattr(google.auth, "default", default)
    store = Stores().get("gs://logs/")
    query = parse_qs(urlsplit(store.signed_url("key", 60)).query)
    assert query["X-Goog-Signature"] == [b"seal".hex()]
    assert query["X-Goog-Credential"][0].startswith(f"{ACCOUNT}/")
    path, authorization, payload = iam_server.asked
    assert (path, authorization) == (f"/{ACCOUNT}:signBlob", "Bearer dummy-token")
    assert base64.b64decode(payload).startswith(b"GOOG4-RSA-SHA256\n")

    iam_server.status = 403
    with pytest.raises(Unavailable, match=r"cannot sign key: .*signBlob"):
        store.signed_url("key", 60)


def test_gcs_says_why_a_person_cannot_sign(iam_server, monkeypatch):
    monkeypatch.setattr(google.auth, "default", lambda scopes: (Person(), None))
    with pytest.raises(InvalidInput, match="only a service account can sign"):
        Stores().get("gs://logs/").signed_url("key", 60)
