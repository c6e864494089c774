"""Our side of the worker."""

import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

WORKER = "tests.simulation.worker"


@contextmanager
def simulator():
    """Gives a function from a scenario's fields to its outcome."""
    command = [sys.executable, "-m", WORKER]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], text=True, **pipes) as process:

        def run(seed, replication, faults, bug="", *setting):
            line = json.dumps([seed, replication, faults, bug, *setting])
            print(line, file=process.stdin)
            process.stdin.flush()
            outcome = json.loads(process.stdout.readline())
            return {**outcome, "replay": f"python -m {WORKER} '{line}'"}

        yield run
