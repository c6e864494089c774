"""A real etcd process on loopback, and a link to it that can be spoiled."""

import asyncio
import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
import urllib.request
from pathlib import Path

import pytest

from tests.support.freezing import freeze
from tests.support.ports import free_port
from tests.support.waiting import wait_until

INSTALLED = Path(__file__).resolve().parents[2] / ".tools/etcd/bin"


class RealEtcd:
    """One node. kill() and start() restart it with the same data and ports.

    With `certificates`, it speaks mutual TLS to its clients. `flags` are more of its own.
    """

    def __init__(self, certificates=None, flags=None):
        self._binary = shutil.which("etcd") or shutil.which("etcd", path=INSTALLED)
        if not self._binary:
            pytest.fail("etcd is not on PATH; `make test` installs it")
        self.port = free_port()
        self.endpoint = f"http{'s' if certificates else ''}://127.0.0.1:{self.port}"
        self._certificates = certificates
        self._flags = flags or {}
        self._peer = f"http://127.0.0.1:{free_port()}"
        self._members = [self]
        self._process = None

    def __enter__(self):
        self._directory = Path(tempfile.mkdtemp(prefix="gazette-etcd-"))
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        self.kill()
        shutil.rmtree(self._directory)

    def start(self):
        self.launch()
        self.wait_healthy()

    def launch(self):
        flags = {
            "name": self.port,
            "data-dir": self._directory / "data",
            "listen-client-urls": self.endpoint,
            "advertise-client-urls": self.endpoint,
            "listen-peer-urls": self._peer,
            "initial-advertise-peer-urls": self._peer,
            "initial-cluster": ",".join(f"{each.port}={each._peer}" for each in self._members),
            # A quick election, which also allows leases of one second.
            "heartbeat-interval": 40,
            "election-timeout": 200 if len(self._members) == 1 else 500,
        } | self._flags
        if files := self._certificates:
            flags |= {"cert-file": files.cert, "key-file": files.key, "trusted-ca-file": files.ca}
            flags["client-cert-auth"] = "true"
        with open(self._directory / "log", "ab") as log:
            self._process = subprocess.Popen(
                [self._binary, *(f"--{name}={value}" for name, value in flags.items())],
                env={k: v for k, v in os.environ.items() if not k.startswith("ETCD_")},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def wait_healthy(self):
        wait_until(lambda: b'"true"' in self._get("/health"), "etcd to start")

    def is_leader(self):
        return b"\netcd_server_is_leader 1" in self._get("/metrics")

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def freeze(self):
        freeze(self._process)

    def resume(self):
        self._process.send_signal(signal.SIGCONT)

    def _get(self, path):
        assert self._process.poll() is None, (self._directory / "log").read_text()
        context = self._certificates and self._certificates.client().client_ssl()
        tls = [urllib.request.HTTPSHandler(context=context)] if context else []
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}), *tls)
        try:
            with direct.open(self.endpoint + path, timeout=2) as response:
                return response.read()
        except OSError:
            return b""


@contextlib.contextmanager
def etcd_cluster(size=3):
    """The nodes of one cluster. After killing a majority, launch() them all before waiting."""
    nodes = [RealEtcd() for _ in range(size)]
    with (
        tempfile.TemporaryDirectory(prefix="gazette-etcd-") as root,
        contextlib.ExitStack() as stack,
    ):
        for node in nodes:
            node._members, node._directory = nodes, Path(tempfile.mkdtemp(dir=root))
            stack.callback(node.kill)
            node.launch()
        for node in nodes:
            node.wait_healthy()
        yield nodes


class Relay:
    """Forwards a loopback port to a server, so that a test can spoil the link."""

    def __init__(self, endpoint):
        self._target = int(endpoint.rpartition(":")[2])
        self._tasks = set()
        self.cuts = 0
        self.refusing = False
        self.cut_replies_after = None  # Bytes still to pass from the server, before one cut.
        self.lose_reply_to = None  # Cuts, once, when the request holding these bytes is answered.

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._connect, "127.0.0.1", 0)
        self.endpoint = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *error):
        self._server.close()
        self.cut()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def cut(self):
        for task in self._tasks:
            task.cancel()

    async def _connect(self, from_client, to_client):
        with contextlib.closing(to_client), contextlib.suppress(OSError):
            if self.refusing:
                return
            from_server, to_server = await asyncio.open_connection("127.0.0.1", self._target)
            doomed = asyncio.Event()
            pumps = [
                asyncio.create_task(self._requests(from_client, to_server, doomed)),
                asyncio.create_task(self._replies(from_server, to_client, doomed)),
            ]
            self._tasks.update(pumps)
            with contextlib.closing(to_server):
                await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
                for pump in pumps:
                    pump.cancel()
                await asyncio.gather(*pumps, return_exceptions=True)

    async def _requests(self, reader, writer, doomed):
        while data := await reader.read(1 << 16):
            if self.lose_reply_to and self.lose_reply_to in data:
                self.lose_reply_to = None
                doomed.set()
            writer.write(data)

    async def _replies(self, reader, writer, doomed):
        while data := await reader.read(1 << 16):
            if doomed.is_set():
                await asyncio.sleep(0.3)  # Lets the server finish what it was asked.
                break
            if self.cut_replies_after is not None:
                if len(data) > self.cut_replies_after:
                    writer.write(data[: self.cut_replies_after])
                    self.cut_replies_after = None
                    break
                self.cut_replies_after -= len(data)
            writer.write(data)
        else:
            return
        self.cuts += 1


@contextlib.asynccontextmanager
async def running(coroutine):
    """Run a task for the length of the block, and raise its error if it had one."""
    task = asyncio.create_task(coroutine)
    try:
        yield task
    finally:
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task
