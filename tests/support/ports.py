"""Ports for servers that bind them later, or bind them again after a restart."""

import contextlib
import fcntl
import os
import random
import socket
import tempfile

# Below the range from which the system picks ports by itself.
_PORTS = range(12000, 30000)
# Byte n is locked for as long as port n belongs to some test process.
_CLAIMS = os.open(
    os.path.join(tempfile.gettempdir(), f"gazette-test-ports-{os.getuid()}"), os.O_RDWR | os.O_CREAT
)
_ours: set[int] = set()


def free_port(count: int = 1) -> int:
    """The first of `count` consecutive ports that no other test or benchmark will be given."""
    for _ in range(100):
        first = random.SystemRandom().choice(_PORTS)
        ports = range(first, first + count)
        with contextlib.suppress(OSError):
            if _ours.isdisjoint(ports) and all(map(is_free, ports)):
                fcntl.lockf(_CLAIMS, fcntl.LOCK_EX | fcntl.LOCK_NB, count, first)
                _ours.update(ports)
                return first
    raise AssertionError("found no free ports")


def is_free(port: int) -> bool:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True
