"""Runs the count on the peers that are programs of their own, and print seconds and counts."""

import contextlib
import functools
import importlib.util
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from bench import harness
from bench.keyed_count import kafka
from bench.keyed_count.job import Job

_SPARK_WARM_UPS = 2


class Programs(contextlib.ExitStack):
    """Kafka and Spark start when first needed, and stay up so that their JVMs are warm."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job

    def bytewax(self, *mode: str) -> float:
        if not importlib.util.find_spec("bytewax"):
            raise harness.Absent("bytewax is not installed; it is in the bench extra")
        return self._rate("Bytewax", _output(*self._module("bytewax_flow"), *mode))

    def ceiling(self) -> float:
        return self._rate("The ceiling", _output(*self._module("ceiling")))

    def quix(self) -> float:
        answer = _output(*self._quix, "count", str(self._job.messages), self._new_folder())
        return self._rate("Quix Streams", answer)

    def spark(self) -> float:
        return self._rate("Spark", _ask(self._spark))

    @functools.cached_property
    def _quix(self) -> list[str | Path]:
        python = kafka.quix_python()
        address = self.enter_context(kafka.broker(self._new_folder()))
        # Isolated, so that Quix imports none of the modules that lie beside the file.
        command: list[str | Path] = [python, "-I", Path(__file__).with_name("quix_app.py"), address]
        _output(*command, "fill", self._job.lines)
        return command

    @functools.cached_property
    def _spark(self) -> subprocess.Popen[bytes]:
        command, pipe = self._module("spark_query"), subprocess.PIPE
        spark = subprocess.Popen(command, cwd=harness.ROOT, stdin=pipe, stdout=pipe)
        self.callback(spark.communicate)  # It stops at the end of its input.
        for _ in range(_SPARK_WARM_UPS):
            _ask(spark)
        return spark

    def _module(self, name: str) -> list[str | Path]:
        return [sys.executable, "-m", f"{__package__}.{name}", self._job.lines, self._new_folder()]

    def _new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(prefix="run-", dir=self._job.lines.parent))

    def _rate(self, system: str, answer: bytes) -> float:
        return self._job.rate(system, **json.loads(answer))


def _output(*command: str | Path) -> bytes:
    done = subprocess.run(command, cwd=harness.ROOT, capture_output=True)
    if done.returncode:
        raise RuntimeError(f"{command} failed: {done.stderr.decode()}")
    return done.stdout


def _ask(spark: subprocess.Popen[bytes]) -> bytes:
    assert spark.stdin and spark.stdout
    spark.stdin.write(b"\n")
    spark.stdin.flush()
    if not (answer := spark.stdout.readline()):
        raise RuntimeError(f"Spark ended with status {spark.wait()}")
    return bytes(answer)
