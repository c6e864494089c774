"""Quix Streams and one Kafka broker: installed under .tools on first use, and run on loopback."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from bench import environments, harness
from examples.local import jars
from examples.local.kafka import LocalKafka
from tests.support.ports import free_port

QUIX_VERSION = "3.28.1"


def quix_python() -> Path:
    return environments.python(f"quixstreams=={QUIX_VERSION}")


class Server(LocalKafka):
    def __init__(self, folder: Path, settings: str = "", java_flags: Sequence[str] = ()) -> None:
        if not jars.can_run_jars():
            raise harness.Absent("Kafka needs java and Maven's mvn on PATH")
        super().__init__(folder, free_port(), free_port(), settings, java_flags)


@contextlib.contextmanager
def broker(folder: Path) -> Iterator[str]:
    """Yields its address."""
    server = Server(folder)
    try:
        server.start()
        yield server.address
    finally:
        server.kill()
