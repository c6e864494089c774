"""One Kafka broker on loopback. Its jars are fetched on first use."""

import socket
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from examples.local import jars

VERSION = "4.1.0"
# They halve the time that the JVM takes to start.
QUICK_START = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData")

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


def class_path() -> str:
    return jars.class_path(f"kafka-{VERSION}", f"org.apache.kafka:kafka_2.13:{VERSION}")


class LocalKafka:
    """It keeps its data and its port through a restart. A later setting overrides an earlier."""

    def __init__(
        self,
        folder: Path,
        port: int,
        controller_port: int,
        settings: str = "",
        java_flags: Sequence[str] = (),
    ) -> None:
        self._java = ["java", "-Xmx1g", *java_flags, "-cp", class_path()]
        self._port, self._file = port, folder / "kafka.properties"
        self.folder, self.address = folder, f"127.0.0.1:{port}"
        self.process: subprocess.Popen[bytes] | None = None
        places = {"port": port, "controller": controller_port, "folder": folder}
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


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
