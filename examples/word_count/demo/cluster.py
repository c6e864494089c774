"""One `gazette dev` and two `gazette run` processes, on free loopback ports."""

import asyncio
import contextlib
import socket
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import aiohttp
import msgspec

from examples.word_count.app import PARTITIONS
from examples.word_count.demo.workspace import Workspace
from gazette.errors import Unavailable

APPLICATION = "examples.word_count.app:WordCount"
PROJECT = Path(__file__).resolve().parents[3]
CONSUMERS = ("consumer-a", "consumer-b")
LEASE_SECONDS = 5
PATIENCE_SECONDS = 120
POLL_SECONDS = 0.05


class ShardStatus(msgspec.Struct):
    id: str
    primary: str | None
    replicas: dict[str, str]
    errors: list[str]


class Cluster:
    def __init__(self, workspace: Workspace, http: aiohttp.ClientSession) -> None:
        self._workspace = workspace
        self._http = http
        self._ports = free_ports("broker", "etcd", *CONSUMERS)
        self._running: dict[str, subprocess.Popen[bytes]] = {}

    def url(self, server: str) -> str:
        return f"http://127.0.0.1:{self._ports[server]}"

    @property
    def consumer(self) -> str:
        """The name of a living consumer."""
        return next(name for name in CONSUMERS if name in self._running)

    async def start(self) -> None:
        dev_options = {
            "dir": self._workspace.folder / "dev",
            "port": self._ports["broker"],
            "etcd-port": self._ports["etcd"],
        }
        self._spawn("broker", ["dev"], dev_options)
        await self._wait_until_ready("broker")
        for name in CONSUMERS:
            options = {
                "broker.address": self.url("broker"),
                "etcd.address": self.url("etcd"),
                "etcd.lease": f"{LEASE_SECONDS}s",
                "consumer.host": "127.0.0.1",
                "consumer.port": self._ports[name],
                "consumer.id": name,
                "consumer.zone": f"zone-of-{name}",
            }
            self._spawn(name, ["run", APPLICATION], options)
        for name in CONSUMERS:
            await self._wait_until_ready(name)

    def kill(self, name: str) -> None:
        self._running.pop(name).kill()

    async def watch(self) -> None:
        """Raises when a process ends that was not killed."""
        while True:
            for name, process in self._running.items():
                if process.poll() is not None:
                    log = self._workspace.log_tail(f"{name}.log")
                    raise Unavailable(f"{name} exited with status {process.returncode}:{log}")
            await asyncio.sleep(POLL_SECONDS)

    async def wait_for_shards(
        self, what: str, condition: Callable[[ShardStatus], bool]
    ) -> list[ShardStatus]:
        """Every shard in the order of its partition, once each meets the condition."""
        shards: list[ShardStatus] = []
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE_SECONDS):
                while len(shards := await self._shards()) < PARTITIONS or not all(
                    map(condition, shards)
                ):
                    await asyncio.sleep(POLL_SECONDS)
                return shards
        raise Unavailable(f"gave up waiting for {what}; the shards are {shards}")

    async def _shards(self) -> list[ShardStatus]:
        async with self._http.get(f"{self.url(self.consumer)}/debug/shards") as response:
            shards = msgspec.json.decode(await response.read(), type=list[ShardStatus])
        for shard in shards:
            if "FAILED" in shard.replicas.values():
                raise Unavailable(f"shard {shard.id} failed: {'; '.join(shard.errors)}")
        return sorted(shards, key=lambda shard: shard.id)

    def _spawn(self, name: str, command: list[str], options: dict[str, Any]) -> None:
        flags = [f"--{flag}={value}" for flag, value in options.items()]
        with (self._workspace.folder / f"{name}.log").open("wb") as log:
            self._running[name] = subprocess.Popen(
                [sys.executable, "-m", "gazette.cli", *command, *flags],
                cwd=PROJECT,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    async def _wait_until_ready(self, name: str) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE_SECONDS):
                while not await self._is_ready(name):
                    await asyncio.sleep(POLL_SECONDS)
                return
        raise Unavailable(f"{name} did not start:{self._workspace.log_tail(f'{name}.log')}")

    async def _is_ready(self, name: str) -> bool:
        try:
            async with self._http.get(f"{self.url(name)}/debug/ready") as response:
                return response.ok
        except aiohttp.ClientError:
            return False


def free_ports(*names: str) -> dict[str, int]:
    with contextlib.ExitStack() as stack:  # All are held at once, so that they differ.
        return {
            name: stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            for name in names
        }
