"""Binds a server's public TCP port."""

import errno
import ipaddress
import socket

from gazette.errors import InvalidInput

_LOCALHOST = ("127.0.0.1", "::1")
_EVERYWHERE = ("0.0.0.0", "::")
_FAMILY_MISSING = (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL, errno.EPROTONOSUPPORT)
_FREE_PORT_ATTEMPTS = 20


def listen(host: str, port: int) -> list[socket.socket]:
    """Listening sockets that share one port number. Port 0 picks a free one."""
    if not 0 <= port <= 65535:
        raise InvalidInput(f"the port must be from 0 to 65535, not {port}")
    addresses = addresses_for(host)
    # A port that is free in the first family may be taken in the second.
    attempts = 1 if port else _FREE_PORT_ATTEMPTS
    while True:
        try:
            return _listen_on_each(addresses, port)
        except OSError as error:
            attempts -= 1
            if error.errno != errno.EADDRINUSE:
                raise InvalidInput(f"cannot listen on {host}:{port}: {error.strerror}") from None
            if not attempts:
                raise InvalidInput(
                    f"port {port} is already in use on {host}; stop the program that holds it,"
                    " or choose another port"
                ) from None


def addresses_for(host: str) -> tuple[str, ...]:
    """A loopback host listens on loopback only. Any other is just the name that peers dial."""
    # Both families, since a client's "localhost" may mean either.
    if host.lower() == "localhost" or host in _LOCALHOST:
        return _LOCALHOST
    try:
        found = {str(info[4][0]) for info in socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM)}
    except (OSError, UnicodeError):
        return _EVERYWHERE
    if all(ipaddress.ip_address(address).is_loopback for address in found):
        return tuple(sorted(found))
    return _EVERYWHERE


def endpoint_of(host: str, port: int, scheme: str = "http") -> str:
    if not host or host in _EVERYWHERE:
        host = socket.gethostname()
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


def _listen_on_each(addresses: tuple[str, ...], port: int) -> list[socket.socket]:
    sockets: list[socket.socket] = []
    for address in addresses:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        try:
            # This sets SO_REUSEADDR, so a restart need not wait for old connections to time out.
            sockets.append(socket.create_server((address, port), family=family, backlog=1024))
        except OSError as error:
            others_may_serve = bool(sockets) or address != addresses[-1]
            if error.errno in _FAMILY_MISSING and others_may_serve:
                continue
            for opened in sockets:
                opened.close()
            raise
        port = sockets[0].getsockname()[1]
    return sockets
