"""A whole cluster in one process: the embedded etcd, one durable broker, and a folder as store."""

import asyncio
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Self

from gazette.broker.config import BrokerConfig
from gazette.broker.dev_folder import DevFolder
from gazette.broker.service import Broker
from gazette.etcd.embedded.server import EmbeddedEtcd

HOST = "127.0.0.1"


class DevCluster:
    """Ready on entry. On exit it persists its spools. Port 0 picks a free port."""

    broker_endpoint: str
    broker_port: int
    etcd_endpoint: str

    def __init__(
        self, directory: Path, *, port: int = 8080, etcd_port: int = 2379, reset: bool = False
    ) -> None:
        self._reset = reset
        self.folder = DevFolder(Path(directory))
        self._port = port
        self._etcd_port = etcd_port

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            stack.enter_context(self.folder.locked(reset=self._reset))
            etcd = EmbeddedEtcd(self.folder.etcd, HOST, self._etcd_port)
            await etcd.start()
            stack.push_async_callback(etcd.stop)
            self.etcd_endpoint = etcd.endpoint

            broker = Broker(self._config())
            self.broker_endpoint, self.broker_port = broker.endpoint, broker.port
            self._stop = asyncio.Event()
            self._running = asyncio.create_task(broker.run(self._stop))
            stack.push_async_callback(self._stop_broker)
            ready = asyncio.create_task(broker.ready.wait())
            stack.callback(ready.cancel)
            await asyncio.wait([ready, self._running], return_when=asyncio.FIRST_COMPLETED)
            if self._running.done():
                self._running.result()
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._stack.aclose()

    async def wait(self) -> None:
        """Raise if the broker fails."""
        await asyncio.shield(self._running)

    async def _stop_broker(self) -> None:
        self._stop.set()
        await self._running

    def _config(self) -> BrokerConfig:
        return BrokerConfig(
            etcd=[self.etcd_endpoint],
            id="dev-broker",
            host=HOST,
            port=self._port,
            # Nobody waits to take over, and etcd shares this process, so the lease does no work.
            lease=3600,
            keeper_process=False,
            limit=131072,
            max_replication=1,
            default_replication=1,
            default_stores=["file:///"],
            file_root=self.folder.fragments,
            spool_folder=self.folder.spools,
            is_alone=True,
            drain_seconds=1,
        )
