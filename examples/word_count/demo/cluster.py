"""One `gazette dev` and two `gazette run` processes, on free loopback ports."""

import asyncio
import contextlib
import socket
from collections.abc import Callable

import aiohttp

from examples.local.servers import PATIENCE_SECONDS, POLL_SECONDS, Servers, ShardStatus
from examples.local.workspace import Workspace
from examples.word_count.app import PARTITIONS
from gazette.errors import Unavailable

APPLICATION = "examples.word_count.app:WordCount"
CONSUMERS = ("consumer-a", "consumer-b")
LEASE_SECONDS = 5


class Cluster(Servers):
    def __init__(self, workspace: Workspace, http: aiohttp.ClientSession) -> None:
        super().__init__(workspace, http, free_ports("broker", "etcd", *CONSUMERS))

    @property
    def consumer(self) -> str:
        """The name of a living consumer."""
        return next(name for name in CONSUMERS if name in self.running)

    async def start_all(self) -> None:
        options = {
            "dir": self.workspace.folder / "dev",
            "port": self.ports["broker"],
            "etcd-port": self.ports["etcd"],
        }
        await self.start("broker", ["gazette.cli", "dev"], options)
        await asyncio.gather(*map(self._start_consumer, CONSUMERS))

    def kill(self, name: str) -> None:
        self.running.pop(name).kill()

    async def wait_for_shards(
        self, what: str, condition: Callable[[ShardStatus], bool]
    ) -> list[ShardStatus]:
        """Every shard in the order of its partition, once each meets the condition."""
        shards: list[ShardStatus] = []
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE_SECONDS):
                while len(shards := await self.shards(self.consumer)) < PARTITIONS or not all(
                    map(condition, shards)
                ):
                    await asyncio.sleep(POLL_SECONDS)
                return shards
        raise Unavailable(f"gave up waiting for {what}; the shards are {shards}")

    async def _start_consumer(self, name: str) -> None:
        options = {
            "broker.address": self.url("broker"),
            "etcd.address": self.url("etcd"),
            "etcd.lease": f"{LEASE_SECONDS}s",
            "consumer.host": "127.0.0.1",
            "consumer.port": self.ports[name],
            "consumer.id": name,
            "consumer.zone": f"zone-of-{name}",
        }
        await self.start(name, ["gazette.cli", "run", APPLICATION], options)


def free_ports(*names: str) -> dict[str, int]:
    with contextlib.ExitStack() as stack:  # All are held at once, so that they differ.
        return {
            name: stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            for name in names
        }
