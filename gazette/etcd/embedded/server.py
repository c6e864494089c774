"""Starts and stops the embedded etcd."""

import asyncio
import contextlib
import ipaddress
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

from gazette.errors import InvalidInput
from gazette.etcd.embedded.limits import MAX_REQUEST_BYTES
from gazette.etcd.embedded.services import Services
from gazette.etcd.embedded.store import Store
from gazette.etcd.stubs import rpc

_OPTIONS = (
    ("grpc.so_reuseport", 0),  # Or two servers would share a port, each getting some calls.
    ("grpc.max_receive_message_length", MAX_REQUEST_BYTES + 512 * 1024),
    ("grpc.http2.max_ping_strikes", 0),
)


class EmbeddedEtcd:
    """One node with no consensus and no authentication, so on loopback only.

    `path` is its SQLite file, which keeps at least the last `history` revisions. A write is on
    disk before it is acknowledged. A restart ends every lease at once, with its keys.
    """

    def __init__(
        self, path: Path, host: str = "127.0.0.1", port: int = 0, *, history: int = 2000
    ) -> None:
        self._host = "127.0.0.1" if host == "localhost" else host
        try:
            loopback = ipaddress.ip_address(self._host).is_loopback
        except ValueError:
            loopback = False
        if not loopback:
            raise InvalidInput(f"the embedded etcd listens on loopback only, not on {host!r}")
        self.port = port
        self._path = path
        self._history = history
        self._running = contextlib.AsyncExitStack()

    @property
    def endpoint(self) -> str:
        return f"http://{self._address}"

    @property
    def _address(self) -> str:
        return f"[{self._host}]:{self.port}" if ":" in self._host else f"{self._host}:{self.port}"

    async def start(self) -> None:
        self._check_port()
        run = asyncio.get_running_loop().run_in_executor
        async with contextlib.AsyncExitStack() as stack:
            thread = stack.enter_context(ThreadPoolExecutor(1, "embedded-etcd"))
            store = await run(thread, Store, self._path, self._history)
            stack.push_async_callback(run, thread, store.close)
            services = Services(store, thread, await run(thread, store.header))

            server = grpc.aio.server(options=_OPTIONS)
            rpc.add_KVServicer_to_server(services, server)
            rpc.add_LeaseServicer_to_server(services, server)
            rpc.add_WatchServicer_to_server(services, server)
            try:
                self.port = server.add_insecure_port(self._address)
            except RuntimeError:
                raise self._cannot_listen("the port is in use") from None
            await server.start()
            stack.push_async_callback(server.stop, None)

            expiry = asyncio.create_task(services.expire_leases())
            stack.push_async_callback(asyncio.wait, [expiry])
            stack.callback(expiry.cancel)
            self._running = stack.pop_all()

    async def stop(self) -> None:
        await self._running.aclose()

    def _check_port(self) -> None:
        """gRPC would print its own account of a failure, and tell us no cause."""
        with socket.socket(socket.AF_INET6 if ":" in self._host else socket.AF_INET) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                probe.bind((self._host, self.port))
            except (OSError, OverflowError) as error:
                raise self._cannot_listen(getattr(error, "strerror", str(error))) from None

    def _cannot_listen(self, cause: str) -> InvalidInput:
        return InvalidInput(
            f"the embedded etcd cannot listen on {self._address}: {cause};"
            " choose another --etcd-port"
        )
