"""Whole clusters of the product's own servers, on a virtual clock and a faulty network.

Real: brokers, links, consumers with JSON and SQLite stores, the allocator, the clients, and the
embedded etcd. Simulated: event loops, threads, clocks, chance, TCP, gRPC and the blob store.
Absent: HTTP, TLS, full buffers, the lease's keeper process, RocksDB, and etcd's consensus.
"""

import itertools
from collections import Counter

import pytest

from tests.simulation.cluster import BROKERS
from tests.simulation.faults import KINDS, Fault
from tests.simulation.planted import BUGS
from tests.simulation.schedule import draw
from tests.simulation.simulator import simulator
from tests.simulation.test_outages import OUTAGE_EXPOSURES
from tests.simulation.test_splits import SPLIT_EXPOSURES

SEEDS_TO_TRY = 12  # Any change to the product changes what a given seed does.

CONSUMERS_KILLED = [Fault("kill_at_commit", host, 0, 2000) for host in ("first1", "first2")]
OUTPUTS_REFUSED = Fault("full_disk", "firsts/part-000", 0, 2000)
# Long enough for a click to come, and for a query to ask for its key before the kill.
LOST_BEFORE_COMMIT = [
    fault
    for start in (500, 5500, 10500)
    for fault in (
        Fault("full_disk", "firsts/part-000", start, 2100),
        *(Fault("kill", host, start + 2000, 0) for host in ("first1", "first2")),
    )
]
BROKERS_RESTARTED = [Fault("restart", host, 1000 * turn, 0) for turn, host in enumerate(BROKERS)]
CONSUMERS_DEPOSED = [Fault("depose", host, 0, 2500) for host in ("first1", "second1")] + [
    Fault("depose", host, 3000, 2500) for host in ("first2", "second2")
]
BROKERS_LOST = [Fault("cut_from_zone", "east1", 0, 5000), Fault("kill", "east1", 1500, 4000)]


@pytest.fixture(scope="module")
def simulate():
    with simulator() as run:
        yield run


def assert_sound(outcome):
    assert not outcome["anomaly"], f"to see it happen: {outcome['replay']}"


@pytest.mark.parametrize(
    "seed", [20, *(pytest.param(n, marks=pytest.mark.long) for n in (5, 18, 58))]
)
def test_promises_hold_and_progress_resumes(simulate, seed):
    assert_sound(simulate(*draw(seed)))


def test_every_kind_of_fault_is_drawn_but_only_a_few_at_a_time():
    kinds = [{fault.kind for fault in draw(seed).faults} for seed in range(200)]
    assert set().union(*kinds) == set(KINDS)
    assert max(map(len, kinds)) < len(KINDS) / 3


@pytest.mark.long
def test_a_primary_that_dies_ahead_of_its_peers_leaves_no_hole(simulate):
    faults = [Fault("full_disk", host, 1500, 600) for host in ("east1", "east2")]
    faults += [Fault("store_outage", "client", 1500, 2100), Fault("lose_zone", "west1", 3500, 0)]
    for seed in range(SEEDS_TO_TRY):
        assert_sound(simulate(seed, 2, faults))


def test_a_seed_decides_the_whole_trace(simulate):
    faults = [Fault("lossy", "client", 0, 1000), Fault("lose_zone", "east1", 200, 500)]
    faults += [Fault("kill", "first1", 300, 0), Fault("restart", "second1", 0, 0)]
    assert_sound(first := simulate(1, 2, faults))
    with simulator() as in_another_interpreter:
        assert in_another_interpreter(1, 2, faults) == first
    assert simulate(1, 2, [])["trace"] != simulate(2, 2, [])["trace"]


@pytest.mark.long
@pytest.mark.parametrize(
    ("faults", "states"),
    [
        (CONSUMERS_DEPOSED, {"fail-overs", "fenced appends", "outputs rolled back"}),
        (
            [*BROKERS_LOST, Fault("lossy", "client", 0, 5000)],
            {"broken calls", "appends rolled back", "replicas that differed", "fragments pruned"},
        ),
        ([Fault("crash_in_handler", "first", 0, 4000)], {"handlers crashed", "loud failures"}),
    ],
    ids=["consumers", "brokers", "handlers"],
)
def test_runs_reach_the_hard_states(simulate, faults, states):
    for seed in range(SEEDS_TO_TRY):
        assert_sound(outcome := simulate(seed, 2, faults))
        if not (states := states - set(+Counter(outcome["reached"]))):
            return
    pytest.fail(f"no run reached {states}")


EXPOSURES = {
    "acknowledge_before_replicas": ([], "not on every replica"),
    "commit_abandoned_appends": ([Fault("skew", "east1", 0, 3000)], "partial append"),
    "reveal_before_replicas": (BROKERS_LOST, "shown too early"),
    "spools_never_stored": (BROKERS_RESTARTED, "no progress"),
    "no_fence": (CONSUMERS_DEPOSED, "deposed primary committed"),
    "ack_before_commit": (CONSUMERS_DEPOSED, "not exactly once"),
    "answer_before_commit": (LOST_BEFORE_COMMIT, "answer undone"),
    "commit_before_outputs": ([OUTPUTS_REFUSED, *CONSUMERS_KILLED], "not exactly once"),
    "acks_not_repeated": (CONSUMERS_KILLED, "not exactly once"),
}


# A seed that caught it, the kind of fault by which to pick later seeds, and the anomaly.
DRAWN_EXPOSURES = {
    "follower_shows_early": (3, "restart", "shown too early"),
    "newcomer_gives_its_own_head": (8, "lose_zone", "short read"),
    "read_before_checksum": (6, "flip_bits", "two contents"),
    "newest_clock_decides": (11, "skew", ("not exactly once", "no progress")),
    "late_ack_rolls_back": (2, "delay_across_move", ("not exactly once", "no progress")),
    "shards_dealt_by_index": (18, "add_journal", "not exactly once"),
}


def test_every_planted_bug_has_a_test():
    assert {*EXPOSURES, *DRAWN_EXPOSURES, *OUTAGE_EXPOSURES, *SPLIT_EXPOSURES} == set(BUGS)


@pytest.mark.parametrize("bug", EXPOSURES)
def test_a_planted_bug_is_caught(simulate, bug):
    faults, expected = EXPOSURES[bug]
    runs = (simulate(seed, 2, faults, bug) for seed in range(SEEDS_TO_TRY))
    assert any(run["anomaly"].startswith(expected) for run in runs)


@pytest.mark.long
@pytest.mark.timeout(600)
@pytest.mark.parametrize("bug", DRAWN_EXPOSURES)
def test_a_drawn_schedule_catches_a_planted_bug(simulate, bug):
    first_seed, kind, expected = DRAWN_EXPOSURES[bug]
    drawn = map(draw, itertools.count(first_seed))
    likely = (each for each in drawn if any(fault.kind == kind for fault in each.faults))
    runs = (simulate(*each._replace(bug=bug)) for each in itertools.islice(likely, 30))
    assert any(run["anomaly"].startswith(expected) for run in runs)
