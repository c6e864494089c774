"""Clusters of brokers on a given etcd: in this process, or as real ones that can be killed."""

import asyncio
import contextlib
import itertools
import secrets
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from gazette.broker.service import Broker, BrokerConfig
from tests.support.dev import is_ready
from tests.support.freezing import freeze
from tests.support.ports import free_port
from tests.support.waiting import DEADLINE, wait_until


def fresh_prefix():
    """Clusters under different prefixes can share an etcd."""
    return f"/tests/cluster-{secrets.token_hex(4)}"


class LocalBroker:
    """A broker that runs as a task of the current loop."""

    def __init__(self, config):
        self.config, self.id = config, config.id
        self.broker, self._stopping = Broker(config), asyncio.Event()
        self.endpoint = self.broker.endpoint
        self.running = asyncio.create_task(self.broker.run(self._stopping))

    async def ready(self):
        ready = asyncio.create_task(self.broker.ready.wait())
        await asyncio.wait([ready, self.running], return_when=asyncio.FIRST_COMPLETED)
        ready.cancel()
        if self.running.done():
            self.running.result()

    async def stop(self):
        """As on SIGTERM: it hands its journals over, and persists its spools."""
        self._stopping.set()
        await self.running

    async def crash(self):
        """Gives up its lease, but hands nothing over and persists nothing."""
        self.running.cancel()
        await asyncio.wait([self.running])


class BrokerCluster:
    """`async with BrokerCluster(etcd.endpoint, tmp_path) as cluster: await cluster.start()`.

    Options are fields of BrokerConfig, for every broker or for one. `file:///` is `file_root`.
    """

    def __init__(self, etcd, file_root, *, prefix=None, **options):
        self.prefix = prefix or fresh_prefix()
        self.brokers = []  # All that were ever started.
        self._serials = itertools.count()
        self._options = {
            "etcd": [etcd],
            "prefix": self.prefix,
            "file_root": Path(file_root),
            "default_stores": ["file:///"],
            "keeper_process": False,
            "lease": 60,
            "drain_seconds": 1,
        } | options

    async def __aenter__(self):
        return self

    async def __aexit__(self, *error):
        await asyncio.gather(*(broker.crash() for broker in self.brokers))
        for broker in self.brokers:
            assert broker.running.cancelled() or broker.running.result() is None

    async def start(self, zone="local", **options):
        identity = {"id": f"broker-{next(self._serials)}", "zone": zone}
        self.brokers.append(
            broker := LocalBroker(BrokerConfig(**identity | self._options | options))
        )
        await broker.ready()
        return broker


class BrokerProcess:
    """`gazette serve`, started on entry and killed on exit. A restart keeps its id and port."""

    def __init__(
        self, etcd, file_root, *flags, prefix="/gazette/cluster", zone="local", id=None, env=None
    ):
        self.port = free_port()
        self.id, self.zone = id or f"broker-{self.port}", zone
        self.endpoint = f"http://127.0.0.1:{self.port}"
        self.command = [sys.executable, "-m", "gazette.cli", "serve", "--broker.host=127.0.0.1"]
        self.command += [f"--broker.port={self.port}", f"--broker.id={self.id}"]
        self.command += [f"--broker.zone={zone}", f"--broker.file-root={file_root}"]
        self.command += [f"--etcd.address={etcd}", f"--etcd.prefix={prefix}", *flags]
        self.process = None
        self._env = env
        self._log = tempfile.NamedTemporaryFile("a", prefix="gazette-serve-")  # noqa: SIM115

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, kind, error, traceback):
        self.kill()
        if error is not None:
            print(f"== {self.id}\n{self.output()}", file=sys.stderr)

    def launch(self):
        """Start without waiting. Entering or start() then only waits."""
        if self.process is None or self.process.poll() is not None:
            self.process = subprocess.Popen(
                self.command, stdout=self._log, stderr=subprocess.STDOUT, env=self._env
            )
        return self

    def start(self):
        self.launch()

        def serves():
            assert self.process.poll() is None, f"gazette serve exited:\n{self.output()}"
            return is_ready(self.endpoint)

        wait_until(serves, "gazette serve to be ready")

    def kill(self, *, machine=False):
        """With `machine`, its lease keeper dies too, so the lease has to run out."""
        if self.process is None or self.process.poll() is not None:
            return
        if machine:
            self.freeze()  # Or it would start another keeper.
            for keeper in psutil.Process(self.process.pid).children():
                with contextlib.suppress(psutil.NoSuchProcess):
                    keeper.kill()
        self.process.kill()
        self.process.wait()

    def freeze(self):
        freeze(self.process)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def stop(self, how=signal.SIGTERM):
        """Return the exit status."""
        self.process.send_signal(how)
        return self.process.wait(DEADLINE)

    def output(self):
        return Path(self._log.name).read_text()
