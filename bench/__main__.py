"""`python -m bench [NAME...]` runs the named benchmarks, or all of them, and saves the results."""

import importlib
import os
import pkgutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import click

from bench import harness, report, results, table

# A benchmark is a package here whose `run` module has `main(repeats)`.
NAMES = [found.name for found in pkgutil.iter_modules([str(Path(__file__).parent)]) if found.ispkg]


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(NAMES))
@click.option("--repeats", default=3, show_default=True, type=click.IntRange(1))
@click.option(
    "--scale",
    default=1.0,
    type=click.FloatRange(0, min_open=True),
    help="Multiplies the size of each input. Results at another scale than 1 are marked.",
)
@results.folder_option
def main(names: tuple[str, ...], repeats: int, scale: float, folder: Path) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that servers are stopped.
    os.environ[harness.SCALE_VARIABLE] = str(scale)
    if len(names) == 1:
        _run(names[0], repeats, scale, folder)
        return
    # A process for each, or one would inherit another's JVM, with its settings and its warmth.
    names = names or tuple(NAMES)
    command = [sys.executable, "-m", "bench", f"--repeats={repeats}", f"--scale={scale}"]
    failed = [name for name in names if _fails([*command, f"--results={folder}", name])]
    if saved := tuple(name for name in names if (folder / f"{name}.json").exists()):
        print(f"\n{results.machine()}\n\n{table.targets(results.load(folder, saved))}")
    if failed:
        raise click.ClickException(f"failed: {', '.join(failed)}")


def _run(name: str, repeats: int, scale: float, folder: Path) -> None:
    print(f"\n== {name}: median (range) of {repeats}", flush=True)
    began = time.monotonic()
    # An earlier run's figures must not stand in for a run that fails.
    (folder / f"{name}.json").unlink(missing_ok=True)
    try:
        importlib.import_module(f"bench.{name}.run").main(repeats)
    except harness.Absent as reason:
        print(f"skipped: {reason}")
    if measures := report.take_recorded():
        results.save(folder, results.Result(name, results.machine(), scale, measures))
    print(f"({time.monotonic() - began:.0f} s)")


def _fails(command: list[str]) -> bool:
    # Not subprocess.run, which on an interrupt kills the child before it has stopped its servers.
    child = subprocess.Popen(command)
    try:
        return child.wait() != 0
    except KeyboardInterrupt:
        try:
            child.wait(5)  # A terminal's interrupt has reached it too.
        except subprocess.TimeoutExpired:
            child.terminate()
            child.wait()
        raise


main()
