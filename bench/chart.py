"""`python -m bench.chart FILE [NAME...]` draws saved results into a .png or .svg file."""

# matplotlib is in the bench extra, which the checks do not install.
# mypy: disable-error-code="import-not-found"

import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
from matplotlib import ticker
from matplotlib.figure import Figure

from bench import results, table
from bench.results import OURS, Measure

_AHEAD, _BEHIND, _PEER, _INK = "#2166ac", "#d6733a", "#b4b9bf", "#30343a"
_WIDTH, _ROW = 8.5, 0.27  # Inches.


@dataclass(frozen=True)
class Lead:
    """How many times faster than a peer Gazette was, round by round."""

    peer: str
    factors: list[float]
    target: float | None


def leads(measure: Measure) -> Iterator[Lead]:
    if not measure.is_rate and measure.unit not in ("s", "ms", "µs"):
        return
    for target in measure.targets:
        peer = target.of if target.system == OURS else target.system
        if OURS not in (target.system, target.of) or not peer or peer.startswith(OURS):
            continue
        power = 1 if (target.system == OURS) == measure.is_rate else -1
        bound = target.at_least or target.at_most
        if factors := [ratio**power for ratio in measure.judged(target)]:
            yield Lead(peer, factors, bound**power if bound else None)


def draw_leads(measures: list[Measure]) -> Figure:
    groups = [(each.work, found) for each in measures if (found := list(leads(each)))]
    if not groups:
        raise click.ClickException("these results compare Gazette with no peer")
    figure, panels = _panels([(work, len(found)) for work, found in groups], sharex=True)
    for axes, (_, found) in zip(panels, groups, strict=True):
        axes.set_xscale("log")
        for row, lead in enumerate(found):
            median = statistics.median(lead.factors)
            axes.barh(row, median - 1, 0.62, left=1, color=_AHEAD if median >= 1 else _BEHIND)
            axes.hlines(row, min(lead.factors), max(lead.factors), color=_INK, linewidth=1)
            if lead.target:
                axes.plot(lead.target, row, "D", color="white", markeredgecolor=_INK, markersize=5)
            _label(axes, row, f"{median:.2g}x" if median < 10 else f"{median:.0f}x")
        axes.set_yticks(range(len(found)), [f"against {lead.peer}" for lead in found])
        axes.axvline(1, color=_INK, linewidth=0.8)
        axes.grid(axis="x", color="#e4e6e9")
        axes.use_sticky_edges = False
    bottom = panels[-1]
    bottom.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    bottom.xaxis.set_major_formatter("{x:g}x")
    bottom.xaxis.set_minor_locator(ticker.NullLocator())
    bottom.set_xlabel(
        "Gazette's speed over the peer's; left of 1x it is slower\n"
        "Bar: median. Line: range. Diamond: target.",
        fontsize=9,
    )
    return figure


def draw_figures(measures: list[Measure]) -> Figure:
    measures = [each for each in measures if each.values]
    titles = [f"{m.work}: {m.unit}, {'more' if m.is_rate else 'less'} is better" for m in measures]
    figure, panels = _panels([(t, len(m.values)) for t, m in zip(titles, measures, strict=True)])
    for axes, measure in zip(panels, measures, strict=True):
        medians = {name: statistics.median(values) for name, values in measure.values.items()}
        order = sorted(medians, key=medians.__getitem__, reverse=measure.is_rate)
        for row, name in enumerate(order):
            values = measure.values[name]
            axes.barh(row, medians[name], 0.62, color=_AHEAD if name.startswith(OURS) else _PEER)
            axes.hlines(row, min(values), max(values), color=_INK, linewidth=1)
            _label(axes, row, table.figure(medians[name]))
        axes.set_yticks(range(len(order)), order)
        # Panels of one unit share a scale, so that their bars can be compared.
        alike = [m for m in measures if m.unit == measure.unit]
        axes.set_xlim(0, 1.02 * max(max(v) for m in alike for v in m.values.values()) or 1)
        axes.set_xticks([])
    panels[-1].set_xlabel("Bar: median. Line: range.", fontsize=9)
    return figure


def _panels(groups: list[tuple[str, int]], sharex: bool = False) -> tuple[Figure, list[Any]]:
    """A panel for each title, with room for so many rows."""
    heights = [rows for _, rows in groups]
    size = _WIDTH, _ROW * sum(heights) + 0.36 * len(groups) + 0.7
    figure = Figure(size, layout="constrained")
    panels = figure.subplots(len(groups), sharex=sharex, squeeze=False, height_ratios=heights)[:, 0]
    for axes, (title, rows) in zip(panels, groups, strict=True):
        axes.set_title(title, loc="left", fontsize=10, fontweight="bold", color=_INK, pad=4)
        axes.set_ylim(rows - 0.5, -0.5)
        axes.set_axisbelow(True)
        axes.spines[:].set_visible(False)
        axes.tick_params(length=0, labelsize=9, labelcolor=_INK)
    return figure, list(panels)


def _label(axes: Any, row: int, text: str) -> None:
    axes.text(1.01, row, text, transform=axes.get_yaxis_transform(), va="center", fontsize=9)


@click.command(help=__doc__)
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.argument("names", nargs=-1)
@click.option("--figures", is_flag=True, help="Draw each system's figures, not ratios to peers.")
@results.folder_option
def main(file: Path, names: tuple[str, ...], figures: bool, folder: Path) -> None:
    saved = results.load(folder, names)
    measures = [measure for result in saved for measure in result.measures]
    figure = draw_figures(measures) if figures else draw_leads(measures)
    if any(result.scale != 1 for result in saved):
        figure.suptitle("Not at full scale", color=_BEHIND)
    figure.savefig(file, dpi=130)


if __name__ == "__main__":
    main()
