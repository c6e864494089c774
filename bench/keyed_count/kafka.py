"""Quix Streams and one Kafka broker: installed under .tools on first use, and run on loopback."""

import contextlib
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from bench import environments, harness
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
    return environments.python(f"quixstreams=={QUIX_VERSION}")


@contextlib.contextmanager
def broker(folder: Path) -> Iterator[str]:
    """Yields its address."""
    if not shutil.which("java"):
        raise harness.Absent("Kafka needs java on PATH")
    jars = environments.installed(f"kafka-{KAFKA_VERSION}", _fetch_jars)
    java = ["java", "-Xmx1g", "-cp", f"{jars}/*"]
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
    environments.must(
        "mvn", "--batch-mode", "--file", project, *options, "dependency:copy-dependencies"
    )


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
