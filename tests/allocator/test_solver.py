import itertools
import math
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from gazette.allocator.problem import Problem, forced_placement
from gazette.allocator.solver import solve


@st.composite
def problems(draw):
    limits = draw(st.lists(st.integers(0, 4), min_size=1, max_size=4))
    zones = [draw(st.sampled_from("abc")) for _ in limits]
    replication = draw(st.lists(st.integers(0, 3), min_size=1, max_size=3))
    holders = st.lists(st.integers(0, len(limits) - 1), unique=True)
    return Problem(replication, [draw(holders) for _ in replication], zones, limits)


def loads(placement):
    return Counter(itertools.chain(*placement))


def added(problem, placement):
    return sum(
        len(set(new) - set(old)) for new, old in zip(placement, problem.current, strict=True)
    )


def every_placement(problem):
    members = range(len(problem.limits))
    choices = [
        [chosen for n in range(r + 1) for chosen in itertools.combinations(members, n)]
        for r in problem.replication
    ]
    for placement in itertools.product(*choices):
        if all(load <= problem.limits[m] for m, load in loads(placement).items()):
            yield placement


def faults(problem, placement):
    """Strongest first: unfilled, filled out of turn, crowding a zone, over a fair share."""
    usable = [m for m, limit in enumerate(problem.limits) if limit]
    wanted = [min(r, len(usable)) for r in problem.replication]
    several_zones = len({problem.zones[m] for m in usable}) > 1
    capacity, out_of_turn, crowding = sum(problem.limits), 0, 0
    for count, chosen in zip(wanted, placement, strict=True):
        out_of_turn += max(0, len(chosen) - max(capacity, 0))
        capacity -= count
        for in_zone in Counter(problem.zones[m] for m in chosen).values():
            crowding += several_zones * max(0, in_zone - max(count - 1, 1))
    excess = sum(
        max(0, load - math.ceil(problem.limits[m] * sum(wanted) / sum(problem.limits)))
        for m, load in loads(placement).items()
    )
    return sum(wanted) - loads(placement).total(), out_of_turn, crowding, excess


@settings(max_examples=2 * settings.default.max_examples)
@given(problems())
def test_no_placement_is_better_or_as_good_with_fewer_moves(problem):
    placement = solve(problem)
    scores = {p: (faults(problem, p), added(problem, p)) for p in every_placement(problem)}
    ours, best = scores[tuple(map(tuple, placement))], min(scores.values())
    assert ours[0] == best[0]
    if not best[0][-1]:  # An excess that cannot be avoided is worth moves to spread.
        assert ours[1] == best[1]
    assert forced_placement(problem) in (None, placement)
    assert (
        solve(Problem(problem.replication, placement, problem.zones, problem.limits)) == placement
    )


def test_a_join_or_an_exit_moves_no_more_than_it_must():
    zones, replication = ["a", "b", "c"] * 3 + ["a"], [2] * 450
    placed = solve(Problem(replication, [[]] * 450, zones[:9], [1000] * 9))
    assert set(loads(placed).values()) == {100}

    join = Problem(replication, placed, zones, [1000] * 10)
    assert added(join, solve(join)) == 90
    leave = Problem(replication, placed, zones[:9], [1000] * 8 + [0])
    assert added(leave, solve(leave)) == 100


def test_a_small_zone_takes_its_excess_evenly_and_nobody_idles():
    load = loads(solve(Problem([2] * 120, [[]] * 120, ["a"] * 2 + ["b"] * 6, [1000] * 8)))
    assert load[0] + load[1] == 120 and abs(load[0] - load[1]) <= 30
    assert min(load[member] for member in range(2, 8)) > 0


def test_shares_follow_limits():
    assert loads(solve(Problem([1] * 40, [[]] * 40, ["a", "a"], [100, 300]))) == {0: 10, 1: 30}


def test_a_member_shares_its_items_with_every_other():
    placement = solve(Problem([3] * 200, [[]] * 200, ["a", "b"] * 4, [1000] * 8))
    pairs = {pair for chosen in placement for pair in itertools.combinations(chosen, 2)}
    assert len(pairs) == math.comb(8, 2)
    assert {len(chosen) for chosen in placement} == {3} and set(loads(placement).values()) == {75}
