"""A real etcd process on loopback."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import urllib.request
from pathlib import Path

import pytest

from tests.support.waiting import wait_until

INSTALLED = Path(__file__).resolve().parents[2] / ".tools/etcd/bin"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class RealEtcd:
    """One node. kill() and start() restart it with the same data and ports."""

    def __init__(self):
        self._binary = shutil.which("etcd") or shutil.which("etcd", path=INSTALLED)
        if not self._binary:
            pytest.fail("etcd is not on PATH; `make test` installs it")
        self.port = free_port()
        self.endpoint = f"http://127.0.0.1:{self.port}"
        self._peer = f"http://127.0.0.1:{free_port()}"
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
        flags = {
            "data-dir": self._directory / "data",
            "listen-client-urls": self.endpoint,
            "advertise-client-urls": self.endpoint,
            "listen-peer-urls": self._peer,
            "initial-advertise-peer-urls": self._peer,
            "initial-cluster": f"default={self._peer}",
            # A quick election, which also allows leases of one second.
            "heartbeat-interval": 40,
            "election-timeout": 200,
        }
        with open(self._directory / "log", "ab") as log:
            self._process = subprocess.Popen(
                [self._binary, *(f"--{name}={value}" for name, value in flags.items())],
                env={k: v for k, v in os.environ.items() if not k.startswith("ETCD_")},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        wait_until(self._healthy, "etcd to start")

    def kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)

    def resume(self):
        self._process.send_signal(signal.SIGCONT)

    def _healthy(self):
        assert self._process.poll() is None, (self._directory / "log").read_text()
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(f"{self.endpoint}/health", timeout=2) as response:
                return b'"true"' in response.read()
        except OSError:
            return False
