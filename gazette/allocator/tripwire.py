"""An idle TCP connection to a member's port, which its kernel closes when the process dies.

Nothing is sent, so it needs no certificate or token, and costs the member only a descriptor.
"""

import asyncio
import contextlib
import time

from gazette.rpc.backoff import Backoff

_CONNECT_SECONDS = 5.0
# Less than a server lets a connection stay silent, or a router takes to forget one.
_RENEW_SECONDS = 25.0
_STEADY_SECONDS = 1.0


async def tripped(host: str, port: int) -> None:
    """Return once the other end has closed a connection, and then refused the next.

    Silence, a timeout, or a port that we never reached says nothing about the process.
    """
    backoff = Backoff(0.002, 1.0)
    hung_up: str | None = None  # The address that did; the host's name may have others.
    while True:
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                reader, writer = await asyncio.open_connection(hung_up or host, port)
        except ConnectionRefusedError:
            if hung_up:
                return
        except ConnectionResetError:
            pass  # A dying process's listener may close a moment after its connections.
        except (OSError, UnicodeError):
            hung_up = None
        else:
            connected_at = time.monotonic()
            with contextlib.closing(writer):
                address = (writer.get_extra_info("peername") or [hung_up])[0]
                hung_up = address if await _is_closed_soon(reader) else None
            if time.monotonic() - connected_at > _STEADY_SECONDS:
                backoff.reset()
        await backoff.wait()


async def _is_closed_soon(reader: asyncio.StreamReader) -> bool:
    try:
        async with asyncio.timeout(_RENEW_SECONDS):
            return not await reader.read(1)
    except OSError as error:
        return isinstance(error, ConnectionError)
