"""Quix Streams and one Kafka broker: installed under .tools on first use, and run on loopback."""

import contextlib
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from bench import harness
from tests.support.ports import free_port

KAFKA_VERSION = "4.1.0"
QUIX_VERSION = "3.28.1"

_SETTINGS = """\
process.roles=broker,controller
node.id=1
listeners=PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller}
advertised.listeners=PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller}
controller.listener.names=CONTROLLER
controller.quorum.voters=1@127.0.0.1:{controller}
log.dirs={folder}/log
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
group.initial.rebalance.delay.ms=0
"""


def quix_python() -> Path:
    """In an environment of its own, as Quix's requirements conflict with ours."""

    def install(folder: Path) -> None:
        _must(sys.executable, "-m", "venv", folder)
        _must(folder / "bin/python", "-m", "pip", "install", f"quixstreams=={QUIX_VERSION}")

    return _installed(f"quixstreams-{QUIX_VERSION}", install) / "bin/python"


@contextlib.contextmanager
def broker(folder: Path) -> Iterator[str]:
    """Yields its address."""
    if not shutil.which("java"):
        raise harness.Absent("Kafka needs java on PATH")
    java = ["java", "-Xmx1g", "-cp", f"{_installed(f'kafka-{KAFKA_VERSION}', _fetch_jars)}/*"]
    port, settings, log = free_port(), folder / "kafka.properties", folder / "kafka.log"
    settings.write_text(_SETTINGS.format(port=port, controller=free_port(), folder=folder))
    formatting = ["format", "--cluster-id", "Z2F6ZXR0ZS1iZW5jaG1yaw", "--config", str(settings)]
    subprocess.run([*java, "kafka.tools.StorageTool", *formatting], capture_output=True, check=True)
    command = [*java, "kafka.Kafka", str(settings)]
    with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output) as kafka:
        try:
            deadline = time.monotonic() + 180
            while not _listens(port):
                if kafka.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"Kafka did not start: {log.read_text()}")
                time.sleep(0.2)
            yield f"127.0.0.1:{port}"
        finally:
            kafka.kill()


def _fetch_jars(folder: Path) -> None:
    if not shutil.which("mvn"):
        raise harness.Absent("fetching Kafka needs Maven's mvn on PATH")
    options = [f"-Dkafka.version={KAFKA_VERSION}", f"-DoutputDirectory={folder}"]
    project = Path(__file__).with_suffix(".xml")
    _must("mvn", "--batch-mode", "--file", project, *options, "dependency:copy-dependencies")


def _installed(name: str, install: Callable[[Path], None]) -> Path:
    folder = harness.ROOT / ".tools" / name
    if not (finished := folder / "installed").exists():
        print(f"Installing {name} into {folder}", flush=True)
        shutil.rmtree(folder, ignore_errors=True)
        install(folder)
        finished.touch()
    return folder


def _must(*command: str | Path) -> None:
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        print(*done.stdout.splitlines()[-15:], sep="\n", file=sys.stderr)
        raise harness.Absent(f"could not be installed: {Path(command[0]).name} failed")


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
