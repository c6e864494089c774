"""TLS contexts from PEM files, with errors that name the file."""

import functools
import ssl
from contextlib import suppress
from pathlib import Path

from gazette.errors import InvalidInput


def client_context(
    cert_file: str | None, key_file: str | None, ca_file: str | None
) -> ssl.SSLContext:
    """Trusts `ca_file` alone, or without one the system's authorities."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if ca_file:
        _trust(context, ca_file)
    else:
        context.load_default_certs()
    if cert_file and key_file:
        _present(context, cert_file, key_file)
    return context


def system_authorities() -> bytes:
    """What a client without a CA file trusts, as PEM."""
    return _authorities_at(ssl.get_default_verify_paths())


@functools.cache
def _authorities_at(paths: ssl.DefaultVerifyPaths) -> bytes:
    context = client_context(None, None, None)
    # OpenSSL would load a folder's files only as it needs them.
    for file in Path(paths.capath).glob("*.[0-9]") if paths.capath else ():
        with suppress(OSError):
            context.load_verify_locations(file)
    return "".join(map(ssl.DER_cert_to_PEM_cert, context.get_ca_certs(binary_form=True))).encode()


def server_context(cert_file: str, key_file: str, ca_file: str | None) -> ssl.SSLContext:
    """With `ca_file`, every client must present a certificate that it signed."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    _present(context, cert_file, key_file)
    if ca_file:
        _trust(context, ca_file)
        context.verify_mode = ssl.CERT_REQUIRED
    # Only gRPC speaks HTTP/2 here. Its clients offer nothing else; curl and browsers offer both.
    context.set_alpn_protocols(["http/1.1", "h2"])
    return context


def read_pem(path: str, what: str) -> bytes:
    try:
        return Path(path).read_bytes().removeprefix(b"\xef\xbb\xbf")
    except OSError as error:
        raise InvalidInput(f"cannot read the {what} {path}: {error.strerror}") from None


def _trust(context: ssl.SSLContext, ca_file: str) -> None:
    read_pem(ca_file, "CA file")
    try:
        context.load_verify_locations(ca_file)
    except ssl.SSLError:
        raise InvalidInput(f"the CA file {ca_file} holds no PEM certificate") from None


def _present(context: ssl.SSLContext, cert_file: str, key_file: str) -> None:
    def refuse_to_prompt() -> bytes:
        raise InvalidInput(f"the key file {key_file} is encrypted; give one without a passphrase")

    if b"CERTIFICATE-----" not in read_pem(cert_file, "certificate file"):
        raise InvalidInput(f"the certificate file {cert_file} holds no PEM certificate")
    if b"PRIVATE KEY-----" not in read_pem(key_file, "key file"):
        raise InvalidInput(f"the key file {key_file} holds no PEM private key")
    try:
        context.load_cert_chain(cert_file, key_file, refuse_to_prompt)
    except ssl.SSLError as error:
        cause = (error.reason or "damaged PEM").lower().replace("_", " ")
        raise InvalidInput(
            f"cannot use the certificate {cert_file} with the key {key_file}: {cause}"
        ) from None
