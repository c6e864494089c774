"""A demo's Python servers, each with a name, a loopback port and a log."""

import asyncio
import contextlib
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import aiohttp
import msgspec

from examples.local.workspace import Workspace
from gazette.errors import Unavailable
from gazette.journal.client import JournalClient
from gazette.message.position import Position

PROJECT = Path(__file__).resolve().parents[2]
PATIENCE_SECONDS = 120
POLL_SECONDS = 0.05


class ShardStatus(msgspec.Struct):
    id: str
    primary: str | None
    replicas: dict[str, str]
    errors: list[str]


class Servers:
    def __init__(
        self, workspace: Workspace, http: aiohttp.ClientSession, ports: Mapping[str, int]
    ) -> None:
        self.workspace = workspace
        self.ports = ports
        self.running: dict[str, subprocess.Popen[bytes]] = {}
        self._http = http

    def url(self, server: str) -> str:
        return f"http://127.0.0.1:{self.ports[server]}"

    async def start(self, name: str, command: list[str], options: Mapping[str, Any]) -> None:
        """Run `python -m` with the command, and wait until it is ready."""
        flags = [f"--{flag}={value}" for flag, value in options.items()]
        with (self.workspace.folder / f"{name}.log").open("ab") as log:
            self.running[name] = subprocess.Popen(
                [sys.executable, "-m", *command, *flags],
                cwd=PROJECT,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        await self.wait_until_ready(name, name)

    async def wait_until_ready(self, server: str, process: str) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE_SECONDS):
                while not await self._is_ready(server):
                    await asyncio.sleep(POLL_SECONDS)
                return
        raise Unavailable(f"{server} did not start:{self.workspace.log_tail(f'{process}.log')}")

    async def watch(self) -> None:
        """Raises when a process ends that is still listed as running."""
        while True:
            for name, process in self.running.items():
                if process.poll() is not None:
                    log = self.workspace.log_tail(f"{name}.log")
                    raise Unavailable(f"{name} exited with status {process.returncode}:{log}")
            await asyncio.sleep(POLL_SECONDS)

    async def shards(self, consumer: str) -> list[ShardStatus]:
        """Raises if one has failed."""
        async with self._http.get(f"{self.url(consumer)}/debug/shards") as response:
            shards = msgspec.json.decode(await response.read(), type=list[ShardStatus])
        for shard in shards:
            if "FAILED" in shard.replicas.values():
                raise Unavailable(f"shard {shard.id} failed: {'; '.join(shard.errors)}")
        return sorted(shards, key=lambda shard: shard.id)

    async def _is_ready(self, server: str) -> bool:
        try:
            async with self._http.get(f"{self.url(server)}/debug/ready") as response:
                return response.ok
        except aiohttp.ClientError:
            return False


async def heads_of(journals: JournalClient, topic: str) -> Position:
    names = [journal.spec.name for journal in await journals.list(f"topic={topic}")]
    return Position({name: await journals.head(name) for name in names})
