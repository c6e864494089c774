"""Signed tokens that grant capabilities over the journals or shards that a selector matches.

They are JWTs in Go Gazette's form. Times are passed in, as Unix seconds.
"""

import base64
import enum
import functools
import math
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

import msgspec

from gazette.errors import InvalidInput, Unauthorized
from gazette.protocol import broker_pb2 as pb
from gazette.protocol.labels import sorted_set
from gazette.protocol.selectors import matches

LEEWAY_SECONDS = 5
MAX_TOKEN_BYTES = 7000  # gRPC begins to refuse calls at 8 KiB of metadata.
_ADMIT_ANONYMOUS = "AA=="
_ANONYMOUS_SECONDS = 3600


class Capability(enum.IntFlag):
    LIST = 2
    APPLY = 4
    READ = 8
    APPEND = 16
    REPLICATE = 32


@dataclass(frozen=True)
class Claims:
    """What a caller may do. `expires_at` is infinite where no keys are set."""

    capability: Capability
    selector: pb.LabelSelector = field(default_factory=pb.LabelSelector)
    expires_at: float = math.inf

    @functools.cached_property
    def covers_all(self) -> bool:
        return not (self.selector.include.labels or self.selector.exclude.labels)

    def allows(self, labels: pb.LabelSet) -> bool:
        """`labels` must include the meta-label: a journal's `name`, or a shard's `id`."""
        return matches(self.selector, labels)


class Keys(NamedTuple):
    secrets: tuple[bytes, ...]  # The first signs; any verifies.
    admit_anonymous: bool


@functools.lru_cache(maxsize=16)
def parse_keys(text: str) -> Keys:
    entries = text.replace(",", " ").split()
    secrets = []
    for number, entry in enumerate(entries, 1):
        try:
            if entry != _ADMIT_ANONYMOUS:
                secrets.append(base64.b64decode(entry, validate=True))
        except ValueError:
            raise InvalidInput(
                f"auth key {number} is not padded base64; make one with `openssl rand -base64 32`"
            ) from None
    if not secrets or not all(secrets):
        raise InvalidInput("the auth keys hold no key; make one with `openssl rand -base64 32`")
    return Keys(tuple(secrets), _ADMIT_ANONYMOUS in entries)


def sign(keys: Keys, claims: Claims) -> str:
    import jwt

    def listed(labels: pb.LabelSet) -> _Labels:
        ordered = sorted_set(labels.labels).labels
        return _Labels([_Label(each.name, each.value, each.prefix) for each in ordered])

    # Without `iat`, a clock that runs a little ahead of the server's does no harm.
    selector = _Selector(listed(claims.selector.include), listed(claims.selector.exclude))
    payload = _Payload(exp=math.ceil(claims.expires_at), cap=int(claims.capability), sel=selector)
    return jwt.encode(msgspec.to_builtins(payload), keys.secrets[0], "HS256")


def verify(keys: Keys, authorization: str | None, needed: Capability, now: float) -> Claims:
    """The claims of an `Authorization` header, if they include `needed`."""
    if not authorization:
        if keys.admit_anonymous:
            return Claims(needed, expires_at=now + _ANONYMOUS_SECONDS)
        raise Unauthorized("the request has no token; give the client auth keys or an auth token")
    scheme, _, token = authorization.partition(" ")
    if scheme.lower() != "bearer":
        raise Unauthorized("the Authorization header must read 'Bearer <token>'")
    if len(token) > MAX_TOKEN_BYTES or not token.isascii():
        raise Unauthorized(f"a token is ASCII text of at most {MAX_TOKEN_BYTES} bytes")
    claims, valid_from = _decode(keys, token.strip())
    if now >= claims.expires_at + LEEWAY_SECONDS:
        raise Unauthorized(f"the token expired {now - claims.expires_at:.0f} s ago; get another")
    if now < valid_from - LEEWAY_SECONDS:
        raise Unauthorized(f"the token is not valid for {valid_from - now:.0f} s; check the clocks")
    if missing := int(needed) & ~int(claims.capability):
        raise Unauthorized(f"the token lacks the {Capability(missing).name or missing} capability")
    return claims


# A misspelt field is refused, since a selector that we misread as empty would allow everything.
class _Label(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    name: str
    value: str = ""
    prefix: bool = False


class _Labels(msgspec.Struct, forbid_unknown_fields=True):
    labels: list[_Label] | None = None


class _Selector(msgspec.Struct, forbid_unknown_fields=True):
    include: _Labels | None = None
    exclude: _Labels | None = None


_Time = Annotated[float, msgspec.Meta(ge=0, le=1e15)]


class _Payload(msgspec.Struct, omit_defaults=True):
    exp: _Time
    cap: Annotated[int, msgspec.Meta(ge=0, lt=1 << 32)] = 0
    sel: _Selector | None = None
    iat: _Time = 0
    nbf: _Time = 0


@functools.lru_cache(maxsize=4096)
def _decode(keys: Keys, token: str) -> tuple[Claims, float]:
    import jwt

    for secret in keys.secrets:
        try:
            signed = jwt.api_jws.decode(token, secret, ["HS256", "HS384"])
            payload = msgspec.json.decode(signed, type=_Payload)
        except jwt.InvalidSignatureError:
            continue
        except (jwt.PyJWTError, msgspec.DecodeError) as error:
            raise Unauthorized(f"the token is malformed: {error}") from None
        given = payload.sel or _Selector()
        selector = pb.LabelSelector(include=_set_of(given.include), exclude=_set_of(given.exclude))
        return Claims(Capability(payload.cap), selector, payload.exp), max(payload.iat, payload.nbf)
    raise Unauthorized("the token was not signed with any of this server's auth keys")


def _set_of(given: _Labels | None) -> pb.LabelSet:
    labels = (given and given.labels) or []
    return sorted_set(pb.Label(name=x.name, value=x.value, prefix=x.prefix) for x in labels)
