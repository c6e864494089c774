"""Our side of the launcher."""

import asyncio
import contextlib
import itertools
import json
import os
import sys
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parents[2]


class Process:
    def __init__(self):
        self.pid = None
        self.status = None
        self.started, self.ended = asyncio.Event(), asyncio.Event()

    def helpers(self):
        """The processes that it started, such as the keeper of its lease."""
        with contextlib.suppress(psutil.NoSuchProcess):
            if self.status is None:
                return [child.pid for child in psutil.Process(self.pid).children(recursive=True)]
        return []

    def signal(self, number, *, helpers_too=False):
        if self.status is None:
            for pid in [*(self.helpers() if helpers_too else ()), self.pid]:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, number)


class Processes:
    """Leaving the context kills whatever was started, and so does our own death."""

    def __init__(self, environment, *, nice=10):
        self._environment, self._nice = environment, nice
        self._ids = itertools.count()
        self._running = {}

    async def __aenter__(self):
        settings = ("AWS_", "BROKER_", "CONSUMER_", "ETCD_", "LOG_", "DEBUG_")
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(settings)}
        self._launcher = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "tests.chaos.launcher"),
            cwd=ROOT,
            env=inherited | self._environment,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
        )
        self._listening = asyncio.create_task(self._listen())
        return self

    async def __aexit__(self, *error):
        self._launcher.stdin.close()
        await self._launcher.wait()
        await self._listening

    async def start(self, command, log, environment=None, **adaptations):
        process, order_id = Process(), next(self._ids)
        self._running[order_id] = process
        order = {
            "id": order_id,
            "command": [str(word) for word in command],
            "log": str(log),
            "environment": environment or {},
            "nice": self._nice,
            "adaptations": adaptations,
        }
        self._launcher.stdin.write(json.dumps(order).encode() + b"\n")
        async with asyncio.timeout(120):
            await process.started.wait()
        return process

    async def _listen(self):
        async for line in self._launcher.stdout:
            news = json.loads(line)
            if "pid" in news:
                process = self._running[news["id"]]
                process.pid = news["pid"]
                process.started.set()
            else:
                process = self._running.pop(news["id"])
                process.status = news["status"]
                process.ended.set()
