"""Runs the count with a call on Quix Streams and on Faust, from one topic of one Kafka broker."""

import contextlib
import functools
import json
import subprocess
import tempfile
from pathlib import Path

from bench import environments, harness
from bench.keyed_count import kafka
from bench.keyed_count.gazette_app import CALL_SECONDS
from bench.keyed_count.job import Job

FAUST_VERSION = "0.15.3"
_FAUSTS_DRIVER = "aiokafka==0.14.0"  # With 0.15, Faust fails on an import.

_QUIX = harness.ROOT / "bench/keyed_count/quix_app.py"
_FAUST = Path(__file__).with_name("faust_app.py")


class Peers(contextlib.ExitStack):
    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job

    def quix(self) -> float:
        return self._rate("Quix Streams", kafka.quix_python(), _QUIX, self._kafka, "count")

    def faust(self) -> float:
        python = environments.python(f"faust-streaming=={FAUST_VERSION}", _FAUSTS_DRIVER)
        return self._rate("Faust", python, _FAUST, self._kafka)

    @functools.cached_property
    def _kafka(self) -> str:
        address = self.enter_context(kafka.broker(self._new_folder()))
        _output(kafka.quix_python(), _QUIX, address, "fill", self._job.lines)
        return address

    def _rate(self, system: str, python: Path, *program: str | Path) -> float:
        job = self._job
        answer = _output(python, *program, str(job.messages), self._new_folder(), str(CALL_SECONDS))
        return job.rate(system, **json.loads(answer))

    def _new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(prefix="run-", dir=self._job.lines.parent))


def _output(python: Path, *arguments: str | Path) -> bytes:
    """Isolated, so that the peer imports none of the modules that lie beside its file."""
    return subprocess.check_output([python, "-I", *arguments], timeout=300)
