"""A throw-away cluster on a thread of this process."""

import asyncio
import tempfile
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, ExitStack
from pathlib import Path
from typing import Self

from gazette.api.client import Client
from gazette.broker.dev import HOST, DevCluster
from gazette.consumer.config import ConsumerConfig
from gazette.consumer.loading import Definition, Loaded, resolve_all
from gazette.consumer.service import Consumer
from gazette.consumer.setup.wiring import AnyApplication
from gazette.rpc.loops import LoopThread

# Long, so that a debugger's pause costs no shard. A consumer that stops gives its lease up.
_LEASE_SECONDS = 600


class Cluster:
    """What `gazette dev` runs, on free loopback ports and in a temporary folder."""

    def __init__(self) -> None:
        with ExitStack() as stack:
            self._directory = Path(stack.enter_context(tempfile.TemporaryDirectory("-gazette")))
            self._loop = LoopThread()
            stack.callback(self._loop.close)
            self._servers = AsyncExitStack()
            stack.callback(lambda: self._loop.call(self._servers.aclose()))
            dev = DevCluster(self._directory / "dev", port=0, etcd_port=0)
            self._loop.call(self._servers.enter_async_context(dev))
            self._stack = stack.pop_all()
        self.broker = dev.broker_endpoint
        """The broker's URL."""
        self.etcd = dev.etcd_endpoint
        """The URL of its etcd API."""
        self.consumer: str | None = None
        """The URL of the first consumer that `run` started."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._stack.close()

    def client(self) -> Client:
        """A client that publishes and reads. It is closed with the cluster."""
        return self._stack.enter_context(Client(self.broker))

    def run(
        self,
        application: Definition | Sequence[Definition],
        *,
        factory: Callable[[], AnyApplication] | None = None,
    ) -> Client:
        """Start a consumer of each application, and return a client that can also query them."""
        loaded = resolve_all(application, factory)
        names = tuple(each.application.name for each in loaded)
        addresses = [self._loop.call(self._start(each, names)) for each in loaded]
        self.consumer = self.consumer or addresses[0]
        return self._stack.enter_context(Client(self.broker, consumer=addresses[0]))

    async def _start(self, loaded: Loaded, companions: tuple[str, ...]) -> str:
        config = ConsumerConfig(
            self.broker,
            self.etcd,
            _LEASE_SECONDS,
            HOST,
            port=0,
            directory=self._directory,
            companions=companions,
        )
        consumer = Consumer(loaded.application, config, loaded.factory)
        running = asyncio.create_task(consumer.run(asyncio.Event()))
        self._servers.push_async_callback(_cancel, running)
        ready = asyncio.create_task(consumer.ready.wait())
        try:
            await asyncio.wait([ready, running], return_when=asyncio.FIRST_COMPLETED)
        finally:
            ready.cancel()
        if running.done():
            running.result()
        return consumer.endpoint


async def _cancel(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)
