"""Stand-ins for Azure and Google Cloud Storage on loopback, with dummy credentials."""

import base64
import json
import sys
import time

import jwt
import pytest

from tests.support.ports import free_port
from tests.support.servers import ServerProcess, find_program
from tests.support.tls import Certificates

ACCOUNT = "dummyaccount"
ACCOUNT_KEY = base64.b64encode(b"a dummy key").decode()
BUCKET = "fragments"


class DummyApplication:
    """Stands in for Microsoft's sign-in. Azurite checks a token's claims, not its signature."""

    def __init__(self, tenant, client_id, secret):
        assert secret == "dummy-secret"
        self._claims = {
            "tid": tenant,
            "oid": client_id,
            "iss": f"https://sts.windows.net/{tenant}/",
        }

    def get_token(self, *scopes, **options):
        from azure.core.credentials import AccessToken

        now = int(time.time())
        times = {"iat": now - 60, "nbf": now - 60, "exp": now + 3600}
        claims = {**self._claims, **times, "aud": "https://storage.azure.com"}
        return AccessToken(jwt.encode(claims, "dummy" * 8), times["exp"])


@pytest.fixture(scope="module")
def azurite(tmp_path_factory):
    from azure.storage.blob import BlobServiceClient

    if not (program := find_program("azurite-blob")):
        pytest.skip("Azurite is not installed; `make test` installs it where there is npm")
    directory, port = tmp_path_factory.mktemp("azurite"), free_port()
    tls = Certificates(directory)  # Tokens are sent only over TLS.
    command = [program, "--disableTelemetry", "--blobHost", "127.0.0.1", "--blobPort", port]
    command += ["--inMemoryPersistence", "--silent", "--skipApiVersionCheck"]
    command += ["--oauth", "basic", "--cert", tls.cert, "--key", tls.key]
    accounts = {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{ACCOUNT_KEY}"}
    endpoint = f"https://127.0.0.1:{port}/{ACCOUNT}"
    environment = {
        "AZURE_BLOB_ENDPOINT": endpoint,
        "AZURE_ACCOUNT_NAME": ACCOUNT,
        "AZURE_ACCOUNT_KEY": ACCOUNT_KEY,
        "AZURE_CLIENT_ID": "dummy-client",
        "AZURE_CLIENT_SECRET": "dummy-secret",
        "REQUESTS_CA_BUNDLE": tls.ca,
        "SSL_CERT_FILE": tls.ca,
    }
    with (
        ServerProcess(command, directory, port, accounts) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name, value in environment.items():
            patch.setenv(name, value)
        patch.setattr("azure.identity.ClientSecretCredential", DummyApplication)
        key = {"account_name": ACCOUNT, "account_key": ACCOUNT_KEY}
        with BlobServiceClient(endpoint, key) as client:
            client.create_container(BUCKET)
        yield server


@pytest.fixture(scope="module")
def gcs_emulator(tmp_path_factory):
    directory, port = tmp_path_factory.mktemp("gcs"), free_port()
    endpoint = f"http://127.0.0.1:{port}"
    account = {
        "type": "service_account",
        "project_id": "dummy",
        "client_email": "dummy@example.invalid",
        "token_uri": f"{endpoint}/token",
        "private_key": _rsa_key(),
    }
    (directory / "key.json").write_text(json.dumps(account))
    command = [sys.executable, "-m", "gcp_storage_emulator", "start", "--in-memory", "--quiet"]
    command += ["--host", "127.0.0.1", "--port", port, "--default-bucket", BUCKET]
    with ServerProcess(command, directory, port) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("STORAGE_EMULATOR_HOST", endpoint)
        patch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(directory / "key.json"))
        patch.setenv("NO_GCE_CHECK", "true")
        yield server


def _rsa_key():
    from cryptography.hazmat.primitives.asymmetric.rsa import generate_private_key
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key = generate_private_key(65537, 2048)
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()
