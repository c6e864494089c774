"""Quix Streams and one Kafka broker: installed under .tools on first use, and run on loopback."""

import contextlib
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from bench import environments, harness
from tests.support import jars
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


class Server:
    """It keeps its data and its port through a restart. A later setting overrides an earlier."""

    def __init__(self, folder: Path, settings: str = "", java_flags: Sequence[str] = ()) -> None:
        if not jars.can_run_jars():
            raise harness.Absent("Kafka needs java and Maven's mvn on PATH")
        artifact = f"org.apache.kafka:kafka_2.13:{KAFKA_VERSION}"
        class_path = jars.class_path(f"kafka-{KAFKA_VERSION}", artifact)
        self._java = ["java", "-Xmx1g", *java_flags, "-cp", class_path]
        self._port, self._file = free_port(), folder / "kafka.properties"
        self.folder, self.address = folder, f"127.0.0.1:{self._port}"
        self.process: subprocess.Popen[bytes] | None = None
        places = {"port": self._port, "controller": free_port(), "folder": folder}
        self._file.write_text((_SETTINGS + settings).format(**places))
        options = ["--cluster-id", "Z2F6ZXR0ZS1iZW5jaG1yaw", "--config", str(self._file)]
        command = [*self._java, "kafka.tools.StorageTool", "format", *options]
        subprocess.run(command, capture_output=True, check=True)

    def start(self) -> None:
        log = self.folder / "kafka.log"
        with log.open("ab") as output:
            command = [*self._java, "kafka.Kafka", str(self._file)]
            self.process = subprocess.Popen(command, stdout=output, stderr=output)
        deadline = time.monotonic() + 180
        while not _listens(self._port):
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"Kafka did not start: {log.read_text()}")
            time.sleep(0.2)

    def kill(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.wait()


@contextlib.contextmanager
def broker(folder: Path) -> Iterator[str]:
    """Yields its address."""
    server = Server(folder)
    try:
        server.start()
        yield server.address
    finally:
        server.kill()


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
