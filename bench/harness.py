"""Starts servers for a benchmark, and prints its figures."""

import contextlib
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class WrongResult(Exception):
    """A fast wrong answer is no result."""


@dataclass(frozen=True)
class Cluster:
    broker: str
    etcd: str
    directory: Path


@dataclass(frozen=True)
class Served:
    address: str
    process: subprocess.Popen[bytes]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextlib.contextmanager
def gazette_process(port: int, *arguments: str) -> Iterator[Served]:
    """The `gazette` command, once it is ready on the port."""
    address = f"http://127.0.0.1:{port}"
    with tempfile.TemporaryFile() as output:
        command = [sys.executable, "-m", "gazette.cli", *arguments]
        process = subprocess.Popen(command, cwd=ROOT, stdout=output, stderr=output)
        try:
            deadline = time.monotonic() + 60
            while not _is_ready(address):
                if process.poll() is not None or time.monotonic() > deadline:
                    output.seek(0)
                    raise RuntimeError(f"{arguments[0]} did not start: {output.read().decode()}")
                time.sleep(0.05)
            yield Served(address, process)
        finally:
            process.terminate()
            try:
                process.wait(30)
            finally:
                process.kill()


@contextlib.contextmanager
def dev_cluster() -> Iterator[Cluster]:
    port, etcd_port = free_port(), free_port()
    with tempfile.TemporaryDirectory(prefix="gazette-bench-") as directory:
        flags = [f"--dir={directory}/dev", f"--port={port}", f"--etcd-port={etcd_port}"]
        with gazette_process(port, "dev", *flags) as dev:
            yield Cluster(dev.address, f"http://127.0.0.1:{etcd_port}", Path(directory))


def consumer(
    cluster: Cluster, application: str, *flags: str
) -> contextlib.AbstractContextManager[Served]:
    port = free_port()
    return gazette_process(
        port,
        "run",
        application,
        f"--broker.address={cluster.broker}",
        f"--etcd.address={cluster.etcd}",
        "--consumer.host=127.0.0.1",
        f"--consumer.port={port}",
        f"--consumer.dir={cluster.directory}",
        *flags,
    )


def spread(values: Sequence[float], form: str = ",.0f") -> str:
    """The median, then the range."""
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def _is_ready(address: str) -> bool:
    try:
        with DIRECT.open(f"{address}/debug/ready", timeout=1):
            return True
    except OSError:
        return False
