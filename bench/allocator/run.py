"""Places 10,000 journals of three replicas on 30 brokers in three zones; one joins or exits."""

import math
import time
from collections import Counter

from bench import harness, report
from gazette.allocator.problem import Placement, Problem
from gazette.allocator.solver import solve

JOURNALS, REPLICATION, MEMBERS, LIMIT = 10_000, 3, 30, 2048


def main(repeats: int) -> None:
    journals = max(500, harness.scaled(JOURNALS))  # With far fewer, a newcomer is owed nothing.
    nothing: Placement = [[] for _ in range(journals)]
    placed = _measure("placing", nothing, [LIMIT] * MEMBERS, journals * REPLICATION, repeats)
    # A newcomer must take what puts others over their even share, and a leaver give up all.
    share = math.ceil(journals * REPLICATION / (MEMBERS + 1))
    excess = journals * REPLICATION - MEMBERS * share
    _measure("a join", placed, [LIMIT] * (MEMBERS + 1), excess, repeats)
    held = sum(MEMBERS - 1 in members for members in placed)
    _measure("an exit", placed, [LIMIT] * (MEMBERS - 1) + [0], held, repeats)


def _measure(
    what: str, current: Placement, limits: list[int], least: int, repeats: int
) -> Placement:
    zones = ["abc"[member % 3] for member in range(len(limits))]
    problem, seconds = Problem([REPLICATION] * len(current), current, zones, limits), []
    for _ in range(repeats):
        began = time.process_time()
        placed = solve(problem)
        seconds.append(time.process_time() - began)
    loads = Counter(member for members in placed for member in members)
    if any(len(set(m)) != REPLICATION or len({zones[i] for i in m}) < 2 for m in placed):
        raise harness.WrongResult(f"{what}: a journal is short of replicas or of zones")
    if set(loads) != {member for member, limit in enumerate(limits) if limit}:
        raise harness.WrongResult(f"{what}: the wrong brokers hold replicas")
    moved = sum(len(set(new) - set(old)) for new, old in zip(placed, current, strict=True))
    note = f"{len(current):,} journals; {min(loads.values())} to {max(loads.values())} a broker"
    report.record(
        f"Allocator, {what}", "s of CPU", {report.OURS: seconds}, report.at_most(1), note=note
    )
    if any(current):
        moves = {report.OURS: [moved], "The least possible": [least]}
        target = report.at_most(1.2, of="The least possible")
        report.record(f"Replicas moved by {what}", "replicas", moves, target)
    return placed
