"""Starts the peers' programs, and times them on an input."""

import contextlib
import functools
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from bench import environments, harness
from bench.keyed_count import kafka
from bench.nexmark.answers import Input

_WARM_UP_EVENTS = 100_000


@dataclass(frozen=True)
class Peer:
    name: str
    program: str
    requirements: tuple[str, ...] = ()
    """For an environment of its own."""
    warms_up: bool = False
    """A JVM first runs one query on the whole input, and each later one on a prefix."""
    has_fixed_cost: bool = False
    """Whether its time includes starting the job, which a run on no events measures."""


_FLINK = ("apache-flink==2.3.0",)
_PATHWAY = ("pathway==0.33.0", "opentelemetry-sdk==1.38.0")  # It does not import with a later one.

SPARK = Peer("Spark", "on_spark", warms_up=True, has_fixed_cost=True)
FLINK_SQL = Peer("Flink SQL", "on_flink_sql", _FLINK, warms_up=True, has_fixed_cost=True)
PATHWAY = Peer("Pathway", "on_pathway", _PATHWAY, has_fixed_cost=True)
PYFLINK = Peer("PyFlink", "on_pyflink", _FLINK, has_fixed_cost=True)
BYTEWAX = Peer("Bytewax", "on_bytewax", ("bytewax==0.21.1",))
QUIX = Peer("Quix Streams", "on_quix", (f"quixstreams=={kafka.QUIX_VERSION}",))


class Running(contextlib.ExitStack):
    """A peer's program, which starts when it is first needed."""

    def __init__(self, peer: Peer, folder: Path) -> None:
        super().__init__()
        self._peer = peer
        self._folder = Path(tempfile.mkdtemp(prefix=f"{peer.program}-", dir=folder))
        self._fixed_costs: dict[str, float] = {}

    def rate(self, given: Input, query: str) -> float:
        """Events a second, if the output is right."""
        peer, is_new = self._peer, query not in self._fixed_costs
        if is_new and peer.warms_up:
            self._seconds(given.prefix(_WARM_UP_EVENTS) if self._fixed_costs else given, query)
        elif is_new and peer.has_fixed_cost:
            self._seconds(given.prefix(0), query)  # Loads the code that the query needs.
        seconds = self._seconds(given, query)
        if is_new:
            idle = self._seconds(given.prefix(0), query) if peer.has_fixed_cost else 0
            self._fixed_costs[query] = idle
        fixed = self._fixed_costs[query]
        print(f"  {peer.name}, {query}: {seconds:.2f} s, less {fixed:.2f} s", flush=True)
        if seconds <= fixed:
            raise harness.Absent("the input is too short to tell its work from its start")
        return given.count / (seconds - fixed)

    def _seconds(self, given: Input, query: str) -> float:
        folder = Path(tempfile.mkdtemp(prefix=f"{query}-", dir=self._folder))
        (folder / "out").mkdir()
        program = self._program
        assert program.stdin and program.stdout
        print(json.dumps([query, str(given.path), str(folder)]), file=program.stdin, flush=True)
        if not (seconds := program.stdout.readline()):
            log = (self._folder / "program.log").read_text()
            raise RuntimeError(f"{self._peer.name} failed on {query}:\n{log[-10_000:]}")
        if given.count:
            given.answer(query).check(self._peer.name, _records(folder / "out"))
        return float(seconds)

    @functools.cached_property
    def _program(self) -> subprocess.Popen[str]:
        peer, pipe = self._peer, subprocess.PIPE
        python = environments.python(*peer.requirements) if peer.requirements else sys.executable
        place = self.enter_context(kafka.broker(self._folder)) if peer is QUIX else self._folder
        command = [str(python), "-m", f"{__package__}.peers.{peer.program}", str(place)]
        with (self._folder / "program.log").open("w") as log:
            program = subprocess.Popen(
                command, cwd=harness.ROOT, stdin=pipe, stdout=pipe, stderr=log, text=True
            )
        self.callback(_stop, program)
        return program


def _stop(program: subprocess.Popen[str]) -> None:
    try:
        program.communicate(timeout=10)  # It stops at the end of its input.
    except subprocess.TimeoutExpired:
        program.kill()
        program.wait()


def _records(out: Path) -> Iterator[Any]:
    """Names that start with a dot or an underscore are uncommitted files, or bookkeeping."""
    for path in sorted(out.rglob("*"), key=lambda path: (path.parent, path.stat().st_mtime_ns)):
        if path.is_file() and not any(part[0] in "._" for part in path.relative_to(out).parts):
            yield from msgspec.json.Decoder().decode_lines(path.read_bytes())
