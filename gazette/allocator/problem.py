"""The solver's input and output, and the cases that need no solver."""

from collections.abc import Sequence
from dataclasses import dataclass

Placement = list[list[int]]  # For each item, the indices of the members that should hold it.


@dataclass(frozen=True)
class Problem:
    """Items and members are indices, each in key order."""

    replication: Sequence[int]
    current: Sequence[Sequence[int]]
    zones: Sequence[str]
    limits: Sequence[int]


def forced_placement(problem: Problem) -> Placement | None:
    """The answer if every item wants every member, so that small clusters never load scipy."""
    usable = [member for member, limit in enumerate(problem.limits) if limit]
    wanting = [count for count in problem.replication if count]
    if any(count < len(usable) for count in wanting):
        return None
    if any(problem.limits[member] < len(wanting) for member in usable):
        return None
    return [usable if count else [] for count in problem.replication]
