"""Throw-away certificates for loopback, and a key for tokens."""

import base64
from pathlib import Path

import trustme

from gazette.rpc.security import Security

KEYS = base64.b64encode(b"a key for tests, and for nothing else: 48 bytes.").decode()


class Certificates:
    """A new authority, and one certificate from it that suits servers and clients alike."""

    def __init__(self, directory, names=("127.0.0.1", "::1", "localhost")):
        directory = Path(directory)
        directory.mkdir(parents=True, exist_ok=True)
        self.ca, self.cert, self.key = (str(directory / f"{n}.pem") for n in ("ca", "cert", "key"))
        authority = trustme.CA()
        issued = authority.issue_cert(*names)
        authority.cert_pem.write_to_path(self.ca)
        issued.cert_chain_pems[0].write_to_path(self.cert)
        issued.private_key_pem.write_to_path(self.key)

    def client(self, *, mutual=True, **tokens):
        cert, key = (self.cert, self.key) if mutual else (None, None)
        return Security(cert_file=cert, cert_key_file=key, ca_file=self.ca, **tokens)

    def server(self, *, mutual=True, **tokens):
        """It can dial its peers too."""
        demanded = self.ca if mutual else None
        return Security(
            cert_file=self.cert,
            cert_key_file=self.key,
            ca_file=self.ca,
            server_cert_file=self.cert,
            server_cert_key_file=self.key,
            server_ca_file=demanded,
            **tokens,
        )

    def client_flags(self, group):
        flags = {"cert-file": self.cert, "cert-key-file": self.key, "trusted-ca-file": self.ca}
        return [f"--{group}.{name}={path}" for name, path in flags.items()]

    def server_flags(self, group):
        files = {"cert-file": self.cert, "cert-key-file": self.key, "ca-file": self.ca}
        return [
            f"--{group}.{role}-{name}={path}"
            for role in ("server", "peer")
            for name, path in files.items()
        ]
