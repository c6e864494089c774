"""Runs the same benchmark code on both. Each has its own client, broker and consumer."""

import compileall
import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from bench import harness, report
from bench.keyed_count import job as jobs
from bench.report import OURS, at_least

RELEASE = "First release"
_COMMIT = "3cc316e"


def main(repeats: int) -> None:
    with tempfile.TemporaryDirectory(prefix="gazette-bench-") as name:
        folders = {OURS: harness.ROOT, RELEASE: _check_out(Path(name))}
        job = jobs.prepare(Path(name))
        note = f"{job.messages:,} messages on {len(job.expected):,} keys"
        for work, given, bound in [
            ("Keyed count, while a client publishes it", None, 1.2),
            ("Keyed count, with its input in place", job, 1.0),
        ]:
            systems = {system: partial(_rate, folder, given) for system, folder in folders.items()}
            runs = report.in_turn(repeats, systems)
            report.record(work, "messages/s", runs, at_least(bound, of=RELEASE), note=note)


def _check_out(folder: Path) -> Path:
    try:
        archive = subprocess.check_output(["git", "archive", _COMMIT, "gazette"], cwd=harness.ROOT)
    except (OSError, subprocess.CalledProcessError) as error:
        raise harness.Absent(f"it needs git, and a history that holds {_COMMIT}") from error
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    # Or a first round would be timed while it compiles what it imports late.
    for package in (folder / "gazette", harness.ROOT / "gazette"):
        compileall.compile_dir(package, quiet=1)
    return folder


def _rate(folder: Path, job: jobs.Job | None) -> float:
    # Without the safe path, `-m` would find the package of the working directory first.
    path = {"PYTHONPATH": f"{folder}{os.pathsep}{harness.ROOT}", "PYTHONSAFEPATH": "1"}
    answer = subprocess.check_output(
        [sys.executable, "-m", f"{__package__}.once", *([str(job.lines)] if job else [])],
        input=json.dumps([job.messages, job.expected]) if job else "",
        env=os.environ | path,
        text=True,
    )
    rate, package = json.loads(answer)
    if not Path(package).is_relative_to(folder):
        raise harness.WrongResult(f"the run for {folder} imported {package}")
    return float(rate)
