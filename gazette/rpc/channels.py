"""gRPC channels to endpoint URLs, and gRPC's errors as our own."""

import os
import re
from urllib.parse import urlsplit

import grpc

from gazette.errors import (
    Conflict,
    DataError,
    GazetteError,
    InvalidInput,
    NotFound,
    Unauthorized,
    Unavailable,
)
from gazette.rpc.forks import grpc_is_inherited, needs_grpc
from gazette.rpc.link.client import DEFAULT_PORTS, MAX_RESPONSE_BYTES, Dialler
from gazette.rpc.security import Security
from gazette.rpc.tls import read_pem, system_authorities

_LINK_PATIENCE_SECONDS = 20.0  # As the pings below.

_OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),  # Callers know what is safe to repeat.
    ("grpc.service_config_disable_resolution", 1),
    ("grpc.max_receive_message_length", MAX_RESPONSE_BYTES),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.min_reconnect_backoff_ms", 5000),  # Despite its name, the time allowed for connecting.
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    # A new channel gets a new connection, not another channel's dead one or its back-off.
    ("grpc.use_local_subchannel_pool", 1),
]
_PING_OPTIONS = [
    ("grpc.keepalive_time_ms", 10_000),  # etcd hangs up on pings under 5 s apart.
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
]
_ERROR_TYPES: dict[grpc.StatusCode, type[GazetteError]] = {
    grpc.StatusCode.UNAVAILABLE: Unavailable,
    grpc.StatusCode.DEADLINE_EXCEEDED: Unavailable,
    grpc.StatusCode.CANCELLED: Unavailable,
    grpc.StatusCode.ABORTED: Unavailable,
    grpc.StatusCode.INTERNAL: Unavailable,  # What a connection cut in mid-message can look like.
    grpc.StatusCode.UNAUTHENTICATED: Unauthorized,
    grpc.StatusCode.PERMISSION_DENIED: Unauthorized,
    grpc.StatusCode.INVALID_ARGUMENT: InvalidInput,
    grpc.StatusCode.OUT_OF_RANGE: InvalidInput,
    grpc.StatusCode.RESOURCE_EXHAUSTED: InvalidInput,
    grpc.StatusCode.UNIMPLEMENTED: InvalidInput,
    grpc.StatusCode.NOT_FOUND: NotFound,
    grpc.StatusCode.ALREADY_EXISTS: Conflict,
    grpc.StatusCode.FAILED_PRECONDITION: Conflict,
    grpc.StatusCode.DATA_LOSS: DataError,
}
_CODES: dict[type[GazetteError], grpc.StatusCode] = {
    Unavailable: grpc.StatusCode.UNAVAILABLE,
    Unauthorized: grpc.StatusCode.UNAUTHENTICATED,
    InvalidInput: grpc.StatusCode.INVALID_ARGUMENT,
    NotFound: grpc.StatusCode.NOT_FOUND,
    Conflict: grpc.StatusCode.FAILED_PRECONDITION,
    DataError: grpc.StatusCode.DATA_LOSS,
}
# Patterns in gRPC's account of a failed connection, and what each means. The first match wins.
_CONNECT_FAILURES = [
    ("connection refused|no route to host|network is unreachable|timed out", "{found}"),
    ("wrong_version_number", "the server does not speak TLS; use an http:// address"),
    ("certificate has expired", "the server's certificate has expired"),
    (
        "certificate_verify_failed",
        "the server's certificate is not trusted; give the right CA file",
    ),
    ("hostname verification|peer name", "the server's certificate is not for this host name"),
    (
        "alert_(certificate_required|bad_certificate|unknown_ca)|unwrap failed",
        "the server refused the TLS session; it may demand a client certificate that it trusts",
    ),
    ("http1.x server", "the server does not speak gRPC in plaintext; try an https:// address"),
    (
        "connection reset|socket closed|broken pipe|end of tcp stream|handshake read failed",
        "the server hung up; check http:// against https://, and any client certificate",
    ),
]


