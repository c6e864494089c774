"""`python -m bench.table [NAME...]` prints saved results as Markdown tables."""

import math
import statistics
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import click

from bench import results
from bench.results import Measure, Result, Target


def figure(value: float) -> str:
    """Three significant digits: no run repeats more closely than that."""
    if not value:
        return "0"
    value = float(f"{value:.3g}")
    return f"{value:,.{max(0, 2 - math.floor(math.log10(abs(value))))}f}"


def spread(values: Sequence[float]) -> str:
    """The median, then the range."""
    median, least, most = map(figure, (statistics.median(values), min(values), max(values)))
    return median if least == most else f"{median} ({least} to {most})"


def describe(measure: Measure) -> str:
    lines = [measure.work + (f" ({measure.note})" if measure.note else "")]
    lines += [f"  {system:44} {text}" for system, text in _figures(measure)]
    for name, found, bound, verdict in (_judgement(measure, each) for each in measure.targets):
        lines.append(f"  {name:44} {found}" + (f"; target {bound}: {verdict}" if bound else ""))
    return "\n".join(lines)


def targets(saved: Iterable[Result]) -> str:
    rows = [
        [_work(result, measure) if not index else "", *_judgement(measure, target)]
        for result in saved
        for measure in result.measures
        for index, target in enumerate(measure.targets)
    ]
    return _markdown(["Work", "Of", "Median (range)", "Target", "Verdict"], rows) if rows else ""


def figures(saved: Iterable[Result]) -> str:
    rows = [
        [_work(result, measure) if not index else "", *cells]
        for result in saved
        for measure in result.measures
        for index, cells in enumerate(_figures(measure))
    ]
    return _markdown(["Work", "System", "Median (range)"], rows)


def _work(result: Result, measure: Measure) -> str:
    return measure.work + ("" if result.scale == 1 else f" [scale {result.scale:g}]")


def _figures(measure: Measure) -> Iterator[tuple[str, str]]:
    for system, values in measure.values.items():
        yield system, f"{spread(values)} {measure.unit}"
    for system, reason in measure.skipped.items():
        yield system, f"skipped: {reason}"


def _judgement(measure: Measure, target: Target) -> tuple[str, str, str, str]:
    name = f"{target.system} / {target.of}" if target.of else target.system
    unit = "" if target.of else f" {measure.unit}"
    bounds = {"≥": target.at_least, "≤": target.at_most}
    bound = "".join(f"{sign} {each:g}{unit}" for sign, each in bounds.items() if each is not None)
    if not (found := measure.judged(target)):
        return name, "skipped", bound, "not judged"
    verdict = {True: "holds", False: "MISSED", None: ""}[measure.holds(target)]
    return name, spread(found) + unit, bound, verdict


def _markdown(header: list[str], rows: list[list[str]]) -> str:
    cells = [[" ".join(cell.split()).replace("|", r"\|") for cell in r] for r in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)


@click.command(help=__doc__)
@click.argument("names", nargs=-1)
@results.folder_option
def main(names: tuple[str, ...], folder: Path) -> None:
    saved = results.load(folder, names)
    machines = "; ".join(sorted({result.machine for result in saved}))
    print(*filter(None, [machines, targets(saved), figures(saved)]), sep="\n\n")


if __name__ == "__main__":
    main()
