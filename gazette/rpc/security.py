"""How a process proves itself to its peers, and checks them."""

import functools
import os
import ssl
import time
from dataclasses import dataclass, field, fields
from typing import Any

from gazette.errors import InvalidInput
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.selectors import parse_selector
from gazette.rpc import tls, tokens
from gazette.rpc.tokens import Capability, Claims

_TOKEN_SECONDS = 3600
_APPLY_TOKEN_SECONDS = 300
_MINTS_PER_LIFETIME = 10


@dataclass(frozen=True, kw_only=True)
class Security:
    """Taken by everything that dials or listens. `Security()` is plaintext, without tokens.

    Dialling an https address, we trust `ca_file` (else the system's authorities) and present
    `cert_file`. A server with `server_cert_file` speaks TLS only, and with `server_ca_file` demands
    client certificates. `auth_keys` sign and verify tokens; a client without them sends
    `auth_token`. `user` and `password` are for etcd. Of the methods, only `sign` is public.
    """

    cert_file: str | None = None
    cert_key_file: str | None = None
    ca_file: str | None = None
    server_cert_file: str | None = None
    server_cert_key_file: str | None = None
    server_ca_file: str | None = None
    auth_keys: str | None = field(default=None, repr=False)
    auth_token: str | None = field(default=None, repr=False)
    user: str | None = None
    password: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        for name in (each.name for each in fields(self)):
            value = getattr(self, name)
            value = os.fspath(value) if isinstance(value, os.PathLike) else value
            if not isinstance(value, str | None):
                raise InvalidInput(f"{name} must be text, not {type(value).__name__}")
            object.__setattr__(self, name, value or None)
        if bool(self.cert_file) != bool(self.cert_key_file):
            raise InvalidInput("a certificate file and its key file must be given together")
        if bool(self.server_cert_file) != bool(self.server_cert_key_file):
            raise InvalidInput("a server certificate file and its key file must be given together")
        if self.server_ca_file and not self.server_cert_file:
            raise InvalidInput("a server CA file needs a server certificate, which turns TLS on")
        if bool(self.user) != bool(self.password):
            raise InvalidInput("a user and its password must be given together")
        if self.auth_keys:
            tokens.parse_keys(self.auth_keys)
        if self.auth_token:
            token = self.auth_token.lstrip("\ufeff").strip().removeprefix("Bearer ")
            if not token or not all("!" <= character <= "~" for character in token):
                raise InvalidInput("the auth token must be one word of printable ASCII")
            object.__setattr__(self, "auth_token", token)

    def sign(
        self,
        capability: Capability,
        selector: pb.LabelSelector | str | None = None,
        *,
        seconds: float = _TOKEN_SECONDS,
    ) -> str:
        """A new token, for whatever `selector` matches, or without one for everything."""
        if not self.auth_keys:
            raise InvalidInput("a token cannot be signed without auth keys")
        chosen = parse_selector(selector) if isinstance(selector, str) else selector
        claims = Claims(capability, chosen or pb.LabelSelector(), time.time() + seconds)
        token = tokens.sign(tokens.parse_keys(self.auth_keys), claims)
        if len(token) > tokens.MAX_TOKEN_BYTES:
            raise InvalidInput(f"the selector makes a token of over {tokens.MAX_TOKEN_BYTES} bytes")
        return token

    def metadata(
        self, capability: Capability, selector: pb.LabelSelector | None = None
    ) -> tuple[tuple[str, str], ...]:
        """What a gRPC call must carry to be allowed this much."""
        if self.auth_keys:
            seconds = _APPLY_TOKEN_SECONDS if capability & Capability.APPLY else _TOKEN_SECONDS
            period = int(time.time() * _MINTS_PER_LIFETIME / seconds)
            encoded = b"" if selector is None else selector.SerializeToString()
            token = _minted(self.auth_keys, capability, encoded, seconds, period)
        elif self.auth_token:
            token = self.auth_token
        else:
            return ()
        return (("authorization", f"Bearer {token}"),)

    def headers(
        self, capability: Capability, selector: pb.LabelSelector | None = None
    ) -> dict[str, str]:
        return {key.title(): value for key, value in self.metadata(capability, selector)}

    def verify(self, authorization: str | None, capability: Capability) -> Claims:
        """The caller's claims, or Unauthorized. Without keys, anyone may do anything."""
        if not self.auth_keys:
            return _unchecked(capability)
        keys = tokens.parse_keys(self.auth_keys)
        return tokens.verify(keys, authorization, capability, time.time())

    def verify_call(self, context: Any, capability: Capability) -> Claims:
        """As verify(), for the context of a gRPC handler."""
        if not self.auth_keys:
            return _unchecked(capability)
        given = (v for key, v in context.invocation_metadata() or () if key == "authorization")
        return self.verify(next(given, None), capability)

    def client_ssl(self) -> ssl.SSLContext | None:
        """None if the library's defaults will do."""
        if not (self.cert_file or self.ca_file):
            return None
        return tls.client_context(self.cert_file, self.cert_key_file, self.ca_file)

    def server_ssl(self) -> ssl.SSLContext | None:
        """None for plaintext."""
        if not (self.server_cert_file and self.server_cert_key_file):
            return None
        return tls.server_context(
            self.server_cert_file, self.server_cert_key_file, self.server_ca_file
        )


@functools.cache
def _unchecked(capability: Capability) -> Claims:
    return Claims(capability)


@functools.lru_cache(maxsize=4096)
def _minted(keys: str, capability: Capability, selector: bytes, seconds: int, period: int) -> str:
    """`period` only retires cached tokens, while most of their lifetime is left."""
    secrets, expires_at = tokens.parse_keys(keys), time.time() + seconds
    narrow = Claims(capability, pb.LabelSelector.FromString(selector), expires_at)
    token = tokens.sign(secrets, narrow)
    if len(token) > tokens.MAX_TOKEN_BYTES:  # A long selector fits a request, but not a header.
        token = tokens.sign(secrets, Claims(capability, expires_at=expires_at))
    return token
