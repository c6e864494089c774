"""How a benchmark runs its systems in turn, and records their figures against its targets.

runs = report.in_turn(repeats, {report.OURS: ours, "Bytewax": theirs})
report.record("Keyed count", "messages/s", runs, report.at_least(3.5, of="Bytewax"))
"""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from bench import table
from bench.harness import Absent
from bench.results import OURS, Measure, Target

__all__ = ["OURS", "at_least", "at_most", "in_turn", "ratio", "record", "take_recorded"]

T = TypeVar("T")

_recorded: list[Measure] = []


def in_turn(repeats: int, systems: Mapping[str, Callable[[], T]]) -> dict[str, list[T] | Absent]:
    """Each system's outcomes, or why it is skipped: its function raised `Absent`.

    A round runs every system once, so that a slow minute of the machine slows both sides of a
    ratio. Every second round runs backwards, so that no system always goes first.
    """
    runs: dict[str, list[T] | Absent] = {name: [] for name in systems}
    for round_number in range(repeats):
        for name in list(systems)[:: -1 if round_number % 2 else 1]:
            if isinstance(outcomes := runs[name], list):
                try:
                    outcomes.append(systems[name]())
                except Absent as reason:
                    runs[name] = reason
    return runs


def record(
    work: str,
    unit: str,
    runs: Mapping[str, list[Any] | Absent],
    *targets: Target,
    pick: Callable[[Any], float] = float,
    note: str = "",
) -> None:
    """Prints a measure, and keeps it for saving. `pick` takes the figure out of an outcome.

    A unit that ends in "/s" is a rate, where more is better. In any other, less is better.
    """
    values = {name: [pick(o) for o in run] for name, run in runs.items() if isinstance(run, list)}
    skipped = {name: str(run) for name, run in runs.items() if isinstance(run, Absent)}
    measure = Measure(work, unit, values, skipped, list(targets), note)
    print(table.describe(measure), flush=True)
    _recorded.append(measure)


def at_least(bound: float, *, of: str | None = None, system: str = OURS) -> Target:
    """The system's figure is at least `bound` times that of `of`, or `bound` itself."""
    return Target(system, of, at_least=bound)


def at_most(bound: float, *, of: str | None = None, system: str = OURS) -> Target:
    return Target(system, of, at_most=bound)


def ratio(*, of: str, system: str = OURS) -> Target:
    """A ratio that is shown, and held to nothing."""
    return Target(system, of)


def take_recorded() -> list[Measure]:
    taken = _recorded.copy()
    _recorded.clear()
    return taken
