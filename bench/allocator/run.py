"""Places 10,000 journals of three replicas on 30 brokers in three zones; one joins or exits."""

import math
import time
from collections import Counter

from bench import harness
from gazette.allocator.problem import Placement, Problem
from gazette.allocator.solver import solve

JOURNALS, REPLICATION, MEMBERS, LIMIT = 10_000, 3, 30, 2048


def main(repeats: int) -> None:
    print(
        f"{JOURNALS:,} journals x {REPLICATION} on {MEMBERS} brokers; median (range) of {repeats}"
    )
    nothing: Placement = [[] for _ in range(JOURNALS)]
    placed = _measure("place", nothing, [LIMIT] * MEMBERS, JOURNALS * REPLICATION, repeats)
    # A newcomer must take what puts others over their even share, and a leaver give up all.
    share = math.ceil(JOURNALS * REPLICATION / (MEMBERS + 1))
    excess = JOURNALS * REPLICATION - MEMBERS * share
    _measure("join", placed, [LIMIT] * (MEMBERS + 1), excess, repeats)
    held = sum(MEMBERS - 1 in members for members in placed)
    _measure("exit", placed, [LIMIT] * (MEMBERS - 1) + [0], held, repeats)


def _measure(
    what: str, current: Placement, limits: list[int], least: int, repeats: int
) -> Placement:
    zones = ["abc"[member % 3] for member in range(len(limits))]
    problem, seconds = Problem([REPLICATION] * JOURNALS, current, zones, limits), []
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
    print(
        f"{what:6}{harness.spread(seconds, '.2f')} s of CPU; {moved:,} replicas added, "
        f"{moved / least:.2f}x the least; {min(loads.values())} to {max(loads.values())} a broker"
    )
    return placed
