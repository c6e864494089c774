"""Shards are split in the midst of every other fault."""

import pytest

from tests.simulation.faults import KINDS, Fault
from tests.simulation.schedule import draw_splits
from tests.simulation.simulator import simulator

SPLITS = [Fault("split", name, at, 9000) for name in ("first", "second") for at in (1000, 2000)]
SPLIT_EXPOSURES = {
    "timer_kept_by_both": "timer fired twice",
    "frame_taken_by_neither": "not exactly once",
}


def test_splits_meet_every_kind_of_fault():
    kinds = [{fault.kind for fault in draw_splits(seed).faults} for seed in range(30)]
    assert all("split" in each for each in kinds)
    assert set().union(*kinds) >= {*KINDS, "power_cut", "strike_in_split"}


def test_splits_keep_the_promises():
    with simulator() as simulate:
        outcome = simulate(*draw_splits(2))
        assert not outcome["anomaly"], f"to see it happen: {outcome['replay']}"
        assert outcome["reached"]["splits"]
        assert outcome["reached"]["timers fired"]


@pytest.mark.long
def test_planted_bugs_in_splits_are_caught():
    with simulator() as simulate:
        for bug, expected in SPLIT_EXPOSURES.items():
            runs = (simulate(seed, 2, SPLITS, bug) for seed in range(12))
            assert any(run["anomaly"].startswith(expected) for run in runs), bug
