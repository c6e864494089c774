"""`python -m bench [NAME...]` runs the named benchmarks, or all of them, and saves the results."""

import importlib
import os
import pkgutil
import time
import traceback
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
    os.environ[harness.SCALE_VARIABLE] = str(scale)
    print(machine := results.machine())
    finished, failed = [], []
    for name in names or NAMES:
        print(f"\n== {name}: median (range) of {repeats}", flush=True)
        began = time.monotonic()
        # An earlier run's figures must not stand in for a run that fails.
        (folder / f"{name}.json").unlink(missing_ok=True)
        try:
            importlib.import_module(f"bench.{name}.run").main(repeats)
        except harness.Absent as reason:
            print(f"skipped: {reason}")
        except Exception:
            traceback.print_exc()
            report.take_recorded()
            failed.append(name)
        if measures := report.take_recorded():
            finished.append(results.Result(name, machine, scale, measures))
            results.save(folder, finished[-1])
        print(f"({time.monotonic() - began:.0f} s)")
    print(f"\n{table.targets(finished)}")
    if failed:
        raise click.ClickException(f"failed: {', '.join(failed)}")


main()
