"""Total outages in the simulation, in which whatever a broker has not synced is dropped or torn."""

from collections import Counter

import pytest

from tests.simulation.cluster import BROKERS
from tests.simulation.faults import Fault
from tests.simulation.scenario import Scenario
from tests.simulation.schedule import draw_outages
from tests.simulation.simulator import simulator

SEEDS_TO_TRY = range(1, 13)

POWER_CUT = Fault("power_cut", "all", 1500, 0)
LOSS = Fault("lose_journal", "all", 1500, 0)
# One broker leaves the routes, which go on without it. Then its disk is the first to return.
A_STALE_DISK_FIRST = [
    Fault("stop_one", "east1", 1000, 6000),
    *(Fault("late_disk", host, 0, 4000) for host in BROKERS[1:]),
    POWER_CUT,
]

OUTAGE_EXPOSURES = {
    "missing_sync": ([POWER_CUT], ("offset used again", "two contents", "short read")),
    "stale_member_vouches": (
        A_STALE_DISK_FIRST,
        ("offset used again", "two contents", "short read"),
    ),
    "reset_reuses_offsets": ([LOSS], ("offset used again", "two contents")),
}


@pytest.fixture(scope="module")
def simulate():
    with simulator() as run:
        yield run


def on_disks(seed, faults, bug=""):
    return Scenario(seed, 2, faults, bug, has_outages=True, has_disks=True, has_consumers=False)


def assert_sound(outcome):
    assert not outcome["anomaly"], f"to see it happen: {outcome['replay']}"


@pytest.mark.parametrize("seed", [3, 7])
def test_nothing_is_lost_and_nobody_has_to_act(simulate, seed):
    assert_sound(simulate(*draw_outages(seed)))


@pytest.mark.long
def test_consumers_go_on_exactly_once_after_waiting_for_late_disks(simulate):
    faults = [Fault("late_disk", host, 1000, 6000) for host in ("east1", "west1")] + [POWER_CUT]
    assert_sound(simulate(*on_disks(1, faults)._replace(has_consumers=True)))


def test_power_cuts_reach_the_hard_states(simulate):
    faults = [Fault("lose_disk", "east1", 0, 0), POWER_CUT, Fault("cut_in_recovery", "all", 900, 0)]
    states = {"cuts that dropped writes", "outages during recovery", "resumptions with a tail"}
    states.add("disks lost")
    for seed in SEEDS_TO_TRY:
        assert_sound(outcome := simulate(*on_disks(seed, faults)))
        if not (states := states - set(+Counter(outcome["reached"]))):
            return
    pytest.fail(f"no run reached {states}")


@pytest.mark.parametrize("bug", OUTAGE_EXPOSURES)
def test_a_planted_bug_is_caught_by_a_schedule_that_is_sound_without_it(simulate, bug):
    faults, expected = OUTAGE_EXPOSURES[bug]
    for seed in SEEDS_TO_TRY:
        if simulate(*on_disks(seed, faults, bug))["anomaly"].startswith(expected):
            return assert_sound(simulate(*on_disks(seed, faults)))
    pytest.fail("no run caught it")
