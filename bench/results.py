"""What a benchmark measured, as it is saved: a JSON file for each benchmark."""

import os
import platform
import re
import statistics
from pathlib import Path

import click
import msgspec
import psutil

from bench.harness import ROOT

OURS = "Gazette"

folder_option = click.option(
    "--results",
    "folder",
    default=ROOT / "build/bench",
    show_default="build/bench",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder of saved results.",
)


class Target(msgspec.Struct, frozen=True):
    system: str
    of: str | None  # With None, a bound is on the system's own figure.
    at_least: float | None = None
    at_most: float | None = None


class Measure(msgspec.Struct):
    work: str
    unit: str
    values: dict[str, list[float]]  # For each system, a figure from each round.
    skipped: dict[str, str]
    targets: list[Target]
    note: str = ""

    def __post_init__(self) -> None:
        for target in self.targets:
            if unknown := {target.system, target.of} - {None, *self.values, *self.skipped}:
                raise ValueError(f"{self.work}: a target names {unknown}, which was not run")

    @property
    def is_rate(self) -> bool:
        return self.unit.endswith("/s")

    def judged(self, target: Target) -> list[float]:
        """The figures that the target bounds, round by round. Empty if a side was skipped."""
        if target.system in self.skipped or target.of in self.skipped:
            return []
        if target.of is None:
            return self.values[target.system]
        pairs = zip(self.values[target.system], self.values[target.of], strict=True)
        return [ours / theirs for ours, theirs in pairs]

    def holds(self, target: Target) -> bool | None:
        """Judged by the median. None where there is no bound, or nothing to judge."""
        if not (figures := self.judged(target)):
            return None
        if target.at_least is not None:
            return statistics.median(figures) >= target.at_least
        return None if target.at_most is None else statistics.median(figures) <= target.at_most


class Result(msgspec.Struct):
    benchmark: str
    machine: str
    scale: float
    measures: list[Measure]


def save(folder: Path, result: Result) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    content = msgspec.json.format(msgspec.json.encode(result))
    (folder / f"{result.benchmark}.json").write_bytes(content)


def load(folder: Path, names: tuple[str, ...] = ()) -> list[Result]:
    """The named benchmarks' results in that order, or all that are saved."""
    paths = [folder / f"{name}.json" for name in names] or sorted(folder.glob("*.json"))
    if not paths:
        raise click.ClickException(f"no results are saved in {folder}; run `make bench` first")
    return [_load(path) for path in paths]


def _load(path: Path) -> Result:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Result)
    except (OSError, msgspec.DecodeError) as error:
        raise click.ClickException(f"{path}: {error}; run `python -m bench {path.stem}`") from error


def machine() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text() if info.exists() else "")
    processor = model[1] if model else platform.machine()
    memory = f"{psutil.virtual_memory().total / 2**30:.0f} GiB"
    return f"{os.cpu_count()} cores of {processor}, {memory}, Python {platform.python_version()}"
