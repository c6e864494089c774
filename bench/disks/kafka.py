"""The appends on one Kafka broker, which starts when first needed and stays up to be warm."""

import contextlib
import functools
import subprocess
import tempfile
from pathlib import Path

from bench.keyed_count import kafka


class Kafka(contextlib.ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self._warm_sizes: set[int] = set()

    def rate(self, size: int, count: int, at_once: int, *, flush: bool) -> float:
        """Appends a second. The first run at each size is made twice, to warm the JVM."""
        command = [*self._client, *map(str, (size, count, at_once, int(flush)))]
        if size not in self._warm_sizes:
            self._warm_sizes.add(size)
            subprocess.check_output(command)
        return count / float(subprocess.check_output(command))

    @functools.cached_property
    def _client(self) -> list[str | Path]:
        python = kafka.quix_python()  # Which has confluent-kafka.
        folder = self.enter_context(tempfile.TemporaryDirectory(prefix="gazette-bench-"))
        address = self.enter_context(kafka.broker(Path(folder)))
        return [python, "-I", Path(__file__).with_name("kafka_client.py"), address]
