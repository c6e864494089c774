"""Starts servers for a benchmark."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tests.support.ports import free_port

ROOT = Path(__file__).resolve().parent.parent
SCALE_VARIABLE = "GAZETTE_BENCH_SCALE"

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class WrongResult(Exception):
    """A fast wrong answer is no result."""


class Absent(Exception):
    """A peer cannot run here. The message says why, and the peer is skipped."""


@dataclass(frozen=True)
class Cluster:
    broker: str
    etcd: str
    directory: Path
    file_root: Path


@dataclass(frozen=True)
class Served:
    address: str
    process: subprocess.Popen[bytes]


def scaled(size: int) -> int:
    """The size of an input under `--scale`."""
    return max(1, round(size * float(os.environ.get(SCALE_VARIABLE, 1))))


def gazette_process(port: int, *arguments: str) -> contextlib.AbstractContextManager[Served]:
    return server(port, [sys.executable, "-m", "gazette.cli", *arguments])


@contextlib.contextmanager
def server(
    port: int, command: Sequence[str], env: Mapping[str, str] | None = None, grace: float = 30
) -> Iterator[Served]:
    """The command, once it is ready on the port. At the end it has `grace` seconds to stop."""
    address = f"http://127.0.0.1:{port}"
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(command, cwd=ROOT, env=env, stdout=output, stderr=output)
        try:
            deadline = time.monotonic() + 60
            while not _is_ready(address):
                if process.poll() is not None or time.monotonic() > deadline:
                    output.seek(0)
                    raise RuntimeError(f"{command} did not start: {output.read().decode()}")
                time.sleep(0.05)
            yield Served(address, process)
        finally:
            process.terminate()
            try:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(grace)
            finally:
                process.kill()
                process.wait()


@contextlib.contextmanager
def dev_cluster() -> Iterator[Cluster]:
    port, etcd_port = free_port(), free_port()
    with tempfile.TemporaryDirectory(prefix="gazette-bench-") as directory:
        flags = [f"--dir={directory}/dev", f"--port={port}", f"--etcd-port={etcd_port}"]
        with gazette_process(port, "dev", *flags) as dev:
            etcd, file_root = f"http://127.0.0.1:{etcd_port}", Path(directory, "dev", "fragments")
            yield Cluster(dev.address, etcd, Path(directory), file_root)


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


def _is_ready(address: str) -> bool:
    try:
        with DIRECT.open(f"{address}/debug/ready", timeout=1):
            return True
    except OSError:
        return False
