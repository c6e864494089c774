"""`python -m bench [NAME...]` runs the named benchmarks, or all of them."""

import importlib
import os
import pkgutil
import platform
from pathlib import Path

import click

# A benchmark is a package here whose `run` module has `main(repeats)`.
NAMES = [found.name for found in pkgutil.iter_modules([str(Path(__file__).parent)]) if found.ispkg]


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(NAMES))
@click.option("--repeats", default=3, show_default=True, type=click.IntRange(1))
def main(names: tuple[str, ...], repeats: int) -> None:
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    for name in names or NAMES:
        print(f"\n== {name}")
        importlib.import_module(f"bench.{name}.run").main(repeats)


main()