def open_channel(
    endpoint_url: str, security: Security = Security(), *, pings: bool = True
) -> grpc.aio.Channel:
    """A channel that connects on first use.

    With `pings`, calls fail about 20 s after the peer falls silent. Go Gazette's servers hang up
    on clients that ping during a long, idle call.
    """
    if grpc_is_inherited():
        raise needs_grpc(f"a connection to {endpoint_url}")
    options = [*_OPTIONS, *(_PING_OPTIONS if pings else [])]
    target = grpc_target(endpoint_url)
    if urlsplit(endpoint_url).scheme == "https":
        return grpc.aio.secure_channel(target, _credentials(security), options)
    return grpc.aio.insecure_channel(target, options)


def _credentials(security: Security) -> grpc.ChannelCredentials:
    security.client_ssl()  # Names a bad file, of which gRPC would only say that it cannot connect.
    files = (security.ca_file, security.cert_key_file, security.cert_file)
    roots, key, cert = (read_pem(f, "file") if f else None for f in files)
    # Left to itself, gRPC trusts a list of its own, and so differs from links and HTTP.
    if not roots and not os.environ.get("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"):
        roots = system_authorities() or None
    return grpc.ssl_channel_credentials(roots, key, cert)


def grpc_target(endpoint_url: str) -> str:
    """gRPC's name for an http, https or unix URL."""
    try:
        url = urlsplit(endpoint_url)
        if url.scheme == "unix" and url.path:
            return f"unix:{url.path}"
        if url.scheme in DEFAULT_PORTS and url.hostname:
            host = f"[{url.hostname}]" if ":" in url.hostname else url.hostname
            return f"dns:///{host}:{DEFAULT_PORTS[url.scheme] if url.port is None else url.port}"
    except ValueError:
        pass
    raise InvalidInput(f"{endpoint_url!r} is not an address; write it like http://localhost:8080")


class ChannelPool:
    """One channel and one link for each endpoint, opened when first asked for."""

    def __init__(self, security: Security = Security()) -> None:
        self._security = security
        self._channels: dict[tuple[str, bool], grpc.aio.Channel] = {}
        self._diallers: dict[str, Dialler] = {}

    def get(self, endpoint_url: str) -> grpc.aio.Channel:
        """A server that has declined a link may be Go's, so it gets no pings."""
        pings = not self.dialler(endpoint_url).is_declined
        if (key := (endpoint_url, pings)) not in self._channels:
            self._channels[key] = open_channel(endpoint_url, self._security, pings=pings)
        return self._channels[key]

    def dialler(self, endpoint_url: str) -> Dialler:
        if endpoint_url not in self._diallers:
            dialler = Dialler(endpoint_url, self._security, _LINK_PATIENCE_SECONDS)
            self._diallers[endpoint_url] = dialler
        return self._diallers[endpoint_url]

    async def close(self) -> None:
        while self._diallers:
            await self._diallers.popitem()[1].close()
        while self._channels:
            await self._channels.popitem()[1].close()


def from_rpc_error(error: grpc.RpcError, what: str) -> GazetteError:
    """Our error for a failed call. Its text begins with `what`, which should name the peer."""
    return _ERROR_TYPES.get(error.code(), GazetteError)(f"{what}: {describe_rpc_error(error)}")


def code_of(error: GazetteError) -> grpc.StatusCode:
    """The code with which a server reports our error."""
    matching = (code for kind, code in _CODES.items() if isinstance(error, kind))
    return next(matching, grpc.StatusCode.UNKNOWN)


def never_connected(error: grpc.RpcError) -> bool:
    return (error.details() or "").startswith("failed to connect to all addresses")


def describe_rpc_error(error: grpc.RpcError) -> str:
    """The cause in one line, without gRPC's internals."""
    details = " ".join((error.details() or error.code().name).split())
    if error.code() == grpc.StatusCode.UNIMPLEMENTED:
        return "the server does not offer this service; check the address and its port"
    if never_connected(error):
        for pattern, meaning in _CONNECT_FAILURES:
            if found := re.search(pattern, details.lower()):
                return f"cannot connect ({meaning.format(found=found[0])})"
        return f"cannot connect ({details.rpartition(': ')[2]})"
    if details.startswith(("errors resolving", "DNS resolution failed")):
        return "the host name does not resolve"
    return details
