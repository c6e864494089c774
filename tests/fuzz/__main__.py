"""Fuzzes each target in a process of its own, one at a time."""

import hashlib
import os
import re
import subprocess
import sys
from pathlib import Path

import click

from tests.fuzz.catalog import MODULES, TARGETS
from tests.fuzz.target import scratch_folder

ROOT = Path(__file__).parents[2]
KEPT = ROOT / "build" / "fuzz"


@click.command()
@click.option("--minutes", type=click.FloatRange(min=0), default=5.0, help="For all targets.")
@click.argument("names", nargs=-1, type=click.Choice(list(TARGETS)), metavar="[TARGET]...")
def main(minutes, names):
    """Fuzz the parsers. A run goes on from the inputs that earlier ones kept in build/fuzz.

    A target's log there names the input that failed. Once that is fixed, add it to findings.py.
    """
    names = names or list(TARGETS)
    seconds = max(1, round(minutes * 60 / len(names)))
    results = [fuzz(TARGETS[name], seconds) for name in names]
    executions, findings = map(sum, zip(*results, strict=True))
    print(f"{len(names)} targets, {executions:,} executions, {findings} failed")
    sys.exit(bool(findings))


def fuzz(target, seconds):
    """The number of executions, and whether one failed."""
    folder = KEPT / target.name
    (corpus := folder / "corpus").mkdir(parents=True, exist_ok=True)
    for seed in target.seeds():
        (corpus / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
    escaped = ("".join(f"\\x{byte:02x}" for byte in word[:64]) for word in (b"\n", *target.words))
    (folder / "words").write_text("".join(f'"{word}"\n' for word in escaped))
    options = {
        "max_total_time": seconds,
        "max_len": target.max_length,
        "len_control": 0,
        "dict": folder / "words",
        "timeout": 20,
        "rss_limit_mb": 1024,
        "artifact_prefix": f"{folder}/",
        "print_final_stats": 1,
    }
    flags = [f"-{name}={value}" for name, value in options.items()]
    module = next(module for module in MODULES if target in module.TARGETS)
    worker = [sys.executable, "-m", "tests.fuzz.worker", module.__name__, target.name]
    # A worker that fails cannot clean up after itself. In memory, a sync costs nothing.
    with scratch_folder("/dev/shm" if os.path.isdir("/dev/shm") else None) as scratch:
        run = subprocess.run(
            [*worker, corpus, *flags],
            cwd=ROOT,
            env=os.environ | {"TMPDIR": str(scratch)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
    (folder / "log").write_text(run.stdout)
    executions = last_number(r"number_of_executed_units: (\d+)", run.stdout)
    edges = last_number(r" cov: (\d+)", run.stdout)
    verdict = f"FAILED: see {folder.relative_to(ROOT)}/log" if run.returncode else "ok"
    print(f"{target.name:16}{executions:>11,} executions {edges:>5} edges  {verdict}", flush=True)
    return executions, bool(run.returncode)


def last_number(pattern, text):
    return int([0, *re.findall(pattern, text)][-1])


if __name__ == "__main__":
    main()
